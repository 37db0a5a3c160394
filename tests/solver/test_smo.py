import numpy as np
import pytest

from dsvm.kernels.threads import Threads
from dsvm.solver.decomposition import optimise
from dsvm.solver.kkt import Rule
from dsvm.solver.smo import RESIDUAL, WORK_ROWS, KernelBlock, take_steps, work_for
from dsvm.solver.subproblem import Subtask
from tests.solver.dense import DenseMatrix, at_zero, true_gap, two_classes


def core_of(K, t, C, built=None):
    every = np.arange(len(K))
    built = every if built is None else built
    gram, lines = DenseMatrix(K).lines(built, every, np.float64), np.zeros(len(K) + 1, np.int64)
    lines[built] = 1 + np.arange(len(built))
    work, rows = np.zeros((WORK_ROWS, gram.shape[1])), at_zero(t, C)
    work[RESIDUAL, : len(K)] = t
    return KernelBlock(gram, lines, work, rows.beta, rows.low, rows.high)


def run(core):
    return take_steps(core, Rule(0.0), 1e-9, 10**6)


@pytest.mark.parametrize(("C", "expected"), [(10.0, 2.0), (0.5, 0.5)])
def test_one_step_solves_two_rows_or_stops_at_the_bound(C, expected):
    core = core_of(np.array([[1, 0.5], [0.5, 1]]), np.array([1.0, -1]), C)
    assert run(core) == 1
    assert core.beta.tolist() == [expected, -expected]


def test_steps_close_the_gap_and_keep_the_residuals():
    operator, t = two_classes(300)
    core = core_of(operator.K, t, 10.0)
    run(core)
    assert true_gap(operator.K, t, core.beta) < 1e-8
    np.testing.assert_allclose(core.work[RESIDUAL, :300], t - operator.K @ core.beta, atol=1e-9)


def test_rows_without_a_line_stay_and_have_their_residuals_kept():
    operator, t = two_classes(300)
    core = core_of(operator.K, t, 10.0, built=np.arange(0, 300, 3))
    run(core)
    assert core.beta[::3].any()
    assert not core.beta[np.arange(300) % 3 > 0].any()
    np.testing.assert_allclose(core.work[RESIDUAL, :300], t - operator.K @ core.beta, atol=1e-9)


@pytest.mark.parametrize("most", [10_000, 1200, 300], ids=["on demand", "all free", "some free"])
def test_a_sub_problem_is_solved_whatever_its_cores_can_hold(most):
    operator, t = two_classes(2000, gamma=30)
    matrix = DenseMatrix(operator.K, most=most)
    end = optimise(Subtask(at_zero(t), 1e-3, seed=0), matrix, Threads())
    assert true_gap(operator.K, t, end.beta) < 1.1e-3
    np.testing.assert_allclose(end.residual, t - operator.K @ end.beta, atol=1e-4)
    assert len(matrix.built) < len(t)


def test_float32_keeps_the_effect_of_small_steps_beside_a_large_epsilon():
    """Added to residuals of about epsilon, they were rounded away, and the steps never ended."""
    operator, t = two_classes(300)
    K, epsilon, tol = operator.K.astype(np.float32), 100.0, 1e-4
    gram = DenseMatrix(K).lines(np.arange(300), np.arange(300), np.float32)
    work, residual = work_for(gram, t * (epsilon + 0.1))
    y, beta, box = residual.astype(float), np.zeros(300), np.full(300, 10.0)
    block = KernelBlock(gram, np.arange(1, 301), work, beta, -box, box)
    assert take_steps(block, Rule(epsilon), tol, 10**6) < 10**5
    np.testing.assert_allclose(residual, y - K.astype(float) @ beta, atol=2e-5, rtol=0)
