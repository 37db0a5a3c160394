"""Dense and CSR rows behind one type, so that compiled code has no dense and sparse twins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.kernels.jit import inner, jit


class Flat(NamedTuple):
    """A block as compiled code sees it. A dense one has no `columns` and no `starts`."""

    values: Array
    columns: Array
    starts: Array
    width: int


def flat(values: Array, columns: Any, starts: Any, width: int) -> Flat:
    """Numba compiles anew for every mix of types and flags, so all blocks get the same."""
    arrays = [
        np.ascontiguousarray(values).reshape(-1).view(),
        np.ascontiguousarray(columns, np.int32).view(),
        np.ascontiguousarray(starts, np.int64).view(),
    ]
    for array in arrays:
        array.flags.writeable = False
    return Flat(arrays[0], arrays[1], arrays[2], int(width))


@inner
def span(block: Flat, row: int) -> tuple[int, int]:
    """Where a row lies in `block.values`."""
    if len(block.starts):
        return block.starts[row], block.starts[row + 1]
    return row * block.width, (row + 1) * block.width


@inner
def dot(block: Flat, row: int, vector: Array) -> float:
    start, stop = span(block, row)
    total = 0.0
    if len(block.starts):
        for at in range(np.uint64(start), np.uint64(stop)):
            total += block.values[at] * vector[np.uint32(block.columns[at])]
    else:
        for column in range(np.uint64(block.width)):
            total += block.values[np.uint64(start) + column] * vector[column]
    return total


@inner
def add_row(block: Flat, row: int, factor: float, vector: Array) -> None:
    start, stop = span(block, row)
    if len(block.starts):
        for at in range(np.uint64(start), np.uint64(stop)):
            vector[np.uint32(block.columns[at])] += factor * block.values[at]
    else:
        for column in range(np.uint64(block.width)):
            vector[column] += factor * block.values[np.uint64(start) + column]


@jit
def _project(block: Flat, index: Array, vectors: Array, out: Array) -> None:
    for i in range(len(index)):
        for k in range(len(vectors)):
            out[k, i] = dot(block, index[i], vectors[k])


@jit
def _combine(block: Flat, index: Array, starts: Array, sums: Array, by: Array, out: Array) -> None:
    for i in range(len(index)):
        for at in range(starts[i], starts[i + 1]):
            add_row(block, index[i], by[at], out[sums[at]])


@jit
def copy_rows(block: Flat, index: Array, values: Array, columns: Array, starts: Array) -> None:
    """Copy sparse rows to where `starts` says. It may move a block's own rows towards its start."""
    for i in range(len(index)):
        source = np.uint64(block.starts[index[i]])
        target = np.uint64(starts[i])
        for k in range(np.uint64(starts[i + 1] - starts[i])):
            values[target + k] = block.values[source + k]
            columns[target + k] = block.columns[source + k]


@jit
def _drop_zeros(block: Flat, values: Array, columns: Array, starts: Array) -> None:
    at = np.uint64(0)
    for row in range(len(starts) - 1):
        for column in range(block.width):
            value = block.values[np.uint64(row * block.width + column)]
            values[at] = value
            columns[at] = column
            at += np.uint64(value != 0)
        starts[row + 1] = at


@dataclass(frozen=True)
class Rows:
    """Some rows of a block, in some order. Indexing picks among them and copies no values."""

    flat: Flat
    index: Array  # where each row lies in the block
    ids: Array  # each row's number in the whole set

    @staticmethod  # cloudpickle would send a class method's code with every message
    def of(block: Block, ids: Array | None = None) -> "Rows":
        count, width = block.shape
        values, columns, starts = (
            (block.data, block.indices, block.indptr) if sparse.issparse(block) else (block, (), ())
        )
        index = np.arange(count)
        return Rows(flat(values, columns, starts, width), index, index if ids is None else ids)

    @staticmethod
    def bytes_of(block: Block) -> int:
        if sparse.issparse(block):
            return block.data.nbytes + block.indices.nbytes + block.indptr.nbytes
        return block.nbytes

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0].copy()
        ids, first = np.concatenate([part.ids for part in parts]), parts[0]
        if first.sparse:
            return Rows.of(sparse.vstack([part.block() for part in parts], "csr"), ids)
        dtype = np.result_type(*{part.flat.values.dtype for part in parts})
        block, at = np.empty((len(ids), first.width), dtype), 0
        for part in parts:  # one at a time, or all would be there twice
            block[at : (at := at + len(part))] = part.block()
        return Rows.of(block, ids)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(self.flat, np.ascontiguousarray(self.index[which]), self.ids[which])

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows.of, (self.block(), self.ids)

    @property
    def sparse(self) -> bool:
        return len(self.flat.starts) > 0

    @property
    def width(self) -> int:
        return self.flat.width

    @property
    def whole(self) -> bool:
        """Whether they are as many as the block has."""
        values, _, starts, width = self.flat
        return len(self) == len(starts) - 1 if self.sparse else len(self) * width == len(values)

    @property
    def lengths(self) -> Array:
        """How many values each row stores."""
        if self.sparse:
            return self.flat.starts[self.index + 1] - self.flat.starts[self.index]
        return np.full(len(self), self.width)

    @property
    def mean_length(self) -> float:
        return float(self.sample(64).lengths.mean()) if len(self) else 0.0

    def sample(self, count: int) -> "Rows":
        """At most `count` rows, evenly spread."""
        return self[:: max(1, -(-len(self) // count))]

    def block(self) -> Block:
        """A copy of just these rows, as an ndarray or a CSR array."""
        if not self.sparse:
            return self.flat.values.reshape(-1, self.width).take(self.index, axis=0)
        values, columns, starts = self.entries()
        starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
        return sparse.csr_array((values, columns, starts), shape=(len(self), self.width))

    def entries(self) -> tuple[Array, Array, Array]:
        """Of sparse rows: a copy of their values and columns, and where each row starts."""
        starts = np.concatenate([[0], np.cumsum(self.lengths)])
        values = np.empty(starts[-1], self.flat.values.dtype)
        columns = np.empty(starts[-1], np.int32)
        copy_rows(self.flat, self.index, values, columns, starts)
        return values, columns, starts

    def copy(self) -> "Rows":
        return Rows.of(self.block(), self.ids)

    def as_form(self, is_sparse: bool) -> "Rows":
        """The same rows, stored sparse or dense."""
        if is_sparse == self.sparse:
            return self
        if self.sparse:
            return Rows.of(self.block().toarray(), self.ids)
        whole = self if self.whole else self.copy()
        size = np.count_nonzero(whole.flat.values != 0) + 1
        values, columns = np.empty(size, whole.flat.values.dtype), np.empty(size, np.int32)
        starts = np.zeros(len(self) + 1, np.int64)
        _drop_zeros(whole.flat, values, columns, starts)
        return Rows(flat(values[:-1], columns[:-1], starts, self.width), whole.index, self.ids)

    def project(self, vectors: Array) -> Array:
        """vectors (k x width) times these rows: k x rows, in float64."""
        out = np.empty((len(vectors), len(self)))
        _project(self.flat, self.index, np.ascontiguousarray(vectors, np.float64), out)
        return out

    def combine(self, coefficients: Any) -> Array:
        """The sums of these rows with the weights of a CSR matrix (rows x k): k x width."""
        out = np.zeros((coefficients.shape[1], self.width))
        starts, sums = (a.astype(np.int64) for a in (coefficients.indptr, coefficients.indices))
        _combine(self.flat, self.index, starts, sums, coefficients.data, out)
        return out


def prefers_sparse(density: float) -> bool:
    """Whether tiles are faster from CSR rows, which cost about three times as much per value."""
    return density < 0.3
