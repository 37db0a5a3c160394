"""Rows that a worker holds, by their numbers in the whole set."""

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.rows import Flat, Rows, copy_rows, flat
from dsvm.solver.ids import among, locate

_MOVED_BYTES = 1 << 20  # rows are copied in pieces, so that no second pool is ever needed


class Pool:
    """One block of room for `capacity` rows. Adding a row twice, or dropping it twice, is safe."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.ids = np.empty(0, np.int64)  # sorted
        self._slots = np.empty(0, np.int64)  # where the row of each id lies
        self._block: Flat | None = None

    def holds(self, ids: Array) -> Array:
        return among(ids, self.ids)

    def get(self, ids: Array) -> Rows:
        """A view, valid until `retain` is called."""
        places = locate(ids, self.ids)
        if len(missing := ids[places < 0]):
            raise LookupError(f"The pool lacks {len(missing):,} rows, such as row {missing[0]}.")
        assert self._block is not None
        return Rows(flat(*self._block), self._slots[places], ids)

    def add(self, rows: Rows) -> None:
        rows = rows[~self.holds(rows.ids)]  # `rows` itself has none twice
        if self._block is not None and not len(rows):
            return
        self._make_room(rows)
        self._write(rows, len(self.ids))
        order = np.argsort(rows.ids)
        gaps = np.searchsorted(self.ids, rows.ids[order])
        self._slots = np.insert(self._slots, gaps, len(self.ids) + order)
        self.ids = np.insert(self.ids, gaps, rows.ids[order])

    def retain(self, ids: Array) -> None:
        """Drop every row that is not among the sorted `ids`."""
        if self._block is None:
            return
        rows = self.get(self.ids[among(self.ids, ids)])
        order = np.argsort(rows.index)
        self.ids = self.ids[:0]  # an interrupt must not leave ids that point at moved rows
        self._write(rows[order], 0)
        self._slots, self.ids = np.argsort(order), rows.ids

    def _write(self, rows: Rows, slot: int) -> None:
        assert self._block is not None
        values, columns, starts, width = self._block
        if rows.sparse:
            ends = starts[slot] + np.concatenate([[0], np.cumsum(rows.lengths)])
            copy_rows(rows.flat, rows.index, values, columns, ends)
            starts[slot : slot + len(ends)] = ends
            return
        table, step = values.reshape(-1, width), 1 + _MOVED_BYTES // (8 * width)
        for at in range(0, len(rows), step):
            block = rows[at : at + step].block()
            table[slot + at : slot + at + len(block)] = block

    def _make_room(self, rows: Rows) -> None:
        """Untouched room costs no memory. It grows only if rows are longer than they seemed."""
        dtype, count = rows.flat.values.dtype, len(self.ids)
        old = self._block or Flat(np.empty(0, dtype), np.empty(0, np.int32), np.zeros(1, int), 0)
        used = int(old.starts[count]) if rows.sparse else count * rows.width
        needed = used + int(rows.lengths.sum())
        dtype = np.promote_types(dtype, old.values.dtype)
        fits = needed <= len(old.values) and count + len(rows) <= self.capacity
        if self._block is not None and fits and dtype == old.values.dtype:
            return
        self.capacity = max(self.capacity, count + len(rows))
        size = self.capacity * rows.width
        if rows.sparse:
            size = 2 * needed * self.capacity // max(1, count + len(rows))
        self._block = Flat(
            np.empty(size, dtype),
            np.empty(size if rows.sparse else 0, np.int32),
            np.zeros(self.capacity + 1 if rows.sparse else 0, np.int64),
            rows.width,
        )
        self._block.values[:used] = old.values[:used]
        if rows.sparse:
            self._block.columns[:used] = old.columns[:used]
            self._block.starts[: count + 1] = old.starts[: count + 1]
