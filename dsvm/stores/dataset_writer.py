"""Writing a data store: its parts, and the batches that they are added and dropped in."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from dsvm.arrays import Array, Block
from dsvm.columns.labels import unlabelled
from dsvm.columns.names import quoted
from dsvm.columns.schema import VACANT, Column, Schema
from dsvm.errors import Damaged, InputError
from dsvm.source import Chunk
from dsvm.stores.batches import Numbering, StoredBatch, batches_of, contents_of
from dsvm.stores.contents import Contents
from dsvm.stores.csr import StoredCsr
from dsvm.stores.dataset import ASIDE, KIND, MASK, Dataset, chunks_of, without_masks
from dsvm.stores.location import Location
from dsvm.stores.manifest import Transaction
from dsvm.stores.parts import PartRecord, Stored


class Base(NamedTuple):
    """What new rows have to agree with: the batches that stay."""

    schema: Schema
    blank: frozenset[int]  # the columns in which they have only gaps
    dataset: Dataset

    def taking(self, other: Schema) -> Schema:
        """Another store's schema, with the category codes that its rows would have in this one."""
        if not other.columns or other.names != self.schema.names:
            return other
        columns = (
            ours.adding(theirs.in_use) if ours.kind == theirs.kind == "category" else theirs
            for ours, theirs in zip(self.schema.columns or (), other.columns, strict=True)
        )
        return replace(other, columns=tuple(columns))


class DatasetWriter:
    """Writes or extends a data store. It pickles, so that parts can be written side by side."""

    def __init__(self, location: Location, append: bool = False, overwrite: bool = False) -> None:
        self._transaction = Transaction(location, KIND, precious=append or not overwrite)
        self.location, self._append, before = location, append, self._transaction.before
        self.found: list[StoredBatch] = []  # whether they are kept or replaced
        self.stored: Dataset | None = None  # that is appended to
        self._numbering = Numbering()
        try:
            with suppress(Damaged) if overwrite and not append else nullcontext():
                self.found = [] if before is None else batches_of(before)
            if append and before is not None:
                self.stored, self._numbering = Dataset(before), Numbering.of(before, self.found)
        except BaseException:
            self.abort()
            raise

    def __getstate__(self) -> dict[str, object]:
        """Whoever writes a part needs nothing of the others."""
        return {**vars(self), "found": [], "stored": None}

    @property
    def kept(self) -> list[StoredBatch]:
        return self.found if self._append else []

    def learn_contents(self) -> None:
        """Of the batches that an earlier dsvm wrote, which are read for that, once."""
        for at, batch in enumerate(self.found):
            if self.stored and batch.contents is None:
                with suppress(Damaged):  # such a batch must stay replaceable
                    each = [self._contents_of(it, self.stored.schema) for it in batch.parts]
                    self.found[at] = batch.holding(each)

    def base(self, replaced: str | None) -> Base | None:
        if self.stored is None:
            return None
        staying = [it for it in self.found if it.name != replaced or it.numbered]
        blank = total.blank if (total := contents_of(staying)) else None
        return Base(in_use(self.stored.schema, staying), blank or frozenset(), self.stored)

    def write_part(
        self, name: str, chunks: Iterable[Chunk], schema: Schema | None = None
    ) -> PartRecord:
        """Store `chunks` in their own types. `name` identifies them to `finished_part`."""
        part, rows, masked = self._transaction.part(name), 0, set()
        contents = Contents()
        for chunk in chunks:
            weight = None if chunk.weight is None else np.asarray(chunk.weight, np.float64)
            aside = {ASIDE + quote(key, safe=""): values for key, values in chunk.aside.items()}
            for key, values in {"X": chunk.X, "y": chunk.y, "weight": weight, **aside}.items():
                if values is None:
                    continue
                axes = "row", "column" if key == "X" else "target"
                values, gaps = _unmasked(key, values)
                part.append(key, values, axes)
                if key not in masked and gaps.any():
                    masked.add(key)
                    part.append(MASK + key, np.broadcast_to(False, (rows, *gaps.shape[1:])), axes)
                if key in masked:
                    part.append(MASK + key, np.broadcast_to(gaps, values.shape), axes)
            rows += chunk.X.shape[0]
            contents = Contents.joined([contents, Contents.of(chunk, schema)])
        return replace(part.finish(), contents=contents)

    def finished_part(self, name: str, schema: Schema | None = None) -> PartRecord | None:
        """The part of this name, if a writer finished it before it was killed."""
        part = self._transaction.finished_part(name)
        return part and replace(part, contents=self._contents_of(part, schema))

    def _contents_of(self, part: PartRecord, schema: Schema | None) -> Contents:
        if not part.rows:
            return Contents()
        chunks = chunks_of(self.location, part, part.arrays["X"]["shape"][1])
        return Contents.joined(Contents.of(chunk, schema) for chunk in chunks)

    def batch(self, parts: Sequence[PartRecord], name: str | None) -> StoredBatch:
        """Without a name, it gets the next number."""
        numbering = self._numbering
        self._numbering = numbering.beside(name) if name else numbering.advanced(self.kept)
        filled = tuple(part for part in parts if part.rows)
        batch = StoredBatch(name or str(self._numbering.last), filled, self._append, not name)
        return batch.holding([part.contents or Contents() for part in filled])

    def commit(
        self, parts: Sequence[PartRecord], schema: Schema, name: str | None = None
    ) -> Dataset:
        """Make `parts` the last batch; or put them in the place of the one that has this name."""
        if base := self.base(name):
            schema = _extended(base, schema)
        new = self.batch(parts, name)
        batches = {it.name: it for it in self.kept} | {new.name: new}
        return self.commit_batches([*batches.values()], schema)

    def commit_without(self, names: Collection[str]) -> Dataset:
        """Drop these batches of the store that is appended to."""
        assert self.stored is not None
        left = [it for it in self.kept if it.name not in names]
        return self.commit_batches(left, self.stored.schema)

    def commit_batches(
        self, batches: Sequence[StoredBatch], schema: Schema, numbering: Numbering | None = None
    ) -> Dataset:
        parts, schema = [part for it in batches for part in it.parts], in_use(schema, batches)
        _check([part.open(self.location) for part in parts], schema)
        attributes = {"rows": sum(part.rows for part in parts), "schema": schema.to_json()}
        masks = any(name.startswith(MASK) for part in parts for name in part.arrays)
        version = 3 if schema.arrays else 2 if masks or len(schema.targets) > 1 else 1
        if any(VACANT in it.categories for it in schema.columns or ()):
            version = 4
        notes = {
            "numbers": (numbering or self._numbering).to_json(),
            "booleans": [it.name for it in schema.columns or () if it.boolean],
            "declared": [it.name for it in schema.columns or () if it.declared],
        }
        listed = [batch.to_json() for batch in batches]
        return Dataset(self._transaction.commit(parts, attributes, version, listed, notes))

    def abort(self) -> None:
        """Remove every uncommitted part. A store that was already there stays as it was."""
        self._transaction.abort()

    def close(self) -> None:
        """Let other writers in. The next one may take up the finished parts."""
        self._transaction.close()


def in_use(schema: Schema, batches: Sequence[StoredBatch]) -> Schema:
    """Categories that none of these batches has leave their codes vacant.

    A column whose values have all gone loses a kind that was guessed, as in a new store.
    """
    if not schema.columns or (total := contents_of(batches)) is None or total.blank is None:
        return schema
    columns = [*schema.columns]
    for at, column in enumerate(columns):
        if at in total.blank and not column.declared:
            columns[at] = Column(column.name)
        elif column.categories:
            columns[at] = column.keeping(total.codes.get(at, ()))
    return replace(schema, columns=tuple(columns))


def _unmasked(name: str, values: Block) -> tuple[Block, Array]:
    """The values, with another of them in each gap that their type cannot hold; and those gaps."""
    if not np.ma.isMaskedArray(values) and (name != "y" or values.dtype != object):
        return values, np.zeros(1, bool)
    gaps, values = unlabelled(values), np.ma.getdata(values)
    blank = np.array("" if values.dtype == object else 0, values.dtype)
    return np.where(gaps, blank if gaps.all() else values[~gaps][:1], values), gaps


def _extended(base: Base, new: Schema) -> Schema:
    """The schema after an append. What the old rows mean must not change."""
    old = base.schema
    if new.arrays and old.columns is None:  # genes that the store never had the names of
        new = replace(new, columns=None)
    if old.names != new.names:
        ours, theirs = (quoted(it.names or ()) or "without names" for it in (old, new))
        raise InputError(
            f"The store has the columns {ours}, and the new rows have {theirs}. "
            "Append rows with the same columns, or write a new store."
        )
    for at, (before, after) in enumerate(zip(old.columns or (), new.columns or (), strict=True)):
        if at not in base.blank and not _goes_on(before, after):
            raise InputError(
                f'Column "{before.name}" has another kind or other category codes in the new '
                "rows than in the store. Write a new store from all the files."
            )
    if old.targets != new.targets and max(len(old.targets), len(new.targets)) > 1:
        raise InputError(
            f"The store has the targets {[*old.targets]}, and the new rows have {[*new.targets]}. "
            "Append rows with the same targets, or write a new store."
        )
    if old.index_base != new.index_base:
        raise InputError(
            f"The store's indices start at {old.index_base}, and the new rows' at "
            f"{new.index_base}. Write a new store from all the files."
        )
    named = {"target": old.target or new.target, "weight": old.weight or new.weight}
    return replace(new, width=max(old.width, new.width), **named)  # type: ignore[arg-type]


def _goes_on(before: Column, after: Column) -> bool:
    codes = dict(enumerate(after.categories))
    same = (codes.get(code) == it for code, it in enumerate(before.categories) if it != VACANT)
    return before.kind == after.kind and all(same)


def _check(parts: Sequence[dict[str, Stored]], schema: Schema) -> None:
    if not parts:
        raise InputError("The data has no rows. Check the input.")
    for part in parts:
        X = part["X"]
        if _contents(part) != _contents(parts[0]):
            raise InputError(
                f"Some rows have {_contents(parts[0])}, and others {_contents(part)}. "
                "All rows of a store must have the same."
            )
        narrower = isinstance(X, StoredCsr) and X.shape[1] < schema.width
        if X.shape[1:] != (schema.width,) and not narrower:
            raise InputError(
                f"Some rows have {X.shape[-1]} columns, and the store has {schema.width}. "
                "Give every row the same columns."
            )
        for name, array in part.items():
            several = name in ("y", MASK + "y") and len(schema.targets) > 1
            if name != "X" and array.shape != (X.shape[0], *[len(schema.targets)] * several):
                raise InputError(
                    f"X has {X.shape[0]} rows, and {name} has the shape {array.shape}. "
                    "Give one value for each row."
                )


def _contents(part: dict[str, Stored]) -> str:
    def kind(array: Stored) -> str:
        if isinstance(array, StoredCsr):
            return "sparse"
        return {"O": "text"}.get(
            array.stored.kind, "times" if array.dtype.kind in "mM" else "numbers"
        )

    return ", ".join(f"{unquote(it)} ({kind(part[it])})" for it in sorted(without_masks(part)))
