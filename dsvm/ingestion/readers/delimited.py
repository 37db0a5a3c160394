"""CSV and TSV, parsed by Arrow a block at a time. Every cell is read as text and typed later."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dsvm.arrays import Array
from dsvm.columns.batch import CellBatch
from dsvm.columns.names import Names
from dsvm.errors import InputError
from dsvm.ingestion.readers.dialect import Dialect, Record, records_of, split_lines, squeezed
from dsvm.ingestion.readers.files import File
from dsvm.ingestion.readers.options import MAX_LINE_BYTES

# Arrow pays for each column in every block, so wider rows are split by `csv`: that is level
# at this width, and takes a quarter of the CPU at ten times it.
WIDE = 1000


class CutInsideQuotes(InputError):
    """A file was cut into pieces at a line break that lies inside a cell."""


@dataclass(frozen=True)
class DelimitedPiece:
    file: File
    dialect: Dialect
    start: int
    stop: int | None

    @property
    def key(self) -> str:
        return f"{self.file.key} {self.dialect} {self.start} {self.stop}"

    @property
    def _packed(self) -> int:
        """How many of the first columns are read as one."""
        named = (*self.dialect.names, "").index("")
        return named if named >= WIDE else 0

    def batches(self) -> Iterator[CellBatch]:
        pending = b""  # a block that ended inside a quoted cell
        named, index = [*filter(None, self.dialect.names)], ["column1"] * self.dialect.indexed
        names = Names(named, self.file.name, self.file.folders, index)
        for offset, lines in self.file.blocks(self.file.options.batch_bytes, self.start, self.stop):
            offset, block = offset - len(pending), pending + lines
            table = self._parse(offset, block)
            pending = block if table is None else b""
            if len(pending) > 2 * MAX_LINE_BYTES:
                raise self._unclosed(offset, block)
            if table is not None and len(batch := self._batch(table, names, offset, block)):
                yield batch
        if pending:
            error = self._unclosed(offset, pending)
            raise error if self.stop is None else CutInsideQuotes(str(error))

    def last_line(self) -> str:
        """The file, and the last line that has a value."""
        blank, place = self.dialect.separator.encode() + b' \t"', (0, 0)
        for offset, block in self.file.blocks(self.file.options.batch_bytes, self.start):
            filled = [at for at, line in enumerate(block.splitlines()) if line.strip(blank)]
            place = (offset, filled[-1]) if filled else place
        return self.file.where(*place)

    def _parse(self, offset: int, block: bytes) -> pa.Table | None:
        """None if the block ends inside quotes, which then swallow the marker line put after it."""
        separator, width = self.dialect.separator, len(self.dialect.names)
        marker = separator * width + "\x04"
        odd_rows: list[str] = []

        def on_odd_row(text: str) -> str:
            if text.replace(separator, "").strip():
                odd_rows.append(text)
            return "skip" if len(odd_rows) < 3 else "error"

        try:
            block.isascii() or block.decode()
        except UnicodeDecodeError:
            raise self.file.undecodable() from None
        try:
            read = self._read_packed if self._packed else self._read_columns
            table = read(self._separated(block) + marker.encode(), on_odd_row)
        except pa.ArrowInvalid:
            raise self._ragged(offset, block) from None
        if marker not in odd_rows:
            return None
        if len(odd_rows) > 1:
            raise self._ragged(offset, block)
        return table

    def _read_columns(self, data: bytes, on_odd_row: Callable[[str], str]) -> pa.Table:
        places = [str(at) for at in range(len(self.dialect.names))]
        return arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=places, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=self.dialect.separator,
                newlines_in_values=True,
                invalid_row_handler=lambda row: on_odd_row(row.text),
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    def _read_packed(self, data: bytes, on_odd_row: Callable[[str], str]) -> pa.Table:
        separator, width, packed = self.dialect.separator, len(self.dialect.names), self._packed
        rows = [pa.array([], pa.string())]
        for record in records_of(split_lines(data.decode()), separator):
            if len(record.cells) == width:
                rows.append(pa.array(record.cells, pa.string()))
            else:
                on_odd_row(separator.join(record.cells))
        first = pa.concat_arrays(row[:packed] for row in rows)
        others = (pa.concat_arrays(row[at : at + 1] for row in rows) for at in range(packed, width))
        columns = [pa.FixedSizeListArray.from_arrays(first, packed), *others]
        return pa.table(columns, [""] * len(columns))

    def _separated(self, block: bytes) -> bytes:
        """The same lines, with one separator between cells."""
        return squeezed(block.decode()).encode() if self.dialect.aligned else block

    def _batch(self, table: pa.Table, names: Names, offset: int, block: bytes) -> CellBatch:
        kept = _rows_with_content(table)
        if len(kept) < len(table):
            table = table.take(kept)
        where = partial(self._where, offset, block, kept)
        dialect, fewer = self.dialect, len(self.dialect.names) - table.num_columns
        for at in (at for at, name in enumerate(dialect.names) if not name):
            if len(stray := _rows_with_content(table.select([at - fewer]))):
                raise InputError(
                    f"{where(int(stray[0]))} has a value in column {at + 1}, which has no name "
                    "and is empty above. Mend the line, or name the column in the header."
                )
        table = table.select([at for at, name in enumerate(dialect.names[fewer:]) if name])
        notation = self.file.options.notation(decimal=dialect.decimal)
        return CellBatch(table, names, where, notation, dialect.named, self._packed)

    def _records(self, block: bytes) -> Iterator[Record]:
        """Arrow counts no lines, so messages use this."""
        return records_of(split_lines(self._separated(block).decode()), self.dialect.separator)

    def _where(self, offset: int, block: bytes, kept: Array, row: int) -> str:
        lines = [
            it.first for it in self._records(block) if len(it.cells) == len(self.dialect.names)
        ]
        return self.file.where(offset, lines[kept[row]])

    def _ragged(self, offset: int, block: bytes) -> InputError:
        width = len(self.dialect.names)
        for cells, line, _ in self._records(block):
            if len(cells) != width and "".join(cells).strip():
                return InputError(
                    f"{self.file.where(offset, line)} has {len(cells)} cells, but the table has "
                    f"{width} columns. Mend the line, or check --separator "
                    f"(now {self.dialect.separator!r}) and --skip-rows."
                )
        return InputError(f"{self.file.where(offset)}: the rows from here on are not valid CSV.")

    def _unclosed(self, offset: int, block: bytes) -> InputError:
        line = max(record.first for record in self._records(block))
        return InputError(f"{self.file.where(offset, line)} opens a quote that is never closed.")


def _rows_with_content(table: pa.Table) -> Array:
    empty = np.ones(len(table), bool)
    for column in table.columns:
        cells = pc.list_flatten(column) if pa.types.is_fixed_size_list(column.type) else column
        blank = pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True).to_numpy()
        empty &= blank.reshape(len(table), -1 if len(table) else 0).all(axis=1)
        if not empty.any():
            break
    return np.flatnonzero(~empty)
