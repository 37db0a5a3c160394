"""Float32 kernel values kept from round to round, for kernels that are dear to compute."""

import math
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.functions import Kernel
from dsvm.kernels.jit import jit
from dsvm.kernels.products import Expansion, matrix, padded, pieces
from dsvm.kernels.rows import Rows
from dsvm.kernels.simd import aligned
from dsvm.kernels.threads import Threads

u64 = np.uint64
_STRIP = 2048  # columns of the sums that stay in the cache while all rows are added to them
_COPY_WORK = 40  # multiply-adds that take as long as fetching one value from memory


@jit
def _add_rows(
    values: Array, rows: Array, sums: Array, weights: Array, start: int, stop: int, out: Array
) -> None:
    for first in range(start, stop, _STRIP):
        for term in range(len(rows)):
            row, k, weight = u64(rows[term]), u64(sums[term]), weights[term]
            for i in range(u64(first), u64(min(stop, first + _STRIP))):
                out[k, i] += weight * values[row, i]


def add_rows(
    values: Array, terms: tuple[Array, Array, Array], out: Array, threads: Threads, first: int = 0
) -> None:
    """out[sum] += weight values[row] for the terms' rows, sums and weights, from column `first`."""
    rows, sums, count = terms[0].astype(np.int64), terms[1].astype(np.int64), out.shape[1]

    def add(part: slice) -> None:
        stop = min(first + part.stop, count)
        _add_rows(values, rows, sums, terms[2], first + part.start, stop, out)

    threads.map(add, pieces(count - first, _COPY_WORK / 4 * len(rows), threads))


@jit
def _gather(values: Array, rows: Array, columns: Array, out: Array) -> None:
    for i in range(u64(len(rows))):
        for j in range(u64(len(columns))):
            out[i, j] = values[u64(rows[i]), u64(columns[j])]


@jit
def _mirror(values: Array, first: int, last: int, start: int, stop: int) -> None:
    """Copy rows first..last of columns start..stop across the diagonal."""
    for top in range(first, last, 64):
        for j in range(u64(start), u64(stop)):
            for i in range(u64(top), u64(min(last, top + 64))):
                values[j, i] = values[i, j]


def find(ids: Array, wanted: Array) -> Array:
    """The place of each wanted id among `ids`, in any order; -1 where it is not there."""
    if not len(ids):
        return np.full(len(wanted), -1)
    order = np.argsort(ids)
    places = order[np.searchsorted(ids, wanted, sorter=order).clip(max=len(ids) - 1)]
    return np.where(ids[places] == wanted, places, -1)


class Columns:
    """K(z, rows) of one chunk's rows, for every z that has had a multiplier."""

    def __init__(self) -> None:
        self.blocks: list[Array] = []
        self.ids = np.empty(0, np.int64)

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    def missing(self, rows: Rows) -> Rows:
        return rows[find(self.ids, rows.ids) < 0]

    def add(self, kernel: Kernel, left: Rows, right: Rows, threads: Threads) -> None:
        if len(right):
            self.blocks.append(matrix(kernel, left, right, np.float32, threads))
            self.ids = np.concatenate([self.ids, right.ids])

    def add_to(self, out: Array, expansion: Expansion, threads: Threads) -> None:
        terms = expansion.coefficients.tocoo()
        places = find(self.ids, expansion.rows.ids)[terms.row]
        for block in self.blocks:
            here = (places >= 0) & (places < len(block))
            add_rows(block, (places[here], terms.col[here], terms.data[here]), out, threads)
            places = places - len(block)


class Gram:
    """The kernel matrix of the rows that have been in a working set, as far as memory allows."""

    def __init__(self, kernel: Kernel, most_bytes: int) -> None:
        self.kernel = kernel
        self.most = math.isqrt(most_bytes // 8)  # the old and the new matrix meet when it grows
        self.ids = np.empty(0, np.int64)
        self.values = np.empty((0, 0), np.float32)

    def cover(self, ids: Array, pool: Any, threads: Threads) -> int:
        """Add these rows, if they fit. Returns the number of values computed."""
        if len(ids) > self.most:
            return 0
        new = ids[find(self.ids, ids) < 0]
        keep = pool.holds(self.ids)
        if len(self.ids) + len(new) > len(self.values) or not keep.all():
            if keep.sum() + len(new) > self.most:
                keep = find(ids, self.ids) >= 0
            self._renew(np.flatnonzero(keep), len(new), threads)
        known = np.concatenate([self.ids, new])
        rows, computed = pool.get(known), 0
        for start in range(len(self.ids), len(known), 1024):  # the lower triangle, in bands
            stop = min(start + 1024, len(known))
            band = self.values[start:stop]
            matrix(self.kernel, rows[:stop], rows[start:stop], np.float32, threads, band)
            computed += stop * (stop - start)
        for start in range(len(self.ids), len(known), 1024):
            stop = min(start + 1024, len(known))
            self._reflect(start, stop, threads)
        self.ids = known
        return computed

    def _reflect(self, start: int, stop: int, threads: Threads) -> None:
        threads.map(
            lambda part: _mirror(self.values, start, stop, part.start, min(part.stop, start)),
            pieces(start, _COPY_WORK * (stop - start), threads),
        )

    def add_to(self, out: Array, ids: Array, expansion: Expansion, threads: Threads) -> bool:
        """Add the expansion's values at the rows `ids` to `out`, if all its entries are here."""
        left, right = find(self.ids, ids), find(self.ids, expansion.rows.ids)
        if min(left.min(), right.min()) < 0:
            return False
        terms, sums = expansion.coefficients.tocoo(), np.zeros((len(out), left.max() + 1))
        add_rows(self.values, (right[terms.row], terms.col, terms.data), sums, threads, left.min())
        out += sums[:, left]
        return True

    def _renew(self, keep: Array, more: int, threads: Threads) -> None:
        size = min(self.most, 2 * (len(keep) + more))
        stride = padded(size) + 16  # columns whose stride is a power of two evict each other
        values = aligned(size * stride, np.float32).reshape(size, stride)
        self.gather(keep, values, threads)
        self.values, self.ids = values, self.ids[keep]

    def gather(self, places: Array, out: Array, threads: Threads) -> None:
        threads.map(
            lambda part: _gather(self.values, places[part], places, out[part.start :]),
            pieces(len(places), _COPY_WORK * len(places), threads),
        )
