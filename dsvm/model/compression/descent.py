"""Moving vectors off the training rows, by gradient steps on the squared error.

Each step takes a fresh batch and solves for its best coefficients, so that the gradient is that of
the error which remains after least squares (variable projection). The steps are Adam's, with one
scale for each vector. All of it is float32: it only steers, and the final fit is float64.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import LinAlgError

from dsvm.arrays import Array
from dsvm.kernels.functions import OF_COUNTS, Kernel
from dsvm.kernels.jit import jit
from dsvm.kernels.rows import Rows
from dsvm.model.compression.least_squares import Examples, ridge_solution

_STEPS = 80  # 40 leave a fifth more error, and 120 a tenth less
_RATE = 0.4  # of the kernel's width; from 0.2 to 0.6 the results differ little
_MOMENTUM, _MEMORY = 0.7, 0.9
_LEAST_RIDGE = 1e-6  # it rises until it outweighs the rounding
_TINY = 1e-12  # of the largest kernel value; the products of smaller ones are slow subnormals
_DENSE_WIDTH = 512  # a moved vector is dense, which would defeat the purpose for wider sparse ones


def can_move(kernel: Kernel, vectors: Rows) -> bool:
    sloped = kernel.compiled and kernel.name not in OF_COUNTS  # a step may leave their domain
    sloped = sloped and (kernel.name != "poly" or kernel.degree > 0)
    return sloped and kernel.gamma > 0 and (not vectors.sparse or vectors.width <= _DENSE_WIDTH)


def batch_size(vectors: int) -> int:
    """With fewer rows for each vector, least squares leaves too little error to learn from."""
    return max(4 * vectors, 1024)


def moved(vectors: Rows, examples: Examples, random: np.random.Generator) -> Rows:
    Z, kernel = vectors.as_form(is_sparse=False).block().astype(np.float64), examples.kernel
    spread = examples.rows.sample(256).as_form(is_sparse=False).block().var(axis=0, dtype=float)
    squared = 1 / (kernel.gamma**2 * len(spread) if kernel.name == "laplacian" else kernel.gamma)
    width = np.sqrt(min(spread.sum(), squared))
    size, ridge = min(len(examples), batch_size(len(Z))), _LEAST_RIDGE
    mean, square = np.zeros_like(Z), np.zeros((len(Z), 1))
    for step in range(1, _STEPS + 1):
        batch = examples[random.choice(len(examples), size, replace=False)]
        try:
            slope = gradient(Z, batch, ridge)
        except LinAlgError:
            ridge *= 10
            continue
        if not np.isfinite(slope).all():  # a polynomial has outgrown float32
            break
        mean += (1 - _MOMENTUM) * (slope - mean)
        square += (1 - _MEMORY) * (np.square(slope).sum(axis=1, keepdims=True) - square)
        typical = np.sqrt(square / (1 - _MEMORY**step)) * (1 - _MOMENTUM**step)
        length = _RATE * width * min(1, 2 * (_STEPS + 1 - step) / _STEPS)
        Z -= length * mean / np.where(typical > 0, typical, 1)
    return Rows.of(Z, vectors.ids)


@np.errstate(all="ignore")
def gradient(Z: Array, batch: Examples, ridge: float) -> Array:
    """Of min_b |K' b - values|^2 / 2, with a ridge on b, in the vectors Z (vectors x columns).

    With the errors e, it is sum_i (b_j . e_i) dK(x_i, z_j) / dz_j for the vector z_j.
    """
    kernel, values = batch.kernel, batch.values.astype(np.float32)
    K = batch.design(Rows.of(Z), np.float32)
    K[np.abs(K) < _TINY * max(K.max(), -K.min())] = 0
    coefficients = ridge_solution(K @ K.T, K @ values, ridge)
    pulls = np.dot(coefficients, (K.T @ coefficients - values).T)
    X = batch.rows.as_form(is_sparse=False).block()
    if kernel.name == "rbf":
        pulls *= K
        centre = Z.mean(axis=0)
        towards = pulls @ (X - centre).astype(np.float32)
        return 2 * kernel.gamma * (towards - pulls.sum(axis=1)[:, None] * (Z - centre))
    if kernel.name == "laplacian":
        pulls *= K
        return kernel.gamma * _signed_sums(pulls, np.ascontiguousarray(X.T, np.float64), Z)
    if kernel.name == "sigmoid":
        pulls *= np.subtract(1, np.square(K, out=K), out=K)
    else:
        lower = replace(batch, kernel=replace(kernel, degree=kernel.degree - 1))
        pulls *= lower.design(Rows.of(Z), np.float32)
        pulls *= kernel.degree
    return kernel.gamma * (pulls @ X.astype(np.float32)).astype(np.float64)


@jit
def _signed_sums(pulls: Array, columns: Array, Z: Array) -> Array:
    """sum_i pulls[j, i] sign(columns[k, i] - Z[j, k]), vectors x columns."""
    sums = np.empty(Z.shape)
    for j in range(len(Z)):
        for k in range(len(columns)):
            total, z = 0.0, Z[j, k]
            for i in range(columns.shape[1]):
                x, pull = columns[k, i], pulls[j, i]
                total += pull if x > z else -pull if x < z else 0.0
            sums[j, k] = total
    return sums
