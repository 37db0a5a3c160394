"""Finding gaps and values that cannot be used in a chunk."""

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.columns.schema import Schema
from dsvm.errors import InputError


def column_name(schema: Schema, at: int) -> str:
    """A column as its user knows it: by name, or by its index in the array or LIBSVM text."""
    return f'"{schema.columns[at].name}"' if schema.columns else str(at + (schema.index_base or 0))


def values_of(X: Block) -> Array:
    return X.data if sparse.issparse(X) else X


def all_finite(X: Block) -> bool:
    values = values_of(X)
    with np.errstate(over="ignore", invalid="ignore"):
        # It allocates nothing, is faster than `sum`, and is finite unless it overflows.
        total = np.einsum(values, range(values.ndim), ())
    return bool(np.isfinite(total) or np.isfinite(values).all())


def first_marked(X: Block, marks: Array) -> tuple[int, int]:
    """The row and column of the first mark. `marks` has the shape of `values_of(X)`."""
    place = int(marks.argmax())
    if sparse.issparse(X):
        return int(np.searchsorted(X.indptr, place, side="right")) - 1, int(X.indices[place])
    return divmod(place, X.shape[1])


def rows_with_gaps(X: Block, start: int, schema: Schema, allowed: bool) -> Array | None:
    """A mask of the rows that have a gap; None if none has. Infinity is never allowed."""
    if all_finite(X):
        return None
    values = values_of(X)
    refused = np.isinf(values) if allowed else ~np.isfinite(values)
    if refused.any():
        row, column = first_marked(X, refused)
        problem = (
            "empty (NaN). Fill it, or train with --missing median or --missing drop "
            '(in Python, missing="median" or missing="drop").'
            if np.isnan(X[row, column])
            else "infinity. Give a finite number, or leave a gap (NaN) and train with --missing."
        )
        raise InputError(f"row {start + row}, column {column_name(schema, column)}: {problem}")
    if not sparse.issparse(X):
        return np.isnan(X).any(axis=1)
    gaps = np.zeros(X.shape[0], bool)
    gaps[np.searchsorted(X.indptr, np.flatnonzero(np.isnan(values)), side="right") - 1] = True
    return gaps


def refuse_negative(X: Block, start: int, schema: Schema, kernel: str) -> None:
    if not (marks := values_of(X) < 0).any():
        return
    coded = [at for at, it in enumerate(schema.columns or ()) if it.kind == "category"]
    marks &= ~np.isin(X.indices if sparse.issparse(X) else np.arange(X.shape[1]), coded)
    if marks.any():
        row, column = first_marked(X, marks)
        raise InputError(
            f"row {start + row}, column {column_name(schema, column)}: {X[row, column]:g} is "
            f"negative, and the {kernel} kernel takes only counts, shares or bits. Correct the "
            "value, or choose another kernel, such as laplacian."
        )
