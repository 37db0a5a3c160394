"""How the columns' values are spread: for a row's leverage, and to bound a linear function."""

from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import jit
from dsvm.kernels.rows import Flat, Rows, span
from dsvm.solver.problem import LabelledRows


class Spread(NamedTuple):
    """Of the rows that have weight. The arrays have a value for each column."""

    rows: Array  # one number
    sums: Array
    squares: Array
    low: Array
    high: Array

    @staticmethod
    def of(held: LabelledRows) -> "Spread":
        rows, width = held.rows, held.rows.width
        index = rows.index[np.atleast_2d(held.labels.weight).any(axis=0)]
        end = np.full(width, 0.0 if rows.sparse else np.inf)
        spread = Spread(np.array([float(len(index))]), np.zeros(width), np.zeros(width), end, -end)
        _add_rows(rows.flat, index, spread)
        return spread

    def merge(self, other: "Spread") -> "Spread":
        count, sums, squares = map(np.add, self[:3], other[:3])
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Spread(count, sums, squares, *ends)

    @property
    def mean(self) -> Array:
        return self.sums / max(1, self.rows[0])

    @property
    def mean_square(self) -> float:
        """Of a row's length."""
        return float(self.squares.sum() / max(1, self.rows[0]))

    def leverages(self, rows: Rows) -> Array:
        """1 + sum((x - mean)^2 / variance). It is high for a row of a rare category."""
        mean, count = self.mean, max(1, self.rows[0])
        variance = np.maximum(self.squares / count - mean**2, 1e-12 * mean**2)
        varies = (self.high > self.low) & (variance > 1e-300)
        precision = varies / np.where(varies, variance, 1)
        out = np.empty(len(rows))
        _leverages(rows.flat, rows.index, 2 * mean, precision, mean**2 @ precision, out)
        return out

    def span(self, normal: Array) -> float:
        """How much normal.x can differ between two rows."""
        return float(np.abs(normal) @ (self.high - self.low).clip(0))

    def reach(self, plane: Array) -> float:
        """What |plane.(x, 1)| cannot pass."""
        middle = (self.low + self.high) / 2 if self.rows[0] else self.mean
        return abs(plane[:-1] @ middle + plane[-1]) + self.span(plane[:-1]) / 2


@jit
def _add_rows(block: Flat, index: Array, spread: Spread) -> None:
    _, sums, squares, low, high = spread
    for row in index:
        start, stop = span(block, row)
        for k in range(np.uint64(stop - start)):
            at = np.uint64(start) + k
            column = np.uint64(block.columns[at]) if len(block.starts) else k
            value = np.float64(block.values[at])
            sums[column] += value
            squares[column] += value * value
            low[column] = value if value < low[column] else low[column]
            high[column] = value if value > high[column] else high[column]


@jit
def _leverages(
    block: Flat, index: Array, twice: Array, precision: Array, of_zeros: float, out: Array
) -> None:
    for i in range(len(index)):
        start, stop = span(block, index[i])
        total = of_zeros
        for k in range(np.uint64(stop - start)):
            at = np.uint64(start) + k
            column = np.uint64(block.columns[at]) if len(block.starts) else k
            total += block.values[at] * (block.values[at] - twice[column]) * precision[column]
        out[i] = 1 + max(total, 0.0)
