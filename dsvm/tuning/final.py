"""The winner's own fit, under a time limit: to convergence, on as many rows as the time allows.

Nothing predicts a fit's time as well as a smaller fit does. So samples grow, each one's time says
how large the next may be, and the last that converged is the model.
"""

import logging
import math
import time
from dataclasses import replace
from typing import NamedTuple

from dsvm.inputs.sources import DataSource
from dsvm.model.fitted import Model
from dsvm.model.parameters import Parameters
from dsvm.model.validation import Whole
from dsvm.training.samples import Sample, over_whole, sampled
from dsvm.training.splits import Splitting
from dsvm.training.train import Run, shortfall, train

log = logging.getLogger("dsvm")

_AIM = 0.8  # of the time left: repeats of one fit differ by a quarter
# Of the rows, up to a fit that takes the time left: at most, as intended, and at least.
_MOST_GROWTH, _LAST_GROWTH, _LEAST_GROWTH = 3.5, 2.7, 1.15
_POWERS, _LINEAR_POWERS = (1.8, 2.4), (1.0, 2.0)  # the least and the most that time grows as
# After a fit of this share of the time left, little is lost if the next one fails, so a lower power
# is believed: skipping far tiles gives 1.2 on covtype.
_NEAR, _LOWEST_POWER = 0.25, 1.2


class Timed(NamedTuple):
    rows: int
    seconds: float


def next_rows(fits: list[Timed], left: float, rows: int, linear: bool) -> int | None:
    """Of the next fit, if one with more rows can end in the seconds `left`."""
    last, highest = fits[-1], (_LINEAR_POWERS if linear else _POWERS)[1]

    def reach(power: float) -> float:
        return float(last.rows * (max(0.0, _AIM * left) / last.seconds) ** (1 / power))

    if reach(highest) >= rows:
        return rows
    most = min(rows, reach(_power(fits, linear, trusted=last.seconds > _NEAR * left)))
    if most > _MOST_GROWTH * last.rows:  # too far to foresee: a fit that costs little comes first
        most = min(max(most / _LAST_GROWTH, 1.5 * last.rows), _MOST_GROWTH**2 * last.rows)
    if most == rows:
        return rows
    return int(float(f"{most:.3g}")) if most >= _LEAST_GROWTH * last.rows else None


def _power(fits: list[Timed], linear: bool, trusted: bool) -> float:
    """As measured. Fixed costs make it seem too low in small fits."""
    lowest, highest = _LINEAR_POWERS if linear else _POWERS
    lowest = min(lowest, _LOWEST_POWER) if trusted else lowest
    earlier = [it for it in fits if 1.5 * it.rows <= fits[-1].rows]
    if not earlier:
        return (lowest + highest) / 2
    one, other = earlier[-1], fits[-1]
    found = math.log(other.seconds / one.seconds) / math.log(other.rows / one.rows)
    return min(max(found, lowest), highest)


def fit_in_time(
    source: DataSource, parameters: Parameters, run: Run, folds: Splitting | None, first: int
) -> Model:
    """`run.max_seconds` is for all fits. The `first` has so many rows."""
    assert run.max_seconds is not None
    deadline, rows = time.monotonic() + run.max_seconds, source.shape.rows
    whole = source.whole if isinstance(source, Sample) else source
    linear, fits, model = parameters.kernel == "linear", list[Timed](), None
    size: int | None = rows if parameters.kernel == "precomputed" else min(rows, first)
    while size is not None:
        log.info(
            "Fitting it to %s rows.", f"all {rows:,}" if size == whole.shape.rows else f"{size:,}"
        )
        began = time.monotonic()
        sample = source if size == rows else sampled(whole, size, parameters, run)
        drawn = time.monotonic()
        own = folds.among(sample.numbers) if folds and isinstance(sample, Sample) else folds
        timed = replace(run, max_seconds=max(0.0, deadline - drawn))
        fitted = train(sample, parameters, timed, folds=own)
        if model is not None and not fitted.converged:
            log.info("The last converged model stays. %s", shortfall(fitted))
            break
        model, ended = over_whole(fitted, sample), time.monotonic()
        fits.append(Timed(size, ended - drawn))
        if size == rows or not model.converged:
            break
        size = next_rows(fits, deadline - ended - (drawn - began), rows, linear)
    assert model is not None
    if fits[-1].rows == rows or not model.converged:
        return model
    seconds = fits[-1].seconds * (whole.shape.rows / fits[-1].rows) ** _power(fits, linear, False)
    return replace(model, sampled=Whole(whole.shape.rows, seconds))
