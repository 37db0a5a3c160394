"""Least squares on the exact model's values: which vectors to take, and their coefficients."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.linalg.blas import dsyrk

from dsvm.arrays import Array
from dsvm.kernels.functions import Kernel
from dsvm.kernels.products import matrix
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads

BLOCK_ROWS = 512  # whose kernel values are held at once
_RIDGES = 10.0 ** np.arange(-12, 0, 2)  # relative to the mean of the Gram matrix's diagonal
_SPANNED = 1e-10  # a candidate with less of its squared length left adds only rounding


@dataclass(frozen=True)
class Examples:
    """Prepared rows, and the values of K beta to be imitated there."""

    kernel: Kernel
    rows: Rows
    values: Array  # rows x problems
    threads: Threads

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> "Examples":
        return Examples(self.kernel, self.rows[which], self.values[which], self.threads)

    def design(self, vectors: Rows, dtype: Any = np.float64) -> Array:
        """K, vectors x rows."""
        return matrix(self.kernel, self.rows, vectors, dtype, self.threads)[:, : len(self)]

    def designs(self, vectors: Rows) -> Iterator[tuple[Array, Array]]:
        """K and the values, for one block of rows after another."""
        for start in range(0, len(self), BLOCK_ROWS):
            block = self[start : start + BLOCK_ROWS]
            yield block.design(vectors), block.values

    def normal_equations(self, vectors: Rows) -> tuple[Array, Array]:
        """The lower triangle of K K' (vectors x vectors), and K values (vectors x problems)."""
        gram = np.zeros((len(vectors), len(vectors)))
        moments = np.zeros((len(vectors), self.values.shape[1]))
        for K, values in self.designs(vectors):
            dsyrk(1, K.T, 1, gram.T, trans=True, overwrite_c=True)
            moments += K @ values
            del K  # before the next is made
        if not np.isfinite(gram.diagonal()).all():
            raise self.kernel.overflow()
        return gram, moments

    def errors(self, vectors: Rows, solutions: list[Array]) -> Array:
        """|K' coefficients - values|^2 of each."""
        errors = np.zeros(len(solutions))
        for K, values in self.designs(vectors):
            errors += [np.square(K.T @ coefficients - values).sum() for coefficients in solutions]
        return errors


def ridge_solution(gram: Array, moments: Array, ridge: float) -> Array:
    """(gram + ridge mean(diagonal) I)^-1 moments, from the lower triangle."""
    lifted = gram.copy()
    lifted.flat[:: len(gram) + 1] += ridge * (gram.diagonal().mean(dtype=np.float64) or 1)
    factor = cho_factor(lifted.T, overwrite_a=True, check_finite=False)
    return cho_solve(factor, moments, check_finite=False)


def coefficients_of(vectors: Rows, fitting: Examples, checking: Examples) -> tuple[Array, float]:
    """Vectors x problems, and their error on `checking`, whose rows choose the ridge."""
    gram, moments = fitting.normal_equations(vectors)
    solutions = []
    for ridge in _RIDGES:
        with suppress(LinAlgError):  # too little to outweigh the rounding
            solutions.append(ridge_solution(gram, moments, ridge))
    errors = checking.errors(vectors, solutions)
    return solutions[errors.argmin()], errors.min()


def forward_selection(gram: Array, moments: Array, count: int) -> Array:
    """At most `count` candidates, each the one that then lowers the squared error most.

    The arguments are the normal equations of all candidates; of `gram`, the lower triangle. This
    is a Cholesky factorisation that pivots on the gain |k . residual|^2 / |k|^2, where k is what
    the chosen candidates leave of a candidate's column.
    """
    moments, lengths = moments.copy(), gram.diagonal().copy()
    least = _SPANNED * np.maximum(lengths, _SPANNED * lengths.max())
    factor, chosen = np.empty((count, len(gram))), []
    for step in range(count):
        (left,) = np.nonzero(lengths > least)
        if not len(left):
            break
        best = left[(np.square(moments[left]).sum(axis=1) / lengths[left]).argmax()]
        length = np.sqrt(lengths[best])
        products = np.concatenate([gram[best, :best], gram[best:, best]])
        factor[step] = (products - factor[:step, best] @ factor[:step]) / length
        moments -= np.outer(factor[step], moments[best] / length)
        lengths -= factor[step] ** 2
        lengths[best] = 0
        chosen.append(best)
    return np.sort(chosen or [0])
