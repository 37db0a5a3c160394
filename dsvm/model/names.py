"""The names of columns: when two are the same, and how a message lists them."""

import re
import unicodedata
from collections.abc import Sequence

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
