"""Seeded problems, and an objective and a gap computed without dsvm."""

from functools import reduce

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

NU = {"NuSVC": {"nu": 0.6}}  # leaves a linear margin between one of three blobs and the rest


def blobs(rows=120, classes=2, columns=4, seed=0):
    """Overlapping classes of equal size, in random order."""
    random = np.random.default_rng(seed)
    y = random.permutation(rows) % classes
    centres = 1.2 * random.normal(size=(classes, columns))
    return centres[y] + random.normal(size=(rows, columns)), y


def wave(rows=120, columns=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.1 * random.normal(size=rows)


def tagged(rows=200, seed=0):
    """X, three labels of which the last is rare, and three numbers."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    numbers = np.column_stack([np.sin(2 * X[:, 0]), X[:, 1] + X[:, 2], np.abs(X[:, 3]) - 1.5])
    numbers += random.normal(0, 0.2, numbers.shape)
    return X, (numbers > 0).astype(int), numbers


def data_for(estimator, rows=120, classes=2, seed=0):
    return wave(rows, seed=seed) if "SVR" in estimator else blobs(rows, classes, seed=seed)


def fold_over(source, chunk_rows):
    starts = range(0, source.shape.rows, chunk_rows)
    chunks = [source.part(at, at + chunk_rows).read() for at in starts]
    return lambda measure, merge: reduce(merge, map(measure, chunks))


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def values(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


def gram(model, X):
    options = {"gamma": model.gamma, "degree": model.degree, "coef0": model.coef0}
    if model.kernel == "rbf":
        X = dense(X) - dense(X).mean(axis=0)
    return pairwise_kernels(X, metric=model.kernel, filter_params=True, **options)


def multipliers(model, rows):
    beta = np.zeros(rows)
    beta[model.support_] = dense(model.dual_coef_)[0]
    return beta


def objective(model, X, target):
    """L of a model with one problem and a numeric gamma, dsvm's or scikit-learn's."""
    beta = multipliers(model, len(target))
    epsilon = model.epsilon if type(model).__name__ == "SVR" else 0
    return target @ beta - epsilon * np.abs(beta).sum() - beta @ gram(model, X) @ beta / 2


def gap(model, X, y):
    """Of a two-class SVC without weights."""
    t = np.where(y == model.classes_[1], 1.0, -1.0)
    beta = multipliers(model, len(t))
    residual = t - gram(model, X) @ beta
    low, high = np.minimum(t, 0) * model.C, np.maximum(t, 0) * model.C
    return residual[beta < high].max() - residual[beta > low].min()
