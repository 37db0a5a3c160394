"""Optimises a sub-problem in one process, block by block.

A block is as many rows as SMO handles well: their kernel matrix is built, the steps are taken, and
one product brings the residuals of the other rows up to date.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.products import padded
from dsvm.kernels.threads import Threads
from dsvm.solver import blocks, precision
from dsvm.solver.hulls import require_separable
from dsvm.solver.operator import KernelMatrix
from dsvm.solver.smo import KernelBlock, most_steps, take_steps, work_for
from dsvm.solver.subproblem import SubProblem, SubSolution, Subtask

BLOCK = 1024  # the least: its float32 matrix stays in the processor's cache
_SOME_FREE = 2048  # the size of a block that cannot hold every free row
_ROOM = 0.2  # for violators beside the free rows, as a share of those
_NEARLY_ALL = 2  # times a block: so many rows are one, which needs no product
_BLOCK_GAP = 0.1  # a block is solved to this share of the sub-problem's gap
_STRETCH = 10  # in a block of all rows, SMO that would stop within so many targets goes to the end
NEGLIGIBLE = 0.1  # of the target: what skipped tiles may add up to
_SWEEPS = 40  # the blocks may cover the rows this many times
_HULL_ROWS = 1500
_HEADROOM = 1e-4  # products of kernel values must be finite too

Timer = Callable[[], AbstractContextManager[Any]]


def bytes_needed(block_rows: int) -> int:
    """Of one thread's block in float64, with its padding."""
    return 8 * (block_rows + 128) ** 2


def optimise(
    subtask: Subtask, matrix: KernelMatrix, threads: Threads, timer: Timer = nullcontext
) -> SubSolution:
    """`timer` is entered around SMO."""
    return _Decomposition(subtask, matrix, threads, timer).run()


class _Decomposition:
    def __init__(
        self, subtask: Subtask, matrix: KernelMatrix, threads: Threads, timer: Timer
    ) -> None:
        self.subtask, self.matrix, self.threads, self.timer = subtask, matrix, threads, timer
        self.rows = subtask.rows[matrix.layout]
        self.steps, self.most_steps = 0, 50_000 + 500 * len(self.rows)
        self.dtype: Any = np.float32  # until its rounding would hide the target
        self.travelled = 0.0  # the squared length of all float32 steps: rounding grows with it
        self.spread = np.ptp(self.rows.residual)  # and with this
        self.whole: Array | None = None  # the last block's matrix, if that had all rows

    @cached_property
    def random(self) -> np.random.Generator:
        """Seeding costs more than SMO on a few rows, and they draw nothing."""
        return np.random.default_rng(self.subtask.seed)

    def run(self) -> SubSolution:
        subtask, covered = self.subtask, 0
        if not self._resolves(subtask.target):
            self.dtype = np.float64
        for block, tol in self._blocks():
            self.threads.check()
            moved = self._solve(block, tol)
            if moved is None:
                self.dtype, self.whole = np.float64, None
                continue
            covered += len(block)
            if not moved or self.steps >= self.most_steps or covered > _SWEEPS * len(self.rows):
                break
        back = self.matrix.layout.argsort()
        return SubSolution(self.rows.beta[back], self.rows.residual[back], self.steps)

    def _blocks(self) -> Iterator[tuple[Array, float]]:
        """Blocks of violators, with all free rows if they fit; and the gap to solve each to."""
        target, count, thresholds = self.subtask.target, len(self.rows), self.matrix.thresholds
        while True:
            now = self.rows.standing()
            if (gap := now.gap) <= target:
                return
            wants = self.rows.wants(now.w0, now.epsilon)
            most = int(min(self.matrix.most_rows(self.dtype), thresholds.largest_block))
            frees = int(np.count_nonzero(free := self.rows.free))
            size = min(most, max(BLOCK, padded(frees + max(256, int(_ROOM * frees)))))
            if count <= min(most, max(thresholds.one_block_rows, _NEARLY_ALL * size)):
                yield np.arange(count), target if 1e-3 * gap < _STRETCH * target else 1e-3 * gap
                continue
            if frees + 256 <= most:
                chosen = blocks.extremes(self.rows, wants) | free
                blocks.add_worst(chosen, self._drawn(wants, gap, size), size - chosen.sum())
            else:
                chosen = blocks.anchored(self.rows, wants, min(most, _SOME_FREE), self.random)
            yield np.flatnonzero(chosen), max(target, _BLOCK_GAP * gap)

    def _drawn(self, wants: Array, gap: float, room: int) -> Array:
        """If not all violators find room, chance has a say: see `Thresholds.slack`."""
        if np.count_nonzero(wants > 0) <= room:
            return wants
        wants = wants + self.matrix.thresholds.slack * gap
        return wants / np.where(wants > 0, 1 - self.random.random(wants.shape[1]), 1)

    def _resolves(self, tol: float) -> bool:
        return precision.resolves(self.travelled, self.spread, self.matrix.traits, tol)

    def _solve(self, block: Array, tol: float) -> bool | None:
        """Optimise the block. Whether any multiplier moved; None if float32 failed."""
        single = self.dtype == np.float32
        if single and not self._resolves(self.subtask.target):
            return None
        is_whole = len(block) == len(self.rows)
        gram = self.whole if is_whole else None
        gram = self.matrix.block(block, self.dtype) if gram is None else gram
        self.whole, largest = gram if is_whole else None, np.abs(gram.diagonal()).max()
        if not largest < _HEADROOM * math.sqrt(np.finfo(self.dtype).max):
            if single:
                return None
            raise self.matrix.overflow()
        part = self.rows if is_whole else self.rows[block]
        with self.timer():
            beta, change, steps = _step(gram, part, tol)
        step, self.steps = beta - part.beta, self.steps + steps
        if single:
            self.travelled += float(np.square(step).sum())
            if not self._resolves(tol):
                return None
        changed = np.flatnonzero(step)
        if not len(changed):
            return False
        if not is_whole:
            change = self.matrix.product(block[changed], step[changed], self.dtype)
        elif not np.isfinite(change).all():
            raise self.matrix.overflow()
        moved = self.rows.beta.copy()
        moved[block] = beta
        self.rows = self.rows.moved(moved, self.rows.residual - change)
        self.spread = np.ptp(self.rows.residual)
        running = steps >= most_steps(len(block)) or np.abs(beta).max() * largest > 1e9
        if running and np.isinf(part.high).any():
            self._check_margin(block, beta)
        return True

    def _check_margin(self, block: Array, beta: Array) -> None:
        """Multipliers that keep growing may mean that no margin exists. A subset is proof."""
        count = min(_HULL_ROWS, self.matrix.most_rows(np.float64) // 2)
        chosen, self.whole = block[np.argsort(-np.abs(beta))[:count]], None
        gram = self.matrix.block(chosen, np.float64)[:, : len(chosen)]
        require_separable(gram, np.where(self.rows.high[chosen] > 0, 1.0, -1.0))


def _step(gram: Array, rows: SubProblem, tol: float) -> tuple[Array, Array, int]:
    """The multipliers after SMO, the fall of the residuals, and the steps taken."""
    work, residual = work_for(gram, rows.residual - rows.standing().w0)
    beta, before = rows.beta.copy(), residual.astype(np.float64)
    block = KernelBlock(gram, work, beta, rows.low, rows.high)
    steps = take_steps(block, rows.rule, tol, most_steps(len(rows)))
    return beta, before - residual, steps
