"""What a user can say about the input, and the limits on it."""

import codecs
from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from dsvm.columns.batch import Notation
from dsvm.columns.names import folded
from dsvm.errors import InputError
from dsvm.sizes import parse_bytes

MAX_INDEX = 100_000_000  # of LIBSVM text; a dense vector of this width takes 800 MB
MAX_LINE_BYTES = 16 * 2**20
MIN_MEMORY = 16 * 10**6  # the writer holds a chunk of 4 MB, and a copy as it compresses

BATCH_GROWTH = 64  # a cell of two bytes takes some 40 on its way; a sample holds four batches
FORMATS = ("csv", "parquet", "libsvm")


@dataclass(frozen=True)
class ReadOptions:
    """How files are written. What is left at None is detected, or refused where ambiguous."""

    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    index_base: int | None = None
    storage_options: dict[str, Any] | None = None
    batch_bytes: int = 4 * 2**20  # parsed at once; larger batches read no faster
    part_bytes: int = 64 * 2**20  # of one task: about a second's work, and the most a kill undoes
    na_values: Sequence[str] | None = None  # the marks of a gap, beside an empty cell
    precomputed: bool | None = None  # whether LIBSVM text is a kernel matrix
    folder_columns: bool | Collection[str] = ()  # the folders such as year=2024 that are columns
    weights: Any = None  # of the rows of LIBSVM text: an array, or the path of one

    def __post_init__(self) -> None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "")
        object.__setattr__(self, "separator", separator or self.separator)
        if self.na_values is not None:
            marks = [self.na_values] if np.isscalar(self.na_values) else self.na_values
            object.__setattr__(self, "na_values", tuple(str(mark).strip() for mark in marks))
        if isinstance(self.folder_columns, str):
            object.__setattr__(self, "folder_columns", [self.folder_columns])
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise InputError(f"--separator takes one ASCII character, not {self.separator!r}.")
        if self.format not in (None, *FORMATS):
            raise InputError(f"--format is one of {', '.join(FORMATS)}, not {self.format!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.index_base not in (None, 0, 1):
            raise InputError(f"--index-base is 0 or 1, not {self.index_base!r}.")
        if (self.skip_rows or 0) < 0:
            raise InputError(f"--skip-rows is 0 or more, not {self.skip_rows}.")
        try:
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding!r} is not known. Try cp1252 or utf-16."
            ) from None

    def notation(self, typed: bool = False, decimal: str | None = None) -> Notation:
        marks = None if self.na_values is None else tuple(self.na_values)
        return Notation(typed, marks, self.decimal or decimal, self.date_format)

    def naming(self, names: Iterable[str | None]) -> "ReadOptions":
        """These options, where a folder such as year=2024 may supply any of these columns."""
        if self.folder_columns is True:
            return self
        named = [*(self.folder_columns or ()), *filter(None, names)]
        return replace(self, folder_columns=frozenset(map(folded, named)))

    def within(self, memory: int | str | None) -> "ReadOptions":
        """These options, with batches small enough for a budget in bytes, or one such as "1GB"."""
        if memory is None:
            return self
        if (budget := parse_bytes(memory)) < MIN_MEMORY:
            raise InputError(
                f"Reading needs {MIN_MEMORY // 10**6} MB at least, and the budget is "
                f"{budget / 1e6:g} MB. Raise --memory."
            )
        return replace(self, batch_bytes=min(self.batch_bytes, budget // BATCH_GROWTH))


@dataclass(frozen=True)
class Roles:
    """The columns of a table that are not simply features."""

    target: str | tuple[str, ...] | None = None
    weight: str | None = None
    drop: tuple[str, ...] = ()
    aside: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [name for role in astuple(self) if role is not None for name in np.ravel(role)]
