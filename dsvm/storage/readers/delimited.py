"""CSV and TSV, parsed by Arrow a block at a time. Every cell is read as text and typed later."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.storage.readers.batch import CellBatch
from dsvm.storage.readers.dialect import Dialect, split_lines, squeezed
from dsvm.storage.readers.files import File
from dsvm.storage.readers.options import MAX_LINE_BYTES


class CutInsideQuotes(InputError):
    """A file was cut into pieces at a line break that lies inside a cell."""


@dataclass(frozen=True)
class DelimitedPiece:
    file: File
    dialect: Dialect
    start: int
    stop: int | None
    keep_empty: bool = False  # whether a line of bare separators is a row of gaps

    @property
    def key(self) -> str:
        return f"{self.file.key} {self.dialect} {self.start} {self.stop}"

    def batches(self) -> Iterator[CellBatch]:
        pending = b""  # a block that ended inside a quoted cell
        for offset, lines in self.file.blocks(self.file.options.batch_bytes, self.start, self.stop):
            offset, block = offset - len(pending), pending + lines
            table = self._parse(offset, block)
            pending = block if table is None else b""
            if len(pending) > 2 * MAX_LINE_BYTES:
                raise self._unclosed(offset, block)
            if table is not None and len(batch := self._batch(table, offset, block)):
                yield batch
        if pending:
            error = self._unclosed(offset, pending)
            raise error if self.stop is None else CutInsideQuotes(str(error))

    def _parse(self, offset: int, block: bytes) -> pa.Table | None:
        """None if the block ends inside quotes, which then swallow the marker line put after it."""
        separator, width = self.dialect.separator, len(self.dialect.names)
        marker = separator * width + "\x04"
        odd_rows: list[str] = []

        def on_odd_row(row: arrow_csv.InvalidRow) -> str:
            if row.text.replace(separator, "").strip():
                odd_rows.append(row.text)
            return "skip" if len(odd_rows) < 3 else "error"

        try:
            block.isascii() or block.decode()
        except UnicodeDecodeError:
            raise self.file.undecodable() from None
        places = [str(at) for at in range(width)]
        data = self._separated(block) + marker.encode()
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=places, use_threads=False, block_size=len(data) + 1
                ),
                arrow_csv.ParseOptions(
                    delimiter=separator, newlines_in_values=True, invalid_row_handler=on_odd_row
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(places, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            raise self._ragged(offset, block) from None
        if marker not in odd_rows:
            return None
        if len(odd_rows) > 1:
            raise self._ragged(offset, block)
        return table

    def _separated(self, block: bytes) -> bytes:
        """The same lines, with one separator between cells."""
        return squeezed(block.decode()).encode() if self.dialect.aligned else block

    def _batch(self, table: pa.Table, offset: int, block: bytes) -> CellBatch:
        kept = np.arange(len(table)) if self.keep_empty else _rows_with_content(table)
        if len(kept) < len(table):
            table = table.take(kept)
        where = partial(self._where, offset, block, kept)
        names = self.dialect.names
        for at in (at for at, name in enumerate(names) if not name):
            if len(stray := _rows_with_content(table.select([at]))):
                raise InputError(
                    f"{where(int(stray[0]))} has a value in column {at + 1}, which has no name "
                    "and is empty above. Mend the line, or name the column in the header."
                )
        table = table.select([at for at, name in enumerate(names) if name])
        return CellBatch(
            table.rename_columns(list(filter(None, names))),
            self.file.name,
            where,
            self.file.options,
            self.dialect.decimal,
            self.dialect.named,
        )

    def _records(self, block: bytes) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line in the block. Arrow counts no lines, so messages use this."""
        csv.field_size_limit(max(csv.field_size_limit(), len(block)))
        lines = split_lines(self._separated(block).decode())
        reader = csv.reader(lines, delimiter=self.dialect.separator)
        line = 0
        for cells in reader:
            yield line, cells
            line = reader.line_num

    def _where(self, offset: int, block: bytes, kept: Array, row: int) -> str:
        width = len(self.dialect.names)
        lines = [line for line, cells in self._records(block) if len(cells) == width]
        return self.file.where(offset, lines[kept[row]])

    def _ragged(self, offset: int, block: bytes) -> InputError:
        width = len(self.dialect.names)
        for line, cells in self._records(block):
            if len(cells) != width and "".join(cells).strip():
                return InputError(
                    f"{self.file.where(offset, line)} has {len(cells)} cells, but the table has "
                    f"{width} columns. Mend the line, or check --separator "
                    f"(now {self.dialect.separator!r}) and --skip-rows."
                )
        return InputError(f"{self.file.where(offset)}: the rows from here on are not valid CSV.")

    def _unclosed(self, offset: int, block: bytes) -> InputError:
        line = max(line for line, _ in self._records(block))
        return InputError(f"{self.file.where(offset, line)} opens a quote that is never closed.")


def _rows_with_content(table: pa.Table) -> Array:
    empty = np.ones(len(table), bool)
    for column in table.columns:
        empty &= pc.fill_null(pc.utf8_is_space(column), True).to_numpy()
        if not empty.any():
            break
    return np.flatnonzero(~empty)
