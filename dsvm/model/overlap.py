"""Whether rows that should be held out were trained on. The support vectors give that away."""

from dataclasses import dataclass

import numpy as np

from dsvm.arrays import Array, Block
from dsvm.model.fitted import Model
from dsvm.model.hashes import row_hashes
from dsvm.source import Chunk

_CHANCE = 0.02  # of the support vectors may come again in new rows, even if none has a twin
_IN_PLACE = 0.9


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
