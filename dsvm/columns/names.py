"""The names of columns: when two are the same, how they are found, and how a message lists them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from dsvm.errors import InputError

_PLACE = re.compile(r"(.*)\[\d+/\d+\]", re.S)
_INDEX = re.compile(r"__null_dask_index__|__index_level_\d+__|Unnamed: 0(\.\d+)?")


def is_index(name: object) -> bool:
    """Whether pandas or Dask gave this name to a frame's index, on its way through a file."""
    return isinstance(name, str) and _INDEX.fullmatch(name) is not None


def embedded(name: str, length: int) -> list[str]:
    """The features of a column of lists. With the length in them, no other length matches."""
    return [f"{name}[{place}/{length}]" for place in range(length)]


def list_of(name: str) -> str:
    """The column of lists that a feature came from; the feature itself if it came from none."""
    return found[1] if name.endswith("]") and (found := _PLACE.fullmatch(name)) else name


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def quoted(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f'"{name}"' for name in names[:most]) + more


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
