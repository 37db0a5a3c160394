"""The data store: parts of X, y, weight and aside columns, one after another, and their schema."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from urllib.parse import unquote

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.columns.schema import Schema
from dsvm.errors import Changed, Damaged, StorageError
from dsvm.source import Chunk, Shape
from dsvm.stores.csr import StoredCsr
from dsvm.stores.dense import CHUNK_BYTES, StoredArray
from dsvm.stores.location import Location
from dsvm.stores.manifest import DATASET, Manifest
from dsvm.stores.parts import PartRecord, Stored

KIND = DATASET
ASIDE = "aside-"
MASK = "gaps-"  # of a column whose type has no NaN, in the parts where it has gaps


def working_type(stored: np.dtype) -> np.dtype:
    """The type of `Chunk.X`: float32 where that holds the stored type exactly."""
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


def schema_of(manifest: Manifest) -> Schema:
    schema = Schema.from_json(manifest.attributes["schema"])
    booleans, declared = (set(manifest.notes.get(it, ())) for it in ("booleans", "declared"))
    if not (booleans or declared):
        return schema
    columns = (
        replace(it, boolean=it.name in booleans, declared=it.name in declared)
        for it in schema.columns or ()
    )
    return replace(schema, columns=tuple(columns))


def chunks_of(store: Location, part: PartRecord, width: int) -> Iterator[Chunk]:
    """The rows of one part, committed or not, some megabytes at a time."""
    attributes = {"schema": Schema(width).to_json()}
    alone = Dataset(Manifest(store, KIND, attributes, (part,)))
    step = max(1, int(4 * CHUNK_BYTES / alone.shape.row_bytes))
    return (alone.part(start, start + step).read() for start in range(0, part.rows, step))


class Dataset:
    """A committed data store, as a `Source`."""

    lazy = True

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.identity = manifest, manifest.identity
        self.schema = schema_of(manifest)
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
            spans.append(_Span(self.manifest.parts[index].folder, arrays, low, high))
        types = {**self.types, "X": self.dtype}
        return _DatasetPart(self.manifest.location, start, self.schema.width, types, tuple(spans))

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

    folder: str
    arrays: dict[str, Stored]
    start: int
    stop: int


@dataclass(frozen=True)
class _DatasetPart:
    store: Location
    start: int
    width: int
    types: dict[str, np.dtype]
    spans: tuple[_Span, ...]

    def read(self) -> Chunk:
        try:
            return self._read()
        except Damaged:
            if not self._is_dropped():
                raise
        raise Changed(
            f"{self.store} has changed: a batch was removed or replaced while it was being read. "
            "Run again."
        )

    def _is_dropped(self) -> bool:
        with suppress(StorageError):
            listed = {part.folder for part in Manifest.open(self.store, KIND).parts}
            return any(span.folder not in listed for span in self.spans)
        return False

    def _read(self) -> Chunk:
        is_sparse = isinstance(self.spans[0].arrays["X"], StoredCsr)
        X = self._sparse() if is_sparse else self._dense("X", self.width)
        columns = {name: self._column(name) for name in without_masks(self.types) if name != "X"}
        y, weight = columns.pop("y", None), columns.pop("weight", None)
        aside = {unquote(name.removeprefix(ASIDE)): values for name, values in columns.items()}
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


def without_masks(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith(MASK)]
