"""Kernel values within one sub-problem: computed on demand, or fetched from the worker's cache."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.cache import KernelCache, add_rows, find
from dsvm.kernels.cells import cell_order
from dsvm.kernels.functions import Kernel
from dsvm.kernels.packing import boxes_of
from dsvm.kernels.products import Evaluator, Expansion, matrix, padded
from dsvm.kernels.rows import Rows
from dsvm.kernels.simd import aligned
from dsvm.kernels.threads import Threads
from dsvm.runtime.meter import Meter
from dsvm.runtime.plan import Plan
from dsvm.runtime.worker.groups import HeldDraw
from dsvm.solver.decomposition import BLOCK, NEGLIGIBLE
from dsvm.solver.operator import Draw
from dsvm.solver.smo import MOST_ROWS
from dsvm.solver.subproblem import Subtask

_LEAF = 64  # rows that share a bounding box


class Matrices:
    """A worker's room for kernel values: for blocks and the cache, or else for a draw.

    It is used again and again, because fresh pages cost more than tiles.
    """

    def __init__(self, kernel: Kernel, plan: Plan, threads: Threads) -> None:
        self.kernel, self.traits, self.threads = kernel, plan.profile.traits, threads
        self.thresholds = plan.profile.thresholds
        self.block_rows = plan.block_rows  # in float64
        self.cache = KernelCache(kernel, plan.cache_rows)
        self._block = (self.block_rows + 1) * padded(self.block_rows)
        self._size = max(threads.count * self._block, plan.draw_bytes // 8)
        self._idle = list(range(threads.count))[::-1]
        self._room = aligned(self._size, np.float64)  # untouched pages cost no memory
        self._held: tuple[Any, HeldDraw] | None = None

    def for_blocks(self) -> None:
        if self._held and self.cache.most:  # the draw has had the cache's share
            self._room = aligned(self._size, np.float64)
        self._held = None

    @contextmanager
    def block(self) -> Iterator[Array]:
        """One thread's room."""
        at = self._idle.pop()
        try:
            yield self._room[at * self._block : (at + 1) * self._block]
        finally:
            self._idle.append(at)

    def whole(self, rows: Rows, room: Array) -> Array:
        """The rows' kernel matrix in float64, with padded lines."""
        out = room[: len(rows) * padded(len(rows))].reshape(len(rows), -1)
        matrix(self.kernel, rows, rows, np.float64, self.threads, out)
        if not np.abs(out[:, : len(rows)].diagonal()).max() < 1e150:
            raise self.kernel.overflow()
        return out

    def for_draw(self, serial: int, draw: Draw | None, groups: list[int]) -> HeldDraw | None:
        if self._held is None or self._held[0] != (serial, groups):
            if draw is None:
                return None
            self.cache.clear()
            held = HeldDraw(draw, groups, self.kernel, self.thresholds, self.threads, self._room)
            self._held = (serial, groups), held
        return self._held[1]


class SubMatrix:
    """Meets `solver.operator.KernelMatrix`."""

    def __init__(
        self, shared: Matrices, rows: Rows, subtask: Subtask, meter: Meter, room: Array
    ) -> None:
        self.shared, self.traits, self.meter, self._room = shared, shared.traits, meter, room
        self.thresholds, self._skips = shared.thresholds, shared.thresholds.skips_tiles
        self.layout = np.arange(len(rows))
        if self._skips and len(rows) > BLOCK:
            self.layout = cell_order(rows, _LEAF, subtask.seed)
        self.rows, self._negligible = rows[self.layout], NEGLIGIBLE * subtask.target
        self._boxes = boxes_of(self.rows if self._skips else rows[:0])
        places = find(shared.cache.ids, self.rows.ids)
        self._places = places if (places >= 0).all() else None

    def most_rows(self, dtype: Any) -> int:
        most = self.shared.block_rows
        if dtype == np.float32:  # the same room holds twice the values
            most = max(most, math.isqrt(2 * most**2) // padded(1) * padded(1))
        return min(most, MOST_ROWS)

    def lines(self, rows: Array, columns: Array, dtype: Any, kept: int = 0) -> Array:
        shared, length = self.shared, padded(len(columns))
        out = self._room.view(dtype)[: (1 + kept + len(rows)) * length].reshape(-1, length)
        new = out[1 + kept :]
        with self.meter.timing("kernel"):
            if self._places is not None and dtype == np.float32:
                shared.cache.gather(self._places[rows], self._places[columns], new, shared.threads)
            else:
                left, right = self.rows[columns], self.rows[rows]
                matrix(shared.kernel, left, right, dtype, shared.threads, new)
                self.meter.entries += len(rows) * len(columns)
            out[0], new[:, len(columns) :] = 0, 0
        return out

    def product(self, places: Array, step: Array, dtype: Any) -> Array:
        shared = self.shared
        with self.meter.timing("kernel"):
            if self._places is not None and dtype == np.float32:
                out = np.zeros((1, len(shared.cache.ids)))
                terms = self._places[places], np.zeros_like(places), step
                add_rows(shared.cache.values, terms, out, shared.threads)
                return out[0, self._places]
            expansion = Expansion.single(self.rows[places], step)
            evaluator = Evaluator(
                shared.kernel, expansion, dtype, self._skips, True, self._negligible
            )
            out = evaluator(self.rows, shared.threads, self._boxes)[0]
            self.meter.entries += evaluator.computed
            return out

    def overflow(self) -> Exception:
        return self.shared.kernel.overflow()
