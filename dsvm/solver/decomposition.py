"""Optimises a sub-problem in one process, block by block.

A block is as many rows as SMO handles well: their kernel matrix is built, the steps are taken, and
one product brings the residuals of the other rows up to date.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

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
_LINES = 384  # that are built on demand at a time, at least
_BLOCK_GAP = 0.1  # a block is solved to this share of the sub-problem's gap
_LINES_GAP = 0.3  # to this while violators wait for their lines
_STRETCH = 10  # with every line built, SMO that would stop within so many targets goes to the end
NEGLIGIBLE = 0.1  # of the target: what skipped tiles may add up to
_SWEEPS = 40  # the blocks may cover the rows this many times
_HULL_ROWS = 1500
_HEADROOM = 1e-4  # products of kernel values must be finite too

Timer = Callable[[], AbstractContextManager[Any]]


class _Turn(NamedTuple):
    block: Array
    tol: float
    more: Array | None = None  # if the block is all rows: those that get a line now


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
        self.lines = np.zeros(len(self.rows), np.int64)  # that are built: see `smo.KernelBlock`

    @cached_property
    def random(self) -> np.random.Generator:
        """Seeding costs more than SMO on a few rows, and they draw nothing."""
        return np.random.default_rng(self.subtask.seed)

    def run(self) -> SubSolution:
        subtask, covered = self.subtask, 0
        if not self._resolves(subtask.target):
            self.dtype = np.float64
        for turn in self._blocks():
            self.threads.check()
            moved = self._solve(*turn)
            if moved is None:
                self.dtype, self.lines[:] = np.float64, 0
                continue
            covered += len(turn.block if turn.more is None else self.lines.nonzero()[0])
            if not moved or self.steps >= self.most_steps or covered > _SWEEPS * len(self.rows):
                break
        back = self.matrix.layout.argsort()
        return SubSolution(self.rows.beta[back], self.rows.residual[back], self.steps)

    def _blocks(self) -> Iterator[_Turn]:
        """Blocks of violators, with all free rows if they fit."""
        target, count, thresholds = self.subtask.target, len(self.rows), self.matrix.thresholds
        while True:
            now = self.rows.standing()
            if (gap := now.gap) <= target:
                return
            wants = self.rows.wants(now.w0, now.epsilon)
            most = int(min(self.matrix.most_rows(self.dtype), thresholds.largest_block))
            built = self.lines > 0
            if count <= min(most, thresholds.whole_rows):
                yield _Turn(np.arange(count), max(target, 1e-3 * gap), np.flatnonzero(~built))
                continue
            free, chosen = self.rows.free, blocks.extremes(self.rows, wants)
            frees = int(np.count_nonzero(free))
            if built.any() or count <= min(most, frees + thresholds.line_rows):
                chosen |= free | built
                wants[:, chosen] = -np.inf
                violators, left = int(np.sum(wants > 0)), int(np.sum(~chosen))
                more = min(max(_LINES, violators // 6), 2 * violators + 16, left)
                blocks.add_worst(chosen, wants, more)
                tol = max(target, (_LINES_GAP if violators > more else _BLOCK_GAP) * gap)
                yield _Turn(np.arange(count), tol, np.flatnonzero(chosen & ~built))
            elif frees + 256 <= most:
                size = min(most, max(BLOCK, padded(frees + max(256, int(_ROOM * frees)))))
                chosen |= free
                blocks.add_worst(chosen, self._drawn(wants, gap, size), size - chosen.sum())
                yield _Turn(np.flatnonzero(chosen), max(target, _BLOCK_GAP * gap))
            else:
                chosen = blocks.anchored(self.rows, wants, min(most, _SOME_FREE), self.random)
                yield _Turn(np.flatnonzero(chosen), max(target, _BLOCK_GAP * gap))

    def _drawn(self, wants: Array, gap: float, room: int) -> Array:
        """If not all violators find room, chance has a say: see `Thresholds.slack`."""
        if np.count_nonzero(wants > 0) <= room:
            return wants
        wants = wants + self.matrix.thresholds.slack * gap
        return wants / np.where(wants > 0, 1 - self.random.random(wants.shape[1]), 1)

    def _resolves(self, tol: float) -> bool:
        return precision.resolves(self.travelled, self.spread, self.matrix.traits, tol)

    def _solve(self, block: Array, tol: float, more: Array | None) -> bool | None:
        """Optimise the block. Whether any multiplier moved; None if float32 failed."""
        single = self.dtype == np.float32
        if single and not self._resolves(self.subtask.target):
            return None
        if more is None:
            gram, lines = self.matrix.lines(block, block, self.dtype), np.arange(1, len(block) + 1)
        else:
            kept, lines = int(self.lines.max()), self.lines
            gram = self.matrix.lines(more, block, self.dtype, kept)
            lines[more] = kept + 1 + np.arange(len(more))
        largest = np.abs(gram[lines, np.arange(len(block))]).max()
        if not largest < _HEADROOM * math.sqrt(np.finfo(self.dtype).max):
            if single:
                return None
            raise self.matrix.overflow()
        part = self.rows[block] if more is None else self.rows
        last = tol < _STRETCH * self.subtask.target and self.lines.all()
        with self.timer():
            beta, change, steps = _step(gram, lines, part, self.subtask.target if last else tol)
        step, self.steps = beta - part.beta, self.steps + steps
        if single:
            self.travelled += float(np.square(step).sum())
            if not self._resolves(tol):
                return None
        changed = np.flatnonzero(step)
        if not len(changed):
            return False
        if more is None:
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
        chosen, self.lines[:] = block[np.argsort(-np.abs(beta))[:count]], 0
        gram = self.matrix.lines(chosen, chosen, np.float64)[1:, : len(chosen)]
        require_separable(gram, np.where(self.rows.high[chosen] > 0, 1.0, -1.0))


def _step(gram: Array, lines: Array, rows: SubProblem, tol: float) -> tuple[Array, Array, int]:
    """The multipliers after SMO, the fall of the residuals, and the steps taken."""
    work, residual = work_for(gram, rows.residual - rows.standing().w0)
    beta, before = rows.beta.copy(), residual.astype(np.float64)
    block = KernelBlock(gram, lines, work, beta, rows.low, rows.high)
    steps = take_steps(block, rows.rule, tol, most_steps(len(rows)))
    return beta, before - residual, steps
