"""What a pass proves. It needs no pass of its own.

At a ramp near the smoothed optimum, G = sum(beta (x, 1)) is nearly (w, 0). The pass has summed the
plays, so one linear system gives the tilt with which the multipliers' sum is zero, and their rows'
sum w' is nearer still to w. They are feasible if the tilt is below 1 on all rows, and their gap is
at most h + the span of (w' - w).x. The columns' ranges bound both.
"""

from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.functions import Traits
from dsvm.solver import precision
from dsvm.solver.primal import ramps
from dsvm.solver.primal.matrices import solve
from dsvm.solver.primal.ramps import Ramp, RampSums
from dsvm.solver.primal.spread import Spread

WIDTH = 0.5  # of tol, for the ramp
# Of the ramp's width: how far the plane may move at a row. Twice that adds to the gap.
_SHIFT = 0.4
_SUM = 1e-13  # of the multipliers' magnitudes: a smaller sum is zero
_PLAYS_ROUNDING = 2.0**-46  # of their sums, which are plain ones


class Proof(NamedTuple):
    ramp: Ramp
    normal: Array  # w'
    w0: float
    objective: float  # the dual's
    gap: float
    doubt: float  # the part of the gap that no further pass would take away


def prove(ramp: Ramp, totals: RampSums, plays: Array, spread: Spread) -> Proof | None:
    """None if no tilt is known to make the multipliers feasible."""
    pull, figures, shift = totals.pull.sum(axis=0), totals.figures, _SHIFT * ramp.width
    matrix, ridge = plays[:-1].copy(), np.r_[np.full(len(pull) - 1, shift), 0]
    matrix[:-1, -1] = matrix[-1, :-1]
    excess, tilt = pull - np.r_[ramp.plane[:-1], 0], np.zeros_like(pull)
    system = matrix + np.diag(ridge)
    for _ in range(2):  # the second time refines
        tilt += solve(system, excess - system @ tilt) * (np.diagonal(system) > 0)
    pull = pull - matrix @ tilt
    if not (spread.reach(tilt) < 1 and abs(pull[-1]) <= _SUM * figures[ramps.SIZE]):
        return None
    normal, w0 = pull[:-1], float(ramp.plane[-1] + shift * tilt[-1])
    objective = figures[ramps.GAIN] - plays[-1] @ tilt + pull @ ramp.plane - normal @ normal / 2
    rounded = _PLAYS_ROUNDING * spread.span(np.abs(matrix[:-1]) @ np.abs(tilt))
    doubt = doubt_of(totals, w0, spread)
    gap = ramp.width + spread.span(normal - ramp.plane[:-1]) + rounded + doubt
    return Proof(ramp._replace(tilt=tilt), normal, w0, float(objective), gap, doubt)


def doubt_of(totals: RampSums, w0: float, spread: Spread) -> float:
    length = np.sqrt(totals.figures[ramps.SQUARES : ramps.SQUARES + 1])
    return precision.doubt(length, w0, Traits(spread.mean_square * precision.SINGLE))
