"""Turning batches of a table into chunks.

Every chunk of a store has the same category codes. A coder holds them as a sample suggested them.
A batch that needs more raises `Misfit`; the coder is then widened, and the piece is read again.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import compress, groupby, product
from operator import itemgetter
from typing import Any, Literal, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsvm.arrays import Array, Block
from dsvm.columns import kinds
from dsvm.columns.alignment import MAX_CATEGORIES, UNSEEN
from dsvm.columns.batch import CellBatch
from dsvm.columns.blocks import block_of, side_by_side
from dsvm.columns.cells import Cells, WrongKind
from dsvm.columns.gaps import first_marked, values_of
from dsvm.columns.labels import joined_labels
from dsvm.columns.names import Names, list_of, quoted
from dsvm.columns.schema import Column, Schema
from dsvm.errors import InputError
from dsvm.source import Chunk

Labels = Literal["number", "float", "boolean", "text"]  # a "number" is an integer if it is whole


class Misfit(Exception):
    """A batch holds something that the coder has no room for."""


class Coder(Protocol):
    @property
    def schema(self) -> Schema: ...

    def encode(self, batch: Any, start: int) -> Chunk: ...

    def widen(self, batch: Any) -> Self:
        """A coder that also holds this batch."""

    def merge(self, others: Sequence[Self]) -> Self:
        """A coder that holds what this one and all the others do."""


def are_whole(values: Array) -> bool:
    return bool(((values == np.rint(values)) & (np.abs(values) < 2.0**63)).all())


def labels_of(dtype: np.dtype) -> Labels:
    known: dict[str, Labels] = {"b": "boolean", "i": "number", "u": "number", "f": "float"}
    return known.get(dtype.kind, "text")


@dataclass(frozen=True)
class TableCoder:
    schema: Schema
    labels: Labels | None = None
    aside: tuple[Column, ...] = ()  # a category is kept as its text
    dropped: tuple[str, ...] = ()
    lenient: bool = False  # for new data: ignore extra columns, and code unseen categories -1
    undecided: tuple[str, ...] = ()  # features with only gaps so far: their first values decide
    store: str | None = None  # that is appended to, and has fixed the other kinds
    sparse: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.schema.columns or ()

    def encode(self, batch: CellBatch, start: int) -> Chunk:
        if self._first_values(batch):
            raise Misfit
        names = batch.names
        with self._as_stored():
            X = side_by_side([self._block(*it) for it in self._features(batch)], self.sparse)

        def cells_of(name: str) -> Cells:
            return Cells(batch, names.find([name])[0])

        targets, weight = self.schema.targets, self.schema.weight
        with self._as_stored():
            y = (
                _read_targets(map(cells_of, targets), self.labels)
                if targets and self.labels
                else None
            )
            aside = {it.name: _read_aside(cells_of(it.name), it) for it in self.aside}
        weights = _read_weights(cells_of(weight)) if weight else None
        return Chunk(start, X, y, weights, aside)

    def widen(self, batch: CellBatch) -> Self:
        decided = []
        for name, cells in self._first_values(batch).items():
            column, *more = kinds.features(name, kinds.sampled([cells]))
            if more:
                raise cells.error(
                    0, "lists, where the rows before have only gaps. Put these first."
                )
            decided.append(replace(column, categories=()))
            if reason := kinds.why_no_feature(column, [cells]):
                if self.store is None:
                    raise not_features({name: reason})
                raise InputError(
                    f'"{name}" holds ids or free text ({reason}), and has been an empty feature so '
                    f"far. Pass --categorical, or leave it out of a copy: {_copy(self.store)} "
                    f"{_drop_options([name])}"
                )
        coder = self._deciding(decided)
        return coder._with(
            (column.name, cells.distinct(column.categories)[0])
            for column, cells, _ in coder._features(batch)
            if column.kind == "category"
        )

    def merge(self, others: Sequence[Self]) -> Self:
        coder = self
        for other in others:
            known = set(coder.undecided).difference(other.undecided)
            decided = [replace(it, categories=()) for it in other.columns if it.name in known]
            coder = coder._deciding(decided)
        return coder._with((it.name, it.in_use) for other in others for it in other.columns)

    def blank_in(self, sample: Sequence[CellBatch]) -> tuple[str, ...]:
        """The columns of numbers that have only gaps there."""
        blank = np.array(
            [it.kind == "number" and list_of(it.name) == it.name for it in self.columns]
        )
        with suppress(InputError):  # it is raised again when its row's turn comes
            for rows, batch in product((1, None), sample):
                if blank.any():
                    some = replace(batch, table=batch.table.slice(0, rows))
                    X = replace(self, lenient=True).encode(some, 0).X[:, blank]
                    blank[blank] = np.isnan(X.toarray() if self.sparse else X).all(axis=0)
            return tuple(it.name for it in compress(self.columns, blank))
        return ()

    def _first_values(self, batch: CellBatch) -> dict[str, Cells]:
        """Of the columns that are undecided, and have some."""
        each = zip(self.undecided, batch.names.find(self.undecided), strict=True)
        found = {name: Cells(batch, at) for name, at in each}
        return {name: it for name, it in found.items() if not it.are_gaps()}

    def _deciding(self, columns: Sequence[Column]) -> Self:
        if not (decided := {it.name: it for it in columns}):
            return self
        every = tuple(decided.get(it.name, it) for it in self.columns)
        left = tuple(name for name in self.undecided if name not in decided)
        return replace(self, schema=replace(self.schema, columns=every), undecided=left)

    def _with(self, seen: Iterable[tuple[str, Sequence[str]]]) -> Self:
        """Written codes stay valid."""
        texts: dict[str, list[str]] = {}
        for name, more in filter(itemgetter(1), seen):
            texts.setdefault(name, []).extend(more)
        columns = tuple(
            it.adding(texts[it.name]) if it.name in texts and it.kind == "category" else it
            for it in self.columns
        )
        if many := [column.name for column in columns if len(column.in_use) > MAX_CATEGORIES]:
            way_out = f"Pass {_drop_options(many)}."
            if self.store:
                way_out = (
                    "Remove some batches first, or leave it out of a copy: "
                    f"{_copy(self.store)} {_drop_options(many)}"
                )
            raise InputError(
                f"{quoted(many)}: more different values than the limit of {MAX_CATEGORIES:,} "
                f"categories. {way_out}"
            )
        return replace(self, schema=replace(self.schema, columns=columns))

    @contextmanager
    def _as_stored(self) -> Iterator[None]:
        try:
            yield
        except WrongKind as error:
            if self.store is None:
                raise
            raise InputError(
                f"{error.finding}. Mend the cell, or name it with "
                f"--na-values, --decimal or --date-format. {fixed(self.store, error.column)}"
            ) from None

    def _features(self, batch: CellBatch) -> Iterator[tuple[Column, Cells, int]]:
        coder, runs = batch.names.matched
        if coder is not self:
            runs = list(self._runs(batch))
            batch.names.matched = self, runs
        return ((column, Cells(batch, at, width), length) for column, at, width, length in runs)

    def _runs(self, batch: CellBatch) -> Iterator[tuple[Column, int, int, int]]:
        """The features that are read in one go: the first, its place, the width of `Cells`, and
        the length of its lists.
        """
        names = batch.names
        wanted = [list_of(column.name) for column in self.columns]
        for at, column in enumerate(self.columns):
            if wanted[at] != column.name and names.get(column.name) is not None:
                wanted[at] = column.name  # an embedding that was saved as columns
        places = names.find(wanted)
        if not self.lenient:
            self._refuse_others(names, places)

        def run_of(at: int) -> tuple[bool, int]:
            packed = places[at] < batch.packed and self.columns[at].kind == "number"
            packed &= wanted[at] == self.columns[at].name
            return packed, places[at] - at * packed

        for (packed, _), run in groupby(range(len(places)), run_of):
            first, *more = run
            column = self.columns[first]
            if packed:
                yield column, places[first], 1 + len(more), 0
            elif wanted[first] != column.name:
                yield column, places[first], 1, 1 + len(more)
            else:
                yield from ((self.columns[at], places[at], 1, 0) for at in (first, *more))

    def _refuse_others(self, names: Names, features: Sequence[int]) -> None:
        known = [column.name for column in self.aside]
        known += filter(None, [*self.schema.targets, self.schema.weight])
        used = {*features, *names.find(known), *map(names.get, [*self.dropped, *names.index])}
        if extra := [name for at, name in enumerate(names.names) if at not in used]:
            raise InputError(
                f"{names.origin} has columns that the rows before it lack: {quoted(extra)}. "
                f"Pass {_drop_options(extra)}."
            )

    def _block(self, column: Column, cells: Cells, length: int) -> Block:
        block = _finite(block_of(column, cells, length), cells)
        if column.kind == "category" and not self.lenient and (block == UNSEEN).any():
            raise Misfit
        return block


def _finite(block: Block, cells: Cells) -> Block:
    if (infinite := np.isinf(values_of(block))).any():
        row, place = first_marked(block, infinite)
        cell = row * cells.width + place % cells.width
        raise cells.error(cell, "infinite. Mend the cell, or leave it empty.")
    return block


def _numbers(cells: Cells) -> Array:
    return _finite(cells.numbers()[:, None], cells)[:, 0]


def _read_targets(targets: Iterable[Cells], labels: Labels) -> Array:
    first, *others = (read_labels(cells, labels) for cells in targets)
    return joined_labels([it[None] for it in (first, *others)]).T if others else first


def read_labels(cells: Cells, labels: Labels) -> Array:
    if labels == "text":
        texts, codes = cells.distinct()
        return _masked(np.array([*texts, ""], object)[codes], codes < 0)
    numbers = _numbers(cells)
    gaps = np.isnan(numbers)
    if labels == "float":
        return numbers
    return _masked(_typed(cells, np.where(gaps, 0, numbers), labels), gaps)


def _masked(values: Array, gaps: Array) -> Array:
    return np.ma.MaskedArray(values, gaps) if gaps.any() else values


def _typed(cells: Cells, numbers: Array, labels: Labels) -> Array:
    if labels == "boolean":
        if (other := ~np.isin(numbers, (0, 1))).any():
            raise cells.wrong_kind(int(other.argmax()), "true or false", ". Pass --categorical.")
        return numbers.astype(bool)
    if not are_whole(numbers):
        return numbers
    if np.abs(numbers).max() >= 2**53:  # float64 has rounded these
        try:
            return np.asarray(cells.text().cast(pa.int64()).fill_null(0))
        except pa.ArrowInvalid:
            return numbers
    return numbers.astype(np.int64)


def _read_weights(cells: Cells) -> Array:
    weights = _numbers(cells)
    if (gaps := np.isnan(weights)).any():
        raise cells.error(int(gaps.argmax()), "the weight is missing. Fill it, or remove the row.")
    if (negative := weights < 0).any():
        raise cells.error(int(negative.argmax()), "a weight cannot be negative.")
    return weights


def has_own_type(cells: Cells) -> bool:
    """Whether the file says that the column holds no text, and NumPy has its type."""
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_date32
    stored = cells.values.type
    return any(it(stored) for it in tests) or (pa.types.is_timestamp(stored) and not stored.tz)


def _read_aside(cells: Cells, column: Column) -> Array:
    if column.kind == "date":
        return cells.times()
    if column.kind == "number" and has_own_type(cells):
        known = cells.values.drop_null().to_numpy(zero_copy_only=False)
        values, gaps = np.zeros(len(cells.values), known.dtype), np.array(cells.values.is_null())
        values[~gaps] = known
        return _masked(values, gaps)
    if column.kind == "number":
        return read_labels(cells, "number")
    return np.asarray(pc.utf8_trim_whitespace(cells.text_as_it_is).fill_null(""), object)


def not_features(reasons: dict[str, str]) -> InputError:
    listed = ", ".join(f'"{name}" ({reason})' for name, reason in reasons.items())
    return InputError(
        f"These columns hold ids or free text, not features: {listed}. "
        f"Pass {_drop_options(list(reasons))}. To keep one beside the features, name it with "
        "--aside; to use its values as categories, with --categorical."
    )


def fixed(store: str, name: str) -> str:
    quote = shlex.quote(name)
    return (
        "The store has fixed its columns and their kinds. To change this one, copy the store with "
        f"`{_copy(store)} --categorical {quote}`, or with --drop {quote} for a feature, and "
        "append to the copy."
    )


def _copy(store: str) -> str:
    return f"dsvm ingest {shlex.quote(store)} NEW"


def _drop_options(names: Sequence[str]) -> str:
    return " ".join(f"--drop {shlex.quote(name)}" for name in names)
