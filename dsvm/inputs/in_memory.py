"""NumPy arrays, lists and SciPy sparse matrices, read in place."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Block
from dsvm.errors import InputError
from dsvm.inputs.rows import RowSource, as_block, csr_view
from dsvm.stores.dataset import working_type


@dataclass(frozen=True)
class Held:
    """Rows in this process. A view pickles as its own values, without the array behind it."""

    values: Block

    def read(self, dtype: np.dtype | None) -> Block:
        return as_block(self.values, dtype)


def array_rows(data: Any, name: str) -> RowSource:
    try:
        array = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    except ValueError as error:
        raise InputError(
            f"The rows of {name} differ in length. Give every row the same columns."
        ) from error
    as_is = array.dtype == working_type(array.dtype) and array.flags.c_contiguous
    masked = isinstance(array, np.ma.MaskedArray)
    return RowSource(
        array.shape, array.dtype, partial(_slice, array), in_memory=as_is and not masked
    )


def sparse_rows(data: Block) -> RowSource:
    """Only CSR can be cut into rows cheaply, so another format is converted once."""
    if data.ndim != 2:
        return RowSource(data.shape, data.dtype, partial(_slice, data), data.nnz)
    matrix = sparse.csr_array(data)
    as_is = (
        matrix.dtype == working_type(matrix.dtype)
        and matrix.indices.dtype == np.int32
        and matrix.has_canonical_format
    )
    window = partial(_slice_csr, matrix)
    return RowSource(matrix.shape, matrix.dtype, window, matrix.nnz, in_memory=bool(as_is))


def _slice(array: Block, start: int, stop: int) -> Held:
    return Held(array[start:stop])


def _slice_csr(matrix: Block, start: int, stop: int) -> Held:
    if (start, stop) == (0, matrix.shape[0]):
        return Held(matrix)
    indptr = matrix.indptr[start : stop + 1]
    entries = slice(indptr[0], indptr[-1])
    arrays = matrix.data[entries], matrix.indices[entries], indptr - indptr[0]
    return Held(csr_view(*arrays, width=matrix.shape[1]))
