"""Kernel matrices and kernel expansions, computed tile by tile in bounded memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import sparse

from dsvm.arrays import Array
from dsvm.kernels import lookup, single, tiles
from dsvm.kernels.cells import cell_order
from dsvm.kernels.functions import BOXED_WIDTH, Kernel
from dsvm.kernels.packing import NO_BOXES, centre_of, pack, scratch_for
from dsvm.kernels.rows import Flat, Rows
from dsvm.kernels.simd import aligned, lanes_of
from dsvm.kernels.threads import Threads
from dsvm.kernels.tiles import BAND, TILE_ROWS, Packed, Terms, any_flat

_PIECE_WORK = 4e9  # multiply-adds between two looks at whether to stop: about 50 ms
_LEAST_WORK = 2e7  # less is not worth waking a thread for
_LOOKUP_WORK = 80  # multiply-adds that take as long as fetching a precomputed value
_CALLED_ROWS = 1024  # a Python kernel gets blocks of at most this many rows
_DENSE_NORMALS = 1 << 22  # values; more, and the w of sparse rows stay sparse
_TILED_NORMALS = 8  # so many share a transposed tile to their gain
STRIP_VALUES = 1 << 21  # of right rows that are packed at once; each strip costs a left transpose
# The most that all skipped tiles together can add to any sum: far below the type's rounding.
SKIPPED = {np.dtype(np.float32): 1e-6, np.dtype(np.float64): 1e-11}


def padded(count: int) -> int:
    return -(-count // TILE_ROWS) * TILE_ROWS


def pieces(count: int, work_per_row: float, threads: Threads) -> list[slice]:
    """Cut the left rows so that threads share them evenly and no piece takes long."""
    work = count * work_per_row
    shared = 1 if threads.count == 1 else min(3 * threads.count, work / _LEAST_WORK)
    size = padded(math.ceil(count / max(1, shared, work / _PIECE_WORK))) or 1
    return [slice(start, start + size) for start in range(0, count, size)]


def _strips(rows: Rows) -> list[slice]:
    if len(rows) * rows.width < STRIP_VALUES:
        return [slice(0, len(rows))]
    ends = np.cumsum(rows.lengths) // STRIP_VALUES
    cuts = [0, *(np.flatnonzero(np.diff(ends)) + 1).tolist(), len(rows)]
    return [slice(start, stop) for start, stop in pairwise(cuts)]


def _called_cuts(rows: Rows) -> list[slice]:
    return [slice(at, at + _CALLED_ROWS) for at in range(0, len(rows), _CALLED_ROWS)]


def _work_per_row(right: Packed) -> float:
    cost = 3 if len(right.starts) else 1  # of a sparse value, and of a dense one
    return len(right.values) * cost + 12 * len(right.bias)


def matrix(
    kernel: Kernel,
    left: Rows,
    right: Rows,
    dtype: Any,
    threads: Threads,
    out: Array | None = None,
    centre: Array | None = None,
) -> Array:
    """K(right, left), in the first columns of a right x padded(left) array.

    `out` may be a window of a wider array, if its rows are long enough for the padding.
    """
    if out is None:
        out = aligned(len(right) * padded(len(left)), dtype).reshape(len(right), padded(len(left)))
    rows = tile_rows(dtype)
    used = -(-len(left) // rows)
    in_tiles = as_strided(out, (used, len(right), rows), (rows * out.itemsize, *out.strides))
    fill_tiles(kernel, left, right, threads, in_tiles, centre)
    out[:, used * rows : padded(len(left))] = 0
    return out


def tile_rows(dtype: Any) -> int:
    return 2 * lanes_of(dtype)


def fill_tiles(
    kernel: Kernel, left: Rows, right: Rows, threads: Threads, out: Array, centre: Array | None
) -> None:
    """out[t, j, i] = K(right[j], left[t tile_rows + i])."""
    if not out.size:
        return
    if kernel.table is not None:
        return _fill_from_table(kernel.table, left, right, threads, out)
    if not kernel.compiled:
        return _fill_by_calls(kernel, left, right, out)
    dtype, (tile, line, _) = out.dtype, (it // out.itemsize for it in out.strides)
    length = (len(out) - 1) * tile + (len(right) - 1) * line + out.shape[2]
    cells = as_strided(out, (length,), (out.itemsize,))
    no_terms = Terms(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, dtype))

    def compute(packed: Packed, first: int, piece: slice) -> None:
        part, window = left[piece], cells[first * line + piece.start // out.shape[2] * tile :]
        tiles.run_tiles(
            any_flat(part.flat),
            part.index,
            packed,
            no_terms,
            scratch_for(part, packed, 0),
            np.empty((0, 0)),
            window,
            (line, tile),
        )

    centre = centre_of(kernel, left) if centre is None else centre
    for strip in _strips(right):
        packed = pack(kernel, right[strip], centre, dtype)
        cuts = pieces(len(left), _work_per_row(packed), threads)
        threads.map(partial(compute, packed, strip.start), cuts)


def _fill_from_table(table: Flat, left: Rows, right: Rows, threads: Threads, out: Array) -> None:
    out[-1], cuts = 0, pieces(len(right), _LOOKUP_WORK * len(left), threads)
    threads.map(lambda cut: lookup.fill_tiles(table, left.ids, right.ids[cut], out[:, cut]), cuts)


def _fill_by_calls(kernel: Kernel, left: Rows, right: Rows, out: Array) -> None:
    rows, out[-1] = out.shape[2], 0
    for piece in _called_cuts(left):
        values = kernel.call(left[piece], right).T
        for at in range(0, values.shape[1], rows):
            tile = values[:, at : at + rows]
            out[(piece.start + at) // rows, :, : tile.shape[1]] = tile


def as_column(vector: Array) -> Any:
    """A dense vector as a CSR array of one column."""
    count = len(vector)
    parts = vector, np.zeros(count, np.int32), np.arange(count + 1, dtype=np.int32)
    return sparse.csr_array(parts, shape=(count, 1))


@dataclass(frozen=True)
class Expansion:
    """The functions f_k(x) = sum_j coefficients[j, k] K(x, rows[j])."""

    rows: Rows
    coefficients: Any  # CSR, rows x functions

    @classmethod
    def single(cls, rows: Rows, weights: Array) -> "Expansion":
        return cls(rows, as_column(weights))

    def normals(self) -> Any:
        """w_k = sum_j coefficients[j, k] rows[j], functions x width; sparse only if it must be."""
        if self.rows.sparse and self.coefficients.shape[1] * self.rows.width > _DENSE_NORMALS:
            return sparse.csr_array(self.coefficients.T @ self.rows.block().astype(np.float64))
        return self.rows.combine(self.coefficients)


def project(normals: Any, rows: Rows) -> Array:
    """The linear functions with these normals, at the rows: functions x rows."""
    if not sparse.issparse(normals):
        return rows.project(normals)
    values = rows.block() @ normals.T
    return np.ascontiguousarray((values.toarray() if rows.sparse else values).T)


def linear_values(normals: Any, rows: Rows, threads: Threads) -> Array:
    """`project`, on all threads."""
    if normals.shape[0] >= _TILED_NORMALS and not rows.sparse:
        values = matrix(Kernel("linear"), rows, Rows.of(normals), np.float64, threads)
        return np.ascontiguousarray(values[:, : len(rows)])
    cuts = pieces(len(rows), 30 * rows.mean_length * normals.shape[0], threads) or [slice(0)]
    return np.concatenate(threads.map(lambda piece: project(normals, rows[piece]), cuts), axis=1)


def _counted(compute: Callable[[slice], int], cuts: list[slice], threads: Threads) -> int:
    """Runs the pieces. Those who watch a long task see each one's kernel values as it ends."""

    def run(piece: slice) -> int:
        count = compute(piece)
        threads.kernel_values += count
        return count

    return sum(threads.map(run, cuts))


class Evaluator:
    """An expansion made ready for many blocks of rows.

    With `skip`, tiles of an RBF kernel too far apart to matter are left out: together they add
    less than SKIPPED, or `negligible`, to any value. That pays when the left rows come in
    `cell_order`; `ordered` says that the expansion's already do. Unless `keep` is set, each call
    packs the expansion anew, and holds only a strip of it at a time.
    """

    def __init__(
        self,
        kernel: Kernel,
        expansion: Expansion,
        dtype: Any,
        skip: bool = False,
        ordered: bool = False,
        negligible: float = 0.0,
        keep: bool = False,
    ) -> None:
        self.kernel, self.expansion = kernel, expansion
        rows, coefficients = expansion.rows, expansion.coefficients
        self.functions = coefficients.shape[1]
        self.computed = 0  # kernel values so far
        if kernel.name == "linear":
            self.normals = expansion.normals()
        elif kernel.compiled:
            reach = math.inf
            if skip and kernel.name == "rbf" and kernel.gamma > 0 and rows.width <= BOXED_WIDTH:
                total = np.abs(coefficients.data).sum()
                reach = math.log1p(total / max(negligible, SKIPPED[np.dtype(dtype)])) / kernel.gamma
                if not ordered:
                    order = cell_order(rows, 2 * BAND)
                    rows, coefficients = rows[order], coefficients[order]
            self._packing = rows, coefficients, dtype, reach
            self._kept = list(self._packed()) if keep else None

    def _packed(self) -> Iterator[tuple[Packed, Terms]]:
        rows, coefficients, dtype, reach = self._packing
        centre = centre_of(self.kernel, rows)
        for strip in _strips(rows):
            starts = coefficients.indptr[strip.start : strip.stop + 1].astype(np.int64)
            cut = slice(starts[0], starts[-1])
            sums, weights = coefficients.indices[cut], coefficients.data[cut]
            terms = Terms(starts - starts[0], sums.astype(np.int64), weights.astype(dtype))
            yield pack(self.kernel, rows[strip], centre, dtype, reach), terms

    def __call__(self, left: Rows, threads: Threads, boxes: Array = NO_BOXES) -> Array:
        """The values, functions x rows, summed in float64. `boxes` may be `boxes_of(left)`."""
        right = self.expansion.rows
        if not len(left) or not len(right):
            return np.zeros((self.functions, len(left)))
        if self.kernel.name == "linear":
            values = linear_values(self.normals, left, threads)
        else:
            values = np.zeros((self.functions, len(left)))
            self.computed += self._add(left, boxes, values, threads)
        if not np.isfinite(values).all():
            raise self.kernel.overflow()
        return values

    def add_one(self, left: Rows, sums: Array) -> None:
        """Adds the values at a single row, for a non-linear compiled kernel in float64."""
        for packed, terms in self._kept or self._packed():
            single.add_values(left.flat, left.index[0], packed, terms, sums)

    def _add(self, left: Rows, boxes: Array, out: Array, threads: Threads) -> int:
        """Returns the number of kernel values, as do the next three."""
        if self.kernel.table is not None:
            cuts = pieces(len(left), _LOOKUP_WORK * len(self.expansion.rows), threads)
            return _counted(partial(self._add_looked_up, left, out), cuts, threads)
        if not self.kernel.compiled:
            return self._add_called(left, out, threads)
        count = 0
        for packed, terms in self._kept or self._packed():
            cuts = pieces(len(left), _work_per_row(packed), threads)
            add = partial(self._add_tiles, left, boxes, packed, terms, out)
            count += _counted(add, cuts, threads)
            del packed, add  # before the next is made
        return count

    def _add_tiles(
        self, left: Rows, boxes: Array, packed: Packed, terms: Terms, out: Array, piece: slice
    ) -> int:
        left = left[piece]
        sums = np.zeros((self.functions, len(left)))
        scratch = scratch_for(left, packed, self.functions, boxes[piece.start // TILE_ROWS :])
        computed = tiles.run_tiles(
            any_flat(left.flat), left.index, packed, terms, scratch, sums, scratch.tile, (0, 0)
        )
        out[:, piece] += sums
        return int(computed)

    def _add_looked_up(self, left: Rows, out: Array, piece: slice) -> int:
        left, right, terms = left[piece], self.expansion.rows, self.expansion.coefficients.tocoo()
        sums, functions = np.zeros((self.functions, len(left))), terms.col.astype(np.int64)
        lookup.add_values(
            self.kernel.table, left.ids, right.ids[terms.row], functions, terms.data, sums
        )
        out[:, piece] += sums
        return len(left) * len(right)

    def _add_called(self, left: Rows, out: Array, threads: Threads) -> int:
        """On this thread alone: a user's function need not be safe on several."""
        right, coefficients = self.expansion.rows, self.expansion.coefficients
        for piece, strip in product(_called_cuts(left), _called_cuts(right)):
            threads.check()
            values = self.kernel.call(left[piece], right[strip])
            out[:, piece] += coefficients[strip].T @ values.T
            threads.kernel_values += values.size
        return len(left) * len(right)
