"""A digest of rows that is the same however they are chunked: the sum of a hash of each."""

import numpy as np

from dsvm.model.hashes import mixed, row_hashes
from dsvm.runtime.source import Chunk

MODULUS = 2**64


def fingerprint(chunk: Chunk) -> int:
    """The chunk's share, modulo MODULUS."""
    hashes = mixed(np.arange(chunk.start + 1, chunk.start + 1 + chunk.X.shape[0]))
    hashes = mixed(hashes + row_hashes(chunk.X))
    for column in (chunk.y, chunk.weight):
        hashes = mixed(hashes + (np.uint64(1) if column is None else row_hashes(column)))
    return int(hashes.sum(dtype=np.uint64))
