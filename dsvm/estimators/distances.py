"""The usual L1 distance between two rows, from a sample that depends on their values alone."""

from dataclasses import dataclass

import numpy as np

from dsvm.arrays import Array, Block
from dsvm.model.hashes import mixed, row_hashes
from dsvm.model.statistics import SAMPLE_VALUES
from dsvm.model.vectors import joined

_ROWS = 8, 1000  # the fewest and the most; the latter give the mean to a few percent


@dataclass(frozen=True)
class Distances:
    """The different rows with the lowest hashes, in that order."""

    hashes: Array
    rows: Block

    @classmethod
    def of(cls, X: Block) -> "Distances":
        return cls(mixed(row_hashes(X)), X)._cut()

    def merge(self, other: "Distances") -> "Distances":
        return Distances(np.r_[self.hashes, other.hashes], joined([self.rows, other.rows]))._cut()

    def _cut(self) -> "Distances":
        dense = isinstance(self.rows, np.ndarray)
        most = np.clip(SAMPLE_VALUES // self.rows.shape[1], *_ROWS) if dense else _ROWS[1]
        kept = np.unique(self.hashes, return_index=True)[1][:most]
        return Distances(self.hashes[kept], self.rows[kept])

    @property
    def mean(self) -> float:
        """Of each row and the next."""
        rows = self.rows.astype(np.float64)
        return float(abs(rows[1:] - rows[:-1]).sum()) / max(1, len(self.hashes) - 1)
