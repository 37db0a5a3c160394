"""One task of an ingest: a piece of the input becomes a part of the store."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from dsvm.columns.alignment import Alignment
from dsvm.columns.cells import Cells
from dsvm.columns.kinds import Seen, seen_in
from dsvm.columns.schema import Schema
from dsvm.ingestion.readers.coding import Coder, Misfit, TableCoder
from dsvm.ingestion.readers.delimited import DelimitedPiece
from dsvm.ingestion.readers.pieces import Piece
from dsvm.ingestion.readers.summary import Tally
from dsvm.ingestion.readers.totals import Totals
from dsvm.source import Chunk, Part
from dsvm.stores.dataset import chunks_of
from dsvm.stores.dataset_writer import DatasetWriter
from dsvm.stores.parts import PartRecord


@dataclass(frozen=True)
class Written:
    record: PartRecord
    tally: Tally
    resumed: bool = False


def write_piece(
    writer: DatasetWriter, coder: Coder, piece: Piece, check: Callable[[], None]
) -> Written | Coder:
    """The part, or, if the piece does not fit `coder`, a coder that it fits."""
    name = f"{piece.key} {coder}"
    tally = Tally(totals=Totals() if isinstance(piece, DelimitedPiece) else None)
    if record := writer.finished_part(name, coder.schema):
        if isinstance(coder, TableCoder) and record.rows:
            for chunk in chunks_of(writer.location, record, coder.schema.width):
                tally.count(chunk.X, chunk.y)
        return Written(record, tally, resumed=True)
    batches = piece.batches()
    batch: Any = None

    def chunks() -> Iterator[Chunk]:
        nonlocal batch
        for batch in batches:
            check()
            chunk = coder.encode(batch, 0)
            if isinstance(coder, TableCoder):
                tally.count(chunk.X, chunk.y)
            yield chunk

    try:
        return Written(writer.write_part(name, chunks(), coder.schema), tally)
    except Misfit:
        wider = coder.widen(batch)
    for batch in batches:
        check()
        wider = wider.widen(batch)
    return wider


def survey_piece(names: list[str], piece: Piece, check: Callable[[], None]) -> list[list[Seen]]:
    """For each of these columns, what each batch holds."""
    found: list[list[Seen]] = [[] for _ in names]
    for batch in piece.batches():
        check()
        for parts, at in zip(found, batch.names.find(names), strict=True):
            parts.append(seen_in(Cells(batch, at)))
    return found


def write_rows(
    writer: DatasetWriter, given: Schema, schema: Schema, part: Part, check: Callable[[], None]
) -> Written:
    """Rows that are numbers already. Nothing tells them from others, so they are never resumed."""
    chunk = part.read() if given == schema else Alignment.between(given, schema).apply(part.read())
    return Written(writer.write_part(uuid.uuid4().hex, [chunk], schema), Tally())
