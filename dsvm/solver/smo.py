"""SMO: Platt's two-variable steps on a kernel matrix, with second-order choice of the pair.

A step raises beta_i and lowers beta_j by the same amount. i has the highest `up`; j promises the
largest gain, (up_i - down_j)^2 / (K_ii + K_jj - 2 K_ij). A step stops at a bound or at zero.
"""

from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.simd import (
    PLACE_BITS,
    aligned,
    best_place,
    fill,
    fma,
    keep_best,
    lanes,
    largest,
    load,
    maximum,
    prefetch,
    store,
)
from dsvm.solver.kkt import Rule, offsets

MOST_ROWS = 1 << PLACE_BITS
_STEPS = 30  # for each row, in one call
_CALL_WORK = 2e9  # steps x rows between two looks at whether to stop: about a second
_AHEAD = 1024  # values: the processor's own prefetching stops at each page's end
# The rows of `KernelBlock.work`. Where epsilon is found, each side of zero has its own offsets.
# During the steps, RESIDUAL holds only the change since START, and the offsets hold the rest. Added
# to a residual as large as epsilon, a small step's effect would be lost to float32's rounding.
RESIDUAL, DIAGONAL, RISE, FALL, START, WORK_ROWS = 0, 1, 2, 4, 6, 7


class KernelBlock(NamedTuple):
    """Rows with their kernel matrix."""

    gram: Array  # lines x padded(rows); line 0 is zeros
    lines: Array  # of each row. A row without one has its residual kept, but stays.
    work: Array  # WORK_ROWS x padded(rows), of the same type
    beta: Array
    low: Array
    high: Array


def work_for(gram: Array, residual: Array) -> tuple[Array, Array]:
    """`KernelBlock.work` with these residuals, and the view of them that SMO keeps up to date."""
    work = aligned(WORK_ROWS * gram.shape[1], gram.dtype).reshape(WORK_ROWS, -1)
    work[RESIDUAL], held = 0, work[RESIDUAL, : len(residual)]
    held[:] = residual
    return work, held


@inner
def _mark(block: KernelBlock, rule: Rule, i: int) -> None:
    beta, work, two = block.beta[i], block.work, rule.sided or rule.budgeted
    rise, fall = offsets(beta, block.low[i], block.high[i], 0.0 if two else rule.epsilon)
    rise, fall = rise + work[START, i], fall + work[START, i]
    if two:
        work[RISE, i], work[RISE + 1, i] = (rise, -np.inf) if beta >= 0 else (-np.inf, rise)
        work[FALL, i], work[FALL + 1, i] = (fall, np.inf) if beta > 0 else (np.inf, fall)
    else:
        work[RISE, i], work[FALL, i] = rise, fall


@inner
def _move(block: KernelBlock, i: int, j: int, step: float, rise: int, floor: float) -> int:
    """Update the residuals for a step, and find the highest `up`, if it is above `floor`."""
    gram, work, stride = block.gram, block.work, block.work.shape[1]
    best, minus, level = fill(work, 0), fill(work, -step), fill(work, floor)
    first, second = block.lines[i] * stride, block.lines[j] * stride
    for at in range(0, len(block.beta), lanes(work)):
        prefetch(gram, second + at + _AHEAD)
        change = load(gram, first + at) - load(gram, second + at)
        residual = fma(change, minus, load(work, at))
        store(work, at, residual)
        best = keep_best(best, residual + load(work, rise * stride + at) - level, at)
    return best_place(best)


@inner
def _top(block: KernelBlock, rise: int) -> float:
    work = block.work
    top = fill(work, -np.inf)
    for at in range(0, len(block.beta), lanes(work)):
        top = maximum(top, load(work, at) + load(work, rise * work.shape[1] + at))
    return largest(top)


@inner
def _partner(block: KernelBlock, i: int, up: float, fall: int, flat: float) -> tuple[int, float]:
    """The best j for i, and up_i - min(down)."""
    gram, work, stride = block.gram, block.work, block.work.shape[1]
    best = gap = fill(work, 0)
    line = block.lines[i] * stride
    for at in range(0, len(block.beta), lanes(work)):
        prefetch(gram, line + at + _AHEAD)
        slope = maximum(up - (load(work, at) + load(work, fall * stride + at)), 0.0)
        gap = maximum(gap, slope)
        diagonals = load(work, DIAGONAL * stride + at) + work[DIAGONAL, i]
        curvature = maximum(fma(load(gram, line + at), -2.0, diagonals), flat)
        best = keep_best(best, slope * slope / curvature, at)
    return best_place(best), largest(gap)


@inner
def _sides(rule: Rule, turn: int) -> tuple[int, int]:
    """The offsets that a turn uses: + with +, - with -, one that frees budget, one that uses it."""
    turn &= 3 if rule.budgeted else 1 if rule.sided else 0
    return RISE + (turn == 1 or turn == 2), FALL + (turn & 1)


@jit
def take_steps(block: KernelBlock, rule: Rule, tol: float, most: int) -> int:
    """Step until the gap is `tol`, and return how often. work[RESIDUAL] holds r - w0."""
    gram, work, beta, rows = block.gram, block.work, block.beta, len(block.beta)
    for i in range(work.shape[1]):
        work[DIAGONAL, i] = gram[block.lines[i], i] if i < rows else 0.0
        work[START, i], work[RESIDUAL, i] = work[RESIDUAL, i], 0.0
        for side in range(2):
            work[RISE + side, i], work[FALL + side, i] = -np.inf, np.inf
    for i in range(rows):
        if block.lines[i]:
            _mark(block, rule, i)

    spare, turns = rule.spare, 4 if rule.budgeted else 2 if rule.sided else 1
    steps = turn = idle = i = 0
    found = False  # whether `i` came with the last step; such a choice is only near the best
    while steps < most and idle < turns:
        rise, fall = _sides(rule, turn)
        if not found:
            top = _top(block, rise)
            i = _move(block, 0, 0, 0.0, rise, top - max(tol, 1e-6 * abs(top)))
        up = work[RESIDUAL, i] + work[rise, i]
        # Any less curvature is rounding. Rows of very different sizes have none that is so little.
        flat = max(1e-30, 4 * np.finfo(work.dtype).eps * abs(work[DIAGONAL, i]))
        j, gap = _partner(block, i, up, fall, flat)
        spends = rule.budgeted and turn & 3 == 3
        slope = np.float64(up) - np.float64(work[RESIDUAL, j] + work[fall, j])
        if not (gap > tol and slope > 0 and i != j) or (spends and spare <= 0):
            if not found:
                idle, turn = idle + 1, turn + 1
            found = False
            continue
        curvature = (
            np.float64(work[DIAGONAL, i]) + work[DIAGONAL, j] - 2.0 * gram[block.lines[i], j]
        )
        ceiling = block.high[i] if beta[i] >= 0 else 0.0
        floor = block.low[j] if beta[j] <= 0 else 0.0
        step = min(slope / max(curvature, flat), ceiling - beta[i], beta[j] - floor)
        if spends:
            step = min(step, spare / 2)
            spare -= 2 * step
        elif rule.budgeted and turn & 3 == 2:
            spare += 2 * step
        beta[i] = _land(beta[i] + step, ceiling, step)
        beta[j] = -_land(step - beta[j], -floor, step)
        _mark(block, rule, i)
        _mark(block, rule, j)
        steps, idle, turn, found = steps + 1, 0, turn + 1, True
        i = _move(block, i, j, step, _sides(rule, turn)[0], up - 2 * gap)
    for i in range(work.shape[1]):
        work[RESIDUAL, i] += work[START, i]
    return steps


def most_steps(rows: int) -> int:
    """Of one call of `take_steps`."""
    return int(min(_CALL_WORK / (rows + 256), _STEPS * rows + 20_000))


@inner
def _land(value: float, ceiling: float, step: float) -> float:
    """A multiplier that misses its bound only by rounding must not count as free."""
    return ceiling if value >= ceiling - 1e-14 * max(step, abs(value)) else value
