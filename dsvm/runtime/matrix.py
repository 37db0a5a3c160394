"""Kernel values within one sub-problem: computed on demand, or fetched from the worker's cache."""

import math
import threading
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
from dsvm.solver.decomposition import CORE, NEGLIGIBLE
from dsvm.solver.ids import as_columns
from dsvm.solver.smo import MOST_ROWS
from dsvm.solver.subproblem import Order

_LEAF = 64  # rows that share a bounding box


class Matrices:
    """What the sub-problems on one worker share."""

    def __init__(self, kernel: Kernel, plan: Plan, threads: Threads) -> None:
        self.kernel, self.traits, self.threads = kernel, plan.profile.traits, threads
        self.core_rows = plan.core_rows  # in float64
        # Room beyond all rows would only spread their values over more fresh pages.
        self.cache = KernelCache(kernel, min(plan.gram_bytes, 8 * plan.rows**2))
        self._spaces: dict[int, Array] = {}

    def space(self, lines: int, length: int, dtype: Any) -> Array:
        """Room for a core's matrix. A thread reuses its own: fresh pages cost more than tiles."""
        thread = threading.get_ident()
        if thread not in self._spaces:
            most = self.core_rows + 1
            self._spaces[thread] = aligned(most * padded(most), np.float64)
        return self._spaces[thread].view(dtype)[: lines * length].reshape(lines, length)


class SubMatrix:
    """Meets `solver.operator.KernelMatrix`."""

    def __init__(self, shared: Matrices, rows: Rows, order: Order, meter: Meter) -> None:
        self.shared, self.traits, self.meter = shared, shared.traits, meter
        self.layout = np.arange(len(rows))
        if self.traits.local and len(rows) > CORE:
            self.layout = cell_order(rows, _LEAF, order.seed)
        self.rows, self._negligible = rows[self.layout], NEGLIGIBLE * order.target
        self._boxes = boxes_of(self.rows if self.traits.local else rows[:0])
        places = find(shared.cache.ids, self.rows.ids)
        self._places = places if (places >= 0).all() else None

    def most_rows(self, dtype: Any) -> int:
        most = self.shared.core_rows
        if dtype == np.float32:  # the same room holds twice the values
            most = max(most, math.isqrt(2 * most**2) // padded(1) * padded(1) - 1)
        return min(most, MOST_ROWS)

    def lines(self, rows: Array, columns: Array, dtype: Any, kept: int = 0) -> Array:
        shared = self.shared
        out = shared.space(1 + kept + len(rows), padded(len(columns) + 1), dtype)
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

    def product(self, places: Array, steps: Array, dtype: Any) -> Array:
        shared = self.shared
        with self.meter.timing("kernel"):
            if self._places is not None and dtype == np.float32:
                out = np.zeros((len(steps), len(shared.cache.ids)))
                rows, sums = np.nonzero(steps.T)
                terms = self._places[places][rows], sums, steps[sums, rows]
                add_rows(shared.cache.values, terms, out, shared.threads)
                return out[:, self._places]
            expansion = Expansion(self.rows[places], as_columns(steps))
            evaluator = Evaluator(
                shared.kernel, expansion, dtype, self.traits.local, True, self._negligible
            )
            out = evaluator(self.rows, shared.threads, self._boxes)
            self.meter.entries += evaluator.computed
            return out

    def overflow(self) -> Exception:
        return self.shared.kernel.overflow()
