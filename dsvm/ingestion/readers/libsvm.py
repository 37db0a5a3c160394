"""LIBSVM text, parsed by scikit-learn a block at a time."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.ingestion.readers.coding import Misfit, are_whole, narrowed
from dsvm.ingestion.readers.files import File
from dsvm.ingestion.readers.options import MAX_INDEX
from dsvm.model.alignment import Alignment
from dsvm.model.schema import Schema
from dsvm.runtime.source import Chunk


@dataclass(frozen=True)
class SparseBatch:
    X: Any  # CSR, with the indices as they are written
    y: Array
    origin: str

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

    @property
    def key(self) -> str:
        return f"{self.file.key} {self.start} {self.stop}"

    def batches(self) -> Iterator[SparseBatch]:
        for offset, block in self.file.blocks(self.file.options.batch_bytes, self.start, self.stop):
            lines = block.removeprefix(b"\xef\xbb\xbf").splitlines()
            try:
                X, y = _parse(lines)
            except ValueError:
                raise self._first_error(offset, lines) from None
            if len(y):
                yield SparseBatch(X, y, self.file.name)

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


def _parse(lines: list[bytes]) -> tuple[Any, Array]:
    from sklearn.datasets import load_svmlight_file

    too_wide = f"an index is above the limit of {MAX_INDEX:,}"
    text = re.sub(rb":[ \t]+", b":", b"\n".join(lines))  # LIBSVM reads "4: .75"
    try:
        X, y = load_svmlight_file(io.BytesIO(text), zero_based=True)
    except OverflowError:
        raise ValueError(too_wide) from None
    if X.shape[1] > MAX_INDEX + 1:
        raise ValueError(too_wide)
    if not np.isfinite(y).all() or np.isinf(X.data).any():
        raise ValueError("a value is infinite, or the label is not a number")
    return X, y


@dataclass(frozen=True)
class SparseCoder:
    """One index base for the whole set: unless it is fixed, 0 if index 0 occurs, else 1."""

    base: int = 1
    fixed_base: bool = False
    width: int | None = None  # for new data: the model's

    @property
    def schema(self) -> Schema:
        return Schema(self.width or 1, index_base=self.base)

    def encode(self, batch: SparseBatch, start: int) -> Chunk:
        if self.widen(batch) != self:
            raise Misfit
        X, width = batch.X, max(batch.X.shape[1] - self.base, self.schema.width)
        index = (X.indices - self.base).astype(np.int32), X.indptr.astype(np.int32)
        X = sp.csr_array((narrowed(X.data), *index), shape=(len(batch), width))
        chunk = Chunk(start, X, batch.labels)
        return Alignment(self.width).apply(chunk) if self.width else chunk

    def widen(self, batch: SparseBatch) -> Self:
        base = int(batch.X.indices.min(initial=self.base))
        if self.fixed_base and base < self.base:
            raise InputError(
                f"{batch.origin} has the index 0, but the indices of this data set start at 1. "
                "Number the columns of every file in the same way; see --index-base."
            )
        return replace(self, base=base)

    def merge(self, others: Sequence[Self]) -> Self:
        return replace(self, base=min(coder.base for coder in (self, *others)))
