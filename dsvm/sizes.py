"""Sizes as users write them."""

from contextlib import suppress

from dsvm.errors import InputError


def parse_bytes(size: str | float) -> int:
    """2e9, "2GB", "2 gb" and "2G" are the same; "2GiB" counts in powers of two."""
    from dask import utils

    with suppress(ValueError, OverflowError):
        # Dask takes "" for a byte, and "GB" for a gigabyte.
        if (count := utils.parse_bytes(str(size))) > 0 and any(map(str.isdigit, str(size))):
            return count
    raise InputError(f"memory={size!r} is not a size. Write it like '2GB' or '500MiB'.")
