import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsvm.solver.parallel_step import ParallelSteps
from dsvm.solver.subproblem import Subtask
from tests.solver.models import MODELS, assert_feasible, at_start, objective, operator_of, optimum


def draws(operator, target, most):
    """The rows after each draw, which must be feasible, no worse, and have their true residuals."""
    start = rows = at_start(operator)
    K = operator.K
    for after, *_ in ParallelSteps(operator).run(0, Subtask(start, target, seed=0), most):
        assert_feasible(start, after.beta)
        assert objective(start, K, after.beta) >= objective(start, K, rows.beta) - 1e-9
        true = start.residual - K @ (after.beta - start.beta)
        np.testing.assert_allclose(after.residual, true, atol=1e-9)
        yield (rows := after)


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_parallel_steps_alone_close_the_gap(model, local):
    operator = operator_of(
        model, 900, gamma=4 if local else 0.7, local=local, threads=6, group_rows=9
    )
    *_, last = draws(operator, 1e-3, 240)
    assert last.standing().gap <= 1e-3
    assert last.free.sum() > 50
    assert set(operator.calls) == {"groups"}


@pytest.mark.parametrize("model", MODELS)
@settings(derandomize=True, deadline=None, database=None, max_examples=6, phases=["generate"])
@given(
    seed=st.integers(0, 999),
    rows=st.integers(30, 60),
    threads=st.integers(2, 5),
    gamma=st.sampled_from([0.1, 0.5, 3]),
    C=st.sampled_from([0.3, 3, 30]),
)
def test_parallel_steps_reach_the_optimum_of_a_generic_solver(model, seed, rows, threads, gamma, C):
    operator = operator_of(model, rows, seed, gamma, C, threads=threads, group_rows=8)
    start, (*_, last) = at_start(operator), draws(operator, 1e-6, 1200)
    expected = optimum(start, operator.K)
    assert objective(start, operator.K, last.beta) == pytest.approx(expected, rel=1e-6)


def test_groups_that_all_push_the_same_way_need_few_more_steps_than_two():
    steps = []
    for threads in 2, 12:
        operator = operator_of("SVC", 1200, gamma=0.2, C=10, threads=threads, group_rows=8)
        *_, last = draws(operator, 1e-2, 600)
        assert last.standing().gap <= 1e-2
        steps.append(len(operator.calls))
    assert steps[1] < 4 * steps[0]


def test_groups_are_given_up_where_the_anchors_matrix_is_not_positive_definite():
    operator = operator_of("SVC", 300, threads=3, group_rows=8)
    operator.K = operator.K - 2 * np.eye(300)
    steps, start = ParallelSteps(operator), at_start(operator)
    (drawn,) = steps.run(0, Subtask(start, 1e-3, seed=0), 5)
    np.testing.assert_array_equal(drawn.rows.beta, start.beta)
    assert drawn.hopeless
