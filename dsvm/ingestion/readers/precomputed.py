"""LIBSVM's form of a kernel matrix: `label 0:i 1:K(i, 1) ... n:K(i, n)`, stored as dense rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.blocks import narrowed
from dsvm.columns.schema import Schema
from dsvm.errors import InputError
from dsvm.ingestion.readers.libsvm import SparseBatch
from dsvm.source import Chunk


def is_kernel_matrix(first: SparseBatch) -> bool:
    """Whether a file's first rows are numbered from 1, and symmetric as far as they reach."""
    rows = len(first)
    if not 2 <= rows < first.X.shape[1] or (_numbers(first) != np.arange(1, rows + 1)).any():
        return False
    corner = first.X[:, 1 : rows + 1]
    return bool(abs(corner - corner.T).max() <= 1e-4 * abs(corner).max())


def _numbers(batch: SparseBatch) -> Array:
    return np.asarray(batch.X[:, :1].toarray()).ravel()


@dataclass(frozen=True)
class KernelCoder:
    width: int  # the training rows
    ordered: bool = False  # whether the rows' numbers must rise by one

    @classmethod
    def starting_with(cls, first: SparseBatch) -> Self:
        """Rows to predict may all have one number, which then means nothing."""
        numbers = _numbers(first)
        if (ordered := len(set(numbers)) > 1) and numbers[0] != 1:
            raise _out_of_order(first, numbers[0])
        return cls(first.X.shape[1] - 1, ordered)

    @property
    def schema(self) -> Schema:
        return Schema(self.width)

    def encode(self, batch: SparseBatch, start: int) -> Chunk:
        if (found := batch.X.shape[1] - 1) != self.width or not found:
            raise InputError(
                f"{batch.origin} has rows of {found} kernel values, where {self.width or 'some'} "
                'are needed. Write "label 0:i 1:K(i,1) ... n:K(i,n)" for n training rows, with '
                "the zeros."
            )
        numbers = _numbers(batch)
        if self.ordered and (jumps := np.diff(numbers) != 1).any():
            raise _out_of_order(batch, numbers[jumps.argmax() + 1])
        return Chunk(start, narrowed(batch.X[:, 1:].toarray()), batch.labels, batch.weight)

    def widen(self, batch: SparseBatch) -> Self:
        return self

    def merge(self, others: Sequence[Self]) -> Self:
        return self


def _out_of_order(batch: SparseBatch, number: float) -> InputError:
    return InputError(
        f"{batch.origin}: the row 0:{number:.0f} of the kernel matrix is out of order. Sort the "
        "rows as 0:1, 0:2 and so on, with one column for each."
    )
