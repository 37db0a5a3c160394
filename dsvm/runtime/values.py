"""Kernel values within one working set: computed on demand, or fetched from the worker's cache."""

import threading
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.kernels.caches import Gram, add_rows, find
from dsvm.kernels.functions import Kernel, Traits
from dsvm.kernels.products import Evaluator, Expansion, boxes_of, matrix, padded
from dsvm.kernels.rows import Rows
from dsvm.kernels.simd import aligned
from dsvm.kernels.threads import Threads
from dsvm.runtime.meter import Meter


class Workshop:
    """What the optimisers on one worker share."""

    def __init__(
        self, kernel: Kernel, traits: Traits, core_rows: int, gram_bytes: int, threads: Threads
    ) -> None:
        self.kernel, self.traits, self.core_rows, self.threads = kernel, traits, core_rows, threads
        self.cache = Gram(kernel, gram_bytes)
        self.meter = Meter()
        self._spaces: dict[int, Array] = {}

    def space(self, rows: int, dtype: Any) -> Array:
        """Room for a core's matrix. A thread reuses its own: fresh pages cost more than tiles."""
        thread = threading.get_ident()
        if thread not in self._spaces:
            most = self.core_rows + 1
            self._spaces[thread] = aligned(most * padded(most), np.float64)
        return self._spaces[thread].view(dtype)[: rows * padded(rows)].reshape(rows, -1)


def as_coefficients(steps: Array) -> Any:
    """Dense functions x rows as the CSR rows x functions of an expansion."""
    functions, rows = steps.shape
    sums = np.tile(np.arange(functions, dtype=np.int32), rows)
    starts = np.arange(0, rows * functions + 1, functions, dtype=np.int32)
    return sparse.csr_array((steps.T.ravel(), sums, starts), shape=(rows, functions))


class Values:
    """With a local kernel, the rows should be in `cell_order`."""

    def __init__(self, shop: Workshop, rows: Rows, negligible: float) -> None:
        self.shop, self.rows, self._negligible = shop, rows, negligible
        self._boxes = boxes_of(rows if shop.traits.local else rows[:0])
        places = find(shop.cache.ids, rows.ids) if len(shop.cache.ids) else None
        self._places = places if places is not None and (places >= 0).all() else None

    def matrix(self, core: Array, dtype: Any) -> Array:
        """K(core, core), and a row and a column of zeros: see `steps.Core`."""
        shop, count = self.shop, len(core)
        out = shop.space(count + 1, dtype)
        with shop.meter.timing("kernel"):
            if self._places is not None and dtype == np.float32:
                shop.cache.gather(self._places[core], out, shop.threads)
            else:
                rows = self.rows[core]
                matrix(shop.kernel, rows, rows, dtype, shop.threads, out[:count])
                shop.meter.entries += count**2
            out[count], out[:, count:] = 0, 0
        return out

    def product(self, changed: Array, steps: Array, dtype: Any) -> Array:
        """steps (functions x changed) times K(changed, all rows)."""
        shop = self.shop
        with shop.meter.timing("kernel"):
            if self._places is not None and dtype == np.float32:
                out = np.zeros((len(steps), len(shop.cache.ids)))
                rows, sums = np.nonzero(steps.T)
                terms = self._places[changed][rows], sums, steps[sums, rows]
                add_rows(shop.cache.values, terms, out, shop.threads)
                return out[:, self._places]
            expansion = Expansion(self.rows[changed], as_coefficients(steps))
            evaluator = Evaluator(
                shop.kernel, expansion, dtype, shop.traits.local, True, self._negligible
            )
            out = evaluator(self.rows, shop.threads, self._boxes)
            shop.meter.entries += evaluator.computed
            return out
