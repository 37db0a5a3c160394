"""How every compiled function is compiled."""

from collections.abc import Callable
from typing import Any

import numba

# No function may assume finite values: infinities mark bounds, and overflow must be seen.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, and cache on disk if any folder is writable."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls; it is cached as part of its callers."""
    options: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    return numba.njit(**options)(function)
