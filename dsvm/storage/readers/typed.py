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
from dsvm.storage.readers.batch import CellBatch
from dsvm.storage.readers.files import File
from dsvm.storage.readers.options import ReadOptions


@dataclass(frozen=True)
class ParquetPiece:
    file: File
    groups: Sequence[int]  # row groups
    start: int  # the number of its first row in the file

    @property
    def key(self) -> str:
        return f"{self.file.key} {self.groups}"

    def batches(self) -> Iterator[CellBatch]:
        options, start = self.file.options, self.start
        with _open_parquet(self.file) as parquet:
            schema = parquet.schema_arrow
            rows = _batch_rows(options, len(schema))
            # pandas saves an unnamed index as a column.
            kept = [at for at, n in enumerate(schema.names) if not n.startswith("__index_level_")]
            for group in self.groups:
                for rows_read in parquet.iter_batches(rows, [group], use_threads=False):
                    table = pa.Table.from_batches([rows_read]).select(kept)
                    yield _batch(table, self.file.name, start + 1, options)
                    start += len(table)


def parquet_pieces(file: File, size: int | None) -> list[ParquetPiece]:
    """Runs of row groups, of about `size` bytes as numbers."""
    with _open_parquet(file) as parquet:
        metadata = parquet.metadata
    pieces, first, start, rows = [], 0, 0, 0
    for group in range(metadata.num_row_groups):
        rows += metadata.row_group(group).num_rows
        full = size is not None and 8 * rows * metadata.num_columns >= size
        if full or group + 1 == metadata.num_row_groups:
            pieces.append(ParquetPiece(file, range(first, group + 1), start))
            first, start, rows = group + 1, start + rows, 0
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
        names = [str(name).strip() for name in self.frame.columns]
        rows = _batch_rows(self.options, len(names))
        for start in range(0, len(self.frame), rows):
            columns = [
                _to_arrow(cells) for _, cells in self.frame.iloc[start : start + rows].items()
            ]
            yield _batch(pa.table(columns, names), self.origin, self.start + start, self.options)


def _to_arrow(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, TypeError):  # mixed types: they are read as their text would be
        return pa.array(series.astype(object).astype("string"), from_pandas=True)


def _batch_rows(options: ReadOptions, columns: int) -> int:
    return max(1, options.batch_bytes // (8 * max(columns, 1)))


def _batch(table: pa.Table, origin: str, first: int, options: ReadOptions) -> CellBatch:
    where = partial(_where, origin, first)
    return CellBatch(table, origin, where, options, options.decimal or ".", typed=True)


def _where(origin: str, first: int, row: int) -> str:
    return f"{origin}, row {first + row}"
