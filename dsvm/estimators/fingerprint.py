"""A digest of rows that is the same however they are chunked: the sum of a hash of each."""

from hashlib import blake2b

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.model.statistics import slabs
from dsvm.runtime.source import Chunk

MODULUS = 2**64


def mixed(bits: Array) -> Array:
    """SplitMix64's last step: one to one, and zero stays zero."""
    z = bits.astype(np.uint64, copy=False)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def fingerprint(chunk: Chunk) -> int:
    """The chunk's share, modulo MODULUS."""
    hashes = mixed(np.arange(chunk.start + 1, chunk.start + 1 + chunk.X.shape[0]))
    hashes = mixed(hashes + _rows(chunk.X))
    for column in (chunk.y, chunk.weight):
        hashes = mixed(hashes + (np.uint64(1) if column is None else _values(column)))
    return int(hashes.sum(dtype=np.uint64))


def _rows(X: Block) -> Array:
    if not sparse.issparse(X):
        factors = _factors(np.arange(X.shape[1]))
        return np.concatenate([(_values(X[rows]) * factors).sum(axis=1) for rows in slabs(X)])
    sums = np.zeros(X.nnz + 1, np.uint64)
    np.cumsum(_values(X.data) * _factors(X.indices), out=sums[1:])
    return np.diff(sums[X.indptr])


def _factors(columns: Array) -> Array:
    return mixed(columns + 1) | np.uint64(1)


def _values(values: Array) -> Array:
    if values.dtype.kind == "f":
        return mixed((values.astype(np.float64) + 0.0).view(np.uint64))  # -0.0 becomes 0.0
    if values.dtype.kind in "biu":
        return mixed(values)
    texts, places = np.unique(values.astype(str), return_inverse=True)
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8")[places]
