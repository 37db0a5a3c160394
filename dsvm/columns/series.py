"""The columns of a pandas frame as Arrow's, in which form every table is read."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dsvm.errors import InputError


def as_arrow(cells: Any) -> pa.Array:
    """Values of a type that Arrow lacks, or of several types, become their text."""
    if cells.dtype.kind == "c":
        raise InputError(f'Column "{cells.name}" holds complex numbers. Give real ones.')
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    if (values := _own_type(cells)) is not None:
        return values
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return as_text(cells).dictionary_encode()
    if not holds_lists(cells):
        return as_text(cells)
    try:
        return pa.array([*cells.map(np.float64, "ignore")], from_pandas=True)
    except (TypeError, ValueError):
        raise InputError(
            f'Column "{cells.name}" holds containers. Give it values, or lists of numbers.'
        ) from None


def as_text(cells: Any) -> pa.Array:
    return pa.array(cells.astype(object).map(str, "ignore"), pa.string(), from_pandas=True)


def _own_type(cells: Any) -> pa.Array | None:
    try:
        values = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return None
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    return None if isinstance(kind, pa.ExtensionType) or kind == pa.binary() else values


def holds_lists(cells: Any) -> bool:
    known = (it for it in cells.array if pd.isna(it) is not True) if cells.dtype.kind == "O" else ()
    return isinstance(next(iter(known), None), list | np.ndarray | dict)


def is_mixed(cells: Any) -> bool:
    """Whether its objects have several types, so that its parts could each get another."""
    several = cells.dtype == object and pd.api.types.infer_dtype(cells).startswith("mixed")
    return bool(several and not holds_lists(cells))


def values_in_a_row(frame: Any) -> int:
    """Roughly: its lists and long texts count by their lengths."""
    cells = [cell for cell in frame.iloc[:16].to_numpy(object).ravel() if hasattr(cell, "__len__")]
    cells = [cell.get("values", ()) if isinstance(cell, dict) else cell for cell in cells]
    return frame.shape[1] + sum(map(len, cells)) // max(1, min(16, len(frame)))
