"""How much a row can matter to the next step, and so its chance to be sampled.

With z = (x, 1), S = sum(nearness z z') and the Hessian H = sum(slope z z'), a row's score is

    nearness (1 / sum(nearness) + z' S^-1 z / columns) + slope z' H^-1 z / columns.

The two leverages find the few rows that hold a rare category, or any other direction, in place.
Each is estimated by two probes: random planes whose covariance is that inverse.
"""

import math

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import inner
from dsvm.kernels.rows import Flat, Rows
from dsvm.solver.primal import matrices
from dsvm.solver.primal.planes import padded, short_dot

PROBES = 4
_STEADYING = 1e-3  # of S is added to H, lest one direction take the whole sample


def probes_for(rows: Rows, nearness: Array, slopes: Array, mean: Array, seed: int) -> Array:
    """PROBES x (columns + 1). The rows' figures are summed over all that they stand for."""
    near, random = matrices.rough_squares(rows, nearness, mean), np.random.default_rng(seed)
    hessian = matrices.squares(rows, slopes, mean) + _STEADYING * near
    pairs = [matrices.drawn(it + matrices.ridge(len(it)), 2, random) for it in (near, hessian)]
    probes = np.ascontiguousarray(np.concatenate(pairs))
    probes[:, -1] -= probes[:, :-1] @ mean
    return probes * math.sqrt(nearness.sum() / pairs[0].size)


@inner
def add_leverages(block: Flat, index: Array, factors: Array, pair: Array, scores: Array) -> None:
    """Each times its row's factor. They are in units of 1 / sum(nearness)."""
    p, q, p0, q0 = padded(pair[0]), padded(pair[1]), pair[0, -1], pair[1, -1]
    for i in range(len(index) * pair.any()):
        if factors[i] > 0:
            a, b = short_dot(block, index[i], p) + p0, short_dot(block, index[i], q) + q0
            scores[i] += factors[i] * (a * a + b * b)
