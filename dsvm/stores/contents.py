"""What some rows of a store hold, in a few figures that do not depend on how they were cut."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.columns.labels import unlabelled
from dsvm.columns.schema import Schema
from dsvm.columns.statistics import slabs
from dsvm.model.hashes import MODULUS, column_factors, mixed, row_hashes
from dsvm.source import Chunk


@dataclass
class Contents:
    digest: int = 0  # the sum of the rows' hashes. It is stored, so those must never change.
    codes: dict[int, Counter[int]] = field(default_factory=dict)  # in each column of categories
    blank: frozenset[int] | None = None  # the columns with only gaps; None without any row

    @classmethod
    def of(cls, chunk: Chunk, schema: Schema | None) -> "Contents":
        X = chunk.X
        hashes = row_hashes(X) if sparse.issparse(X) else _of_rows(X)
        for given in (chunk.y, chunk.weight, *map(chunk.aside.get, sorted(chunk.aside))):
            for values in () if given is None else given.T if given.ndim > 1 else [given]:
                hashes = mixed(hashes) + _of_values(values)
        found = cls(int(mixed(hashes + np.uint64(1)).sum(dtype=np.uint64)))
        if schema is None or not schema.columns or not X.shape[0] or sparse.issparse(X):
            return found
        for at, column in enumerate(schema.columns):
            if column.kind == "category":
                counts = np.bincount(X[X[:, at] >= 0, at].astype(np.intp))
                found.codes[at] = +Counter(dict(enumerate(counts.tolist())))
        doubtful = np.flatnonzero(np.isnan(X[0]))
        found.blank = frozenset(doubtful[np.isnan(X[:, doubtful]).all(axis=0)].tolist())
        return found

    @classmethod
    def joined(cls, parts: Iterable["Contents"]) -> "Contents":
        total = cls()
        for part in parts:
            total.digest = (total.digest + part.digest) % MODULUS
            for at, counts in part.codes.items():
                total.codes.setdefault(at, Counter()).update(counts)
            if part.blank is not None:
                total.blank = part.blank if total.blank is None else total.blank & part.blank
        return total


def as_runs(numbers: Iterable[int]) -> list[int]:
    """The start and the end of each run of consecutive ones."""
    present = set(numbers)
    return sorted(present ^ {it + 1 for it in present})


def from_runs(ends: list[Any]) -> list[int]:
    return [it for run in zip(ends[::2], ends[1::2], strict=True) for it in range(*run)]


def _of_rows(X: Block) -> Array:
    """Several times as fast as `row_hashes`, since every ingested value comes here."""
    factors, sums = column_factors(np.arange(X.shape[1])), [np.empty(0, np.uint64)]
    for rows in slabs(X):
        bits = np.add(X[rows], 0.0, dtype=np.float64).view(np.uint64)
        bits ^= bits >> np.uint64(32)
        sums.append(bits @ factors)
    return np.concatenate(sums)


def _of_values(column: Array) -> Array:
    """A part's type depends on its other values, so 1 counts as 1.0 does."""
    from pandas.util import hash_array

    gaps, values = unlabelled(column), np.ma.getdata(column)
    if values.dtype.kind in "OUST":
        hashes = hash_array(values.astype(object), categorize=False)
    elif values.dtype.kind == "f":
        whole = (values == np.rint(values)) & (np.abs(values) < 2.0**63)
        exact = values.astype(np.float64)
        hashes = np.where(whole, np.where(whole, exact, 0).astype(np.int64), exact.view(np.int64))
    else:
        hashes = values.astype(np.int64)
    return np.where(gaps, np.uint64(1), mixed(hashes.astype(np.uint64) + np.uint64(2)))
