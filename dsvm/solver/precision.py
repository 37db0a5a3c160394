"""How far residuals that were summed from rounded kernel values can be trusted."""

import math

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.functions import Traits
from dsvm.kernels.products import SKIPPED

SINGLE, _DOUBLE = 2.0**-24, 2.0**-53
_DEVIATIONS = 8  # of a residual's rounding, in a gap: it is the distance between two extremes


def noise(beta: Array, traits: Traits) -> float:
    """The typical error of a residual, or of its change by `beta`, from float32 kernel values."""
    return traits.rounding * float(np.sqrt(np.square(beta).sum()))


def resolves(travelled: float, spread: float, traits: Traits, gap: float) -> bool:
    """Whether float32 can tell this gap among residuals so far apart, after steps of this squared
    length.
    """
    return traits.rounding * math.sqrt(travelled) + 1e-6 * spread < gap


def gap_noise(beta: Array, traits: Traits) -> float:
    return _DEVIATIONS * noise(beta, traits)


def objective_error(beta: Array, traits: Traits) -> float:
    """Of float32. It is partly random, and partly a bias that all rows share."""
    return traits.rounding * float(2 * np.square(beta).sum() + np.abs(beta).sum())


def doubt(beta: Array, w0: float, traits: Traits, skips_tiles: bool = False) -> float:
    """What a gap that was computed in float64 may be short of the true one."""
    scale = traits.rounding / SINGLE if math.isfinite(traits.rounding) else 1.0
    rounding = _DEVIATIONS * _DOUBLE * (scale * float(np.sqrt(np.square(beta).sum())) + abs(w0))
    return rounding + 2 * SKIPPED[np.dtype(np.float64)] * skips_tiles
