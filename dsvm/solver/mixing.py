"""How much of each group's steps to take."""

import numpy as np

from dsvm.arrays import Array

_MOST_ITERATIONS = 60
_RESOLUTION = 1e-13


def mix(curvature: Array, slope: Array, sums: Array) -> Array:
    """Maximise slope.a - a' curvature a / 2 with a >= 0, sums.a = 0 and each group's total <= 1.

    `slope` and the result are groups x prices, `sums` is constraints x groups x prices, and
    `curvature` is square over all of a. A primal-dual interior-point method: unlike SLSQP, it
    does not let the sums drift.
    """
    sums = sums.reshape(len(sums), -1)
    usable = np.ones(slope.size, bool)
    for line in (*sums, *sums):  # a step that no other can balance cannot be taken
        if not line[usable].min(initial=0) < 0 < line[usable].max(initial=0):
            usable &= line == 0
    curvature, sums = curvature * np.outer(usable, usable), sums * usable
    scale = max(np.abs(slope).max(), np.abs(curvature).max(), 1e-300)
    gains = np.where(usable, slope.ravel() / scale, -1.0).reshape(slope.shape)
    sums = sums[sums.any(axis=1)]
    sums /= np.abs(sums).max(axis=1, keepdims=True, initial=0)
    return _interior(curvature / scale, gains, sums) * usable.reshape(slope.shape)


def _interior(curvature: Array, slope: Array, sums: Array) -> Array:
    (groups, prices), count = slope.shape, slope.size
    own = np.arange(count).reshape(groups, prices)

    def limits(a: Array) -> Array:
        return np.r_[-a, a[own].sum(axis=1)]

    weights, multipliers = np.full(count, 1 / (prices + 1)), np.zeros(len(sums))
    slack = np.r_[np.zeros(count), np.ones(groups)] - limits(weights)
    duals = np.ones(len(slack))
    system = np.diag(np.r_[np.zeros(count), np.full(len(sums), -1e-30)])
    system[count:, :count], system[:count, count:] = sums, sums.T
    for _ in range(_MOST_ITERATIONS):
        centre = slack @ duals / len(slack)
        if centre < _RESOLUTION and np.abs(sums @ weights).max(initial=0) < _RESOLUTION:
            break
        wanted, stiffness = 0.1 * centre / slack, duals / slack
        system[:count, :count] = curvature
        system[own, own] += stiffness[own]
        system[own[:, :, None], own[:, None]] += stiffness[count:, None, None]
        gradient = slope.ravel() - curvature @ weights - multipliers @ sums
        gradient += wanted[:count] - wanted[count:].repeat(prices)
        try:
            direction = np.linalg.solve(system, np.r_[gradient, -sums @ weights])
        except np.linalg.LinAlgError:
            break
        slack_change = -limits(direction[:count])
        dual_change = wanted - duals - stiffness * slack_change
        step = 1 / max(1.0, (-np.r_[slack_change / slack, dual_change / duals]).max() / 0.99)
        weights = weights + step * direction[:count]
        multipliers = multipliers + step * direction[count:]
        slack, duals = slack + step * slack_change, duals + step * dual_change
    return weights.reshape(groups, prices)
