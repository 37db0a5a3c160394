"""One task of an ingest: a piece of the input becomes a part of the store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsvm.ingestion.readers.batch import Piece
from dsvm.ingestion.readers.coding import Coder, Misfit, TableCoder
from dsvm.ingestion.readers.delimited import DelimitedPiece
from dsvm.ingestion.readers.summary import Tally
from dsvm.ingestion.readers.totals import Totals
from dsvm.runtime.source import Chunk, Part
from dsvm.stores.dataset import MASK, DatasetWriter
from dsvm.stores.dense import StoredArray
from dsvm.stores.location import Location
from dsvm.stores.parts import PartRecord


@dataclass(frozen=True)
class Written:
    record: PartRecord
    tally: Tally
    resumed: bool = False


def write_piece(
    writer: DatasetWriter, store: Location, coder: Coder, piece: Piece, check: Callable[[], None]
) -> Written | Coder:
    """The part, or, if the piece does not fit `coder`, a coder that it fits."""
    name = f"{piece.key} {coder}"
    tally = Tally(totals=Totals() if isinstance(piece, DelimitedPiece) else None)
    if record := writer.finished_part(name):
        counted = isinstance(coder, TableCoder) and record.rows
        return Written(record, _recount(record, store, tally) if counted else tally, resumed=True)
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
        return Written(writer.write_part(name, chunks()), tally)
    except Misfit:
        wider = coder.widen(batch)
    for batch in batches:
        check()
        wider = wider.widen(batch)
    return wider


def write_rows(
    writer: DatasetWriter, named: tuple[str, Part], check: Callable[[], None]
) -> Written:
    """Rows that are numbers already."""
    name, part = named
    return Written(writer.write_part(name, [part.read()]), Tally())


def _recount(record: PartRecord, store: Location, tally: Tally) -> Tally:
    arrays = record.open(store)
    X, y, gaps = arrays["X"], arrays.get("y"), arrays.get(MASK + "y")
    assert isinstance(X, StoredArray)
    for start in range(0, record.rows, X.chunk_rows):
        stop = min(start + X.chunk_rows, record.rows)
        mask = False if gaps is None else gaps.read(start, stop)
        labels = None if y is None else np.ma.MaskedArray(y.read(start, stop), mask)
        tally.count(X.read(start, stop), labels)
    return tally
