"""Choosing vectors one by one: forward selection, or orthogonal least squares."""

import numpy as np

from dsvm.arrays import Array

_SPANNED = 1e-10  # a candidate with less of its squared length left adds only rounding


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
