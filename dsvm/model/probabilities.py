"""Platt's sigmoid on decision values, and class probabilities from those of the problems."""

import numpy as np
from scipy.special import expit, log_expit, softmax

from dsvm.arrays import Array
from dsvm.model.classes import pairs

_NEWTON_STEPS = 100
_SAME = 1e-12  # values that differ by no more than this share do so by rounding
SURE = 1e-7  # no pair's probability comes nearer to 0 or 1, so that coupling has one solution
_COUPLED_VALUES = 2**19  # of the matrices that are solved at once: 4 MB


def fit_sigmoid(values: Array, positive: Array, weight: Array) -> tuple[float, float]:
    """(a, b) that maximise the likelihood of P(positive) = 1 / (1 + exp(a value + b)).

    As Platt proposes, the targets are not 0 and 1 but what one more row of each class would make
    them, which keeps a and b finite where the classes are separated. The curve never falls as the
    value rises: where it would, as on noise, it is flat.
    """
    plus, minus = weight[positive].sum(), weight[~positive].sum()
    target = np.where(positive, (plus + 1) / (plus + 2), 1 / (minus + 2))
    flat = 0.0, float(np.log((minus + 1) / (plus + 1)))
    if not len(values) or not (spread := np.ptp(values)) > _SAME * np.abs(values).max():
        return flat
    centre = np.average(values, weights=weight)
    design = np.column_stack([(values - centre) / spread, np.ones(len(values))])

    def loss(line: Array) -> float:
        z = design @ line
        return float(weight @ (target * z - log_expit(z)))

    line = np.array(flat)
    for _ in range(_NEWTON_STEPS):
        p = expit(-(design @ line))
        gradient = design.T @ (weight * (target - p))
        curvature = (design.T * (weight * p * (1 - p))) @ design
        step = -np.linalg.lstsq(curvature, gradient)[0]
        now = loss(line)
        if -gradient @ step <= 1e-12 * now:
            break
        while loss(line + step) > now:
            step /= 2
        line += step
    slope = float(line[0] / spread)
    return flat if slope > 0 else (slope, float(line[1] - slope * centre))


def from_decisions(decisions: Array, sigmoids: Array, classes: int, scheme: str | None) -> Array:
    """Rows x classes. Each row sums to 1."""
    odds = -(decisions * sigmoids[:, 0] + sigmoids[:, 1])
    if scheme == "binary":
        return expit(np.hstack([-odds, odds]))
    if scheme == "ovr":
        return softmax(log_expit(odds), axis=1)
    won = expit(odds).clip(SURE, 1 - SURE)
    out, step = np.empty((len(won), classes)), max(1, _COUPLED_VALUES // classes**2)
    for start in range(0, len(won), step):
        out[start : start + step] = _couple(won[start : start + step], classes)
    return out


def _couple(won: Array, classes: int) -> Array:
    """The p that minimises sum_ij (r_ji p_i - r_ij p_j)^2 with sum(p) = 1 (Wu, Lin and Weng).

    r_ij is the probability of i, given i or j. The sum is p' Q p, and since adding 1 to every
    entry of Q adds a constant, p is proportional to (Q + 1)^-1 1, even where Q is singular.
    """
    first, second = pairs(classes)
    r = np.zeros((len(won), classes, classes))
    r[:, first, second], r[:, second, first] = won, 1 - won
    Q, each = -r * r.transpose(0, 2, 1), np.arange(classes)
    Q[:, each, each] = (r * r).sum(axis=1)
    p = np.linalg.solve(Q + 1, np.ones((classes, 1)))[..., 0].clip(min=np.finfo(float).tiny)
    return p / p.sum(axis=1, keepdims=True)
