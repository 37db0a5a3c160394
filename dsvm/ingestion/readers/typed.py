"""Tables whose columns bring their own types: Parquet files and pandas frames."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dsvm.errors import InputError
from dsvm.ingestion.readers.batch import CellBatch, Names
from dsvm.ingestion.readers.files import File
from dsvm.ingestion.readers.options import ReadOptions
from dsvm.inputs.kinds import length_of


@dataclass(frozen=True)
class ParquetPiece:
    file: File
    groups: Sequence[int]  # row groups
    widths: Sequence[int]  # of each: the values in a row
    start: int  # the number of its first row in the file

    @property
    def key(self) -> str:
        return f"{self.file.key} {self.groups}"

    def batches(self) -> Iterator[CellBatch]:
        options, start = self.file.options, self.start
        with _open_parquet(self.file) as parquet:
            schema = parquet.schema_arrow
            index = (schema.pandas_metadata or {}).get("index_columns", ())
            index = [name for name in index if isinstance(name, str)]  # a range is no column
            names = Names(schema.names, self.file.name, self.file.folders, index)
            for group, width in zip(self.groups, self.widths, strict=True):
                rows = _batch_rows(options, width)
                for rows_read in parquet.iter_batches(rows, [group], use_threads=False):
                    table = pa.Table.from_batches([rows_read])
                    yield _batch(table, names, start + 1, options)
                    start += len(table)


def parquet_pieces(file: File, size: int | None) -> list[ParquetPiece]:
    """Runs of row groups, of about `size` bytes as numbers."""
    with _open_parquet(file) as parquet:
        metadata = parquet.metadata
    lists = [at for at, column in enumerate(metadata.schema) if column.max_repetition_level]
    pieces, widths, start, rows = [], [], 0, 0
    for stop in range(1, metadata.num_row_groups + 1):
        group = metadata.row_group(stop - 1)
        listed = sum(group.column(at).num_values for at in lists) // max(1, group.num_rows)
        widths.append(metadata.num_columns + listed)
        rows += group.num_rows
        if (size is not None and 8 * rows * widths[-1] >= size) or stop == metadata.num_row_groups:
            pieces.append(ParquetPiece(file, range(stop - len(widths), stop), widths, start))
            widths, start, rows = [], start + rows, 0
    return pieces


@contextmanager
def _open_parquet(file: File) -> Iterator[pq.ParquetFile]:
    file.need_ranges("Parquet")
    with file.open() as stream:
        try:
            # With a buffer, Arrow reads a row group page by page, not whole.
            # In nanoseconds, Spark's INT96 times would wrap around before 1677 and after 2262.
            yield pq.ParquetFile(
                stream, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
        except pa.ArrowException as error:
            raise InputError(f"{file.name} is not a whole Parquet file: {error}") from error


@dataclass(frozen=True)
class FramePiece:
    frame: Any  # a pandas.DataFrame
    options: ReadOptions
    origin: str = "the data frame"
    start: int = 0
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def batches(self) -> Iterator[CellBatch]:
        names = Names([str(name).strip() for name in self.frame.columns], self.origin)
        first = self.frame.iloc[:16].to_numpy(object).T
        width = sum(max(map(length_of, cells), default=0) or 1 for cells in first)
        rows = _batch_rows(self.options, width)
        for start in range(0, len(self.frame), rows):
            columns = [
                _to_arrow(cells) for _, cells in self.frame.iloc[start : start + rows].items()
            ]
            yield _batch(pa.table(columns, names.names), names, self.start + start, self.options)


def _to_arrow(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, TypeError):  # mixed types: they are read as their text would be
        return pa.array(series.astype(object).astype("string"), from_pandas=True)


def _batch_rows(options: ReadOptions, columns: int) -> int:
    return max(1, options.batch_bytes // (8 * max(columns, 1)))


def _batch(table: pa.Table, names: Names, first: int, options: ReadOptions) -> CellBatch:
    where = partial(_where, names.origin, first)
    return CellBatch(table, names, where, options, options.decimal or ".", typed=True)


def _where(origin: str, first: int, row: int) -> str:
    return f"{origin}, row {first + row}"
