"""Decision values of any number of rows in a few bins, from which Platt's sigmoids are fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.model.curves import ordered_bits
from dsvm.model.probabilities import fit_sigmoid

_MOST_BINS = 2048  # of one problem
_KEY_BITS = 61  # of a value's 64. With one for its side, they stay within SciPy's indices.


@dataclass(frozen=True)
class Histograms:
    """One for each problem. A bin holds the values of one side that agree but for their last bits.

    As many bits are dropped as it takes, so the bins follow the values' offset and scale, and do
    not depend on the order in which histograms are merged.
    """

    sums: Any  # CSR, problems x bins: of the weights, and as the imaginary part of weight x value
    dropped: Array  # bits, for each problem

    @classmethod
    def of(cls, values: Array, sides: Array, weight: Array) -> "Histograms":
        """All are rows x problems. A side is +1 or -1, or 0 for a row that takes no part."""
        row, problem = np.nonzero(weight := weight * np.abs(sides))
        values, count = values[row, problem], sides.shape[1]
        keys = (ordered_bits(values) >> (64 - _KEY_BITS)) + 2 ** (_KEY_BITS - 1)
        places = problem, 2 * keys + (sides[row, problem] > 0)
        sums = weight[row, problem] * (1 + 1j * values)
        table = sparse.csr_array((sums, places), shape=(count, 2 ** (_KEY_BITS + 1)))
        return cls(table, np.zeros(count, np.int64))._tidied()

    def merge(self, other: "Histograms") -> "Histograms":
        dropped = np.maximum(self.dropped, other.dropped)
        return Histograms(self._without(dropped) + other._without(dropped), dropped)._tidied()

    def sigmoids(self, scale: float) -> Array:
        """Problems x 2: see `fit_sigmoid`. `scale` turns weights into counts of rows."""
        sums, bins = (np.split(it, self.sums.indptr[1:-1]) for it in (self.sums.data, self._bins))
        return np.array(
            [
                fit_sigmoid(it.imag / it.real, own % 2 == 1, scale * it.real)
                for it, own in zip(sums, bins, strict=True)
            ]
        )

    @property
    def _bins(self) -> Array:
        return self.sums.indices.astype(np.int64, copy=False)

    def _without(self, dropped: Array) -> Any:
        if np.array_equal(dropped, self.dropped):
            return self.sums
        last = (((1 << dropped) - 1) << 1).repeat(np.diff(self.sums.indptr))
        parts = self.sums.data.copy(), self._bins & ~last, self.sums.indptr.copy()
        sums = sparse.csr_array(parts, shape=self.sums.shape)
        sums.sum_duplicates()
        return sums

    def _tidied(self) -> "Histograms":
        found = self
        while (crowded := np.diff(found.sums.indptr) > _MOST_BINS).any():
            found = Histograms(found._without(found.dropped + crowded), found.dropped + crowded)
        return found
