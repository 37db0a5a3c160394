"""Public problems, from Zarr on two worker processes. The expected values are LIBSVM's."""

import pytest

import dsvm
from tests import oracle, problems

pytestmark = pytest.mark.skipif(not problems.DATA.exists(), reason="DSVM_DATA names no folder")


@pytest.mark.parametrize(
    ("name", "objective", "score"),
    [
        ("heart_scale", 100.8773, 0.86667),
        ("svmguide1", 1061.5289, 0.66925),
        pytest.param("ijcnn1", 33139.94, 0.98697, marks=pytest.mark.slow),
        pytest.param("a9a", 343141.76, 0.85075, marks=pytest.mark.slow),
        pytest.param("cadata", 39343.81, 0.53534, marks=pytest.mark.slow),
        pytest.param("letter", None, 0.9780, marks=pytest.mark.slow),
        pytest.param("covtype100k", 208399.6, 0.9268, marks=pytest.mark.slow),
    ],
)
def test_the_objective_the_score_and_the_gap_are_right(name, objective, score, client, tmp_path):
    problem = problems.load(name)
    dsvm.ingest(problem.X, tmp_path / "train.zarr", target=problem.y)
    estimator = dsvm.SVR if problem.regression else dsvm.SVC
    model = estimator(client=client, **problem.params).fit(tmp_path / "train.zarr")
    found = oracle.certificate(model, problem.X, problem.y)
    assert [worker.rows > 0 for worker in model.history_[-1].workers] == [True, True]
    assert model.converged_
    assert found.gap <= model.tol
    assert objective is None or found.objective == pytest.approx(objective, rel=1e-5)
    assert problem.score(model.predict(problem.X_test)) == pytest.approx(score, abs=0.001)
    assert model.n_iter_ + 1 <= 20
