"""Sets of rows and sparse vectors over rows, by the rows' sorted numbers in the whole set."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.kernels.products import as_column

NONE = np.empty(0, np.int64)
_MARKED_SPAN = 32  # where one row in so many is named, a mask is faster than a sort


def among(ids: Array, known: Array) -> Array:
    """Which of `ids` are in the sorted array `known`."""
    if not len(known):
        return np.zeros(len(ids), bool)
    if known[-1] < _MARKED_SPAN * len(ids) and len(known) < 8 * len(ids):
        marks = np.zeros(known[-1] + 2, bool)
        marks[known] = True
        return marks.take(ids, mode="clip")
    return known[np.searchsorted(known, ids).clip(max=len(known) - 1)] == ids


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
