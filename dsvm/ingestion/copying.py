"""A copy of a data store with its batches, in which some columns are dropped or become text."""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.alignment import MAX_CATEGORIES, check_categories
from dsvm.columns.labels import unlabelled
from dsvm.columns.names import Names, list_of, quoted
from dsvm.columns.schema import Column, Schema, spelling
from dsvm.errors import InputError
from dsvm.ingestion.destination import Destination, Outcome
from dsvm.ingestion.readers.options import Roles
from dsvm.ingestion.readers.summary import Tally
from dsvm.ingestion.readers.writing import Written
from dsvm.source import Chunk
from dsvm.stores.batches import Numbering, batches_of
from dsvm.stores.dataset import Dataset, chunks_of
from dsvm.stores.overwriting import resolved

log = logging.getLogger("dsvm")


def copy_store(
    source: Dataset, to: Destination, roles: Roles, progress: Callable[[int, int], None] | None
) -> Outcome:
    manifest, width = source.manifest, source.schema.width
    if to.append or to.batch or resolved(to.store) == resolved(manifest.location):
        raise InputError(
            "With --drop or --categorical, a store is copied with its batches to a new one. Give "
            "another path, without --append and --batch."
        )
    change = _Conversion.of(source, roles)
    batches, done = batches_of(manifest), count(1)
    with to.writing() as writer:
        copies, written = [], list[Written]()
        for batch in batches:
            parts = []
            for part in batch.parts:
                chunks = map(change, chunks_of(manifest.location, part, width))
                parts.append(writer.write_part(part.folder, chunks, change.schema))
                if progress:
                    progress(next(done), len(manifest.parts))
            contents = [it.contents for it in parts if it.contents]
            copies.append(batch._replace(parts=tuple(parts)).holding(contents))
            written += (Written(it, Tally()) for it in parts)
        dataset = writer.commit_batches(copies, change.schema, Numbering.of(manifest, batches))
        return Outcome(dataset, written, None, writer.found)


@dataclass(frozen=True)
class _Conversion:
    old: tuple[Column, ...]
    schema: Schema
    places: list[int]  # of the features that stay
    dropped: Collection[str]
    texts: Collection[str]

    @classmethod
    def of(cls, source: Dataset, roles: Roles) -> "_Conversion":
        """It takes a pass to find the new categories."""
        schema, aside = source.schema, source.part(0, 1).read().aside
        if not (old := schema.columns) or source.shape.sparse:
            raise InputError(
                "The store holds no table of dense columns. Leave out --drop and --categorical."
            )
        if replace(roles, drop=(), categorical=()) not in (Roles(), Roles(schema.target)):
            raise InputError(
                "A copy keeps the store's --target, --weight and --aside. Leave them out."
            )
        features = [*{list_of(it.name): None for it in old}]

        def found(option: str, wanted: tuple[str, ...], among: list[str]) -> set[str]:
            places = Names(among, "The store").find(wanted, f" that --{option} could change")
            return {among[at] for at in places}

        dropped = found("drop", roles.drop, [*features, *aside])
        lone = [it.name for it in old if list_of(it.name) == it.name]
        texts = found("categorical", roles.categorical, [*lone, *aside, *schema.targets])
        if not (places := [at for at, it in enumerate(old) if list_of(it.name) not in dropped]):
            raise InputError("That would leave no feature. Drop fewer columns.")
        columns = [
            _as_categories(source, at)
            if old[at].name in texts and old[at].kind != "category"
            else old[at]
            for at in places
        ]
        return cls(
            old, replace(schema, width=len(places), columns=tuple(columns)), places, dropped, texts
        )

    def __call__(self, chunk: Chunk) -> Chunk:
        X, y = chunk.X[:, self.places], chunk.y
        for at, (place, column) in enumerate(
            zip(self.places, self.schema.columns or (), strict=True)
        ):
            if column.kind != self.old[place].kind:
                texts, rows = _spelled(chunk.X[:, place], self.old[place])
                X[:, at] = np.array([*column.codes(texts), np.nan])[rows]
        if y is not None and {*self.schema.targets} & {*self.texts}:
            y = np.ma.MaskedArray(_as_text(y), unlabelled(y))
        aside = {
            name: _as_text(values) if name in self.texts else values
            for name, values in chunk.aside.items()
            if name not in self.dropped
        }
        return replace(chunk, X=X, y=y, aside=aside)


def _as_categories(source: Dataset, at: int) -> Column:
    old, seen = (source.schema.columns or ())[at], set[str]()
    for chunk in _chunks(source):
        seen.update(_spelled(chunk.X[:, at], old)[0])
        if len(seen) > MAX_CATEGORIES:
            break
    check_categories(column := Column(old.name, "category", declared=True).adding(seen))
    log.warning(
        f'The store kept the values of "{old.name}", not their spelling, so its categories are '
        f"{quoted(column.categories, 5)}. If the files spell them otherwise, as in 01234, 1.50 or "
        "true, new rows will not match these: then ingest the files again with --categorical."
    )
    return column


def _chunks(source: Dataset) -> Iterator[Chunk]:
    for part in source.manifest.parts:
        yield from chunks_of(source.manifest.location, part, source.schema.width)


def _spelled(values: Array, column: Column) -> tuple[list[str], Array]:
    """The different values as a file would have them, and each row's place among those, or -1."""
    known, rows = ~np.isnan(values), np.full(len(values), -1)
    distinct, rows[known] = np.unique(values[known].astype(np.float64), return_inverse=True)
    if column.kind == "date":
        distinct = np.rint(distinct * 86_400).astype(np.int64).astype("M8[s]")
    elif column.boolean:
        return [{0: "false", 1: "true"}.get(it) or spelling(str(it)) for it in distinct], rows
    return _as_text(distinct).tolist(), rows


def _as_text(values: Array) -> Array:
    distinct, places = np.unique(np.ma.getdata(values).astype(str), return_inverse=True)
    texts = np.array([*map(spelling, distinct.tolist())], object)[places].reshape(values.shape)
    return np.where(unlabelled(values), "", texts)
