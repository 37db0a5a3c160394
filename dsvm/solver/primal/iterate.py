"""All that is known of one problem between two passes. It does not grow with the rows."""

import math
from dataclasses import dataclass

import numpy as np

from dsvm.arrays import Array
from dsvm.solver.primal.ramps import Ramp
from dsvm.solver.primal.scores import PROBES

UNKNOWN_WIDTH = 1e30  # without a start, every row is as near the margin as any other


@dataclass(frozen=True)
class Iterate:
    best: Ramp  # of those that a pass has measured
    trial: Ramp  # for the next pass
    retreat: Ramp  # where the trial goes back to after some misses
    normal: Array  # w; once it is certified, the sum of the multipliers' rows
    probes: Array  # for the next sample: see `scores`
    damping: float
    merit: float = math.inf  # the smoothed primal objective of `best`
    floor: float = 0.0  # of the next sample; zero if nothing is known
    support: int = 0  # multipliers that are not zero
    passes: int = 0
    misses: int = 0  # trials in a row that were worse than `best`
    setbacks: int = 0  # all such trials
    idle: float = 0.0  # see `passes._PATIENCE`
    rounded: bool = False  # float64's rounding keeps the gap above tol

    @staticmethod
    def first(plane: Array, width: float, damping: float) -> "Iterate":
        ramp = Ramp.at(np.array(plane, np.float64), width)
        return Iterate(ramp, ramp, ramp, ramp.plane[:-1], np.zeros((PROBES, len(plane))), damping)
