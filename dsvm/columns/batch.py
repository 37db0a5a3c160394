"""Consecutive rows of a table, as every reader of files and frames yields them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from dsvm.columns.names import Names
from dsvm.columns.patterns import GAPS, PLAIN_NUMBER
from dsvm.errors import InputError

MAX_COLUMNS = 100_000  # of a table


@dataclass(frozen=True)
class Notation:
    """How values are written as text, as far as the user has said or a file has shown."""

    typed: bool = True  # text was meant as text: the input is no text file
    na_values: tuple[str, ...] | None = None
    decimal: str | None = None
    date_format: str | None = None

    @cached_property
    def gaps(self) -> frozenset[str]:
        """Among numbers and dates."""
        return GAPS if self.na_values is None else frozenset(["", *self.na_values])

    @property
    def text_gaps(self) -> frozenset[str]:
        """Among categories and labels. Typed data has a null of its own."""
        return frozenset() if self.typed and self.na_values is None else self.gaps

    @cached_property
    def numeric_gaps(self) -> list[float]:
        """Marks such as -999, which are also a gap as -999.0 and in a typed column."""
        return [float(mark) for mark in self.gaps if re.fullmatch(PLAIN_NUMBER, mark)]


@dataclass(frozen=True)
class CellBatch:
    """The cells are as the input has them: text, or Arrow's own types."""

    table: pa.Table
    names: Names
    where: Callable[[int], str]  # a row's place, for a message; may be slow
    notation: Notation
    named: bool = True  # False where the names stand in for a missing header
    packed: int = 0  # columns of a wide table that lie together, as the lists of its first column

    def __post_init__(self) -> None:
        if (count := len(self.names.names)) > MAX_COLUMNS:
            raise InputError(
                f"{self.origin} has {count:,} columns; the limit is {MAX_COLUMNS:,}. "
                "Save data this wide as LIBSVM text, or pass it as an array."
            )

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @property
    def origin(self) -> str:
        return self.names.origin

    def column(self, at: int, width: int = 1) -> pa.Array:
        """The cells of a column, or row after row those of `width` packed ones."""
        if (name := self.names.names[at]) in self.names.folders:
            text = self.names.folders[name]
            whole = re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text or "")
            return pa.repeat(int(whole[0]) if whole else pa.scalar(text, pa.string()), len(self))
        column = self.table.column(max(0, at - self.packed + 1) if self.packed else at)
        values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if at >= self.packed:
            return values.storage if isinstance(values, pa.FixedShapeTensorArray) else values
        places = np.arange(len(self))[:, None] * self.packed + np.arange(at, at + width)
        return values.flatten().take(places.ravel())
