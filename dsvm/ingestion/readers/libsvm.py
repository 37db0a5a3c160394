"""LIBSVM text, parsed by scikit-learn a block at a time."""

import io
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from dsvm.arrays import Array
from dsvm.columns.alignment import Alignment
from dsvm.columns.blocks import narrowed
from dsvm.columns.schema import Schema
from dsvm.errors import InputError
from dsvm.ingestion.readers.coding import Misfit, are_whole
from dsvm.ingestion.readers.files import File
from dsvm.ingestion.readers.options import MAX_INDEX, ReadOptions
from dsvm.inputs.rows import Window
from dsvm.inputs.sources import checked_weights, open_weights
from dsvm.source import Chunk

_WEIGHTED = re.compile(rb"^[ \t]*([^\s:#]+):(\S*)", re.M)  # label:weight, as XGBoost reads it


@dataclass(frozen=True)
class SparseBatch:
    X: Any  # CSR, with the indices as they are written
    y: Array
    origin: str
    weight: Array | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def labels(self) -> Array:
        return self.y.astype(np.int64) if are_whole(self.y) else self.y


@dataclass(frozen=True)
class LibsvmPiece:
    file: File
    start: int
    stop: int | None
    weights: Window | None = None  # of its rows, from another file

    @property
    def key(self) -> str:
        weights = "" if self.weights is None else zlib.crc32(self.weights.read(np.dtype(float)))
        return f"{self.file.key} {self.start} {self.stop} {weights}"

    def count_rows(self) -> int:
        return sum(len(_rows(lines)) for _, lines in self._lines())

    def _lines(self) -> Iterator[tuple[int, list[bytes]]]:
        for offset, block in self.file.blocks(self.file.options.batch_bytes, self.start, self.stop):
            yield offset, block.removeprefix(b"\xef\xbb\xbf").splitlines()

    def batches(self) -> Iterator[SparseBatch]:
        given = None if self.weights is None else self.weights.read(np.dtype(float)).ravel()
        for offset, lines in self._lines():
            try:
                X, y, weight = _parse(lines)
            except ValueError:
                raise self._first_error(offset, lines) from None
            if given is not None:
                if weight is not None:
                    raise InputError(f"{self.file.name} has weights of its own. Drop --weights.")
                weight, given = np.split(given, [len(y)])
            if len(y):
                yield SparseBatch(X, y, self.file.name, weight)

    def _first_error(self, offset: int, lines: list[bytes]) -> InputError:
        """scikit-learn names no line, so find it by bisection."""
        low, high, problem = 0, len(lines), ""
        while low < high:
            middle = (low + high + 1) // 2
            try:
                _parse(lines[low:middle])
                low = middle
            except ValueError as error:
                high, problem = middle - 1, str(error)
        if re.match(rb"\s*[-+]?\d+(,[-+]?\d+)+(\s|$)", lines[low]):
            return InputError(
                f"{self.file.where(offset, low)} has several labels, and LIBSVM text is read with "
                "one. Load it with scikit-learn's load_svmlight_file(multilabel=True) and "
                "MultiLabelBinarizer, and pass the two arrays to dsvm.ingest."
            )
        return InputError(
            f"{self.file.where(offset, low)}: {problem.rstrip('.')}. "
            'A line of LIBSVM text is "label index:value ...", with rising indices.'
        )


def with_weights(inputs: Sequence[Sequence[Any]], options: ReadOptions) -> list[Sequence[Any]]:
    """Each piece with its part of `options.weights`. It takes a pass to count the rows."""
    counts = [piece.count_rows() for pieces in inputs for piece in pieces]
    weights = open_weights(options.weights, sum(counts), options.storage_options)
    windows = []
    for start, stop in pairwise([0, *accumulate(counts)]):
        windows.append(weights.window(start, stop))
        checked_weights(windows[-1], start)
    return [[replace(piece, weights=windows.pop(0)) for piece in pieces] for pieces in inputs]


def check_labelled(file: File, head: str) -> None:
    """A line without a label looks like one that begins with label:weight."""
    pairs = [re.match(rb"\s*(\d+):\S+\s+(\d+):", it) for it in _rows(head.encode().splitlines())]
    firsts = {int(it[1]) for it in pairs if it}
    if all(it and int(it[1]) < int(it[2]) for it in pairs) and firsts != {0, 1}:
        raise InputError(
            f"{file.name}: its lines could begin with label:weight, or have no label. Pass "
            "--format libsvm for the former; else begin each line with a label, such as 0."
        )


def _rows(lines: list[bytes]) -> list[bytes]:
    return [line for line in lines if line.lstrip()[:1] not in b"#"]


def _parse(lines: list[bytes]) -> tuple[Any, Array, Array | None]:
    from sklearn.datasets import load_svmlight_file

    too_wide = f"an index is above the limit of {MAX_INDEX:,}"
    text = re.sub(rb":[ \t]+", b":", b"\n".join(lines))  # LIBSVM reads "4: .75"
    weight = None
    if _WEIGHTED.search(text):
        found = map(_WEIGHTED.match, _rows(text.splitlines()))
        weight = np.array([float(it[2]) if it else 1.0 for it in found])
        if not (np.isfinite(weight) & (weight >= 0)).all():
            raise ValueError("the weight is negative or not finite")
        text = _WEIGHTED.sub(rb"\1", text)
    try:
        X, y = load_svmlight_file(io.BytesIO(text), zero_based=True)
    except OverflowError:
        raise ValueError(too_wide) from None
    if X.shape[1] > MAX_INDEX + 1:
        raise ValueError(too_wide)
    if not np.isfinite(y).all() or np.isinf(X.data).any():
        raise ValueError("a value is infinite, or the label is not a number")
    return X, y, weight


@dataclass(frozen=True)
class SparseCoder:
    """One index base for the whole set: unless it is fixed, 0 if index 0 occurs, else 1."""

    base: int = 1
    fixed_base: bool = False
    width: int | None = None  # for new data: the model's
    weighted: bool = False  # a row without a weight then has the weight 1

    @property
    def schema(self) -> Schema:
        return Schema(self.width or 1, index_base=self.base)

    def encode(self, batch: SparseBatch, start: int) -> Chunk:
        if self.widen(batch) != self:
            raise Misfit
        X, width = batch.X, max(batch.X.shape[1] - self.base, self.schema.width)
        index = (X.indices - self.base).astype(np.int32), X.indptr.astype(np.int32)
        X = sp.csr_array((narrowed(X.data), *index), shape=(len(batch), width))
        ones = np.ones(len(batch)) if self.weighted else None
        chunk = Chunk(start, X, batch.labels, ones if batch.weight is None else batch.weight)
        return Alignment(self.width).apply(chunk) if self.width else chunk

    def widen(self, batch: SparseBatch) -> Self:
        base = int(batch.X.indices.min(initial=self.base))
        if self.fixed_base and base < self.base:
            raise InputError(
                f"{batch.origin} has the index 0, but the indices of this data set start at 1. "
                "Number the columns of every file in the same way; see --index-base."
            )
        return replace(self, base=base, weighted=self.weighted or batch.weight is not None)

    def merge(self, others: Sequence[Self]) -> Self:
        every = self, *others
        weighted = any(coder.weighted for coder in every)
        return replace(self, base=min(coder.base for coder in every), weighted=weighted)
