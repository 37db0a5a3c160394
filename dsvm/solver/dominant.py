"""Columns that outweigh all others together, which coordinate descent treats like the intercept.

Let v be what the steps so far add to the weight of one. A row's slope sees only
settled + share (v - settled) in its place, and after each sweep `settled` moves there: an augmented
Lagrangian, whose fixed point is the true optimum. So a step is as long as without that column.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.kernels.jit import inner
from dsvm.kernels.rows import Rows
from dsvm.solver.subproblem import SubProblem

_MOST_COLUMNS = 8
_SAMPLE = 500  # rows
_CLIPPINGS = 6


class Apart(NamedTuple):
    """The columns are turned to their principal axes, since they often measure much the same."""

    columns: Array
    means: Array
    axes: Array  # columns x axes
    values: Array  # rows x axes, about the mean
    shares: Array  # of each axis, as is the next
    settled: Array

    @staticmethod
    def of(rows: Rows, mean: Array) -> "Apart":
        """The caller sets the shares."""
        columns = _dominant(rows.sample(_SAMPLE), mean)
        values = np.empty((len(rows), len(columns)))
        for at, column in enumerate(columns):
            values[:, at] = rows.project(np.eye(1, rows.width, column))[0] - mean[column]
        axes, zeros = np.ascontiguousarray(np.linalg.eigh(values.T @ values)[1]), 0 * mean[columns]
        return Apart(columns, mean[columns], axes, values @ axes, zeros + 1, zeros)

    def caught_up(self, start: SubProblem, beta: Array) -> Array:
        """Free multipliers move a little, so that v is what the slopes saw, and the sum is kept."""
        if not len(self.columns):
            return beta
        scales = np.r_[1 / np.maximum(self.values.std(axis=0), 1), 1]
        lines = np.c_[self.values, np.ones(len(beta))] * scales
        aim = np.r_[self.settled, 0] * scales + start.beta @ lines
        low, high = np.where(beta > 0, 0, start.low), np.where(beta < 0, 0, start.high)
        for _ in range(_CLIPPINGS):
            room = np.minimum(beta - low, high - beta) * (beta != 0)
            tilt = np.linalg.lstsq((lines.T * room) @ lines, aim - beta @ lines)[0]
            beta = np.clip(beta + room * (lines @ tilt), low, high)
        return beta


@inner
def lag(apart: Apart, axis: int, u: Array, s: float) -> float:
    """v - settled, where the steps' sum is s, and u is what they add to w."""
    v = 0.0
    for j in range(len(apart.columns)):
        v += apart.axes[j, axis] * (u[apart.columns[j]] - s * apart.means[j])
    return v - apart.settled[axis]


def _dominant(rows: Rows, mean: Array) -> Array:
    """Each has a higher variance than all that are not among them have together."""
    block = rows.block()
    if sparse.issparse(block):
        columns, places = np.unique(block.indices, return_inverse=True)
        squares = np.bincount(places, np.square(block.data, dtype=np.float64))
        sums = np.bincount(places, block.data)
        variances = squares - 2 * mean[columns] * sums + len(rows) * mean[columns] ** 2
    else:
        columns, variances = np.arange(rows.width), np.var(block, axis=0, dtype=np.float64)
    order = np.argsort(-variances)[:_MOST_COLUMNS]
    rest = variances.sum() - np.cumsum(variances[order])
    count = 1 + np.flatnonzero((variances[order] > rest) & (rest > 0)).max(initial=-1)
    return columns[order[:count]].astype(np.int64)
