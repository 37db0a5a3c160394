"""Writing a stream of rows as CSV, Parquet or Zarr, whole or not at all."""

import csv
import io
import os
from codecs import iterdecode
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import IO, Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.stores import metadata
from dsvm.stores.location import Location
from dsvm.stores.manifest import VERSION
from dsvm.stores.whole import once, whole_file, whole_folder

Table = dict[str, Array]
Write = Callable[[Iterator[Table], Location], None]

KIND = "table of predictions"
_ZARR_ROWS = 2**17  # of a stored chunk: 1 MB of float64
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"  # a spreadsheet would run a cell that starts so
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def writer_for(location: Location) -> Write:
    writers: dict[str, Write] = {
        ".csv": partial(_write_text, ","),
        ".tsv": partial(_write_text, "\t"),
        ".parquet": _write_parquet,
        ".zarr": _write_zarr,
    }
    suffix = os.path.splitext(str(location))[1].lower()
    if suffix not in writers:
        raise InputError(
            f"The name {location} does not tell the format. End it in {', '.join(writers)}."
        )
    return writers[suffix]


def column_names(location: Location, head: bytes) -> list[str]:
    """Of a file that is there, by its first bytes; none if it is no table."""
    from pyarrow.parquet import read_schema

    with suppress(pa.ArrowException, UnicodeError, csv.Error):
        if not head.startswith(b"PAR1"):
            separator = "\t" if str(location).lower().endswith(".tsv") else ","
            return next(csv.reader(iterdecode(io.BytesIO(head), "utf-8"), delimiter=separator))
        filesystem, path = location.resolve()
        with filesystem.open(path, "rb") as file:
            return read_schema(file).names
    return []


def _arrow(table: Table) -> pa.Table:
    return pa.table(
        {
            name: pa.array(values.tolist(), pa.string()) if _is_text(values) else pa.array(values)
            for name, values in table.items()
        }
    )


def _is_text(values: Array) -> bool:
    if values.dtype.kind == "O":
        return isinstance(next((each for each in values if each is not None), ""), str)
    return values.dtype.kind in "UT"


def _write_text(separator: str, tables: Iterator[Table], location: Location) -> None:
    with whole_file(location) as file:
        for number, table in enumerate(map(_arrow, tables)):
            if number == 0:
                _write_lines(file, [pa.array([name]) for name in table.column_names], separator)
            _write_lines(file, table.columns, separator)


def _write_lines(file: IO[bytes], columns: list[Any], separator: str) -> None:
    """Arrow's own writer quotes all text or none."""
    cells = (_cells(column, separator).fill_null("") for column in columns)
    lines = pc.binary_join_element_wise(*cells, separator)
    file.write("\n".join([*lines.to_pylist(), ""]).encode())


def _cells(column: Any, separator: str) -> Any:
    if column.type != pa.string():
        return column.cast(pa.string())
    runs = pc.and_not(*(pc.match_substring_regex(column, it) for it in (_FORMULA, _NUMBER)))
    text = pc.if_else(runs, pc.binary_join_element_wise("'", column, ""), column)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f'["\r\n;{separator}]|^$'), quoted, text)


def _write_parquet(tables: Iterator[Table], location: Location) -> None:
    from pyarrow.parquet import ParquetWriter

    with whole_file(location) as file:
        first = _arrow(next(tables))
        with ParquetWriter(file, first.schema) as writer:
            for table in chain([first], map(_arrow, tables)):
                writer.write_table(table)


def _write_zarr(tables: Iterator[Table], location: Location) -> None:
    """A plain group with one array for each column. Its own document comes last."""
    arrays: dict[str, Any] = {}
    with whole_folder(location) as folder:
        for table in tables:
            for name, values in table.items():
                with once(location):
                    if name not in arrays:
                        arrays[name] = _new_array(folder / quote(name, safe=" ="), values)
                    text = _is_text(values)
                    arrays[name].append(np.where(values == None, "", values) if text else values)  # noqa: E711
        metadata.write_group(folder, {"kind": KIND, "version": VERSION})


def _new_array(location: Location, like: Array) -> Any:
    import zarr

    return zarr.create_array(
        location.url,
        shape=(0,),
        chunks=(_ZARR_ROWS,),
        dtype=str if _is_text(like) else np.array(like[:1].tolist(), _own_type(like)).dtype,
        dimension_names=["row"],
        storage_options=location.storage_options or None,
    )


def _own_type(values: Array) -> np.dtype | None:
    return None if values.dtype.kind == "O" else values.dtype
