"""Sets of rows and sparse vectors over rows, by the rows' sorted numbers in the whole set."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.kernels.jit import jit
from dsvm.kernels.products import as_column

NONE = np.empty(0, np.int64)
_MARKED_SPAN = 32  # where one row in so many is named, a mask is faster than a sort


def among(ids: Array, known: Array) -> Array:
    """Which of `ids` are in the sorted array `known`."""
    return locate(ids, known) >= 0


def locate(ids: Array, known: Array) -> Array:
    """Where each of `ids` is in the sorted array `known`; -1 if it is not."""
    if len(known) and known[-1] < _MARKED_SPAN * len(ids) and len(known) < 4 * len(ids):
        table = np.full(known[-1] + 2, -1, np.int32)
        table[known] = np.arange(len(known), dtype=np.int32)
        return table.take(ids, mode="clip")
    found = np.empty(len(ids), np.int64)
    _search(_plain(ids, np.int64), _plain(known, np.int64), found)
    return found


def _plain(values: Array, dtype: Any) -> Array:
    """Numba compiles anew for every mix of types and flags."""
    values = np.ascontiguousarray(values, dtype).view()
    values.flags.writeable = False
    return values


@jit
def _search(ids: Array, known: Array, out: Array) -> None:
    """Rows are spread evenly, so each search starts from a guess, and widens until it has its row.

    Bisection from the ends waits for memory at every level, and took a fifth of a step's overhead.
    """
    count = len(known)
    density = (count - 1) / max(1, known[-1] - known[0]) if count else 0.0
    last, place = known[0] if count else 0, 0
    for i in range(len(ids)):
        out[i] = -1
        if not count:
            continue
        low = high = min(max(place + int((ids[i] - last) * density), 0), count - 1)
        reach = 1
        while low > 0 and known[low] > ids[i]:
            low, high, reach = max(low - reach, 0), low, 2 * reach
        while high < count - 1 and known[high] < ids[i]:
            low, high, reach = high, min(high + reach, count - 1), 2 * reach
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if known[middle] < ids[i] else (low, middle)
        last, place = known[low], low
        if last == ids[i]:
            out[i] = low


def combined(
    ids: Array, values: Array, other_ids: Array, others: Array, subtract: bool
) -> tuple[Array, Array]:
    """A sparse vector less another, or else overwritten by it; without zeros."""
    out = np.empty(len(ids) + len(other_ids), np.int64), np.empty(len(ids) + len(other_ids))
    first = _plain(ids, np.int64), _plain(values, np.float64)
    count = _combine(
        *first, _plain(other_ids, np.int64), _plain(others, np.float64), subtract, *out
    )
    return out[0][:count].copy(), out[1][:count].copy()


@jit
def _combine(
    a: Array, x: Array, b: Array, y: Array, subtract: bool, ids: Array, values: Array
) -> int:
    i = j = count = 0
    while i < len(a) or j < len(b):
        first = j == len(b) or (i < len(a) and a[i] <= b[j])
        second = i == len(a) or (j < len(b) and b[j] <= a[i])
        value = x[i] if first else 0.0
        if second:
            value = value - y[j] if subtract else y[j]
        ids[count], values[count] = a[i] if first else b[j], value
        i, j, count = i + first, j + second, count + (value != 0)
    return count


def union(arrays: Iterable[Array]) -> Array:
    """The sorted, distinct ids of several arrays."""
    ids = np.concatenate([NONE, *arrays])
    if len(ids) and (span := ids.max() + 1) < _MARKED_SPAN * len(ids):
        marks = np.zeros(span, bool)
        marks[ids] = True
        return np.flatnonzero(marks)
    ids.sort()
    return ids[np.diff(ids, prepend=-1) != 0]


class Table(NamedTuple):
    """Several sparse vectors."""

    ids: Array
    values: Any  # CSR, ids x vectors

    @staticmethod
    def of(ids: Sequence[Array], values: Sequence[Array]) -> "Table":
        if len(ids) == 1:
            return Table(ids[0], as_column(values[0]))
        joint, starts = union(ids), np.cumsum([0, *map(len, ids)])
        parts = np.concatenate(values), np.searchsorted(joint, np.concatenate(ids)), starts
        return Table(joint, sparse.csc_array(parts, shape=(len(joint), len(ids))).tocsr())

    def cut(self, part: slice) -> "Table":
        return Table(self.ids[part], self.values[part])

    def between(self, start: int, stop: int) -> "Table":
        return self.cut(slice(*np.searchsorted(self.ids, [start, stop])))
