"""What every reader yields, and how columns are found by name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from dsvm.errors import InputError
from dsvm.model.names import folded, quoted
from dsvm.storage.readers.options import MAX_COLUMNS, ReadOptions


@dataclass(frozen=True)
class CellBatch:
    """Consecutive rows of a table, as the input has them: text, or Arrow's own types."""

    table: pa.Table
    origin: str  # the name of the file or frame
    where: Callable[[int], str]  # a row's place, for a message; may be slow
    options: ReadOptions
    decimal: str = "."  # as given, or as detected
    named: bool = True  # False where the names stand in for a missing header
    typed: bool = False  # whether a column of text was meant as text

    def __len__(self) -> int:
        return int(self.table.num_rows)


class Piece(Protocol):
    """A run of rows that one task reads. It pickles small."""

    @property
    def key(self) -> str:
        """Equal for two pieces only if they hold the same rows."""

    def batches(self) -> Iterator[Any]: ...


class Names:
    """A table's column names. Letter case and outer spaces count only to tell two apart."""

    def __init__(self, names: Sequence[str], origin: str) -> None:
        if len(names) > MAX_COLUMNS:
            raise InputError(
                f"{origin} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}. "
                "Save data this wide as LIBSVM text, or pass it as an array."
            )
        self.names, self.origin = list(names), origin
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            self._places.setdefault(folded(name), []).append(place)

    def get(self, name: str) -> int | None:
        alike = self._places.get(folded(name), [])
        places = [place for place in alike if self.names[place] == name] or alike
        if len(places) > 1:
            raise InputError(
                f'{self.origin} has {len(places)} columns named "{name}". Rename all but one.'
            )
        return places[0] if places else None

    def find(self, wanted: Sequence[str], hint: str = "") -> list[int]:
        """The places of these columns; an error names all that are missing."""
        places = [self.get(name) for name in wanted]
        if missing := [name for name, at in zip(wanted, places, strict=True) if at is None]:
            raise InputError(
                f"{self.origin} has no column {quoted(missing)}{hint}. "
                f"Its columns are {quoted(self.names)}."
            )
        return [place for place in places if place is not None]
