"""Optimises a working set on one worker, core by core.

A core is as many rows as two-variable steps handle well: their kernel matrix is built, the steps
are taken, and one product brings the residuals of the other rows up to date.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.caches import add_rows
from dsvm.kernels.cells import cell_order
from dsvm.kernels.products import matrix, padded
from dsvm.kernels.rows import Rows
from dsvm.kernels.simd import aligned
from dsvm.runtime.values import Values, Workshop
from dsvm.solver.hulls import require_separable
from dsvm.solver.optimality import raise_violations
from dsvm.solver.steps import RESIDUAL, WORK_ROWS, Core, take_steps
from dsvm.solver.working_set import WorkingSet

# Sizes of cores are one under a multiple of the padding, which leaves room for the row of zeros.
_CORE = 1023  # the least: its float32 matrix stays in the processor's cache
_ALL_FREE = 4095  # up to this size a core holds every free row
_SOME_FREE = 2047  # beyond it, the size of one that holds some
_ROOM = 0.2  # for violators beside the free rows, as a share of those
_WHOLE = 1.6  # a working set up to this many cores long is a single one: that saves products
# The worst violators alone zigzag. With this share of random free rows, noisy classes took a third
# of the rounds.
_ANCHORS = 0.5
_CORE_GAP = 0.1  # a core is solved to this share of the working set's gap
_CELL_GAP = 0.05  # and a cell to this
_NEAR = 0.5  # of the gap: rows that are further from violating stay out of the cells
_LEAF = 64  # rows that share a bounding box
NEGLIGIBLE = 0.1  # of the target: what skipped tiles may add up to
_CORE_STEPS = 30  # for each row, before the core is chosen anew
_CALL_WORK = 1e9  # steps x rows between two looks at whether to stop: about 0.3 s
_HULL_ROWS = 1500
_HEADROOM = 1e-4  # products of kernel values must be finite too


@dataclass(frozen=True)
class Order:
    """Optimise `rows` to the gap `target`. With prices, once at each, with the sum set free."""

    rows: WorkingSet
    target: float
    seed: int
    prices: tuple[float, ...] = ()
    sweeps: float = 40  # the cores may cover the rows this many times


@dataclass(frozen=True)
class Outcome:
    ends: tuple[WorkingSet, ...]  # one, or one for each price
    steps: int
    layout: Array | None = None  # an order of the rows that keeps nearby ones together


class Descent:
    def __init__(self, order: Order, rows: Rows, shop: Workshop) -> None:
        self.order, self.shop = order, shop
        self.random = np.random.default_rng(order.seed)
        self.layout = np.arange(len(rows))
        if shop.traits.local and len(rows) > _CORE:
            self.layout = cell_order(rows, _LEAF, order.seed)
        self.start = order.rows[self.layout]
        self.values = Values(shop, rows[self.layout], NEGLIGIBLE * order.target)
        self.ends = [self.start] * max(1, len(order.prices))
        self.steps, self.most_steps = 0, 50_000 + 500 * len(rows)
        self.travelled = 0.0  # the squared length of all float32 steps: rounding grows with it

    def run(self) -> Outcome:
        order = self.order
        cores = self._cells() if order.prices and self.shop.traits.local else self._worst()
        covered = 0
        for core, tol in cores:
            self.shop.threads.check()
            moved = self._solve(core, tol)
            covered += len(core)
            if self.steps >= self.most_steps or covered > order.sweeps * len(self.start):
                break
            if not moved and not order.prices:
                break
        back = np.argsort(self.layout)
        return Outcome(
            tuple(end[back] for end in self.ends), self.steps, self.layout if order.prices else None
        )

    def _violations(self) -> tuple[float, Array]:
        """The gap, and 2 x rows: by how much each row wants to rise, and to fall."""
        gap, wants = 0.0, np.full((2, len(self.start)), -np.inf)
        for number, end in enumerate(self.ends):
            now = end.standing()
            w0 = self.order.prices[number] if self.order.prices else now.w0
            gap = max(gap, max(now.top, w0) - min(now.bottom, w0) if self.order.prices else now.gap)
            raise_violations(end.beta, end.low, end.high, end.residual, w0, now.epsilon, wants)
        return gap, wants

    def _worst(self) -> Iterator[tuple[Array, float]]:
        """Cores of the worst violators, with all free rows if they fit."""
        target, count, most = self.order.target, len(self.start), self.shop.core_rows
        while True:
            gap, wants = self._violations()
            if gap <= target:
                return
            free = self.ends[0].free
            frees = int(np.count_nonzero(free))
            size = max(_CORE, padded(frees + max(256, int(_ROOM * frees))) - 1)
            if count <= min(most, _WHOLE * size):
                yield np.arange(count), max(target, 1e-3 * gap)
                continue
            chosen = np.zeros(count, bool)
            chosen[np.argmax(wants, axis=1)] = True
            if self.start.rule.finds_epsilon:  # each side of zero has a worst pair of its own
                for side in (self.ends[0].beta > 0, self.ends[0].beta < 0, self.ends[0].beta == 0):
                    chosen[np.argmax(np.where(side, wants, -np.inf), axis=1)] = True
            if size <= min(most, _ALL_FREE):
                chosen |= free
            else:
                size = min(most, _SOME_FREE)
                anchors = np.flatnonzero(free)
                chosen[self.random.choice(anchors, min(frees, int(_ANCHORS * size)), False)] = True
            for side in range(2):
                wanted = (size - np.count_nonzero(chosen)) // (2 - side)
                wants[side, chosen] = -np.inf
                chosen[np.argpartition(wants[side], count - wanted - 1)[count - wanted :]] = True
            yield np.flatnonzero(chosen), max(target, _CORE_GAP * gap)

    def _cells(self) -> Iterator[tuple[Array, float]]:
        """Cores of nearby rows, which is where a local kernel couples them."""
        target, size = self.order.target, min(_CORE, self.shop.core_rows)
        while True:
            gap, wants = self._violations()
            if gap <= target:
                return
            want = wants.max(axis=0)
            near = np.flatnonzero((want > -_NEAR * gap) | self.ends[0].free)
            near = np.roll(near, self.random.integers(size))  # so that the borders move
            for core in np.array_split(near, math.ceil(len(near) / size)):
                if want[core].max() > target / 2:
                    yield core, max(target, _CELL_GAP * gap)

    def _solve(self, core: Array, tol: float) -> bool:
        """Optimise the core at each price. Returns whether any multiplier moved."""
        rounding, target = self.shop.traits.rounding, self.order.target
        parts = [end[core] for end in self.ends]
        spread = np.ptp(parts[0].residual)
        for dtype in (np.float32, np.float64):
            if (
                dtype == np.float32
                and not rounding * math.sqrt(self.travelled) + 1e-6 * spread < target
            ):
                continue
            gram = self.values.matrix(core, dtype)
            if not np.abs(np.diagonal(gram)).max() < _HEADROOM * math.sqrt(np.finfo(dtype).max):
                if dtype == np.float32:
                    continue
                raise self.shop.kernel.overflow()
            betas = self._step(gram, parts, tol)
            steps = betas - np.stack([part.beta for part in parts])
            travelled = self.travelled + float(np.square(steps[0]).sum())
            if dtype == np.float32 and rounding * math.sqrt(travelled) < max(target, tol):
                self.travelled = travelled
                break
        changed = np.flatnonzero(steps.any(axis=0))
        if not len(changed):
            return False
        if len(core) == len(self.start):
            change = np.zeros(steps.shape)
            rows, sums = np.nonzero(steps.T)
            add_rows(gram, (rows, sums, steps[sums, rows]), change, self.shop.threads)
            if not np.isfinite(change).all():
                raise self.shop.kernel.overflow()
            change[:, core] = change.copy()
        else:
            change = self.values.product(core[changed], steps[:, changed], dtype)
        for number, end in enumerate(self.ends):
            beta = end.beta.copy()
            beta[core] = betas[number]
            self.ends[number] = end.moved(beta, end.residual - change[number])
        return True

    def _step(self, gram: Array, parts: list[WorkingSet], tol: float) -> Array:
        """The multipliers after two-variable steps: prices x rows."""
        count, prices = len(parts[0]), self.order.prices
        work = aligned(WORK_ROWS * gram.shape[1], gram.dtype).reshape(WORK_ROWS, -1)
        betas = np.stack([part.beta for part in parts])
        most = int(min(_CALL_WORK / (count + 256), _CORE_STEPS * count + 20_000))
        for number, part in enumerate(parts):
            work[RESIDUAL] = 0
            work[RESIDUAL, :count] = part.residual - (
                prices[number] if prices else part.standing().w0
            )
            guess = part.beta
            if number:  # what was good at the first price is nearly so at the second
                guess = np.clip(part.beta + (betas[0] - parts[0].beta), part.low, part.high)
                guess = np.where(part.beta == parts[0].beta, betas[0], guess)
            core = Core(gram, work, betas[number], part.low, part.high)
            with self.shop.meter.timing("solve"):
                steps, _ = take_steps(core, part.rule, bool(prices), guess, tol, most)
            self.steps += steps
            size = np.abs(betas[number]).max() * np.diagonal(gram).max()
            if (steps == most or size > 1e9) and np.isinf(part.high).any():
                self._check_margin(part, betas[number])
        return betas

    def _check_margin(self, part: WorkingSet, beta: Array) -> None:
        """Multipliers that keep growing may mean that no margin exists. A subset is proof."""
        chosen = np.argsort(-np.abs(beta))[: min(_HULL_ROWS, self.shop.core_rows // 2)]
        rows = self.values.rows[np.isin(self.start.ids, part.ids[chosen])]
        signs = np.where(self.start.high[np.isin(self.start.ids, rows.ids)] > 0, 1.0, -1.0)
        gram = matrix(self.shop.kernel, rows, rows, np.float64, self.shop.threads)
        require_separable(gram[:, : len(rows)], signs)
