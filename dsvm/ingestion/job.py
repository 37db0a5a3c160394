"""From files, data frames or arrays to a data store."""

import logging
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

from dask.delayed import Delayed
from dask.system import CPU_COUNT

from dsvm.cluster.jobs import executor_on
from dsvm.errors import InputError
from dsvm.ingestion.destination import Destination
from dsvm.ingestion.readers.coding import Coder, TableCoder
from dsvm.ingestion.readers.delimited import CutInsideQuotes
from dsvm.ingestion.readers.files import require_content
from dsvm.ingestion.readers.libsvm import LibsvmPiece
from dsvm.ingestion.readers.options import ReadOptions, Roles
from dsvm.ingestion.readers.pieces import is_files, is_frame, to_pieces
from dsvm.ingestion.readers.plan import plan_coder, spread
from dsvm.ingestion.readers.summary import (
    ColumnSummary,
    Summary,
    Tally,
    describe_columns,
    describe_layout,
    describe_lookalikes,
)
from dsvm.ingestion.readers.totals import Totals
from dsvm.ingestion.readers.typed import FramePiece
from dsvm.ingestion.readers.writing import Written, write_piece, write_rows
from dsvm.inputs.anndata import is_anndata
from dsvm.inputs.sources import DataSource, as_pandas, is_store, open_source
from dsvm.model.schema import Schema, one_or_several
from dsvm.runtime.executor import Watch, computed
from dsvm.sizes import parse_bytes
from dsvm.stores.dataset import Dataset, DatasetWriter
from dsvm.stores.location import Location
from dsvm.stores.metadata import read_group

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("dsvm")

MOST_THREADS = 8  # the steps between Arrow's calls take turns under Python's lock
THREAD_BYTES = 200 * 10**6  # a batch on its way, at worst, and the writer's chunks

Progress = Callable[[int, int], None]  # parts done, and parts in all
Store = str | os.PathLike[str] | Location


def ingest(
    data: Any,
    store: Store,
    *,
    target: Any = None,
    weight: Any = None,
    drop: str | Sequence[str] = (),
    aside: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    append: bool = False,
    batch: str | None = None,
    overwrite: bool = False,
    client: "Client | None" = None,
    memory: int | str | None = None,
    progress: Progress | None = None,
    **read_options: Any,
) -> Summary:
    """Write `data` to the Zarr store `store`, whole or not at all.

    `data` is files (paths, folders, globs or URLs), a pandas or Dask data frame, or a dense,
    sparse, Dask or Zarr array, or the path of one. `target` and `weight` name a table's columns;
    beside an array they are arrays or paths. `read_options` are the fields of `ReadOptions`.
    Parts are written side by side, by the workers of `client` or on threads here; `memory` is the
    budget of each process.
    An interrupted ingest of files resumes when run again. With `append`, the rows are a new batch,
    or replace the one named `batch`.
    """
    options = ReadOptions(**read_options)
    to = Destination(Location(store, options.storage_options), append, batch, overwrite)
    names = [_names(given) for given in (drop, aside, categorical)]
    if all(isinstance(role, str | None) for role in (target, weight)) or _are_columns(target, data):
        data = as_pandas(data)  # beside arrays of labels, an Arrow table goes the way of an array
    is_path = isinstance(data, str | os.PathLike)
    is_array = is_path and is_store(Location(data, options.storage_options))
    if not is_array and (is_files(data) or is_frame(data)):
        roles = Roles(_name(target, "target"), _name(weight, "weight"), *names)
        with client.as_current() if client else nullcontext():
            job = Ingest(data, to, roles, options, memory)
        to.make_way([] if is_frame(data) else [data] if is_path else data)
        return job.run(client, progress)
    if names[0] or names[2] or (names[1] and not (is_array or is_anndata(data))):
        raise InputError("An array has no named columns. Leave out drop, aside and categorical.")
    source = open_source(
        data, target, weight, storage_options=options.storage_options, aside=names[1]
    )
    to.make_way([data] * is_path)
    return ingest_array(source, to, options.within(memory), client, progress)


class Ingest:
    """An ingest of files or a frame. Making it checks a sample, before any cluster need start."""

    def __init__(
        self,
        data: Any,
        to: Destination,
        roles: Roles,
        options: ReadOptions,
        memory: int | str | None = None,
    ) -> None:
        if is_frame(data) and hasattr(data, "dask"):
            from dsvm.inputs.shuffles import settled

            (data,) = settled(data)  # its partitions are computed apart, and some twice
        stored = _stored(to.store) if to.append else None
        options = options.within(memory).naming([*roles.names, *_columns_of(stored)])
        self._data, self._options, self._to = data, options, to
        self._threads = _threads(memory)
        inputs = to_pieces(data, self._options, cut=True)
        self._pieces = [piece for pieces in inputs for piece in pieces]
        # Only an input's first piece is sure to start outside a quoted cell.
        sampled = map(computed, spread([pieces[0] for pieces in inputs if pieces]))
        self._coder = plan_coder(sampled, roles, self._options, stored)

    @property
    def gains_from_workers(self) -> bool:
        """Whether processes beat threads: for much LIBSVM text, parsed under Python's lock."""
        pieces = [piece for piece in self._pieces if isinstance(piece, LibsvmPiece)]
        sizes = {piece.file.path: piece.file.size for piece in pieces}
        return len(pieces) > 1 and sum(sizes.values()) > 2 * self._options.part_bytes

    def run(self, client: "Client | None" = None, progress: Progress | None = None) -> Summary:
        if is_frame(self._data) and not hasattr(self._data, "dask"):
            client = None  # sending the rows would take longer than writing them
        where = client or self._threads
        with self._to.writing() as writer:
            try:
                coder, parts = self._write(writer, pieces := self._pieces, where, progress)
            except CutInsideQuotes:
                pieces = [piece for (piece,) in filter(None, to_pieces(self._data, self._options))]
                coder, parts = self._write(writer, pieces, where, progress)
            widths = [part.record.arrays["X"]["shape"][1] for part in parts if part.record.rows]
            if not (widths or is_frame(self._data)):
                require_content(self._data, self._options)
            width = max(widths, default=coder.schema.width)
            inputs = _by_input(pieces, parts, coder.schema)
            dataset, parts = self._to.commit(writer, inputs, replace(coder.schema, width=width))
        if not (widths and parts and isinstance(coder, TableCoder)):
            return _summary(dataset, parts)
        tally = Tally()
        for part in parts:
            tally.add(part.tally)
        for doubt in describe_lookalikes(coder, tally):
            log.warning(doubt)
        return _summary(
            dataset, parts, describe_columns(coder, tally), describe_layout(self._pieces)
        )

    def _write(
        self,
        writer: DatasetWriter,
        pieces: Sequence[Any],
        where: "Client | int",
        progress: Progress | None,
    ) -> tuple[Coder, list[Written]]:
        """Write every piece; then again, with a wider coder, those that did not fit."""
        coder = self._coder
        parts: dict[int, Written] = {}
        while left := [at for at in range(len(pieces)) if at not in parts]:
            task = partial(write_piece, writer, self._to.store, coder)
            results = _run(task, [pieces[at] for at in left], where, progress)
            parts |= {at: r for at, r in zip(left, results, strict=True) if isinstance(r, Written)}
            wider = coder.merge([result for result in results if not isinstance(result, Written)])
            if wider.schema.index_base != coder.schema.index_base:
                parts.clear()
            coder = wider
        return coder, [parts[at] for at in range(len(pieces))]


def ingest_array(
    source: DataSource,
    to: Destination,
    options: ReadOptions,
    client: "Client | None",
    progress: Progress | None,
) -> Summary:
    shape = source.shape
    step = max(1, int(min(options.part_bytes, 8 * options.batch_bytes) / shape.row_bytes))
    if step > shape.stored_rows:
        step -= step % shape.stored_rows
    # Nothing tells one array from another, so no part of an earlier run may be taken up.
    named = [(uuid.uuid4().hex, source.part(at, at + step)) for at in range(0, shape.rows, step)]
    with to.writing() as writer:
        parts = _run(
            partial(write_rows, writer), named, client if client and source.lazy else 1, progress
        )
        several = source.schema.targets if len(source.schema.targets) > 1 else None
        schema = Schema(shape.columns, source.schema.columns, several, arrays=source.schema.arrays)
        dataset, parts = to.commit(writer, {"the data": parts}, schema)
    return _summary(dataset, parts)


def _by_input(
    pieces: Sequence[Any], parts: Sequence[Written], schema: Schema
) -> dict[str, list[Written]]:
    """The parts of each file, or of the one frame."""
    inputs: dict[str, list[Written]] = {}
    for name, run in groupby(zip(pieces, parts, strict=True), _input_name):
        own, totals = list(run), Totals()
        for _, part in own:
            totals.add(part.tally.totals or Totals())
        totals.check(own[-1][0], schema)
        inputs.setdefault(name, []).extend(part for _, part in own)
    return inputs


def _input_name(pair: tuple[Any, Written]) -> str:
    piece = pair[0]
    return "the data" if isinstance(piece, FramePiece | Delayed) else piece.file.name


def _threads(memory: int | str | None) -> int:
    """For an ingest in this process: Arrow parses and converts without Python's lock."""
    affordable = MOST_THREADS if memory is None else parse_bytes(memory) // THREAD_BYTES
    return max(1, min(CPU_COUNT, MOST_THREADS, affordable))


def _stored(store: Location) -> Dataset | None:
    """The store to append to. There is none yet if nothing was committed there."""
    return Dataset.open(store) if "identity" in (read_group(store) or {}) else None


def _columns_of(stored: Dataset | None) -> list[str | None]:
    if stored is None:
        return []
    schema = stored.schema
    return [*(schema.names or ()), *schema.targets, schema.weight, *stored.part(0, 1).read().aside]


def _run(
    task: Callable[[Any, Watch], Any],
    items: Sequence[Any],
    where: "Client | int",
    progress: Progress | None,
) -> list[Any]:
    executor = executor_on(None, threads=where) if isinstance(where, int) else executor_on(where)
    results = []
    with closing(executor.map(_ingest, items, task)) as done:
        for result in done:
            results.append(result)
            if progress:
                progress(len(results), len(items))
    return results


def _ingest(task: Callable[[Any, Watch], Any], item: Any, watch: Watch) -> Any:
    return task(item, watch)


def _summary(
    dataset: Dataset,
    parts: Sequence[Written],
    columns: tuple[ColumnSummary, ...] = (),
    layout: Sequence[str] = (),
) -> Summary:
    notes = list(layout)
    if not dataset.has_labels:
        notes.append("The store has no target. To classify or regress, name one with --target.")
    if any(column.gaps for column in columns if column.became == "target"):
        notes.append(
            "Some rows have no label: train with --missing drop. If a mark such as NA is a label, "
            "ingest with --na-values ''."
        )
    if any(column.gaps for column in columns if column.became != "target"):
        notes.append("Some cells are empty: train with --missing median or --missing drop.")
    if dataset.schema.index_base is not None:
        notes.append(f"The indices start at {dataset.schema.index_base}.")
    return Summary(
        rows=dataset.shape.rows,
        added_rows=sum(part.record.rows for part in parts),
        features=dataset.shape.columns,
        sparse=dataset.shape.sparse,
        parts=len(parts),
        resumed_parts=sum(part.resumed for part in parts),
        columns=columns,
        notes=tuple(notes),
    )


def _are_columns(names: Any, table: Any) -> bool:
    columns = getattr(table, "column_names", getattr(table, "columns", ()))
    return isinstance(names, list | tuple) and all(str(name) in columns for name in names)


def _name(given: Any, role: str) -> Any:
    if role == "target" and isinstance(given, list | tuple):
        return one_or_several([_name(it, "each target") for it in given])
    if given is not None and not isinstance(given, str | int):
        raise InputError(f"For a table, {role} is the name of a column, not {type(given)}.")
    return None if given is None else str(given)


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))
