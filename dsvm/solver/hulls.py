"""Whether a hard margin can exist: it cannot if the classes' convex hulls meet."""

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import InputError

_TOUCHING = 1e-13  # a squared distance, relative to the largest K_ii, that is only rounding
_MOST_RANK = 400  # the test costs rows x rank^2; hulls of a higher rank meet only in equal rows


def require_separable(gram: Array, signs: Array) -> None:
    """Raise if the hulls of the rows with each sign meet, in the space of this float64 kernel."""
    from scipy.linalg import lapack
    from scipy.optimize import nnls

    diagonal = np.diagonal(gram)
    scale = max(diagonal.max(), 1e-300)
    plus, minus = np.flatnonzero(signs > 0), np.flatnonzero(signs < 0)
    if not len(plus) or not len(minus):
        return
    distance = (diagonal[plus, None] + diagonal[minus] - 2 * gram[np.ix_(plus, minus)]).min()
    factor, pivots, rank, _ = lapack.dpstrf(gram / scale, tol=_TOUCHING / 100)
    if rank <= _MOST_RANK and distance > _TOUCHING * scale:
        # The nearest points: the least |sum_i a_i t_i x_i| with a >= 0 and each class's sum 1.
        points = np.triu(factor[:rank])[:, np.argsort(pivots)] * signs
        system = np.vstack([points, signs > 0, signs < 0])
        weights, _ = nnls(system, np.r_[np.zeros(rank), 1, 1], maxiter=50 * len(signs))
        beta = np.where(signs > 0, weights / weights[plus].sum(), -weights / weights[minus].sum())
        distance = np.sum(beta * np.sum(gram * beta, axis=1)) / 4
    if distance <= _TOUCHING * scale:
        raise InputError(
            "The classes are not separable with this kernel, so no hard margin (C=inf) exists: "
            "they overlap, or equal rows have different labels. Use a finite C, such as C=1000."
        )
