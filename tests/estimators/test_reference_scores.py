"""One-vs-one on public data. The expected values are LIBSVM's, through scikit-learn 1.9.1."""

import pytest

from dsvm import SVC
from tests import problems


@pytest.mark.slow
@pytest.mark.skipif(not problems.DATA.exists(), reason="DSVM_DATA names no folder")
@pytest.mark.parametrize(
    ("name", "score", "support"),
    [("letter", 0.9796, 8873), ("news20", 0.8462, 13160), ("fashion20k", 0.8798, 7689)],
)
def test_one_vs_one_scores_as_the_reference(name, score, support):
    if name == "fashion20k" and not problems.FASHION.exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    problem = problems.load(name)
    model = SVC(multiclass="ovo", memory="1GB", **problem.params).fit(problem.X, problem.y)
    assert model.converged_
    assert problem.score(model.predict(problem.X_test)) == pytest.approx(score, abs=0.001)
    assert len(model.support_) == pytest.approx(support, rel=0.03)
