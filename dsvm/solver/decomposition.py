"""Optimises a sub-problem in one process, core by core.

A core is as many rows as SMO handles well: their kernel matrix is built, the steps are taken, and
one product brings the residuals of the other rows up to date.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.products import padded
from dsvm.kernels.simd import aligned
from dsvm.kernels.threads import Threads
from dsvm.solver import cores
from dsvm.solver.hulls import require_separable
from dsvm.solver.kkt import Rule, raise_violations
from dsvm.solver.operator import KernelMatrix
from dsvm.solver.selection import SLACK
from dsvm.solver.smo import RESIDUAL, WORK_ROWS, Core, take_steps
from dsvm.solver.subproblem import Order, Outcome, SubProblem

# Sizes of cores are one under a multiple of the padding, which leaves room for the price row.
CORE = 1023  # the least: its float32 matrix stays in the processor's cache
_LOCAL_FREE = 4095  # a local kernel's matrix is mostly zeros, and a larger one does not pay
_SOME_FREE = 2047  # the size of a core that cannot hold every free row
_ROOM = 0.2  # for violators beside the free rows, as a share of those
# A sub-problem is a single core if it has no more than this many rows beside the free ones. Lines
# of its matrix are then built on demand, at least so many at a time.
_WHOLE, _LINES = 4608, 384
_AT_ONCE = 1700  # rows whose whole matrix costs less than building it in pieces
_CORE_GAP = 0.1  # a core is solved to this share of the sub-problem's gap
_LINES_GAP = 0.3  # to this while violators wait for their lines
_CELL_GAP = 0.05  # and a cell to this
_STRETCH = 10  # with every line built, SMO that would stop within so many targets goes to the end
_NEAR = 0.5  # of the gap: rows that are further from violating stay out of the cells
NEGLIGIBLE = 0.1  # of the target: what skipped tiles may add up to
_CORE_STEPS = 30  # for each row, before the core is chosen anew
_CALL_WORK = 2e9  # steps x rows between two looks at whether to stop: about a second
_HULL_ROWS = 1500
_HEADROOM = 1e-4  # products of kernel values must be finite too

Timer = Callable[[], AbstractContextManager[Any]]


class _Choice(NamedTuple):
    core: Array
    tol: float
    more: Array | None = None  # if the core is all rows: those that get a line now


def optimise(
    order: Order, matrix: KernelMatrix, threads: Threads, timer: Timer = nullcontext
) -> Outcome:
    """`timer` is entered around SMO."""
    return _Decomposition(order, matrix, threads, timer).run()


class _Decomposition:
    def __init__(self, order: Order, matrix: KernelMatrix, threads: Threads, timer: Timer) -> None:
        self.order, self.matrix, self.threads, self.timer = order, matrix, threads, timer
        self.start = order.rows[matrix.layout]
        priced = [replace(self.start, rule=Rule(price.epsilon)) for price in order.prices]
        self.ends = priced or [self.start]
        self.steps, self.most_steps = 0, 50_000 + 500 * len(self.start)
        self.dtype: Any = np.float32  # until its rounding would hide the target
        self.travelled = 0.0  # the squared length of all float32 steps: rounding grows with it
        self.spread = np.ptp(self.start.residual)  # and with this
        self.lines = np.zeros(len(self.start) + 1, np.int64)  # that are built: see `smo.Core`

    @cached_property
    def random(self) -> np.random.Generator:
        """Seeding costs more than SMO on a few rows, and they draw nothing."""
        return np.random.default_rng(self.order.seed)

    def run(self) -> Outcome:
        order, covered = self.order, 0
        cells = order.prices and self.matrix.traits.local
        if not self._resolves(order.target):
            self.dtype = np.float64
        for choice in self._cells() if cells else self._worst():
            self.threads.check()
            moved = self._solve(*choice)
            if moved is None:
                self.dtype, self.lines[:] = np.float64, 0
                continue
            covered += len(choice.core if choice.more is None else self.lines.nonzero()[0])
            if self.steps >= self.most_steps or covered > order.sweeps * len(self.start):
                break
            if not moved and not cells:
                break
        back = self.matrix.layout.argsort()
        return Outcome(
            np.array([end.beta[back] for end in self.ends]),
            np.array([end.residual[back] for end in self.ends]),
            self.steps,
            self.matrix.layout if order.prices else None,
        )

    def _violations(self) -> tuple[float, Array]:
        """The gap, and 2 x rows: by how much each row wants to rise, and to fall."""
        gap, wants = 0.0, np.full((2, len(self.start)), -np.inf)
        for number, end in enumerate(self.ends):
            now = end.standing()
            w0 = self.order.prices[number].w0 if self.order.prices else now.w0
            gap = max(gap, max(now.top, w0) - min(now.bottom, w0) if self.order.prices else now.gap)
            raise_violations(end.beta, end.low, end.high, end.residual, w0, now.epsilon, wants)
        return gap, wants

    def _worst(self) -> Iterator[_Choice]:
        """Cores of violators, with all free rows if they fit."""
        target, count = self.order.target, len(self.start)
        while True:
            gap, wants = self._violations()
            if gap <= target:
                return
            most, local = self.matrix.most_rows(self.dtype), self.matrix.traits.local
            most = min(most, _LOCAL_FREE) if local else most
            built = self.lines[:-1] > 0
            if count <= min(most, _AT_ONCE):
                yield _Choice(np.arange(count), max(target, 1e-3 * gap), np.flatnonzero(~built))
                continue
            free, chosen = self.ends[0].free, cores.extremes(self.ends[0], wants)
            frees = int(np.count_nonzero(free))
            if built.any() or count <= min(most, frees + _WHOLE):
                chosen |= free | built
                wants[:, chosen] = -np.inf
                violators, left = int(np.sum(wants > 0)), int(np.sum(~chosen))
                more = min(max(_LINES, violators // 6), 2 * violators + 16, left)
                cores.add_worst(chosen, wants, more)
                tol = max(target, (_LINES_GAP if violators > more else _CORE_GAP) * gap)
                yield _Choice(np.arange(count), tol, np.flatnonzero(chosen & ~built))
            elif frees + 256 <= most:
                size = min(most, max(CORE, padded(frees + max(256, int(_ROOM * frees))) - 1))
                chosen |= free
                cores.add_worst(chosen, self._drawn(wants, gap, size), size - chosen.sum())
                yield _Choice(np.flatnonzero(chosen), max(target, _CORE_GAP * gap))
            else:
                chosen = cores.anchored(self.ends[0], wants, min(most, _SOME_FREE), self.random)
                yield _Choice(np.flatnonzero(chosen), max(target, _CORE_GAP * gap))

    def _drawn(self, wants: Array, gap: float, room: int) -> Array:
        """If not all violators find room, chance has a say: see `selection.SLACK`."""
        if np.count_nonzero(wants > 0) <= room:
            return wants
        wants = wants + SLACK * gap
        return wants / np.where(wants > 0, 1 - self.random.random(wants.shape[1]), 1)

    def _cells(self) -> Iterator[_Choice]:
        """Cores of nearby rows, which is where a local kernel couples them."""
        target, size = self.order.target, min(CORE, self.matrix.most_rows(np.float64))
        while True:
            gap, wants = self._violations()
            want = wants.max(axis=0)
            if gap <= target or want.max() <= target / 2:
                return
            near = np.flatnonzero((want > -_NEAR * gap) | self.ends[0].free)
            near = np.roll(near, self.random.integers(size))  # so that the borders move
            for core in np.array_split(near, math.ceil(len(near) / size)):
                if want[core].max() > target / 2:
                    yield _Choice(core, max(target, _CELL_GAP * gap))

    def _resolves(self, tol: float) -> bool:
        """Whether float32 can tell a gap of `tol`, after the steps so far."""
        return self.matrix.traits.rounding * math.sqrt(self.travelled) + 1e-6 * self.spread < tol

    def _solve(self, core: Array, tol: float, more: Array | None) -> bool | None:
        """Optimise the core at each price. Whether any multiplier moved; None if float32 failed."""
        single = self.dtype == np.float32
        if single and not self._resolves(self.order.target):
            return None
        if more is None:
            gram, lines = self.matrix.lines(core, core, self.dtype), np.r_[1 : len(core) + 1, 0]
        else:
            kept, lines = int(self.lines.max()), self.lines
            gram = self.matrix.lines(more, core, self.dtype, kept)
            lines[more] = kept + 1 + np.arange(len(more))
        largest = np.abs(gram[lines[:-1], np.arange(len(core))]).max()
        if not largest < _HEADROOM * math.sqrt(np.finfo(self.dtype).max):
            if single:
                return None
            raise self.matrix.overflow()
        parts = [end[core] for end in self.ends] if more is None else list(self.ends)
        before, target = self.steps, self.order.target
        last = tol < _STRETCH * target and self.lines[:-1].all()
        betas, change = self._step(gram, lines, parts, target if last else tol)
        steps = betas - np.array([part.beta for part in parts])
        if single:
            self.travelled += float(np.square(steps[0]).sum())
            if not self._resolves(tol):
                return None
        changed = np.flatnonzero(steps.any(axis=0))
        if not len(changed):
            return False
        if more is None:
            change = self.matrix.product(core[changed], steps[:, changed], self.dtype)
        elif not np.isfinite(change).all():
            raise self.matrix.overflow()
        for number, end in enumerate(self.ends):
            beta = end.beta.copy()
            beta[core] = betas[number]
            self.ends[number] = end.moved(beta, end.residual - change[number])
        self.spread = np.ptp(self.ends[0].residual)
        running = self.steps - before >= _most_steps(core) or np.abs(betas).max() * largest > 1e9
        if running and np.isinf(parts[0].high).any():
            self._check_margin(core, betas[0])
        return True

    def _step(
        self, gram: Array, lines: Array, parts: list[SubProblem], tol: float
    ) -> tuple[Array, Array]:
        """The multipliers after SMO, and the fall of the residuals: prices x rows."""
        count, prices = len(parts[0]), self.order.prices
        work = aligned(WORK_ROWS * gram.shape[1], gram.dtype).reshape(WORK_ROWS, -1)
        betas = np.array([part.beta for part in parts])
        change = np.empty(betas.shape)
        for number, part in enumerate(parts):
            w0 = prices[number].w0 if prices else part.standing().w0
            work[RESIDUAL] = 0
            work[RESIDUAL, :count] = part.residual - w0
            change[number], guess = work[RESIDUAL, :count], part.beta
            if number:  # what was good at the first price is nearly so at the others
                guess = np.clip(part.beta + (betas[0] - parts[0].beta), part.low, part.high)
                guess = np.where(part.beta == parts[0].beta, betas[0], guess)
            core = Core(gram, lines, work, betas[number], part.low, part.high)
            with self.timer():
                steps, _ = take_steps(core, part.rule, bool(prices), guess, tol, _most_steps(guess))
            self.steps += steps
            change[number] -= work[RESIDUAL, :count]
        return betas, change

    def _check_margin(self, core: Array, beta: Array) -> None:
        """Multipliers that keep growing may mean that no margin exists. A subset is proof."""
        count = min(_HULL_ROWS, self.matrix.most_rows(np.float64) // 2)
        chosen, self.lines[:] = core[np.argsort(-np.abs(beta))[:count]], 0
        gram = self.matrix.lines(chosen, chosen, np.float64)[1:, : len(chosen)]
        require_separable(gram, np.where(self.start.high[chosen] > 0, 1.0, -1.0))


def _most_steps(core: Array) -> int:
    return int(min(_CALL_WORK / (len(core) + 256), _CORE_STEPS * len(core) + 20_000))
