"""A CSR matrix as a Zarr group of the three arrays `data`, `indices` and `indptr`."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Block
from dsvm.stores import metadata
from dsvm.stores.dense import ArrayWriter, StoredArray
from dsvm.stores.location import Location

CHUNK_ENTRIES = 2**18  # of `data` and `indices`: 1 or 2 MB each


@dataclass(frozen=True)
class StoredCsr:
    """A matrix that was written whole, or the window of it that one reader needs."""

    shape: tuple[int, int]
    data: StoredArray
    indices: StoredArray
    indptr: StoredArray
    first_rows: tuple[int, ...]  # the row of the first entry in each chunk of `data`

    @classmethod
    def from_json(cls, location: Location, fields: dict[str, Any]) -> "StoredCsr":
        data, indices, indptr = (
            StoredArray.from_json(location / name, fields[name])
            for name in ("data", "indices", "indptr")
        )
        return cls(tuple(fields["shape"]), data, indices, indptr, tuple(fields["first_rows"]))

    def to_json(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).to_json() for name in ("data", "indices", "indptr")}
        return {"shape": list(self.shape), "first_rows": list(self.first_rows), **arrays}

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nnz(self) -> int:
        return self.data.shape[0]

    @property
    def read_bytes(self) -> int:
        return max(array.read_bytes for array in (self.data, self.indices, self.indptr))

    def window(self, start: int, stop: int) -> "StoredCsr":
        """The same matrix, knowing only what is needed to read rows `start` to `stop`."""
        low = max(0, bisect_left(self.first_rows, start) - 1) * self.data.chunk_rows
        high = min(self.nnz, bisect_left(self.first_rows, stop) * self.data.chunk_rows)
        entries = self.data.window(low, high), self.indices.window(low, high)
        return StoredCsr(self.shape, *entries, self.indptr.window(start, stop + 1), ())

    def read(self, start: int = 0, stop: int | None = None, dtype: np.dtype | None = None) -> Block:
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        indptr = self.indptr.read(start, max(start, stop) + 1)
        low, high = int(indptr[0]), int(indptr[-1])
        data = self.data.read(low, high, np.empty(high - low, dtype or self.dtype))
        index = sparse.get_index_dtype(maxval=max(high - low, self.shape[1]))
        indices = self.indices.read(low, high, np.empty(high - low, index))
        shape = (len(indptr) - 1, self.shape[1])
        return sparse.csr_array((data, indices, (indptr - low).astype(index)), shape=shape)

    def verify(self) -> None:
        for array in (self.data, self.indices, self.indptr):
            array.verify()


class CsrWriter:
    """Takes sparse rows in batches of any size. The matrix is as wide as the widest batch."""

    def __init__(self, location: Location, like: Block) -> None:
        self._location, self._width = location, 0
        self._first_rows: list[int] = []
        data, indices = np.empty(0, like.dtype), np.empty(0, np.int32)
        self._data = ArrayWriter(location / "data", data, CHUNK_ENTRIES * data.itemsize)
        self._indices = ArrayWriter(location / "indices", indices, CHUNK_ENTRIES * 4)
        self._indptr = ArrayWriter(location / "indptr", np.empty(0, np.int64))
        self._indptr.append(np.zeros(1, np.int64))

    def append(self, block: Block) -> None:
        block = canonical(block)
        self._width = max(self._width, block.shape[1])
        indptr = block.indptr.astype(np.int64) + self._data.rows
        borders = np.arange(len(self._first_rows) * CHUNK_ENTRIES, indptr[-1], CHUNK_ENTRIES)
        rows = self._indptr.rows - 1 + np.searchsorted(indptr, borders, side="right") - 1
        self._first_rows += rows.tolist()
        self._data.append(block.data)
        index = sparse.get_index_dtype(maxval=self._width)
        self._indices.append(block.indices.astype(index, copy=False))
        self._indptr.append(indptr[1:])

    def finish(self) -> StoredCsr:
        entries = self._data.finish(["entry"]), self._indices.finish(["entry"])
        arrays = *entries, self._indptr.finish(["row_bound"])
        shape = (self._indptr.rows - 1, self._width)
        metadata.write_group(self._location, {"format": "csr", "shape": shape})
        return StoredCsr(shape, *arrays, tuple(self._first_rows))


def canonical(matrix: Block) -> Block:
    """`matrix` as a `csr_array` with sorted, unique indices. The original is left as it is."""
    if not isinstance(matrix, sparse.csr_array):
        matrix = sparse.csr_array(matrix)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix
