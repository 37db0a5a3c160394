"""Multipliers as a function of the rows, so that nobody has to store them.

The hinge is smoothed over a width h. With r = y - w.x - w0, a row then lies at the heights

    a = clip((r - epsilon) / h + 1/2, 0, 1),    b = clip((-r - epsilon) / h + 1/2, 0, 1)

of two ramps, and has the multiplier

    beta = high a + low b - play tilt.(x, 1),    where  play = high a (1 - a) - low b (1 - b).

While |tilt.(x, 1)| < 1, the tilt moves only the free multipliers, and they stay free. So at w the
gap of these multipliers is at most h.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import in_order, inner, jit
from dsvm.kernels.rows import Flat, add_row, span
from dsvm.kernels.simd import prefetch
from dsvm.solver.primal.matrices import add_square
from dsvm.solver.primal.planes import padded, short_add, short_dot
from dsvm.solver.primal.scores import add_leverages
from dsvm.solver.problem import Batch, LabelledRows, Labels

# Counts of rows; the sums of beta r - epsilon |beta|, |beta| and beta^2; and the smoothed loss.
ROWS, SUPPORT, FREE, GAIN, SIZE, SQUARES, LOSS, FIGURES = range(8)
# Of each row. NEARNESS is about its box over its distance from the margin; SLOPE is d beta / d r.
RESIDUAL, BETA, NEARNESS, SLOPE, SCORE, VALUES = range(6)
# Times the ramp's width: steps are seldom longer, so nearness falls faster beyond. It halved the
# passes of small samples on a rare class; at 3, flights took three times as many.
_REACH = 30
_STRIP = 256  # rows
_AHEAD = 32  # rows
_RUN = 32  # rows that are added up plainly, before their sum is added exactly


class Ramp(NamedTuple):
    plane: Array  # w, then w0
    width: float  # h
    tilt: Array

    @staticmethod
    def at(plane: Array, width: float) -> "Ramp":
        return Ramp(plane, float(width), np.zeros_like(plane))


def as_table(ramps: Sequence[Ramp]) -> Array:
    """A line for each: its plane, its tilt and its width."""
    return np.array([np.r_[it.plane, it.tilt, it.width] for it in ramps])


def from_table(table: Array) -> list[Ramp]:
    planes, tilts = (np.array(it, order="C") for it in np.split(table[:, :-1], 2, axis=1))
    return [*map(Ramp, planes, table[:, -1].tolist(), tilts)]


class RampSums(NamedTuple):
    """Over some rows, of one problem; or of several, along a first axis."""

    pull: Array  # 2 x (columns + 1): sum(beta (x, 1)), and what rounding has left out of that
    figures: Array

    @staticmethod
    def blank(problems: int, columns: int) -> "RampSums":
        return RampSums(np.zeros((problems, 2, columns + 1)), np.zeros((problems, FIGURES)))

    def of(self, line: int) -> "RampSums":
        return RampSums(self.pull[line], self.figures[line])

    def merge(self, other: "RampSums") -> "RampSums":
        pull, a, b = self.pull + other.pull, self.pull[:, 0], other.pull[:, 0]
        taken = pull[:, 0] - a
        pull[:, 1] += (a - (pull[:, 0] - taken)) + (b - taken)
        return RampSums(pull, self.figures + other.figures)


NOTHING = np.zeros((0, 0))


def measure(
    held: LabelledRows,
    batch: Batch,
    problem: int,
    ramp: Ramp,
    totals: RampSums,
    play: Array = NOTHING,
    probes: Array = NOTHING,
    exact: bool = False,
) -> Array:
    """Add the rows to `totals`, and return VALUES x rows.

    `play` has columns + 2 lines, if it has any. It gains sum(play (x, 1) (x, 1)') in its lower
    triangle, and in the last line sum(play (r - epsilon sign(beta)) (x, 1)). A narrow ramp
    magnifies the rounding of r: with `play` or `exact`, it is the same on every processor.
    Without `probes`, a score is the nearness.
    """
    rows, values = held.rows, np.empty((VALUES, len(held.rows)))
    labels, table = held.labels.of(batch, problem), batch.table(problem)
    epsilon, exact = float(batch.epsilon[problem]), exact or len(play) > 0
    _measure(
        rows.flat, rows.index, labels, table, epsilon, ramp, totals, play, probes, exact, values
    )
    return values


@inner
def heights(r: float, epsilon: float, h: float) -> tuple[float, float]:
    a, b = (r - epsilon) / h + 0.5, (-r - epsilon) / h + 0.5
    return min(max(a, 0.0), 1.0), min(max(b, 0.0), 1.0)


@in_order
def _plain_dot(block: Flat, row: int, vector: Array) -> float:
    """vector.(x, 1)"""
    start, stop = span(block, row)
    total = 0.0
    for at in range(start, stop):
        total += block.values[at] * vector[block.columns[at] if len(block.starts) else at - start]
    return total + vector[-1]


@in_order
def _on_ramp(
    block: Flat, row: int, y: float, low: float, high: float, epsilon: float, ramp: Ramp
) -> tuple[float, float]:
    """beta and play."""
    r, h = y - _plain_dot(block, row, ramp.plane), ramp.width
    a = min(max((r - epsilon) / h + 0.5, 0.0), 1.0)
    b = min(max((-r - epsilon) / h + 0.5, 0.0), 1.0)
    play = high * a * (1 - a) - low * b * (1 - b)
    beta = high * a + low * b - play * _plain_dot(block, row, ramp.tilt)
    return min(max(beta, low), high), play


@in_order
def _carry(run: Array, pull: Array) -> None:
    """Knuth's sum of two. Rows that are sorted by label have partial sums far larger than w."""
    for k in range(pull.shape[1]):
        total = pull[0, k] + run[k]
        taken = total - pull[0, k]
        pull[1, k] += (pull[0, k] - (total - taken)) + (run[k] - taken)
        pull[0, k], run[k] = total, 0.0


@jit
def _measure(
    block: Flat,
    index: Array,
    labels: Labels,
    table: Array,
    epsilon: float,
    ramp: Ramp,
    totals: RampSums,
    plays: Array,
    probes: Array,
    exact: bool,
    out: Array,
) -> None:
    """In strips, so that the loops over all rows have no branches."""
    w, w0, h, run = padded(ramp.plane[:-1]), ramp.plane[-1], ramp.width, padded(0 * ramp.plane)
    y, low, high = np.empty(_STRIP), np.empty(_STRIP), np.empty(_STRIP)
    marked = np.empty(_STRIP + 1, np.int64)
    for first in range(0, len(index), _STRIP):
        strip = slice(first, first + _STRIP)
        rows, kinds, r, beta = (
            index[strip],
            labels.kind[strip],
            out[RESIDUAL, strip],
            out[BETA, strip],
        )
        values, weights, count = labels.value[strip], labels.weight[strip], len(rows)
        for i in range(count):
            kind = np.uint64(kinds[i])
            y[i] = table[0, kind] + values[i]
            low[i], high[i] = table[1, kind] * weights[i], table[2, kind] * weights[i]
        for i in range(count):
            prefetch(block.values, (rows[i] + _AHEAD) * block.width)
            r[i] = y[i] - w0 - short_dot(block, rows[i], w) if low[i] < high[i] else 0.0
        near, slopes, scores = out[NEARNESS, strip], out[SLOPE, strip], out[SCORE, strip]
        totals.figures[LOSS] += _climb(r, low, high, epsilon, h, beta, near, slopes)
        for i in range(count):
            scores[i] = near[i]
        if len(probes):
            add_leverages(block, rows, near, probes[:2], scores)
            add_leverages(block, rows, slopes, probes[2:], scores)
        for i in range(count * exact):
            if abs(abs(r[i]) - epsilon) < h and low[i] < high[i]:
                beta[i], play = _on_ramp(block, rows[i], y[i], low[i], high[i], epsilon, ramp)
                if len(plays) and play != 0:
                    add_square(block, rows[i], play, plays)
                    along = play * (r[i] - epsilon * np.sign(beta[i]))
                    add_row(block, rows[i], along, plays[-1])
                    plays[-1, -1] += along
        _count(r, low, high, epsilon, beta, totals.figures)
        support = 0
        for i in range(count):
            marked[support] = i
            support += beta[i] != 0
        for start in range(0, support, _RUN):
            total = 0.0
            for i in marked[start : min(support, start + _RUN)]:
                short_add(block, rows[i], beta[i], run)
                total += beta[i]
            run[block.width] = total
            _carry(run, totals.pull)


@inner
def _climb(
    r: Array,
    low: Array,
    high: Array,
    epsilon: float,
    h: float,
    beta: Array,
    near: Array,
    slope: Array,
) -> float:
    """Fills the last three, and returns the smoothed loss."""
    loss = 0.0
    for i in range(len(r)):
        a, b = heights(r[i], epsilon, h)
        box, distance = high[i] - low[i], abs(abs(r[i]) - epsilon)
        loss += high[i] * a * (r[i] - epsilon + h * (1 - a) / 2)
        loss += low[i] * b * (r[i] + epsilon - h * (1 - b) / 2)
        beta[i], slope[i] = high[i] * a + low[i] * b, box * (distance < h / 2) * (1 / h)
        near[i] = box / (max(distance, h) * (1 + distance * (1 / (_REACH * h))))
    return loss


@inner
def _count(r: Array, low: Array, high: Array, epsilon: float, beta: Array, figures: Array) -> None:
    rows = support = free = gain = size = squares = 0.0
    for i in range(len(r)):
        rows, support = rows + (low[i] < high[i]), support + (beta[i] != 0)
        free += (beta[i] != 0) & (low[i] < beta[i]) & (beta[i] < high[i])
        gain += beta[i] * r[i] - epsilon * abs(beta[i])
        size, squares = size + abs(beta[i]), squares + beta[i] * beta[i]
    for k, figure in enumerate((rows, support, free, gain, size, squares)):
        figures[k] += figure
