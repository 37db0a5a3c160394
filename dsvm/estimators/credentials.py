"""What an estimator keeps out of its pickles and displays.

Parameters that may hold credentials are shown as equal values whose `repr` hides them. A pipeline,
a search and the HTML form print what `get_params` gives, and not an estimator's `repr`.
"""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any, Self

from sklearn.base import BaseEstimator

from dsvm.stores.location import Location

SECRET = ("storage_options", "checkpoint")


class Private(BaseEstimator):
    """A pickle leaves things out, but a copy does not. Copies and clones share what is live."""

    def _live(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("client", "callback") if name in vars(self)}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}

    def __copy__(self) -> Self:
        twin: Any = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin: Any = copy(self)
        live = self._live()
        twin.__dict__.update(deepcopy(vars(self) | dict.fromkeys(live), memo) | live)
        return twin

    def __sklearn_clone__(self) -> Self:
        bare: Any = copy(self)
        live = self._live()
        bare.__dict__.update(dict.fromkeys(live))
        twin = BaseEstimator.__sklearn_clone__(bare)
        twin.__dict__.update(live)
        return twin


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


def hidden_grid(grid: Any) -> Any:
    """A search's grid, or list of them. One that names nothing secret stays the same object."""
    if isinstance(grid, list | tuple):
        each = [*map(hidden_grid, grid)]
        return grid if all(a is b for a, b in zip(each, grid, strict=True)) else each
    is_secret = isinstance(grid, Mapping) and any(str(name).endswith(SECRET) for name in grid)
    return hidden(grid) if is_secret else grid


def bare_url(path: Any) -> Any:
    return str(Location(path)) if isinstance(path, str) and "://" in path else path
