"""Tables whose columns bring their own types: Parquet files and pandas frames."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dsvm.columns.batch import CellBatch
from dsvm.columns.names import Names
from dsvm.columns.patterns import LONG
from dsvm.columns.series import as_arrow, is_mixed, values_in_a_row
from dsvm.errors import InputError
from dsvm.ingestion.readers.files import File
from dsvm.ingestion.readers.options import ReadOptions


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
            saved = schema.pandas_metadata or {}
            index = saved.get("index_columns", ())
            index = [name for name in index if isinstance(name, str)]  # a range is no column
            names = Names(schema.names, self.file.name, self.file.folders, index)
            coded = [it["name"] for it in saved.get("columns", ()) if _is_category(it)]
            for group, width in zip(self.groups, self.widths, strict=True):
                rows = _batch_rows(options, width)
                for rows_read in parquet.iter_batches(rows, [group], use_threads=False):
                    table = pa.Table.from_batches([rows_read])
                    for at in (at for name in coded for at in schema.get_all_field_indices(name)):
                        table = table.set_column(at, "", table[at].dictionary_encode())
                    yield _batch(table, names, start + 1, options)
                    start += len(table)


def _is_category(saved: dict[str, Any]) -> bool:
    """By pandas's note on a column. Arrow restores only categories of text."""
    return saved.get("pandas_type") == "categorical" and isinstance(saved.get("name"), str)


def parquet_pieces(file: File, size: int | None) -> list[ParquetPiece]:
    """Runs of row groups, of about `size` bytes as numbers."""
    with _open_parquet(file) as parquet:
        metadata = parquet.metadata
    lists = [at for at, column in enumerate(metadata.schema) if column.max_repetition_level]
    texts = [
        at for at, column in enumerate(metadata.schema) if column.physical_type == "BYTE_ARRAY"
    ]
    pieces, widths, start, rows = [], [], 0, 0
    for stop in range(1, metadata.num_row_groups + 1):
        group = metadata.row_group(stop - 1)
        listed = sum(group.column(at).num_values for at in lists) // max(1, group.num_rows)
        widths.append(metadata.num_columns + listed + sum(_bits(group.column(at)) for at in texts))
        rows += group.num_rows
        if (size is not None and 8 * rows * widths[-1] >= size) or stop == metadata.num_row_groups:
            pieces.append(ParquetPiece(file, range(stop - len(widths), stop), widths, start))
            widths, start, rows = [], start + rows, 0
    return pieces


def _bits(column: Any) -> int:
    """The length of a column's texts, if they could be fingerprints."""
    known = column.is_stats_set and column.statistics.has_min_max
    mean = column.total_uncompressed_size // max(1, column.num_values)
    length = len(column.statistics.max_raw) if known else mean
    return length if length >= LONG else 0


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
        whole = {at: as_arrow(it) for at, (_, it) in enumerate(self.frame.items()) if is_mixed(it)}
        rows = _batch_rows(self.options, values_in_a_row(self.frame))
        for start in range(0, len(self.frame), rows):
            columns = [
                whole[at][start : start + rows] if at in whole else as_arrow(cells)
                for at, (_, cells) in enumerate(self.frame.iloc[start : start + rows].items())
            ]
            yield _batch(pa.table(columns, names.names), names, self.start + start, self.options)


def _batch_rows(options: ReadOptions, columns: int) -> int:
    return max(1, options.batch_bytes // (8 * max(columns, 1)))


def _batch(table: pa.Table, names: Names, first: int, options: ReadOptions) -> CellBatch:
    where = partial(_where, names.origin, first)
    return CellBatch(table, names, where, options.notation(typed=True))


def _where(origin: str, first: int, row: int) -> str:
    return f"{origin}, row {first + row}"
