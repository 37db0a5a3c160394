"""The pieces of `solver.primal`, each against plain NumPy."""

import math
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dsvm.kernels.rows import Rows
from dsvm.solver.primal import matrices, proof, ramps, sampling, scores
from dsvm.solver.primal.ramps import Ramp, RampSums
from dsvm.solver.primal.sampling import PrioritySample
from dsvm.solver.primal.spread import Spread
from dsvm.solver.problem import Batch, LabelledRows, Labels

FORMS = pytest.mark.parametrize("form", [np.array, np.float32, sparse.csr_array])


def regression(X, y, weight=1.0, epsilon=0.1, first=0):
    """Rows from the number `first` on, and the batch of an SVR with C = 1."""
    labels = Labels(np.zeros(len(y), np.int64), y, weight + np.zeros(len(y)))
    batch = Batch(np.zeros((1, 1)), -np.ones((1, 1)), np.ones((1, 1)), np.array([epsilon]))
    return LabelledRows(Rows.of(X, first + np.arange(len(y))), labels), batch


def table(rows, columns):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns)).astype(np.float32).astype(float)
    return X * (random.random(X.shape) < 0.7), random.normal(size=rows)


def measured(held, batch, ramp, **options):
    sums = RampSums.blank(1, held.rows.width).of(0)
    return ramps.measure(held, batch, 0, ramp, sums, **options), sums


@FORMS
@pytest.mark.parametrize("columns", [1, 31, 32, 70])
def test_a_ramps_pull_is_the_gradient_of_its_loss(form, columns):
    X, y = table(700, columns)
    held, batch = regression(form(X), y, np.arange(700) % 3)
    plane, direction = np.random.default_rng(1).normal(size=(2, columns + 1)) / columns
    values, sums = measured(held, batch, Ramp.at(plane, 0.5))
    assert_allclose(sums.pull.sum(axis=0), values[ramps.BETA] @ np.c_[X, np.ones(700)], atol=1e-11)
    below, above = (
        measured(held, batch, Ramp.at(plane + it * direction, 0.5))[1].figures[ramps.LOSS]
        for it in (-1e-6, 1e-6)
    )
    assert (below - above) / 2e-6 == pytest.approx(sums.pull.sum(axis=0) @ direction, rel=1e-5)
    assert sums.figures[ramps.ROWS] == 466
    assert sums.figures[ramps.SUPPORT] == np.count_nonzero(values[ramps.BETA])


def test_sums_over_rows_sorted_by_label_keep_their_digits():
    X = 1e4 + np.random.default_rng(0).random((200_000, 1))
    y = np.repeat([9.0, -9.0], 100_000)
    parts = [RampSums.blank(1, 1) for _ in range(4)]
    for sums, rows in zip(parts, np.split(np.arange(len(y)), 4), strict=True):
        ramps.measure(*regression(X[rows], y[rows]), 0, Ramp.at(np.zeros(2), 1), sums.of(0))
    exact = math.fsum(np.sign(y) * X[:, 0])
    assert abs(reduce(RampSums.merge, parts).pull[0, :, 0].sum() - exact) < 1e-8
    assert abs(np.cumsum(np.sign(y) * X[:, 0])[-1] - exact) > 1e-6


def test_a_proof_holds_for_its_multipliers_and_is_refused_far_from_the_optimum():
    X, y = table(3000, 3)
    (held, batch), Z, plane, h = regression(X, y), np.c_[X, np.ones(3000)], np.zeros(4), 0.05

    def attempt():
        plays, ramp = np.zeros((5, 4)), Ramp.at(plane, h)
        values, sums = measured(held, batch, ramp, play=plays)
        return values, sums, proof.prove(ramp, sums, plays, Spread.of(held))

    plane[0] = 0.5
    assert attempt()[2] is None
    for _ in range(25):  # damped, so that it ends near the optimum and not at it
        values, sums, found = attempt()
        hessian = (Z.T * values[ramps.SLOPE]) @ Z + matrices.ridge(4)
        plane = plane + 0.5 * np.linalg.solve(hessian, sums.pull.sum(axis=0) - np.r_[plane[:3], 0])
    beta = measured(held, batch, found.ramp, exact=True)[0][ramps.BETA]
    assert abs(sums.pull[:, -1].sum()) > 1e-4 > 1e7 * abs(beta.sum())
    assert_allclose(beta @ X, found.normal, atol=1e-11)
    r = y - X @ found.normal
    up, down = r - np.where(beta >= 0, 0.1, -0.1), r - np.where(beta > 0, 0.1, -0.1)
    assert h / 2 < up[beta < 1].max() - down[beta > -1].min() <= found.gap < 1.2 * h
    dual = beta @ y - 0.1 * abs(beta).sum() - found.normal @ found.normal / 2
    assert found.objective == pytest.approx(dual, rel=1e-12)


def sample_of(X, y, weights, seed, pieces=1):
    parts = []
    for rows in np.array_split(np.arange(len(y)), pieces):
        held, _ = regression(X[rows], y[rows], first=rows[0])
        parts.append(PrioritySample(100).offered(held, weights[rows], seed))
    return reduce(PrioritySample.merge, parts).cut()


def test_a_priority_sample_is_unbiased_and_the_same_however_the_rows_are_cut():
    X, y = table(2000, 2)
    weights, estimates = np.exp(y), []
    for seed in range(300):
        sample = sample_of(X, y, weights, seed)
        (drawn,) = sample.parts
        estimates.append(sampling.stands_for(drawn, sample.floor) @ (drawn.scores + 1))
    assert np.mean(estimates) == pytest.approx((weights + 1).sum(), rel=0.01)
    (again,) = sample_of(X, y, weights, seed, pieces=7).parts
    assert_array_equal(again.held.rows.ids, drawn.held.rows.ids)
    assert_array_equal(again.held.rows.block(), X[drawn.held.rows.ids])
    assert len(drawn.scores) == 100


def test_the_rows_of_a_rare_direction_score_highest():
    X, y = table(4000, 3)
    X[:, 2] = X[:, 0] + X[:, 1] + (np.arange(4000) < 4)  # no column alone shows those four
    (held, batch), ramp = regression(X, 0 * y, epsilon=0), Ramp.at(np.zeros(4), 0.01)
    near, slopes = measured(held, batch, ramp)[0][[ramps.NEARNESS, ramps.SLOPE]]
    probes = scores.probes_for(held.rows, near, slopes, X.mean(axis=0), seed=0)
    found = measured(held, batch, ramp, probes=probes)[0][ramps.SCORE]
    assert found[:4].min() > 5 * found[4:].max()


@FORMS
def test_squares_are_about_the_mean(form):
    X, y = table(1500, 5)
    Z = np.c_[X - X.mean(axis=0), np.ones(1500)]
    found = matrices.squares(Rows.of(form(X)), y.clip(0), X.mean(axis=0))
    assert_allclose(np.tril(found), np.tril((Z.T * y.clip(0)) @ Z), atol=1e-9)


def test_running_squares_follow_their_weights_down_to_exactly_zero():
    X, y = table(300, 4)
    running = matrices.RunningSquares(Rows.of(X), X[0])
    for edge in (-1, -0.9, -1.1, 0, 0.1, 9):
        expected = matrices.squares(Rows.of(X), 1.0 * (y > edge), X[0])
        assert_allclose(running(1.0 * (y > edge)), expected, rtol=1e-11)


@FORMS
def test_a_spread_bounds_every_plane_at_the_rows_with_weight(form):
    X, y = table(500, 4)
    X[0] = 1e3
    spread = Spread.of(regression(form(X), y, np.arange(500) > 0)[0])
    for plane in np.random.default_rng(1).normal(size=(20, 5)):
        values = X[1:] @ plane[:-1] + plane[-1]
        assert abs(values).max() <= spread.reach(plane) < 4 * abs(values).max()
        assert np.ptp(values) <= spread.span(plane[:-1]) < 4 * np.ptp(values)
