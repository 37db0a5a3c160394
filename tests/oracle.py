"""The dual objective and the KKT gap in float64, from NumPy and scikit-learn alone."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels
from threadpoolctl import threadpool_limits


class Certificate(NamedTuple):
    objective: float  # summed over the problems
    gap: float  # of the worst one


def gaussian_sums(X, support, beta, step=384):
    """The sum of beta exp(-|x - z|^2), in blocks that fit the cache, as covtype has billions."""
    norms, ones = np.square(X).sum(axis=1), np.ones(len(X))
    left, right = np.c_[2 * X, -norms, -ones], np.c_[X[support], ones[support], norms[support]]
    sums = np.zeros((len(X), beta.shape[1]))
    with threadpool_limits(1):  # BLAS threads spin, while other tests want the cores
        for i, j in product(range(0, len(left), step), range(0, len(right), step)):
            block = left[i : i + step] @ right[j : j + step].T
            sums[i : i + step] += np.exp(block, out=block) @ beta[j : j + step]
    return sums


def expansion(model, X, support, beta):
    """K(X, X[support]) beta, where beta is support x problems."""
    X = X.astype(np.float64)
    if model.kernel == "linear":
        return X @ (X[support].T @ beta)
    if model.kernel == "rbf" and not sparse.issparse(X):
        return gaussian_sums((X - X.mean(axis=0)) * np.sqrt(model.gamma), support, beta)
    options = {"gamma": model.gamma, "degree": model.degree, "coef0": model.coef0}
    vectors, step = X[support], max(64, 2_000_000 // max(1, len(support)))
    blocks = (
        pairwise_kernels(X[at : at + step], vectors, model.kernel, filter_params=True, **options)
        for at in range(0, X.shape[0], step)
    )
    return np.concatenate([block @ beta for block in blocks])


def from_ramps(model, X, target, low, high, epsilon):
    """The multipliers of a model that keeps none, by the rule in docs/internals.md."""
    X, ramps = X.toarray() if sparse.issparse(X) else X, model.model_.solution.ramps
    planes, widths, tilts = map(np.array, zip(*ramps, strict=True))

    def along(lines):
        return np.array([np.cumsum(X * it[:-1], axis=1)[:, -1] + it[-1] for it in lines]).T

    r, tilt = target - along(planes), along(tilts)
    a, b = (np.clip((it - epsilon) / widths + 0.5, 0, 1) for it in (r, -r))
    return np.clip(high * a + low * b - (high * a * (1 - a) - low * b * (1 - b)) * tilt, low, high)


def certificate(model, X, y, weight=1.0):
    """Of an SVR, a two-class SVC or a one-vs-rest SVC with a numeric gamma; anyone's."""
    bound = np.reshape(model.C * weight, (-1, 1))
    if hasattr(model, "classes_"):
        positive = model.classes_[-len(model.intercept_) :]
        target, epsilon = np.where(y[:, None] == positive, 1.0, -1.0), 0.0
        low, high = np.where(target < 0, -bound, 0), np.where(target > 0, bound, 0)
    else:
        target, epsilon, low, high = y[:, None], model.epsilon, -bound, bound
    if hasattr(model, "dual_coef_"):
        coefficients, support = model.dual_coef_, np.asarray(model.support_)
        coefficients = coefficients.toarray() if sparse.issparse(coefficients) else coefficients
        beta = np.zeros(target.shape)
        beta[support] = coefficients.T
    else:
        beta = coefficients = from_ramps(model, X, target, low, high, epsilon)
        support = np.flatnonzero(beta.any(axis=1))
    rounding = 1e-6 if coefficients.dtype == np.float32 else 1e-12
    assert np.all((low * (1 + rounding) <= beta) & (beta <= high * (1 + rounding)))
    assert np.all(np.abs(beta.sum(axis=0)) <= 1e3 * rounding * np.abs(beta).sum(axis=0))
    residual = target - expansion(model, X, support, beta[support])
    up = np.where(beta < high, residual - np.where(beta >= 0, epsilon, -epsilon), -np.inf)
    down = np.where(beta > low, residual - np.where(beta > 0, epsilon, -epsilon), np.inf)
    objective = np.sum(beta * (target + residual) / 2 - epsilon * np.abs(beta))
    return Certificate(float(objective), float(np.max(up.max(axis=0) - down.min(axis=0))))
