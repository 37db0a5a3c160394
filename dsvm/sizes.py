"""Sizes and times as users write them."""

import math
from contextlib import suppress
from datetime import timedelta

from dsvm.errors import InputError


def parse_bytes(size: str | float) -> int:
    """2e9, "2GB", "2 gb" and "2G" are the same; "2GiB" counts in powers of two."""
    from dask import utils

    with suppress(ValueError, OverflowError):
        # Dask takes "" for a byte, and "GB" for a gigabyte.
        if (count := utils.parse_bytes(str(size))) > 0 and any(map(str.isdigit, str(size))):
            return count
    raise InputError(f"memory={size!r} is not a size. Write it like '2GB' or '500MiB'.")


def parse_seconds(time: str | timedelta) -> float | None:
    """Of "90", "5m" or "4 hours". None for anything else, a negative or endless time included."""
    from dask.utils import parse_timedelta

    with suppress(ValueError, KeyError, IndexError, OverflowError):
        if 0 <= (seconds := parse_timedelta(time)) < math.inf:
            return float(seconds)
    return None
