"""A digest of a few rows of a block, to notice a block that comes out otherwise the next time."""

import zlib
from typing import Any

import numpy as np

ROWS = 32  # evenly spaced. Even of two labels, another order passes once in 2**32.


def digest(block: Any) -> int:
    """Numbers count as float32, so that the order of a parallel sum makes no difference."""
    at = np.linspace(0, block.shape[0] - 1, min(ROWS, block.shape[0])).astype(int)
    if hasattr(block, "tocsr"):
        rows = block.tocsr()[at].tocoo()
        rows.sum_duplicates()
        return zlib.crc32(b"".join(map(_bytes, (*rows.coords, rows.data))))
    return zlib.crc32(_bytes(np.asarray(getattr(block, "iloc", block)[at])))


def _bytes(values: Any) -> bytes:
    with np.errstate(over="ignore"):
        if values.dtype.kind in "biuf":
            return np.nan_to_num(values.astype(np.float32)).tobytes()
        cells = (np.float32(it) if isinstance(it, float) else it for it in values.flat)
        return ascii([str(cell) for cell in cells]).encode()
