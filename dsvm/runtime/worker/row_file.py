"""Rows on scratch disk, for a working set whose values do not fit in memory.

They are read and written in blocks. A mapped file would count as the process's own memory.
"""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from dsvm.arrays import Array
from dsvm.kernels.rows import Rows, flat
from dsvm.solver.ids import NONE, among

_FREE_FACTOR = 4  # residuals need the disk too, and so do the other workers on this host


def is_disk(folder: str | None) -> bool:
    """Whether files in the scratch folder lie outside memory."""
    path = Path(folder or tempfile.gettempdir()).resolve()
    mounts = [it for it in psutil.disk_partitions(all=True) if path.is_relative_to(it.mountpoint)]
    mounts.sort(key=lambda it: len(it.mountpoint))
    return not mounts or mounts[-1].fstype not in ("tmpfs", "ramfs")


class _Block(NamedTuple):
    """Rows that are read at once. A sparse block's columns follow its values."""

    offset: int
    ids: Array
    dtype: Any
    width: int
    starts: Array  # empty for dense rows


class RowFile:
    """Serves as a `Pool` does, but gives copies. `add` raises OSError if the disk is too full."""

    def __init__(self, capacity: int, folder: str | None, block_bytes: int) -> None:
        self.capacity, self._folder, self._block_bytes = capacity, folder, block_bytes
        self.ids = NONE  # sorted
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._blocks: list[_Block] = []
        self._end = 0

    def holds(self, ids: Array) -> Array:
        return among(ids, self.ids)

    def add(self, rows: Rows) -> None:
        """`rows` must be new, and are at most a chunk's."""
        if shutil.disk_usage(self._folder or tempfile.gettempdir()).free < _FREE_FACTOR * self._end:
            raise OSError(errno.ENOSPC, "The working set would crowd the scratch disk")
        self._write(rows)
        new = np.sort(rows.ids)
        self.ids = np.insert(self.ids, np.searchsorted(self.ids, new), new)

    def retain(self, ids: Array) -> None:
        """Drop every row that is not among the sorted `ids`. The others move up, in order."""
        kept, blocks = self.ids[among(self.ids, ids)], self._blocks
        self.ids, self._blocks, self._end = NONE, [], 0
        for rows in self._read(blocks, kept):
            self._write(rows)
        self._file.truncate(self._end)
        self.ids = kept

    def get(self, ids: Array) -> Rows:
        """Of sorted ids."""
        rows = Rows.join([rows.copy() for rows in self._read(self._blocks, ids)])
        return rows[np.argsort(rows.ids)]

    def __iter__(self) -> Iterator[Rows]:
        """All rows, in the order in which they were added."""
        return self._read(self._blocks, self.ids)

    def close(self) -> None:
        self._file.close()

    def _write(self, rows: Rows) -> None:
        values, columns, starts = rows.entries() if rows.sparse else (rows.block(), NONE, NONE)
        block = _Block(self._end, rows.ids, values.dtype, rows.width, starts)
        self._file.seek(self._end)
        values.tofile(self._file)
        columns.tofile(self._file)
        self._end += values.nbytes + columns.nbytes
        # Small chunks of dense rows join up: each block costs a call of the tile loop.
        if self._blocks and not rows.sparse:
            last = self._blocks[-1]
            if last.dtype == block.dtype and self._end - last.offset <= self._block_bytes:
                block = self._blocks.pop()._replace(ids=np.concatenate([last.ids, rows.ids]))
        self._blocks.append(block)

    def _read(self, blocks: list[_Block], ids: Array) -> Iterator[Rows]:
        for offset, held, dtype, width, starts in blocks:
            if len(wanted := np.flatnonzero(among(held, ids))):
                count = starts[-1] if len(starts) else len(held) * width
                self._file.seek(offset)
                values = np.fromfile(self._file, dtype, count)
                columns = np.fromfile(self._file, np.int32, count if len(starts) else 0)
                yield Rows(flat(values, columns, starts, width), wanted, held[wanted])
