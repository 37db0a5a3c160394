"""The one hash of rows. Checkpoints are found by it, so its values must never change."""

from hashlib import blake2b
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.columns.statistics import slabs
from dsvm.source import Chunk

SAMPLED_ROWS = 32  # evenly spaced. Even of two labels, another order passes once in 2**32.
MODULUS = 2**64


def mixed(bits: Array) -> Array:
    """SplitMix64's last step: one to one, and zero stays zero."""
    z = bits.astype(np.uint64, copy=False)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def row_hashes(X: Block) -> Array:
    """64 bits for each row of a dense or CSR matrix, or for each value of a column."""
    if X.ndim == 1:
        return _values(X)
    if not sparse.issparse(X):
        factors = column_factors(np.arange(X.shape[1]))
        sums = [(_values(X[rows]) * factors).sum(axis=1) for rows in slabs(X)]
        return np.concatenate([np.empty(0, np.uint64), *sums])
    running = np.zeros(X.nnz + 1, np.uint64)
    np.cumsum(_values(X.data) * column_factors(X.indices), out=running[1:])
    return np.diff(running[X.indptr])


def digest(block: Any) -> int:
    """Of a few rows of an array or a frame, to notice one that comes out otherwise the next time.

    Numbers count as float32, so that the order of a parallel sum makes no difference.
    """
    if 0 in block.shape:
        return 0
    at = np.linspace(0, block.shape[0] - 1, min(SAMPLED_ROWS, block.shape[0])).astype(int)
    with np.errstate(over="ignore"):
        if hasattr(block, "tocsr"):
            rows = block.tocsr()[at].astype(np.float32)
        elif (rows := np.asarray(getattr(block, "iloc", block)[at])).dtype.kind in "biuf":
            rows = np.nan_to_num(rows.astype(np.float32))
        else:
            cells = (np.float32(it) if isinstance(it, float) else it for it in rows.flat)
            rows = np.array([ascii(str(cell)) for cell in cells], object)
    return int(row_hashes(row_hashes(rows)[None])[0])


def column_factors(columns: Array) -> Array:
    """Stored digests depend on them, so they must never change."""
    return mixed(columns + 1) | np.uint64(1)


def _values(values: Array) -> Array:
    if values.dtype.kind == "f":
        return mixed((values.astype(np.float64) + 0.0).view(np.uint64))  # -0.0 becomes 0.0
    if values.dtype.kind in "biu":
        return mixed(values)
    texts, places = np.unique(values.astype(str), return_inverse=True)
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8")[places]


def fingerprint(chunk: Chunk) -> int:
    """The chunk's share, modulo MODULUS."""
    hashes = mixed(np.arange(chunk.start + 1, chunk.start + 1 + chunk.X.shape[0]))
    hashes = mixed(hashes + row_hashes(chunk.X))
    for column in (chunk.y, chunk.weight):
        hashes = mixed(hashes + (np.uint64(1) if column is None else row_hashes(column)))
    return int(hashes.sum(dtype=np.uint64))
