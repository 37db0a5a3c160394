"""A model's multipliers, arranged as LIBSVM and scikit-learn arrange them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.model.classes import pairs
from dsvm.model.fitted import Model


@dataclass(frozen=True)
class Layout:
    """With two classes or one-vs-one, support vectors come class by class; else in row order."""

    order: Array  # the place of each in `model.solution.support`
    counts: Array  # of each class; under one-vs-rest, of each class's problem
    coefficients: Any  # CSR: problems x vectors, or under one-vs-one (classes - 1) x vectors
    intercepts: Array  # one for each problem


def layout_of(model: Model, for_libsvm: bool = False) -> Layout:
    """Signs are scikit-learn's: with two classes the second is positive, in a pair the first.

    The vectors of a compressed one-vs-one model belong to no class. They are laid out as under
    one-vs-rest; but `for_libsvm`, a vector comes once for each class on whose side it counts.
    """
    beta = model.solution.beta.tocoo()
    problem, vector, count = beta.row, beta.col, beta.shape[1]
    values, intercepts = beta.data / model.divisors[problem], model.intercepts
    shared = model.compression and model.scheme == "ovo" and not for_libsvm
    if model.classes is None or model.scheme == "ovr" or shared:
        table = sparse.csr_array((values, (problem, vector)), shape=beta.shape)
        return Layout(np.arange(count), np.diff(table.indptr), table, intercepts)
    classes = len(model.classes)
    plus, minus = pairs(classes)[:: -1 if classes == 2 else 1]
    own = np.where(values > 0, plus[problem], minus[problem])
    other = plus[problem] + minus[problem] - own
    unused = np.setdiff1d(np.arange(count), vector)  # they go with the first class
    entries, columns = np.unique(np.append(own * count + vector, unused), return_inverse=True)
    kinds, order = np.divmod(entries, max(count, 1))
    places = other - (other > own), columns[: len(vector)]
    table = sparse.csr_array((values, places), shape=(classes - 1, len(order)))
    return Layout(order, np.bincount(kinds, minlength=classes), table, intercepts)
