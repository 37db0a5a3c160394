"""The features of a batch, as one block of numbers."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.columns.cells import Cells
from dsvm.columns.lists import Lists
from dsvm.columns.schema import Column


def block_of(column: Column, cells: Cells, length: int = 0) -> Block:
    """Rows x features, of one column, or of its lists of this length. A new category is -1."""
    if length:
        return Lists(cells).block(length)
    if column.kind == "category":
        texts, rows = cells.distinct(column.categories)
        return np.append(column.codes(texts), np.nan)[rows, None]
    return (cells.numbers() if column.kind == "number" else cells.days()).reshape(-1, cells.width)


def side_by_side(blocks: Sequence[Block], is_sparse: bool) -> Block:
    """In float32 if that loses nothing."""
    if is_sparse:
        X = sparse.hstack([*map(sparse.csr_array, blocks)], "csr")
        index = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return sparse.csr_array((narrowed(X.data), *index), shape=X.shape)
    blocks = [it.toarray() if sparse.issparse(it) else it for it in blocks]
    if all(it.shape[1] == 1 for it in blocks):  # lone columns are joined fastest as rows
        return narrowed(np.vstack([block.T for block in blocks]).T)
    return narrowed(np.hstack([*map(narrowed, blocks)]) if len(blocks) > 1 else blocks[0])


def narrowed(values: Array) -> Array:
    """C-ordered, and float32 if that loses nothing."""
    if values.dtype == np.float32:
        return np.ascontiguousarray(values)
    with np.errstate(over="ignore"):
        for tried in values[:16], values:  # most data fails at once
            narrow = tried.astype(np.float32)
            if not ((narrow == tried) | np.isnan(tried)).all():
                return np.ascontiguousarray(values)
    return np.ascontiguousarray(narrow)
