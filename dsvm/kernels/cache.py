"""Kernel values that are kept from round to round, where they are costly."""

from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.functions import Kernel
from dsvm.kernels.jit import jit
from dsvm.kernels.packing import centre_of
from dsvm.kernels.products import Expansion, matrix, padded, pieces
from dsvm.kernels.simd import aligned
from dsvm.kernels.threads import Threads

u64 = np.uint64
_STRIP = 2048  # columns of the sums that stay in the cache while all rows are added to them
_STAGGER = 16  # added to a stride: columns whose stride is a power of two evict each other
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
    values: Array, terms: tuple[Array, Array, Array], out: Array, threads: Threads
) -> None:
    """out[sum] += weight values[row] for the terms' rows, sums and weights."""
    rows, sums, count = terms[0].astype(np.int64), terms[1].astype(np.int64), out.shape[1]

    def add(part: slice) -> None:
        _add_rows(values, rows, sums, terms[2], part.start, min(part.stop, count), out)

    threads.map(add, pieces(count, _COPY_WORK / 4 * len(rows), threads))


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


class KernelCache:
    """The kernel matrix of the rows that have been in a sub-problem, as far as memory allows."""

    def __init__(self, kernel: Kernel, most: int) -> None:
        self.kernel, self.most = kernel, most  # rows
        self._centre: Array | None = None
        self.clear()

    def clear(self) -> None:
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
        if not len(self.ids):
            self._centre = centre_of(self.kernel, rows)
        for start in range(len(self.ids), len(known), 1024):  # the lower triangle, in bands
            stop = min(start + 1024, len(known))
            left, right, band = rows[:stop], rows[start:stop], self.values[start:stop]
            matrix(self.kernel, left, right, np.float32, threads, band, self._centre)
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

    def values_of(self, expansion: Expansion, threads: Threads) -> Array | None:
        """The expansion at each of `ids`, if all its rows are here."""
        places = find(self.ids, expansion.rows.ids)
        if places.min() < 0:
            return None
        terms = expansion.coefficients.tocoo()
        sums = np.zeros((terms.shape[1], len(self.ids)))
        add_rows(self.values, (places[terms.row], terms.col, terms.data), sums, threads)
        return sums

    def _renew(self, keep: Array, more: int, threads: Threads) -> None:
        size = min(self.most, 2 * (len(keep) + more))
        stride = padded(size) + _STAGGER
        values = aligned(size * stride, np.float32).reshape(size, stride)
        self.gather(keep, keep, values, threads)
        self.values, self.ids = values, self.ids[keep]

    def gather(self, rows: Array, columns: Array, out: Array, threads: Threads) -> None:
        """Copy the values at these places."""
        threads.map(
            lambda part: _gather(self.values, rows[part], columns, out[part.start :]),
            pieces(len(rows), _COPY_WORK * len(columns), threads),
        )
