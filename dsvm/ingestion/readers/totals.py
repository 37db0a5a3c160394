"""Noticing that the last line of a spreadsheet's table holds its columns' totals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.columns.schema import Schema
from dsvm.errors import InputError
from dsvm.ingestion.readers.delimited import DelimitedPiece

_FEWEST_TERMS = 3  # that are not zero: a row is often the sum of one or two others
_ROUNDED, _EXACT = 1e-3, 1e-7  # of a total: spreadsheets save the digits that they show


@dataclass
class Totals:
    """For each column, over all rows but the last."""

    sums: Any = 0.0
    terms: Any = 0
    largest: Any = 0.0
    last: Array | None = None

    @classmethod
    def of(cls, X: Array) -> "Totals":
        if sparse.issparse(X) or not len(X):
            return cls()
        above = X[:-1]
        sums = above.sum(axis=0, dtype=np.float64)
        if np.isnan(sums).any():
            sums = (above := np.nan_to_num(above)).sum(axis=0, dtype=np.float64)
        largest = np.maximum(above.max(axis=0, initial=0), -above.min(axis=0, initial=0))
        return cls(sums, np.count_nonzero(above, axis=0), largest, X[-1].astype(np.float64))

    def add(self, later: "Totals") -> None:
        if later.last is not None:
            between = np.nan_to_num(0.0 if self.last is None else self.last)
            self.sums = self.sums + between + later.sums
            self.terms = self.terms + (between != 0) + later.terms
            self.largest = np.maximum(np.maximum(self.largest, np.abs(between)), later.largest)
            self.last = later.last

    def check(self, piece: Any, schema: Schema) -> None:
        """These are of a whole file. Half its numbers suffice: others may be means or ids."""
        if self.last is None or not isinstance(piece, DelimitedPiece):
            return
        last, numbers = self.last, [it.kind == "number" for it in schema.columns or ()]
        filled = ~np.isnan(last) & (self.terms >= _FEWEST_TERMS) & (numbers or True)
        error, size = np.abs(last - self.sums), np.abs(last)
        stands_out = (size > self.largest) & (error <= _ROUNDED * size)
        telling = filled & (stands_out | ((last % 1 != 0) & (error <= _EXACT * size)))
        if telling.any() and 2 * telling.sum() >= filled.sum():
            raise InputError(
                f"{piece.last_line()} holds the totals of the columns above it. Remove that line; "
                "if it is a row after all, move it up."
            )
