"""Small data, and ways to write and read it, for the storage tests."""

import pickle
from itertools import pairwise

import numpy as np
from scipy import sparse

from dsvm.columns.schema import Schema
from dsvm.source import Chunk
from dsvm.stores.dataset_writer import DatasetWriter
from dsvm.stores.location import Location


def make_data(rows=103, columns=6, seed=0):
    """Small whole numbers, which every type holds exactly, with a run of all-zero rows."""
    random = np.random.default_rng(seed)
    X = random.integers(0, 100, (rows, columns)) * (random.random((rows, columns)) < 0.5)
    X[20:45] = 0
    return X.astype(np.float64), random.integers(0, 3, rows)


def write_store(path, X, y=None, cuts=(), append=False, options=None):
    """One part between each two of `cuts`."""
    writer = DatasetWriter(Location(path, options), append)
    ends = [0, *cuts, X.shape[0]]
    parts = [
        writer.write_part(str(at), [Chunk(0, X[low:high], None if y is None else y[low:high])])
        for at, (low, high) in enumerate(pairwise(ends))
    ]
    return writer.commit(parts, Schema(X.shape[1]))


def read_all(source, step=17):
    """Every row, through pickled parts, checking each chunk against the contract."""
    chunks = []
    for start in range(0, source.shape.rows, step):
        chunk = pickle.loads(pickle.dumps(source.part(start, start + step))).read()
        assert (chunk.start, chunk.X.dtype) == (start, source.dtype)
        assert chunk.X.shape == (min(step, source.shape.rows - start), source.shape.columns)
        if source.shape.sparse:
            assert isinstance(chunk.X, sparse.csr_array)
            assert chunk.X.copy().has_canonical_format
        else:
            assert type(chunk.X) is np.ndarray
            assert chunk.X.flags.c_contiguous
        assert (chunk.y is not None) == source.has_labels
        chunks.append(chunk)

    def joined(arrays):
        return None if arrays[0] is None else np.concatenate(arrays)

    X = joined([chunk.X.toarray() if source.shape.sparse else chunk.X for chunk in chunks])
    return Chunk(0, X, joined([c.y for c in chunks]), joined([c.weight for c in chunks]))


def assert_holds(source, X, y, step=17):
    whole = read_all(source, step)
    np.testing.assert_array_equal(whole.X, X)
    np.testing.assert_array_equal(whole.y, y)
