"""What the columns of a data set mean."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Literal

Kind = Literal["number", "date", "category"]
VACANT = "\0"  # in place of a category that no row of a store has any more; no cell is read so

_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_EXPONENT = re.compile(r"-?[1-9](\.[0-9]+)?e[-+][0-9]{1,3}")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+)?")
_ODD_SPACES = str.maketrans("\x00\u00a0\u202f", "   ")


def spelling(text: str) -> str:
    """One spelling of a value, whether pandas, Arrow or a spreadsheet made it text.

    `1.0` is `1`, `True` is `true`, and midnight is its day. `01` and `1.10` stay as they are:
    as codes and versions, they differ from `1` and `1.1`.
    """
    text = unicodedata.normalize("NFC", text).translate(_ODD_SPACES).strip()
    if text in ("True", "TRUE", "False", "FALSE"):
        return text.lower()
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _EXPONENT.fullmatch(text):
        return f"{Decimal(text).normalize():f}"
    if time := _TIME.fullmatch(text):
        return f"{time[1]} {time[2]}".removesuffix(" 00:00:00")
    return text


def new_categories(texts: Iterable[str], known: Iterable[str] = ()) -> tuple[str, ...]:
    """Sorted, one text for each value that is not yet known."""
    found = {spelling(text): text for text in sorted(set(texts), reverse=True)}
    return tuple(sorted(found[value] for value in found.keys() - map(spelling, known)))


def listed(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def one_or_several(names: str | Sequence[str] | None) -> str | tuple[str, ...] | None:
    return every if len(every := listed(names)) > 1 else next(iter(every), None)


@dataclass(frozen=True)
class Column:
    """A named column of X. A date is stored as days since 1970, a category as its index."""

    name: str
    kind: Kind = "number"
    categories: tuple[str, ...] = ()
    # A warning for training to give, since a prediction may never use the column. It is not saved.
    doubt: str = field(default="", compare=False, repr=False)
    # Only a data store keeps these: its numbers were true and false; the user gave its kind.
    boolean: bool = field(default=False, compare=False, repr=False)
    declared: bool = field(default=False, compare=False, repr=False)

    @property
    def in_use(self) -> tuple[str, ...]:
        return tuple(it for it in self.categories if it != VACANT)

    def adding(self, texts: Iterable[str]) -> "Column":
        """New categories take vacant codes, and then further ones. The others keep theirs."""
        new = iter(new_categories(texts, self.in_use))
        filled = [next(new, VACANT) if it == VACANT else it for it in self.categories]
        return replace(self, categories=(*filled, *new))

    def keeping(self, codes: Container[int]) -> "Column":
        kept = [it if code in codes else VACANT for code, it in enumerate(self.categories)]
        while kept and kept[-1] == VACANT:
            kept.pop()
        return replace(self, categories=tuple(kept))

    def codes(self, texts: Sequence[str]) -> list[int]:
        """The index of each text's category, or -1 if it has none.

        The very text comes first, since a saved model may hold two spellings of one value.
        """
        exact = {text: code for code, text in enumerate(self.categories) if text != VACANT}
        codes = {text: exact.get(text, -1) for text in texts}
        if others := [text for text, code in codes.items() if code < 0]:
            alike = {spelling(text): code for text, code in exact.items()}
            codes |= {text: alike.get(spelling(text), -1) for text in others}
        return [codes[text] for text in texts]


@dataclass(frozen=True)
class Schema:
    """The columns of a data set before preparation. Arrays and LIBSVM text have only a width."""

    width: int
    columns: tuple[Column, ...] | None = None
    target: str | tuple[str, ...] | None = None
    weight: str | None = None
    index_base: int | None = None  # of LIBSVM text: the index that stands for column 0
    # Of another program's group of arrays: those that X and y came from. None for "X" and "y",
    # unless the group also names the columns.
    arrays: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", one_or_several(self.target))

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of all targets. Several always have names; a single one may have none."""
        return listed(self.target)

    @property
    def names(self) -> list[str] | None:
        return None if self.columns is None else [column.name for column in self.columns]

    def to_json(self) -> dict[str, Any]:
        columns = tuple(
            {"name": it.name, "kind": it.kind, "categories": it.categories}
            for it in self.columns or ()
        )
        fields = {**vars(self), "columns": None if self.columns is None else columns}
        return {name: it for name, it in fields.items() if name != "arrays" or it}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Schema":
        columns = fields["columns"] and tuple(
            Column(**{**column, "categories": tuple(column["categories"])})
            for column in fields["columns"]
        )
        arrays = tuple(fields.get("arrays", ())) or None
        return cls(**{**fields, "columns": columns, "arrays": arrays})
