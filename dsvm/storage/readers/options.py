"""What a user can say about the input, and the limits on it."""

import codecs
from dataclasses import dataclass
from typing import Any

from dsvm.errors import InputError

MAX_COLUMNS = 100_000  # of a table
MAX_INDEX = 100_000_000  # of LIBSVM text; a dense vector of this width takes 800 MB
MAX_CATEGORIES = 10_000  # of one column
MAX_LINE_BYTES = 16 * 2**20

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
    batch_bytes: int = 8 * 2**20  # larger batches read no faster

    def __post_init__(self) -> None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "")
        object.__setattr__(self, "separator", separator or self.separator)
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


@dataclass(frozen=True)
class Roles:
    """The columns of a table that are not simply features."""

    target: str | None = None
    weight: str | None = None
    drop: tuple[str, ...] = ()
    aside: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
