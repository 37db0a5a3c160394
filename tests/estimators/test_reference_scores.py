"""One-vs-one on public data. The expected values are LIBSVM's, through scikit-learn 1.9.1."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

from dsvm import SVC
from tests import problems
from tests.benchmarks.watch import peaks

BUDGET = 10**9


def fit_and_score(name):
    """The peak is of the whole process: the interpreter and the data count too."""
    problem = problems.load(name)
    with peaks(os.getpid()) as seen:
        model = SVC(multiclass="ovo", memory="1GB", **problem.params).fit(problem.X, problem.y)
        score = problem.score(model.predict(problem.X_test))
    assert {worker.budget for worker in model.history_[-1].workers} == {BUDGET}
    return model.converged_, score, len(model.support_), seen[os.getpid()]


@pytest.mark.slow
@pytest.mark.skipif(not problems.DATA.exists(), reason="DSVM_DATA names no folder")
@pytest.mark.parametrize(
    ("name", "score", "support"),
    [("letter", 0.9796, 8873), ("news20", 0.8462, 13160), ("fashion20k", 0.8798, 7689)],
)
def test_one_vs_one_scores_as_the_reference_within_1_gb(name, score, support):
    if name == "fashion20k" and not problems.FASHION.exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        converged, found, vectors, peak = fresh.submit(fit_and_score, name).result()
    assert converged
    assert found == pytest.approx(score, abs=0.001)
    assert vectors == pytest.approx(support, rel=0.03)
    assert 0 < peak < BUDGET
