"""Whether rows that should be held out were trained on. The support vectors give that away."""

from dataclasses import dataclass, field

import numpy as np

from dsvm.arrays import Array, Block
from dsvm.model.fitted import Model
from dsvm.model.hashes import mixed, row_hashes
from dsvm.model.validation import Recalibration
from dsvm.source import Chunk

_CHANCE = 0.02  # of the support vectors may come again in new rows, even if none has a twin
_IN_PLACE = 0.9
_WITNESSES = 100


def hashes_of(model: Model, chunk: Chunk) -> Array:
    return _hashes(model.preparation.apply(chunk, predicting=True).X)


def _hashes(X: Block) -> Array:
    with np.errstate(over="ignore"):
        return row_hashes(X.astype(np.float32))


@dataclass
class Overlap:
    support: Array
    vectors: Array  # the hash of each support vector
    found: Array
    in_place: int = 0  # those that have the row number that they had in training
    rows: int = 0

    @classmethod
    def of(cls, model: Model) -> "Overlap":
        segments = model.vectors.segments() if model.vectors else ()
        hashes = np.concatenate([np.empty(0, np.uint64), *(_hashes(it) for _, it in segments)])
        return cls(model.solution.support[: len(hashes)], hashes, np.zeros(len(hashes), bool))

    @classmethod
    def of_recalibration(cls, model: Model) -> "Overlap":
        """With the rows that it kept in place of the support vectors."""
        kept = model.recalibration or Recalibration(None, (), ())
        rows, hashes = np.array(kept.rows, np.int64), np.array(kept.hashes, np.uint64)
        return cls(rows, hashes, np.zeros(len(rows), bool))

    def add(self, hashes: Array) -> None:
        """Of the next rows."""
        inside = slice(*np.searchsorted(self.support, [self.rows, self.rows + len(hashes)]))
        self.in_place += int(
            (hashes[self.support[inside] - self.rows] == self.vectors[inside]).sum()
        )
        self.found |= np.isin(self.vectors, hashes)
        self.rows += len(hashes)

    @property
    def shared(self) -> int:
        """Support vectors among the rows; 0 if rows that repeat anyway would explain them."""
        if not len(self.vectors):
            return 0
        counts = np.unique(self.vectors, return_counts=True)[1]
        twins = 1 - (counts == 1).sum() / len(self.vectors)
        chance = _CHANCE + 2 * twins
        telling = self.found.mean() > chance or self.in_place >= _IN_PLACE * len(self.vectors)
        return int(self.found.sum()) * bool(telling)


@dataclass
class Witnesses:
    """Draws the rows that a `Recalibration` keeps."""

    rows: Array = field(default_factory=lambda: np.empty(0, np.int64))
    hashes: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    seen: int = 0

    def add(self, hashes: Array) -> None:
        """Of the next rows."""
        rows = np.r_[self.rows, self.seen + np.arange(len(hashes))]
        every, self.seen = np.r_[self.hashes, hashes], self.seen + len(hashes)
        kept = np.sort(np.argsort(mixed(every), kind="stable")[:_WITNESSES])
        self.rows, self.hashes = rows[kept], every[kept]
