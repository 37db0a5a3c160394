"""What every reader yields, and how columns are found by name."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from dsvm.errors import InputError
from dsvm.ingestion.readers.options import MAX_COLUMNS, ReadOptions
from dsvm.model.names import folded, is_index, quoted


@dataclass(frozen=True)
class CellBatch:
    """Consecutive rows of a table, as the input has them: text, or Arrow's own types."""

    table: pa.Table
    names: "Names"
    where: Callable[[int], str]  # a row's place, for a message; may be slow
    options: ReadOptions
    decimal: str = "."  # as given, or as detected
    named: bool = True  # False where the names stand in for a missing header
    typed: bool = False  # whether a column of text was meant as text
    packed: int = 0  # columns of a wide table that lie together, as the lists of its first column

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


class Piece(Protocol):
    """A run of rows that one task reads. It pickles small."""

    @property
    def key(self) -> str:
        """Equal for two pieces only if they hold the same rows."""

    def batches(self) -> Iterator[Any]: ...


class Names:
    """A table's column names. Letter case and outer spaces count only to tell two apart."""

    def __init__(
        self,
        names: Sequence[str],
        origin: str,
        folders: Mapping[str, str | None] | None = None,
        index: Sequence[str] = (),
    ) -> None:
        """`origin` names the file or frame. Its `folders` supply the columns that it lacks.

        The columns of an `index` can be asked for, and are otherwise passed over.
        """
        if len(names) > MAX_COLUMNS:
            raise InputError(
                f"{origin} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}. "
                "Save data this wide as LIBSVM text, or pass it as an array."
            )
        own = set(map(folded, names)) if folders else ()
        self.folders = {name: it for name, it in (folders or {}).items() if folded(name) not in own}
        self.names, self.origin = [*names, *self.folders], origin
        self.index = {*index, *filter(is_index, names)}
        self.matched: tuple[Any, Any] = (None, None)  # the last coder, and where its features lie
        self._exact = {name: place for place, name in enumerate(self.names)}

    @cached_property
    def _alike(self) -> dict[str, list[int]]:
        alike: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            alike.setdefault(folded(name), []).append(place)
        return alike

    def get(self, name: str) -> int | None:
        if name in self._exact and len(self._exact) == len(self.names):
            return self._exact[name]
        alike = self._alike.get(folded(name), [])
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
