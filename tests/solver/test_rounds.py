"""The whole algorithm on a dense matrix, against LIBSVM."""

from dataclasses import replace

import numpy as np
import pytest
import sklearn.svm

from dsvm.solver import rounds
from dsvm.solver.problem import Batch
from dsvm.solver.progress import Progress
from tests.solver.dense import DenseOperator, true_gap, two_classes

WAYS = {
    "whole": ({}, "optimise"),
    "in steps": ({"step_rows": 100}, "select"),
    "sampling free rows": ({"sub_problem_rows": 100, "step_rows": 50}, "select"),
    "in groups": ({"threads": 4, "group_rows": 100, "draw_seconds": -np.inf}, "groups"),
    "in local groups": ({"local": True, "threads": 4, "group_rows": 100}, "groups"),
}


def solved(operator, tol=1e-4):
    problems, objectives = rounds.start(operator), []
    for _ in rounds.Rounds(operator, problems, tol).run():
        objectives.append(problems[0].objective)
    assert problems[0].certified
    assert np.all(np.diff(objectives) > -1e-6 * abs(objectives[-1]))
    return problems[0], problems[0].at(np.arange(len(operator.K)))


@pytest.mark.parametrize("way", WAYS)
def test_every_way_reaches_libsvms_optimum(way):
    sizes, call = WAYS[way]
    operator, t = two_classes(2200, gamma=8, first_rows=300, **sizes)
    progress, beta = solved(operator)
    peer = sklearn.svm.SVC(C=10, kernel="precomputed", tol=1e-5).fit(operator.K, t)
    a, K = peer.dual_coef_[0], operator.K[np.ix_(peer.support_, peer.support_)]
    assert progress.objective == pytest.approx(np.abs(a).sum() - a @ K @ a / 2, rel=1e-6)
    assert progress.w0 == pytest.approx(peer.intercept_[0], abs=1e-3)
    assert true_gap(operator.K, t, beta) <= progress.gap <= 1e-4
    assert call in operator.calls
    assert operator.calls[-1] == "certify"


def test_a_small_sub_problem_is_swapped_without_scans_though_few_rows_are_free():
    operator, _ = two_classes(2200, gamma=0.05, sub_problem_rows=100, step_rows=1000)
    progress, _ = solved(operator)
    assert progress.free < 50
    assert operator.calls.count("scan") < operator.calls.count("optimise") / 2


def test_a_start_that_is_worse_than_zero_is_dropped():
    operator, t = two_classes(300, gamma=0.01)
    ids = np.sort(np.r_[np.flatnonzero(t > 0)[:1], np.flatnonzero(t < 0)[:1]])
    operator.K = operator.K + 5 * np.eye(300)
    problems = [Progress(ids, 10.0 * t[ids])]
    assert 20 - 100 * t[ids] @ operator.K[np.ix_(ids, ids)] @ t[ids] / 2 < 0
    run = rounds.Rounds(operator, problems, 1e-3)
    seen, optimise = [], operator.optimise
    operator.optimise = lambda orders: seen.append(orders[0].rows.beta) or optimise(orders)
    next(run.run())
    assert not seen[0].any()


def test_a_kernel_that_is_not_positive_definite_does_without_groups():
    operator, t = two_classes(1200, first_rows=300, **WAYS["in local groups"][0])
    operator.K = np.tanh(0.5 * operator.X @ operator.X.T - 1)
    _, beta = solved(operator)
    assert operator.calls.count("groups") == 1
    assert true_gap(operator.K, t, beta) <= 1e-4


@pytest.mark.parametrize("way", ["in steps", "in groups"])
def test_nu_regression_reaches_libsvms_optimum(way):
    (base, _), (sizes, call) = two_classes(2200, gamma=8), WAYS[way]
    y = np.sin(2 * base.X[:, 0]) + np.random.default_rng(0).normal(0, 0.3, 2200)
    one = np.ones((1, 1))
    batch = Batch(0 * one, -one, one, np.zeros(1), budget=np.array([0.3 * 2200]))
    operator = DenseOperator(base.X, base.K, batch, np.zeros(2200), y, first_rows=300, **sizes)
    _, beta = solved(operator)
    peer = sklearn.svm.NuSVR(nu=0.3, kernel="precomputed", tol=1e-5).fit(base.K, y)
    np.testing.assert_allclose(base.K @ beta + peer.intercept_, peer.predict(base.K), atol=2e-3)
    assert np.abs(beta).sum() == pytest.approx(0.3 * 2200)
    assert call in operator.calls


@pytest.mark.parametrize("way", ["in steps", "in groups"])
def test_nu_classification_keeps_the_sum_of_each_class(way):
    sizes, call = WAYS[way]
    operator, t = two_classes(2200, gamma=8, C=1.0, first_rows=300, **sizes)
    fill = 0.15 * 2200 / np.array([[np.sum(t > 0), np.sum(t < 0)]])
    operator.batch = replace(operator.batch, target=np.zeros((1, 2)), fill=fill, sided=True)
    progress, beta = solved(operator)
    peer = sklearn.svm.NuSVC(nu=0.3, kernel="precomputed", tol=1e-5).fit(operator.K, t)
    found = (operator.K @ beta + progress.w0) / -progress.epsilon
    np.testing.assert_allclose(found, peer.decision_function(operator.K), atol=2e-3)
    np.testing.assert_allclose([beta[t > 0].sum(), -beta[t < 0].sum()], 0.15 * 2200)
    assert call in operator.calls
