"""From files, data frames or arrays to a data store."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from dsvm.cluster.jobs import executor_on
from dsvm.columns.kinds import Seen
from dsvm.columns.schema import Schema, one_or_several
from dsvm.errors import InputError
from dsvm.ingestion.copying import copy_store
from dsvm.ingestion.destination import Destination, Outcome, contents_written
from dsvm.ingestion.readers.coding import Coder, TableCoder
from dsvm.ingestion.readers.delimited import CutInsideQuotes, DelimitedPiece
from dsvm.ingestion.readers.files import require_content
from dsvm.ingestion.readers.libsvm import LibsvmPiece, SparseCoder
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
    with_novelties,
)
from dsvm.ingestion.readers.totals import Totals
from dsvm.ingestion.readers.typed import FramePiece
from dsvm.ingestion.readers.writing import Written, survey_piece, write_piece, write_rows
from dsvm.inputs.anndata import is_anndata
from dsvm.inputs.numpy_files import is_numpy_file
from dsvm.inputs.sources import DataSource, as_pandas, is_store, open_source
from dsvm.runtime.executor import Watch, computed
from dsvm.sizes import parse_bytes
from dsvm.stores.dataset import Dataset
from dsvm.stores.dataset_writer import Base, DatasetWriter
from dsvm.stores.location import Location
from dsvm.stores.manifest import kind_at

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
    is_array = is_path and is_store(place := Location(data, options.storage_options))
    if is_array and (names[0] or names[2]) and kind_at(place):
        roles = Roles(_name(target, "target"), _name(weight, "weight"), *names)
        return ingest_copy(place, to, roles, progress)
    if not is_array and is_files(data) and (is_numpy_file(weight) or np.ndim(weight)):
        options, weight = replace(options, weights=weight), None
    if not is_array and (is_files(data) or is_frame(data)):
        roles = Roles(_name(target, "target"), _name(weight, "weight"), *names)
        with client.as_current() if client else nullcontext():
            job = Ingest(data, to, roles, options, memory, client)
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
        client: "Client | None" = None,
    ) -> None:
        if is_frame(data) and hasattr(data, "dask"):
            from dsvm.inputs.shuffles import settled

            (data,) = settled(data)  # its partitions are computed apart, and some twice
        self._data, self._to, self._roles = data, to, roles
        self._given, self._threads = options.within(memory), _threads(memory)
        if not to.append:  # which is planned once no other writer can change the store
            self._plan(None, client)

    def _plan(self, base: Base | None, client: "Client | None") -> None:
        self._options = self._given.naming([*self._roles.names, *_columns_of(base)])
        inputs = to_pieces(self._data, self._options, cut=True)
        self._pieces = [piece for pieces in inputs for piece in pieces]
        # Only an input's first piece is sure to start outside a quoted cell.
        sampled = map(computed, spread([pieces[0] for pieces in inputs if pieces]))
        survey = partial(self._survey, self._where(client))
        self._coder = plan_coder(sampled, self._roles, self._options, base, survey)

    def _survey(self, where: "Client | int", names: list[str]) -> dict[str, list[Seen]]:
        typed = [it for it in self._pieces if not isinstance(it, DelimitedPiece)]
        found = _run(partial(survey_piece, names), typed, where, None)
        return {name: [*chain(*parts)] for name, *parts in zip(names, *found, strict=True)}

    def _where(self, client: "Client | None") -> "Client | int":
        here = is_frame(self._data) and not hasattr(self._data, "dask")  # sending it would be slow
        return self._threads if here or client is None else client

    @property
    def gains_from_workers(self) -> bool:
        """Whether processes beat threads: for much LIBSVM text, parsed under Python's lock."""
        inputs = to_pieces(self._data, self._given, cut=True) if self._to.append else [self._pieces]
        pieces = [piece for piece in chain(*inputs) if isinstance(piece, LibsvmPiece)]
        sizes = {piece.file.path: piece.file.size for piece in pieces}
        return len(pieces) > 1 and sum(sizes.values()) > 2 * self._given.part_bytes

    def run(self, client: "Client | None" = None, progress: Progress | None = None) -> Summary:
        where = self._where(client)
        with self._to.writing(resumable=not is_frame(self._data)) as writer:
            if self._to.append:
                writer.learn_contents()
                with client.as_current() if client else nullcontext():
                    self._plan(writer.base(self._to.batch), client)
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
            outcome = self._to.commit(writer, inputs, replace(coder.schema, width=width))
        if not (widths and outcome.parts and isinstance(coder, TableCoder)):
            return _summary(outcome)
        tally = Tally()
        for part in outcome.parts:
            tally.add(part.tally)
        columns, doubts = describe_columns(coder, tally), [it.doubt for it in coder.columns]
        if writer.stored is not None:
            added = contents_written(outcome.parts)
            columns, novel = with_novelties(columns, coder.schema, writer.stored.schema, added)
            doubts += novel
        for doubt in *describe_lookalikes(coder, tally), *filter(None, doubts):
            log.warning(doubt)
        return _summary(outcome, columns, describe_layout(self._pieces))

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
            task = partial(write_piece, writer, coder)
            results = _run(task, [pieces[at] for at in left], where, progress)
            parts |= {at: r for at, r in zip(left, results, strict=True) if isinstance(r, Written)}
            wider = coder.merge([result for result in results if not isinstance(result, Written)])
            if isinstance(coder, SparseCoder) and wider != coder:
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
    several = source.schema.targets if len(source.schema.targets) > 1 else None
    schema = Schema(shape.columns, source.schema.columns, several, arrays=source.schema.arrays)
    schema = source.schema if isinstance(source, Dataset) else schema
    rows = [source.part(at, at + step) for at in range(0, shape.rows, step)]
    with to.writing() as writer:
        writer.learn_contents()
        base, where = writer.base(to.batch), client if client and source.lazy else 1
        given, schema = schema, base.taking(schema) if base else schema
        parts = _run(partial(write_rows, writer, given, schema), rows, where, progress)
        return _summary(to.commit(writer, {"the data": parts}, schema))


def ingest_copy(
    store: Location, to: Destination, roles: Roles, progress: Progress | None
) -> Summary:
    source = Dataset.open(store)
    to.make_way([store])
    return _summary(copy_store(source, to, roles, progress))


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


def _columns_of(base: Base | None) -> list[str | None]:
    if base is None:
        return []
    schema, aside = base.schema, base.dataset.part(0, 1).read().aside
    return [*(schema.names or ()), *schema.targets, schema.weight, *aside]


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
    outcome: Outcome,
    columns: tuple[ColumnSummary, ...] = (),
    layout: Sequence[str] = (),
) -> Summary:
    (dataset, parts, batch, replaced), notes = outcome, list(layout)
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
        batch=batch,
        replaced_rows=sum(it.rows for it in replaced),
        replaced_batches=tuple(it.name for it in replaced),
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
