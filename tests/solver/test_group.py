from dataclasses import replace

import numpy as np
import pytest

from dsvm.solver.group import Anchors, GroupSubtask
from tests.solver.dense import group_matrix
from tests.solver.models import at_start, objective, operator_of, optimum

ANCHORS, GROUPS = 8, 5


def stiffened(K, stiffness, apart):
    Q = K[:, :ANCHORS] @ np.linalg.solve(K[:ANCHORS, :ANCHORS], K[:ANCHORS])
    if apart:
        Q[ANCHORS:] = Q[:, ANCHORS:] = 0
    return stiffness * (K - Q), GROUPS * Q


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("model", ["SVC", "SVR", "NuSVC"])
def test_a_groups_step_is_the_optimum_under_each_stiffness_in_turn(model, apart):
    operator = operator_of(model, 40, gamma=2 if apart else 0.3)
    rows, K = at_start(operator), operator.K
    matrix = group_matrix(K, Anchors.of(K[:ANCHORS, :ANCHORS], np.float64, 0.1), GROUPS, 2.0)
    for stiffness in 2.0, 3.5:
        order = GroupSubtask(rows, np.zeros(40 - ANCHORS), np.zeros(ANCHORS), stiffness, 1e-8)
        found, (fine, strong) = (
            matrix.solve(order),
            np.multiply(stiffened(K, 2.0, apart), stiffness / 2),
        )
        M, step = fine + strong, found.beta - rows.beta
        assert objective(rows, M, found.beta) == pytest.approx(optimum(rows, M), rel=1e-4)
        assert found.fine == pytest.approx(step @ fine @ step / stiffness, rel=1e-3)
        assert found.strong == pytest.approx(step @ strong @ step, rel=1e-3)


def test_momentum_that_leaves_no_slope_is_the_step():
    operator, random = operator_of("SVR", 40, gamma=0.3, C=100), np.random.default_rng(0)
    K, ahead = operator.K, random.normal(0, 0.1, 40)
    ahead -= ahead.mean()
    rows = at_start(operator)
    rows = replace(rows.moved(np.ones(40), np.zeros(40)), rule=rows.rule._replace(epsilon=0.0))
    matrix = group_matrix(K, Anchors.of(K[:ANCHORS, :ANCHORS], np.float64, 0.1), GROUPS, 2.0)
    found = matrix.solve(GroupSubtask(rows, ahead[ANCHORS:], K[:ANCHORS] @ ahead, 2.0, 1e-9))
    np.testing.assert_allclose(found.beta - 1, ahead, atol=1e-4)
