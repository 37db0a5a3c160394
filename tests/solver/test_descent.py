"""Coordinate descent on wide rows of the linear kernel: alone, and within the rounds."""

from unittest import mock

import numpy as np
import pytest
from scipy import optimize, sparse

import dsvm
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads
from dsvm.solver import descent
from dsvm.solver.kkt import Rule
from dsvm.solver.subproblem import SubProblem, Subtask
from tests import oracle
from tests.runtime.scripted import Scripted, assert_optimal, planned, total


def text(rows=3000, columns=600, seed=0):
    """Sparse rows of length about 1 with no negative value, and noisy scores."""
    random = np.random.default_rng(seed)
    X = sparse.random_array((rows, columns), density=0.03, rng=random, format="csr") / 2.5
    return X, X @ random.normal(size=columns) + 0.3 * random.normal(size=rows)


@pytest.mark.parametrize("epsilon", [None, 0.2], ids=["classes", "regression"])
@pytest.mark.parametrize("offset", [0, 50])
@pytest.mark.parametrize("seed", range(2))
def test_a_sub_problem_reaches_the_optimum_of_a_generic_qp_solver(epsilon, offset, seed):
    random = np.random.default_rng(seed)
    X, C = random.normal(size=(30, 12)), random.uniform(0.5, 2, 30)
    y = np.sign(X[:, 0] + random.normal(size=30)) + (epsilon or 0) * X[:, 1]
    low, high = (-C, C) if epsilon else (np.minimum(y, 0) * C, np.maximum(y, 0) * C)
    start = SubProblem(np.arange(30), np.zeros(30), y, low, high, Rule(epsilon or 0.0))
    beta, residual, _ = descent.optimise(Subtask(start, 1e-7, seed), Rows.of(X + offset), Threads())

    def loss(halves):
        plus, minus = np.split(halves, 2)
        w = X.T @ (plus - minus)
        return w @ w / 2 - y @ (plus - minus) + (epsilon or 0) * halves.sum()

    found = optimize.minimize(
        loss,
        np.zeros(60),
        method="SLSQP",
        bounds=optimize.Bounds(0, np.r_[high, -low]),
        constraints=optimize.LinearConstraint(np.repeat([1, -1], 30), 0, 0),
        options={"ftol": 1e-13, "maxiter": 2000},
    )
    assert np.all((low <= beta) & (beta <= high))
    assert abs(beta.sum()) < 1e-12
    np.testing.assert_allclose(residual, y - (X + offset) @ (X + offset).T @ beta, atol=1e-6)
    assert loss(np.r_[beta.clip(0), (-beta).clip(0)]) == pytest.approx(found.fun, rel=1e-7)


@pytest.mark.parametrize("case", ["plain", "dense", "weights", "classes", "rare", "C", "counts"])
def test_a_classifier_is_certified_without_kernel_values(case):
    X, score = text()
    y, weight, C = score > np.median(score), 1.0, 100 if case == "C" else 1
    match case:
        case "dense":
            X = X.toarray().astype(np.float32)
        case "weights":
            weight = np.random.default_rng(0).integers(0, 4, len(y)) / 2
        case "classes":
            y = np.digitize(score, np.quantile(score, [0.3, 0.6]))
        case "rare":
            y = score > np.quantile(score, 0.99)
        case "counts":
            X = sparse.csr_array((8 * X).ceil())
    model = dsvm.SVC(kernel="linear", C=C).fit(X, y, weight)
    assert model.history_[0].entries == 0
    assert_optimal(model, X, y, weight)


@pytest.mark.parametrize("kind", [dsvm.SVC, dsvm.SVR])
@pytest.mark.parametrize("extra", ["a length", "twins", "three scales"])
def test_dominant_columns_cost_few_more_visits(kind, extra):
    (X, y), random = text(), np.random.default_rng(1)
    length, y = random.uniform(0, 300, 3000) + 10 * y, y > 0 if kind is dsvm.SVC else y
    more = {
        "a length": [length],
        "twins": [length, 2 * length + random.normal(size=3000)],
        "three scales": [length, random.lognormal(2, 1, 3000), random.integers(2000, 2020, 3000)],
    }
    wider, steps = sparse.hstack([X, np.transpose(more[extra])], "csr"), []

    def counted(*arguments):
        steps.append((found := optimise(*arguments))[-1])
        return found

    optimise = descent.optimise
    with mock.patch.object(descent, "optimise", counted):
        kind(kernel="linear").fit(X, y)
        plain = sum(steps)
        with pytest.warns(UserWarning, match="The wide ones will be all but unregularised"):
            model = kind(kernel="linear").fit(wider, y)
    assert 0 < sum(steps) - plain < 5 * plain
    assert oracle.certificate(model, wider, y).gap <= model.tol


def test_a_regression_and_a_one_class_model_have_the_optimum_of_smo():
    X, y = text()
    models = [dsvm.SVR(kernel="linear"), dsvm.OneClassSVM(kernel="linear", nu=0.2)]
    found = [model.fit(X, y).objective_ for model in models]
    assert_optimal(models[0], X, y)
    assert models[0].history_[0].entries == 0
    with planned(descent_rows=np.inf):
        assert [model.fit(X, y).objective_ for model in models] == pytest.approx(found, rel=1e-5)


@pytest.mark.parametrize("by_label", [False, True])
def test_support_vectors_that_outgrow_a_sub_problem_are_swept_in_few_rounds(by_label):
    X, score = text(24_000)
    order = np.argsort(score) if by_label else np.arange(len(score))
    X, y = X[order], score[order] > np.median(score)

    def strike(executor, worker, call):
        if executor.handled.count(("1", "scan")) == 3:
            executor.alive.pop("1", None)

    room = {"pool_rows": 2500, "working_rows": 2500, "chunk_rows": 400, "resident_bytes": 0}
    with planned(Scripted(3, strike), **room):
        model = dsvm.SVC(kernel="linear", C=0.1).fit(X, y)
    assert len(model.support_) > 6 * 2500 >= 6 * max(it.working_set for it in model.history_)
    assert model.history_[0].support > 4 * 2500
    assert model.n_iter_ <= 20
    assert total(model, "bytes_read")
    assert oracle.certificate(model, X, y).gap <= model.tol
