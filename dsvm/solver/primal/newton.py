"""The next trial: Newton's method on a sample, corrected by the exact gradient of all rows.

With G = sum(beta (x, 1)) from the last pass and G' the sample's estimate of it, a step d minimises

    |w + d|^2 / 2 + the sample's loss - (G - G').d + d' D d / 2.

So the sample only estimates how the gradient changes, and its error falls with the step. The
damping D has two parts. One is a multiple of S (see `scores`) that falls with the gradient. The
other is a little of the Hessian of the free rows that were not sampled: the term in G - G' never
ends, and would push a rare category on and on once its sampled rows had left the ramp.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import brentq

from dsvm.arrays import Array
from dsvm.kernels.jit import jit
from dsvm.kernels.rows import Flat, add_row
from dsvm.kernels.threads import Threads
from dsvm.solver.primal import planes, ramps, sampling
from dsvm.solver.primal.iterate import UNKNOWN_WIDTH, Iterate
from dsvm.solver.primal.matrices import RunningSquares, ridge, rough_squares, solve, squares
from dsvm.solver.primal.ramps import Ramp, RampSums, heights
from dsvm.solver.primal.sampling import PrioritySample
from dsvm.solver.primal.scores import probes_for
from dsvm.solver.primal.spread import Spread
from dsvm.solver.problem import Batch, LabelledRows

_MOST_STEPS = 300
_NARROWING = 3.0  # of the ramp, whenever the sample's optimum is near
# A step misses by about sqrt(columns / sample) of its length. The ramp stays so many times as wide.
_CAUTION = 3.0
_UNSEEN = 0.05  # of that Hessian: it is also the least error that such a step leaves
_FILL = 0.85  # of its room is what the next sample is expected to take


@dataclass(frozen=True)
class Errand:
    """One problem's part of the work between two passes."""

    problem: int
    iterate: Iterate
    pull: Array | None  # G at its trial; None if the trial is chosen already
    rows: int  # that take part
    narrowest: float
    size: int  # of the problem's own sample


def next_trial(
    errand: Errand, batch: Batch, sample: PrioritySample, spread: Spread, threads: Threads
) -> Iterate:
    """With its trial, and the probes and floor of the sample that is to be drawn there."""
    iterate, trial = errand.iterate, errand.iterate.trial
    held, weights = _own_rows(errand, batch, sample, spread)
    if held is None:
        trial = trial if errand.rows else Ramp.at(trial.plane, errand.narrowest)
        return replace(iterate, trial=trial, floor=0.0)
    if errand.pull is not None:
        trial = _Newton(errand, batch, held, weights, spread.mean).run(threads)
    at_trial, probes = partial(_values, held, batch, errand.problem, trial), iterate.probes
    if errand.size < errand.rows:
        near, slopes = at_trial()[0][[ramps.NEARNESS, ramps.SLOPE]] * weights
        probes = probes_for(held.rows, near, slopes, spread.mean, iterate.passes)
    floor = sampling.floor_for(at_trial(probes)[0][ramps.SCORE], weights, _FILL * errand.size)
    return replace(iterate, trial=trial, probes=probes, floor=floor)


def _values(
    held: LabelledRows, batch: Batch, problem: int, ramp: Ramp, probes: Array = ramps.NOTHING
) -> tuple[Array, Array]:
    """See `ramps.measure`; and sum(beta (x, 1))."""
    totals = RampSums.blank(1, held.rows.width).of(0)
    return ramps.measure(held, batch, problem, ramp, totals, probes=probes), totals.pull.sum(axis=0)


def _own_rows(
    errand: Errand, batch: Batch, sample: PrioritySample, spread: Spread
) -> tuple[LabelledRows | None, Array]:
    """Those of the shared sample that matter most to this problem, and what each stands for."""
    if not sample.parts:
        return None, np.empty(0)
    (shared,), iterate = sample.parts, errand.iterate
    values, _ = _values(shared.held, batch, errand.problem, iterate.trial, iterate.probes)
    rows, scores = shared.held.rows, values[ramps.SCORE]
    places, weights = np.flatnonzero(scores), sampling.stands_for(shared, sample.floor)
    if len(places) > errand.size:
        scores *= weights if iterate.floor else weights * spread.leverages(rows)
        priorities = scores / sampling.draws_of(rows.ids, -1 - iterate.passes)
        floor = sampling.floor_within(priorities, errand.size)
        places = np.flatnonzero(priorities > floor)
        weights[places] *= np.maximum(1, floor / scores[places])
    return shared.take(places).held if len(places) else None, weights[places]


class _Newton:
    """Minimises the module's function. It works on changes, so small steps keep their digits."""

    def __init__(
        self, errand: Errand, batch: Batch, held: LabelledRows, weights: Array, mean: Array
    ) -> None:
        assert errand.pull is not None
        held = LabelledRows(held.rows, held.labels._replace(weight=held.labels.weight * weights))
        iterate, problem, count = errand.iterate, errand.problem, len(held.rows)
        self.rows, self.mean, self.epsilon = held.rows, mean, float(batch.epsilon[problem])
        self.start, self.narrowest = iterate.trial.plane, errand.narrowest
        values, estimate = _values(held, batch, problem, iterate.trial)
        self.before, self.nearness = values[ramps.RESIDUAL], values[ramps.NEARNESS]
        # Lines: residuals, multipliers, bounds, and what a step takes off the residuals.
        boxes = held.boxes(batch, problem, np.arange(count))
        self.table = np.stack([self.before, values[ramps.BETA], *boxes, np.zeros(count)])

        labels = held.labels.of(batch, problem)
        unit = max(np.ptp(batch.target[problem, labels.kind] + labels.value), 2 * self.narrowest)
        self.width = unit if iterate.passes == 1 else iterate.trial.width  # a start may be far off
        whole, alone = count == errand.rows, iterate.trial.width == UNKNOWN_WIDTH
        self.error = 0.0 if whole else _CAUTION * math.sqrt(len(self.start) / count)
        self.gradient = np.r_[self.start[:-1], 0] - (estimate if alone else errand.pull)
        self.bend = ridge(len(self.start))  # and D
        if not (whole or alone):
            near = rough_squares(self.rows, self.nearness, mean)
            slope = self._centred(self.gradient)
            move = math.sqrt(abs(slope @ solve(near + self.bend, slope)) / near[-1, -1])
            self.bend += iterate.damping * move / unit * near
            self.bend += _UNSEEN * squares(self.rows, values[ramps.SLOPE] * (1 - 1 / weights), mean)

    def run(self, threads: Threads) -> Ramp:
        """Steps are taken about the mean row: a column far from zero is nearly the intercept's."""
        step, table, h = np.zeros_like(self.start), self.table, max(self.width, self.narrowest)
        gradient, of_free = self._centred(self.gradient), RunningSquares(self.rows, self.mean)
        for _ in range(_MOST_STEPS):
            threads.check()
            boxes, change = np.empty(len(self.rows)), np.zeros_like(step)
            _follow(self.rows.flat, self.rows.index, table, self.epsilon, h, boxes, change)
            gradient -= self._centred(change)
            hessian = self.bend + of_free(boxes) / h
            hessian[-1, -1] = hessian[-1, -1] or abs(gradient[-1]) / h or 1  # no row is free
            direction = -solve(hessian, gradient)
            plain = np.r_[direction[:-1], direction[-1] - direction[:-1] @ self.mean]
            table[4] = planes.values_at(self.rows.flat, self.rows.index, plain)
            first, bent = float(gradient @ direction), self.bend @ direction
            length, left = _length(table, self.epsilon, h, first, float(bent @ direction))
            step += length * plain
            table[0] -= length * table[4]
            gradient += length * bent
            if left > 0.3:
                continue
            aim = max(self.narrowest, self.error * self._moved())
            if h > (1.5 * aim if aim > self.narrowest else aim):
                h = max(h / _NARROWING, aim)
            elif left < 1e-4 or length * np.abs(table[4]).max() < 1e-9 * h:
                break
        return Ramp.at(self.start + step, h)

    def _moved(self) -> float:
        """How far a typical row near the margin has."""
        moves = np.abs(self.table[0] - self.before)
        return float(np.average(np.sqrt(moves), weights=self.nearness)) ** 2

    def _centred(self, sums: Array) -> Array:
        return np.r_[sums[:-1] - sums[-1] * self.mean, sums[-1]]


def _length(table: Array, epsilon: float, h: float, first: float, bend: float) -> tuple[float, ...]:
    """The best length of a step; and the share of the first slope that is left at the length 1.

    None is left unless rows cross the ends of their ramps.
    """
    if not first < 0:
        return 0.0, 0.0

    def slope(length: float) -> float:
        return first + length * bend + _slope(table, epsilon, h, length)

    low, high, end = 0.0, 1.0, slope(1.0)
    if (left := abs(end / first)) < 1e-6:
        return 1.0, left
    while end < 0 and high < 1e9:
        low, high, end = high, 4 * high, slope(4 * high)
    if not end > 0:
        return 1.0, 0.0
    if not slope(low) < 0:  # the first slope was rounding
        return 0.0, 0.0
    return brentq(slope, low, high, xtol=1e-30, rtol=1e-6, disp=False), left


@jit
def _follow(
    block: Flat, index: Array, table: Array, epsilon: float, h: float, boxes: Array, change: Array
) -> None:
    """Bring the multipliers to the residuals. `change` gains what sum(beta (x, 1)) does.

    `boxes` become those of the free rows, and zero for the others.
    """
    for i in range(len(index)):
        a, b = heights(table[0, i], epsilon, h)
        low, high = table[2, i], table[3, i]
        beta = high * a + low * b
        boxes[i] = high * (a * (1 - a) > 0) - low * (b * (1 - b) > 0)
        step = beta - table[1, i]
        if step != 0:
            add_row(block, index[i], step, change)
            table[1, i], change[-1] = beta, change[-1] + step


@jit
def _slope(table: Array, epsilon: float, h: float, length: float) -> float:
    """What the loss's slope along a step has gained at this length."""
    total = 0.0
    for i in range(table.shape[1]):
        a, b = heights(table[0, i] - length * table[4, i], epsilon, h)
        total += (table[1, i] - (table[3, i] * a + table[2, i] * b)) * table[4, i]
    return total
