"""What a preparation is learnt from: summaries of chunks that merge in any order."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import reduce

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block

SLAB_VALUES = 2**17  # worked on at once, in float64: 1 MB stays in cache
SAMPLE_VALUES = 2**21  # kept for the medians of dense data: at most 16 MB
SAMPLE_ROWS = 256, 100_000  # the fewest and the most
SPARSE_SAMPLE_ROWS = 10_000


def slabs(X: Array) -> Iterator[slice]:
    step = max(1, SLAB_VALUES // X.shape[1])
    return (slice(start, start + step) for start in range(0, len(X), step))


def occupied(X: Block) -> tuple[Array, Block]:
    """The sorted numbers of columns outside which X is zero, and X with only those.

    What is kept for each of them then grows with the values of sparse rows, not with their width.
    """
    if not sparse.issparse(X) or X.nnz >= X.shape[1]:
        return np.arange(X.shape[1]), X
    columns, places = np.unique(X.indices, return_inverse=True)
    return columns, sparse.csr_array((X.data, places, X.indptr), shape=(X.shape[0], len(columns)))


def united(some: Array, others: Array) -> tuple[Array, Array, Array]:
    """Two sorted sets of columns as one, and the places of each set in it."""
    both = some if np.array_equal(some, others) else np.union1d(some, others)
    return both, np.searchsorted(both, some), np.searchsorted(both, others)


@dataclass(frozen=True)
class Moments:
    """For each column, over its values that are not gaps."""

    count: Array
    mean: Array
    squares: Array  # sum((x - mean)^2)
    low: Array
    high: Array

    @classmethod
    def of(cls, X: Block) -> "Moments":
        if sparse.issparse(X):
            return cls._of_sparse(X)
        none = cls.constant(np.zeros(X.shape[1]), np.zeros(X.shape[1]))
        return reduce(cls.merge, (cls._of_dense(X[rows]) for rows in slabs(X)), none)

    @classmethod
    def constant(cls, count: Array, value: Array) -> "Moments":
        """Of `count` times `value`."""
        ends = np.where(count > 0, value, np.inf), np.where(count > 0, value, -np.inf)
        return cls(count, np.where(count > 0, value, 0.0), np.zeros(len(count)), *ends)

    @classmethod
    def _of_dense(cls, X: Array) -> "Moments":
        X = X.astype(np.float64)
        low, high = np.fmin.reduce(X, initial=np.inf), np.fmax.reduce(X, initial=-np.inf)
        gaps = np.isnan(X)
        count = (len(X) - gaps.sum(axis=0)).astype(np.float64)
        X[gaps] = 0
        mean = X.sum(axis=0) / np.maximum(count, 1)
        X -= mean
        X[gaps] = 0
        return cls(count, mean, np.einsum("ij,ij->j", X, X), low, high)

    @classmethod
    def _of_sparse(cls, X: Block) -> "Moments":
        rows, width = X.shape
        known = ~np.isnan(X.data)
        columns, values = X.indices[known], X.data[known].astype(np.float64)
        count = np.bincount(columns, minlength=width).astype(np.float64)
        mean = np.bincount(columns, values, width) / np.maximum(count, 1)
        squares = np.bincount(columns, (values - mean[columns]) ** 2, width)
        low, high = np.full(width, np.inf), np.full(width, -np.inf)
        np.minimum.at(low, columns, values)
        np.maximum.at(high, columns, values)
        zeros = cls.constant(rows - np.bincount(X.indices, minlength=width), np.zeros(width))
        return cls(count, mean, squares, low, high).merge(zeros)

    def merge(self, other: "Moments") -> "Moments":
        """Chan's update, which loses nothing to a large common offset."""
        count, step = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        squares = self.squares + other.squares + (step * self.count) * (step * share)
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(count, self.mean + step * share, squares, *ends)

    def among_zeros(self, places: Array, width: int, rows: int) -> "Moments":
        """At these places among `width` columns, the others of which hold `rows` zeros."""
        if len(places) == width:
            return self
        wider = Moments.constant(np.full(width, float(rows)), np.zeros(width))
        for field in fields(self):
            getattr(wider, field.name)[places] = getattr(self, field.name)
        return wider

    @property
    def deviation(self) -> Array:
        """Exactly zero for a constant column, whatever rounding left in `squares`."""
        return np.where(self.high > self.low, np.sqrt(self.squares / np.maximum(self.count, 1)), 0)


@dataclass(frozen=True)
class Reservoir:
    """The `size` rows whose numbers have the lowest hashes: the same however they are chunked."""

    size: int
    hashes: Array
    X: Block

    @classmethod
    def of(cls, X: Block, numbers: Array) -> "Reservoir":
        dense_size = int(np.clip(SAMPLE_VALUES // X.shape[1], *SAMPLE_ROWS))
        return cls._lowest(
            SPARSE_SAMPLE_ROWS if sparse.issparse(X) else dense_size, _hash(numbers), X
        )

    @classmethod
    def _lowest(cls, size: int, hashes: Array, X: Block) -> "Reservoir":
        if len(hashes) <= size:
            return cls(size, hashes, X)
        kept = np.argpartition(hashes, size)[:size]
        return cls(size, hashes[kept], X[kept])

    def merge(self, other: "Reservoir") -> "Reservoir":
        both = [self.X, other.X]
        X = sparse.vstack(both, format="csr") if sparse.issparse(self.X) else np.vstack(both)
        return self._lowest(self.size, np.concatenate([self.hashes, other.hashes]), X)

    def medians(self) -> Array:
        """NaN for a column that has only gaps here."""
        rows, width = self.X.shape
        medians, (columns, X) = np.zeros(width), occupied(self.X)
        if sparse.issparse(X):  # a column that is mostly zeros has the median zero
            full = np.flatnonzero(2 * np.bincount(X.indices, minlength=len(columns)) >= rows)
            columns, X = columns[full], X[:, full].toarray()
        ordered = np.sort(X, axis=0)  # gaps come last
        count, each = rows - np.isnan(X).sum(axis=0), np.arange(len(columns))
        low, high = ordered[(count - 1) // 2, each], ordered[count // 2, each]
        medians[columns] = low.astype(np.float64) / 2 + high.astype(np.float64) / 2
        return medians


def _hash(numbers: Array) -> Array:
    """SplitMix64: one to one, so that no two rows tie."""
    z = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@dataclass(frozen=True)
class ColumnStatistics:
    rows: int
    columns: Array  # those that `moments` is of: the others hold only zeros
    moments: Moments
    sample: Reservoir | None
    tallies: dict[int, Array]  # for each column of categories, how often each one occurs

    def merge(self, other: "ColumnStatistics") -> "ColumnStatistics":
        columns, ours, theirs = united(self.columns, other.columns)
        moments = self.moments.among_zeros(ours, len(columns), self.rows)
        return ColumnStatistics(
            self.rows + other.rows,
            columns,
            moments.merge(other.moments.among_zeros(theirs, len(columns), other.rows)),
            self.sample and other.sample and self.sample.merge(other.sample),
            {at: tally + other.tallies[at] for at, tally in self.tallies.items()},
        )
