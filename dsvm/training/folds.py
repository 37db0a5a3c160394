"""Stratified folds that need no memory for each row, and do not depend on the chunks."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dsvm.arrays import Array
from dsvm.model.hashes import mixed
from dsvm.source import Chunk, Fold
from dsvm.training.labeller import Labeller

_DEALT = 250  # rows of each class; chance spreads any more evenly enough


@dataclass(frozen=True)
class Folds:
    """A `Split` into `count + 1` subsets.

    Each class's first rows, in the order of a hash, are dealt to the folds in turn; the hash places
    the rest. The last subset, which every fold trains on, takes a class's only row.
    """

    count: int
    seed: int
    numbers: Array  # of the rows that were dealt, sorted
    dealt: Array

    @classmethod
    def stratified(cls, fold: Fold, labeller: Labeller, count: int, seed: int = 0) -> "Folds":
        numbers, kinds = fold(partial(_first_rows, labeller, seed), partial(merge_first, seed))
        dealt = np.where(np.bincount(kinds)[kinds] == 1, count, np.arange(len(kinds)) % count)
        order = np.argsort(numbers)
        return cls(count, seed, numbers[order], dealt[order])

    @property
    def subsets(self) -> int:
        return self.count + 1

    @property
    def keep(self) -> Array:
        """Folds x subsets: what each fold's model trains on."""
        return ~np.eye(self.count, self.subsets, dtype=bool)

    def __call__(self, chunk: Chunk) -> Array:
        start, stop = chunk.start, chunk.start + chunk.X.shape[0]
        subsets = (hashes(np.arange(start, stop), self.seed) % np.uint64(self.count)).astype(
            np.intp
        )
        inside = slice(*np.searchsorted(self.numbers, [start, stop]))
        subsets[self.numbers[inside] - start] = self.dealt[inside]
        return subsets


def hashes(numbers: Array, seed: int) -> Array:
    return mixed(mixed(numbers + 1) + np.uint64(seed))


def _first_rows(labeller: Labeller, seed: int, chunk: Chunk) -> Array:
    rows = labeller(chunk)
    used = np.flatnonzero(labeller.subsets_of(rows) >= 0)
    return first_of(seed, np.array([chunk.start + used, labeller.strata(rows)[used]]))


def merge_first(seed: int, some: Array, others: Array) -> Array:
    return first_of(seed, np.hstack([some, others]))


def first_of(seed: int, rows: Array) -> Array:
    """Of 2 x rows (numbers, classes), each class's first, sorted by class and then by hash."""
    rows = rows[:, np.lexsort((hashes(rows[0], seed), rows[1]))]
    ranks = np.arange(rows.shape[1]) - np.searchsorted(rows[1], rows[1])
    return rows[:, ranks < _DEALT]
