"""Tables of other libraries than pandas, which are read through Arrow."""

from typing import Any

from dsvm.errors import InputError


def as_pandas(data: Any) -> Any:
    """An Arrow table, a polars frame or their like as a pandas frame; anything else as it is.

    A column of numbers that is in one piece and has no gaps is not copied.
    """
    if hasattr(data, "collect_schema") and not hasattr(data, "shape"):
        raise InputError("The data is a lazy frame. Pass its collect(), or write it to Parquet.")
    is_table = hasattr(data, "columns") or hasattr(data, "read_all")
    if hasattr(data, "iloc") or not (is_table and hasattr(data, "__arrow_c_stream__")):
        return data
    import pyarrow as pa

    return pa.table(data).to_pandas(split_blocks=True, date_as_object=False)
