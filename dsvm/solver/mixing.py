"""How much of each group's two steps to take."""

import numpy as np

from dsvm.arrays import Array


def mix(curvature: Array, slope: Array, sums: Array) -> Array:
    """Maximise slope.a - a' curvature a / 2 with a >= 0, a[2g] + a[2g + 1] <= 1 and sums.a = 0.

    A primal-dual interior-point method: unlike SLSQP, it does not let the sum drift.
    """
    count = len(slope)
    if not (sums.min() < 0 < sums.max()):  # only steps that keep their own sum can be taken
        keeps = sums == 0
        weights = _interior(curvature * np.outer(keeps, keeps), np.where(keeps, slope, -1.0), None)
        return weights * keeps
    scale = max(np.abs(slope).max(), np.abs(curvature).max(), 1e-300)
    weights = _interior(curvature / scale, slope / scale, sums / np.abs(sums).max())
    assert len(weights) == count
    return weights


def _interior(curvature: Array, slope: Array, sums: Array | None) -> Array:
    count = len(slope)
    limits = np.vstack([-np.eye(count), np.kron(np.eye(count // 2), np.ones(2))])
    bounds = np.r_[np.zeros(count), np.ones(count // 2)]
    weights, price = np.full(count, 1 / 3), 0.0
    slack, duals = bounds - limits @ weights, np.ones(len(bounds))
    system = np.zeros((count + 1, count + 1))
    if sums is None:
        sums, system[count, count] = np.zeros(count), 1.0
    system[count, :count] = system[:count, count] = sums
    for _ in range(60):
        centre = slack @ duals / len(slack)
        if centre < 1e-13 and abs(sums @ weights) < 1e-13:
            break
        wanted = 0.1 * centre / slack
        system[:count, :count] = curvature + (limits.T * (duals / slack)) @ limits
        gradient = slope - curvature @ weights - price * sums - limits.T @ wanted
        try:
            direction = np.linalg.solve(system, np.r_[gradient, -sums @ weights])
        except np.linalg.LinAlgError:
            break
        slack_change = -limits @ direction[:count]
        dual_change = wanted - duals - duals / slack * slack_change
        step = 1 / max(1.0, *(-slack_change / slack / 0.99), *(-dual_change / duals / 0.99))
        weights, price = weights + step * direction[:count], price + step * direction[count]
        slack, duals = slack + step * slack_change, duals + step * dual_change
    return weights
