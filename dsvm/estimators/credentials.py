"""Parameters that may hold credentials, as equal values whose `repr` hides them.

A pipeline, a search and the HTML form print what `get_params` gives, and not an estimator's `repr`.
"""

from collections.abc import Mapping
from typing import Any

from dsvm.storage.location import Location


class HiddenOptions(dict[str, Any]):
    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, "***"))


class HiddenUrl(str):
    def __repr__(self) -> str:
        return repr(str(Location(self)))


def hidden(value: Any) -> Any:
    """A hidden value stays the same object, which `clone` checks."""
    if isinstance(value, HiddenOptions | HiddenUrl):
        return value
    if isinstance(value, Mapping):
        return HiddenOptions(value)
    return HiddenUrl(value) if isinstance(value, str) and "://" in value else value
