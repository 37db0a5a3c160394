from dataclasses import replace

import numpy as np
import pytest
import sklearn.svm

from dsvm.solver import certificate
from dsvm.solver.kkt import Rule
from dsvm.solver.progress import Progress
from dsvm.solver.violators import Criteria
from tests.solver.dense import true_gap, two_classes

OPERATOR, T = two_classes(400)


def judged(tol, exact=True, complete=True):
    """LIBSVM's multipliers, as a scan finds them."""
    peer = sklearn.svm.SVC(C=10, kernel="precomputed", tol=tol).fit(OPERATOR.K, T)
    order = np.argsort(peer.support_)
    progress = Progress(peer.support_[order].astype(np.int64), peer.dual_coef_[0, order])
    findings = OPERATOR.scan([progress], {0: Criteria(0.0, 0.0, (9, 9, 9), 0)}, exact).findings[0]
    return certificate.scanned(progress, findings, Rule(0.0), OPERATOR.scope, exact, complete), peer


@pytest.mark.parametrize(("tol", "reason"), [(0.5, "max_iter"), (1e-4, "converged")])
def test_it_gives_the_gap_the_objective_and_w0_of_any_multipliers(tol, reason):
    found, peer = judged(tol)
    beta = found.at(np.arange(400))
    assert 0 < found.gap - true_gap(OPERATOR.K, T, beta) < 1e-11  # it allows for rounding
    assert found.objective == pytest.approx(T @ beta - beta @ OPERATOR.K @ beta / 2, rel=1e-12)
    assert found.w0 == pytest.approx(peer.intercept_[0], abs=1e-4)
    assert certificate.reason([found], [1e-3]) == reason


@pytest.mark.parametrize(("exact", "complete"), [(False, True), (True, False)])
def test_only_float64_over_all_rows_is_a_proof(exact, complete):
    found, _ = judged(1e-4, exact, complete)
    assert found.gap < 1e-3
    assert not certificate.is_proven(found, 1e-3)
    assert certificate.reason([found], [1e-3]) != "converged"


def test_a_fit_has_stalled_only_if_all_its_open_problems_have():
    proven, short = judged(1e-4)[0], judged(0.5)[0]
    stalled = replace(short, idle_rounds=99)
    assert certificate.reason([proven, stalled], [1e-3] * 2) == "stalled"
    assert certificate.reason([short, stalled], [1e-3] * 2) == "max_iter"
