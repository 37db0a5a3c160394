"""Tables that are not yet pandas frames."""

from typing import Any

import numpy as np

from dsvm.errors import InputError


def as_pandas(data: Any) -> Any:
    """An Arrow table, a polars frame or their like as a pandas frame; anything else as it is.

    A column of numbers that is in one piece and has no gaps is not copied. A series of arrays
    becomes a frame of that one embedding.
    """
    is_series = hasattr(type(data), "iat") and data.ndim == 1 and data.dtype.kind == "O"
    if is_series and any(isinstance(cell, list | np.ndarray) for cell in data.iloc[:16]):
        return data.to_frame()
    if hasattr(data, "collect_schema") and not hasattr(data, "shape"):
        raise InputError("The data is a lazy frame. Pass its collect(), or write it to Parquet.")
    is_table = hasattr(data, "columns") or hasattr(data, "read_all")
    if hasattr(data, "iloc") or not (is_table and hasattr(data, "__arrow_c_stream__")):
        return data
    import pyarrow as pa

    table = pa.table(data)
    for at, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if isinstance(column.type, pa.FixedShapeTensorType):
            table = table.set_column(at, name, column.cast(column.type.storage_type))
    return table.to_pandas(split_blocks=True, date_as_object=False)
