import numpy as np
import pytest

from tests.benchmarks import speed
from tests.problems import Problem


@pytest.mark.parametrize("classes", [2, 3])
def test_the_oracle_can_check_what_is_kept_of_a_timed_model(capsys, classes):
    X = np.random.default_rng(0).normal(size=(200, classes))
    problem = Problem(X, X.argmax(axis=1), X, X.argmax(axis=1), {"kernel": "linear", "C": 1})
    result = speed.measure("dsvm", problem, seconds=1e-6)
    speed.report("small", "dsvm", problem, result, None)
    objective, gap, primal = map(float, capsys.readouterr().out.split("|")[6:9])
    assert gap <= 1e-3
    assert objective == pytest.approx(primal, rel=1e-2)
