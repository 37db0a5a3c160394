"""One array that dsvm did not write, read by ranges of rows: X, the labels or the weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.columns.schema import Schema
from dsvm.errors import InputError
from dsvm.stores.csr import canonical


class Window(Protocol):
    """A range of rows. It pickles to little more than what reading them needs."""

    def read(self, dtype: np.dtype | None) -> Block:
        """The rows as a block of this floating type, or with None in their own type."""


@dataclass(frozen=True)
class RowSource:
    """The sizes mean what they do in `Shape`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    window: Callable[[int, int], Window]
    entries: int | None = None  # the stored values of a sparse matrix; None if it is dense
    stored_rows: int = 1
    read_bytes: int = 0
    in_memory: bool = False
    lazy: bool = False
    schema: Schema | None = None  # of a data frame


def as_block(values: Block, dtype: np.dtype | None) -> Block:
    """`values` as `Window.read` returns them, copied only if they are not in that form yet."""
    if dtype is None:
        values = values.toarray() if sparse.issparse(values) else values
        values = values if np.ma.isMaskedArray(values) else np.asarray(values)
        if values.dtype.kind == "T":
            return values.astype(object)
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    if sparse.issparse(values):
        matrix = canonical(values)
        index = sparse.get_index_dtype(maxval=max(matrix.nnz, *matrix.shape))
        arrays = (matrix.data, dtype), (matrix.indices, index), (matrix.indptr, index)
        if all(array.dtype == kind and array.flags.c_contiguous for array, kind in arrays):
            return matrix
        return csr_view(*(np.ascontiguousarray(*pair) for pair in arrays), width=matrix.shape[1])
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(dtype), np.nan)
        return np.ascontiguousarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The data holds a value that is not a real number ({error}). Convert it, or pass a "
            "data frame, whose text columns are read as categories."
        ) from error


def csr_view(data: Array, indices: Array, indptr: Array, *, width: int) -> Block:
    """A matrix on these very arrays: SciPy's constructor copies views of larger ones."""
    matrix = sparse.csr_array((len(indptr) - 1, width), dtype=data.dtype)
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr
    return matrix
