"""The data store: parts of X, y, weight and aside columns, one after another, and their schema."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from urllib.parse import quote, unquote

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.errors import Damaged, InputError
from dsvm.model.labels import unlabelled
from dsvm.model.names import quoted
from dsvm.model.schema import Schema
from dsvm.runtime.source import Chunk, Shape
from dsvm.stores.batches import StoredBatch, batches_of, next_name
from dsvm.stores.csr import StoredCsr
from dsvm.stores.dense import StoredArray
from dsvm.stores.location import Location
from dsvm.stores.manifest import Manifest, Transaction
from dsvm.stores.parts import PartRecord, Stored

KIND = "dataset"
_ASIDE = "aside-"
MASK = "gaps-"  # of a column whose type has no NaN, in the parts where it has gaps


def working_type(stored: np.dtype) -> np.dtype:
    """The type of `Chunk.X`: float32 where that holds the stored type exactly."""
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


class DatasetWriter:
    """Writes or extends a data store. It pickles, so that parts can be written side by side."""

    def __init__(self, location: Location, append: bool = False, overwrite: bool = False) -> None:
        self._transaction, self._append = Transaction(location, KIND), append
        self.kept: list[StoredBatch] = []
        self.schema: Schema | None = None  # of the rows that are appended to
        try:
            if append and self._transaction.replaces:
                manifest = Manifest.open(location, KIND)
                self.kept = batches_of(manifest)
                self.schema = Schema.from_json(manifest.attributes["schema"])
            elif self._transaction.replaces and not overwrite:
                _refuse_history(location)
        except BaseException:
            self.close()
            raise

    def write_part(self, name: str, chunks: Iterable[Chunk]) -> PartRecord:
        """Store `chunks` in their own types. `name` identifies them to `finished_part`."""
        part, rows, masked = self._transaction.part(name), 0, set()
        for chunk in chunks:
            weight = None if chunk.weight is None else np.asarray(chunk.weight, np.float64)
            aside = {_ASIDE + quote(key, safe=""): values for key, values in chunk.aside.items()}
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
        return part.finish()

    def finished_part(self, name: str) -> PartRecord | None:
        """The part of this name, if a writer finished it before it was killed."""
        return self._transaction.finished_part(name)

    def commit(
        self, parts: Sequence[PartRecord], schema: Schema, name: str | None = None
    ) -> "Dataset":
        """Make `parts` the last batch; or put them in the place of the one that has this name."""
        if self.schema is not None:
            schema = _extended(self.schema, schema)
        name, filled = name or next_name(self.kept), tuple(part for part in parts if part.rows)
        batches = {it.name: it for it in self.kept} | {
            name: StoredBatch(name, filled, self._append)
        }
        return self._commit([*batches.values()], schema)

    def commit_without(self, names: Collection[str]) -> "Dataset":
        """Drop these batches of the store that is appended to."""
        assert self.schema is not None
        return self._commit([it for it in self.kept if it.name not in names], self.schema)

    def _commit(self, batches: Sequence[StoredBatch], schema: Schema) -> "Dataset":
        parts = [part for batch in batches for part in batch.parts]
        _check([part.open(self._transaction.location) for part in parts], schema)
        attributes = {"rows": sum(part.rows for part in parts), "schema": schema.to_json()}
        masks = any(name.startswith(MASK) for part in parts for name in part.arrays)
        version = 3 if schema.arrays else 2 if masks or len(schema.targets) > 1 else 1
        listed = [batch.to_json() for batch in batches]
        return Dataset(self._transaction.commit(parts, attributes, version, listed))

    def abort(self) -> None:
        """Remove every uncommitted part. A store that was already there stays as it was."""
        self._transaction.abort()

    def close(self) -> None:
        """Let other writers in. The next one may take up the finished parts."""
        self._transaction.close()


class Dataset:
    """A committed data store, as a `Source`."""

    lazy = True

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.identity = manifest, manifest.identity
        self.schema = Schema.from_json(manifest.attributes["schema"])
        self._parts = [part.open(manifest.location) for part in manifest.parts]
        self._starts = [0, *accumulate(part.rows for part in manifest.parts)]
        self.types = {  # of each array over all parts
            name: np.result_type(*{part[name].dtype for part in self._parts if name in part})
            for name in {name: None for part in self._parts for name in part}
        }
        self.dtype = working_type(self.types["X"])
        self.has_labels = "y" in self.types
        self.shape = self._measure()

    @classmethod
    def open(cls, location: Location) -> "Dataset":
        return cls(Manifest.open(location, KIND))

    @property
    def contents(self) -> tuple[tuple[str, int], ...]:
        """Each part's digest and rows."""
        return tuple((part.digest, part.rows) for part in self.manifest.parts)

    def part(self, start: int, stop: int) -> "_DatasetPart":
        stop = min(stop, self.shape.rows)
        first = min(bisect_right(self._starts, start), len(self._parts)) - 1
        spans = []
        for index in range(first, max(first + 1, bisect_left(self._starts, stop))):
            offset, end = self._starts[index : index + 2]
            low, high = max(start, offset) - offset, min(stop, end) - offset
            arrays = {name: array.window(low, high) for name, array in self._parts[index].items()}
            spans.append(_Span(arrays, low, high))
        return _DatasetPart(start, self.schema.width, {**self.types, "X": self.dtype}, tuple(spans))

    def _measure(self) -> Shape:
        rows, columns = self._starts[-1], self.schema.width
        read_bytes = max(array.read_bytes for part in self._parts for array in part.values())
        X = self._parts[0]["X"]
        if isinstance(X, StoredArray):
            aligned = X.chunk_rows < rows and all(
                start % X.chunk_rows == 0 for start in self._starts[:-1]
            )
            row_bytes, stored_rows = columns * self.dtype.itemsize, X.chunk_rows if aligned else 1
            return Shape(rows, columns, False, row_bytes, stored_rows, read_bytes, False)
        entries = sum(part["X"].nnz for part in self._parts if isinstance(part["X"], StoredCsr))
        entry_bytes = entries * (self.dtype.itemsize + 4)
        return Shape(rows, columns, True, entry_bytes / rows + 4, 1, read_bytes, False)


@dataclass(frozen=True)
class _Span:
    """Rows `start` to `stop` of one stored part."""

    arrays: dict[str, Stored]
    start: int
    stop: int


@dataclass(frozen=True)
class _DatasetPart:
    start: int
    width: int
    types: dict[str, np.dtype]
    spans: tuple[_Span, ...]

    def read(self) -> Chunk:
        is_sparse = isinstance(self.spans[0].arrays["X"], StoredCsr)
        X = self._sparse() if is_sparse else self._dense("X", self.width)
        columns = {name: self._column(name) for name in _without_masks(self.types) if name != "X"}
        y, weight = columns.pop("y", None), columns.pop("weight", None)
        aside = {unquote(name.removeprefix(_ASIDE)): values for name, values in columns.items()}
        return Chunk(self.start, X, y, weight, aside)

    def _column(self, name: str) -> Array:
        row_shape = self.spans[0].arrays[name].shape[1:]
        values = self._dense(name, *row_shape)
        if MASK + name not in self.types:
            return values
        return np.ma.MaskedArray(values, self._dense(MASK + name, *row_shape))

    def _dense(self, name: str, *row_shape: int) -> Array:
        ends = list(accumulate(span.stop - span.start for span in self.spans))
        values = np.empty((ends[-1], *row_shape), self.types[name])
        for span, out in zip(self.spans, np.split(values, ends[:-1]), strict=True):
            if isinstance(array := span.arrays.get(name), StoredArray):
                array.read(span.start, span.stop, out)
            else:
                out[:] = False  # a part without gaps has no mask
        return values

    def _sparse(self) -> Block:
        blocks = []
        for span in self.spans:
            X = span.arrays["X"]
            assert isinstance(X, StoredCsr)
            widened = replace(X, shape=(X.shape[0], self.width))
            blocks.append(widened.read(span.start, span.stop, self.types["X"]))
        return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")


def _unmasked(name: str, values: Block) -> tuple[Block, Array]:
    """The values, with another of them in each gap that their type cannot hold; and those gaps."""
    if not np.ma.isMaskedArray(values) and (name != "y" or values.dtype != object):
        return values, np.zeros(1, bool)
    gaps, values = unlabelled(values), np.ma.getdata(values)
    blank = np.array("" if values.dtype == object else 0, values.dtype)
    return np.where(gaps, blank if gaps.all() else values[~gaps][:1], values), gaps


def _without_masks(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith(MASK)]


def _refuse_history(location: Location) -> None:
    with suppress(Damaged):
        batches = batches_of(Manifest.open(location, KIND))
        if any(batch.appended for batch in batches):
            raise InputError(
                f"{location} has been appended to, and its {sum(it.rows for it in batches):,} rows "
                "would be lost. Pass --append to add to them, or --overwrite to replace them."
            )


def _extended(old: Schema, new: Schema) -> Schema:
    """The schema after an append. What the old rows mean must not change."""
    if new.arrays and old.columns is None:  # genes that the store never had the names of
        new = replace(new, columns=None)
    if old.names != new.names:
        ours, theirs = (quoted(it.names or ()) or "without names" for it in (old, new))
        raise InputError(
            f"The store has the columns {ours}, and the new rows have {theirs}. "
            "Append rows with the same columns, or write a new store."
        )
    for before, after in zip(old.columns or (), new.columns or (), strict=True):
        if before != replace(after, categories=after.categories[: len(before.categories)]):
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
    return replace(new, width=max(old.width, new.width))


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

    return ", ".join(f"{unquote(it)} ({kind(part[it])})" for it in sorted(_without_masks(part)))
