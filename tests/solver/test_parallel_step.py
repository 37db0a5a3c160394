import numpy as np
import pytest
from scipy import optimize

from dsvm.solver.mixing import mix
from dsvm.solver.parallel_step import ParallelSteps
from dsvm.solver.subproblem import Order
from tests.solver.dense import at_zero, true_gap, two_classes


@pytest.mark.parametrize("prices", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_the_mix_is_what_a_generic_solver_finds(prices, seed):
    random, count = np.random.default_rng(seed), 5 * prices
    factor, slope = random.normal(size=(count, count)), random.uniform(0, 9, (5, prices))
    curvature, sums = factor @ factor.T / 4, random.normal(size=(prices - 1, 5, prices))
    weights = mix(curvature, slope, sums).ravel()

    def loss(a):
        return a @ curvature @ a / 2 - slope.ravel() @ a

    limits = [
        optimize.LinearConstraint(sums.reshape(prices - 1, -1), 0, 0),
        optimize.LinearConstraint(np.kron(np.eye(5), np.ones(prices)), ub=1),
    ]
    peer = optimize.minimize(loss, 0 * weights, bounds=[(0, 1)] * count, constraints=limits)
    assert loss(weights) == pytest.approx(peer.fun, rel=1e-5)
    assert np.abs(sums.reshape(prices - 1, -1) @ weights).max() < 1e-11


def test_steps_that_all_raise_the_sum_are_not_taken():
    assert not mix(np.eye(4), np.ones((2, 2)), np.ones((1, 2, 2))).any()


def test_each_step_is_feasible_gains_and_keeps_the_residuals():
    operator, t = two_classes(1500, gamma=50, local=True, groups=5, group_rows=100)
    rows, K = at_zero(t), operator.K
    for after, _ in ParallelSteps(operator).run(0, Order(rows, 0.05, seed=0)):
        true_gap(K, t, after.beta)  # it asserts the box and the sum
        assert rows.gain(after) >= 0
        np.testing.assert_allclose(after.residual, t - K @ after.beta, atol=1e-3)
        rows = after
    assert rows.gain(at_zero(t)) < -100
    assert "couple" in operator.calls


@pytest.mark.parametrize(("spread", "kept"), [(0.0, False), (1.0, True)])
def test_groups_are_given_up_if_they_prove_coupled(spread, kept):
    operator, t = two_classes(800, groups=8, group_rows=20)
    operator.X = np.random.default_rng(0).normal(size=(800, 2))  # so that groups are random
    operator.K = (1 - spread) * operator.K + (spread + 0.01) * np.eye(800)
    start, counts = at_zero(t), np.where(t > 0, np.sum(t > 0), -np.sum(t < 0))
    rows = start.moved(50 / counts, t - operator.K @ (50 / counts))
    steps = ParallelSteps(operator)
    assert steps.suits(0, rows, 1)
    list(steps.run(0, Order(rows, 0.01, seed=0)))
    assert steps.suits(0, rows, 1) == kept


@pytest.mark.parametrize(("core_rows", "suits"), [(800, False), (200, True)])
def test_two_groups_serve_only_free_rows_that_outgrow_one_matrix(core_rows, suits):
    operator, t = two_classes(800, groups=2, group_rows=20, core_rows=core_rows)
    rows = at_zero(t).moved(t / 100, t - operator.K @ t / 100)
    assert ParallelSteps(operator).suits(0, rows, 1) == suits
