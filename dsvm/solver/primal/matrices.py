"""Weighted sums of the rows' outer products, and linear systems in them.

They are positive semidefinite but for rounding, and only their lower triangles are read.
"""

from functools import partial

import numpy as np
from scipy.linalg import lapack

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.rows import Flat, Rows, add_row, span

SLAB_ROWS = 1024  # that are copied at a time
_ROUGH_WORK = 2e9  # multiply-adds: a twentieth of a second


def ridge(size: int) -> Array:
    """The Hessian of |w|^2 / 2, in w and w0."""
    return np.diag(np.r_[np.ones(size - 1), 0])


def solve(matrix: Array, vector: Array) -> Array:
    scale, factor = _factored(matrix)
    return scale * lapack.dpotrs(factor, scale * vector)[0]


def drawn(matrix: Array, count: int, random: np.random.Generator) -> Array:
    """So many lines of normal numbers, whose covariance is the matrix's inverse."""
    scale, factor = _factored(matrix)
    return scale * lapack.dtrtrs(factor, random.standard_normal((len(matrix), count)))[0].T


def _factored(matrix: Array) -> tuple[Array, Array]:
    """The scale that makes its diagonal 1, and then its upper Cholesky factor."""
    scale = 1 / np.sqrt(np.where(np.diagonal(matrix) > 0, np.diagonal(matrix), 1))
    for shift in 10.0 ** np.arange(-15, 4):
        system = matrix * scale * scale[:, None]
        system.flat[:: len(system) + 1] += shift
        factor, failed = lapack.dpotrf(system.T, overwrite_a=True)
        if not failed:
            break
    return scale, factor


def squares(rows: Rows, weights: Array, mean: Array) -> Array:
    """sum(weight (x - mean, 1) (x - mean, 1)')"""
    places, total = np.flatnonzero(weights), np.zeros((rows.width + 1, rows.width + 1))
    if rows.sparse:
        _add_squares(rows.flat, rows.index[places], weights[places], total)
        total[:-1, -1] = total[-1, :-1]
        total[:, :-1] -= np.outer(total[:, -1], mean)
        total[:-1] -= np.outer(mean, total[-1])
        return total
    for start in range(0, len(places), SLAB_ROWS):
        some = places[start : start + SLAB_ROWS]
        slab = np.ones((len(some), rows.width + 1))
        np.subtract(rows[some].block(), mean, out=slab[:, :-1])
        slab *= np.sqrt(weights[some, None])
        total += slab.T @ slab
    return total


def rough_squares(rows: Rows, weights: Array, mean: Array) -> Array:
    """`squares`, from every few rows where they are wide."""
    step = 1 + int(len(rows) * rows.mean_length**2 / _ROUGH_WORK)
    return squares(rows[::step], step * weights[::step], mean)


class RunningSquares:
    """`squares` for weights of which few change at a time."""

    def __init__(self, rows: Rows, mean: Array) -> None:
        self._of = partial(squares, rows, mean=mean)
        self._weights, self._churn = np.zeros(len(rows)), 0.0
        self._total = self._of(self._weights)

    def __call__(self, weights: Array) -> Array:
        change, self._weights = weights - self._weights, weights
        self._churn += np.abs(change).sum()
        if self._churn >= weights.sum():  # afresh, before rounding has built up
            self._total, self._churn = self._of(weights), 0.0
        else:
            self._total += self._of(change.clip(0)) - self._of(-change.clip(max=0))
        return self._total


@jit
def _add_squares(block: Flat, index: Array, weights: Array, total: Array) -> None:
    for i in range(len(index)):
        add_square(block, index[i], weights[i], total)


@inner
def add_square(block: Flat, row: int, factor: float, matrix: Array) -> None:
    """Add factor (x, 1) (x, 1)', but for the part of its last column above the diagonal."""
    start, stop = span(block, row)
    for at in range(start, stop):
        if block.values[at] != 0:
            column = block.columns[at] if len(block.starts) else at - start
            add_row(block, row, factor * block.values[at], matrix[column])
    add_row(block, row, factor, matrix[block.width])
    matrix[block.width, block.width] += factor
