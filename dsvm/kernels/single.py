"""An expansion's values at one row. A tile would compute a whole panel of rows for it."""

import threading

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.rows import Flat, add_row, span
from dsvm.kernels.simd import lanes, load, store
from dsvm.kernels.tiles import (
    BAND,
    CHI2,
    LAPLACIAN,
    RBF,
    TANIMOTO,
    TINY,
    Packed,
    Terms,
    _function,
    u64,
)


class _Zeros(threading.local):
    """Each thread keeps its own: to clear a million columns costs more than a row's values."""

    values = np.zeros(0)


_ZEROS = _Zeros()


def add_values(block: Flat, row: int, right: Packed, terms: Terms, sums: Array) -> None:
    """sums[k] += sum_j K(row, j) terms[j, k], for right rows that are packed in float64."""
    if len(_ZEROS.values) < block.width:
        _ZEROS.values = np.zeros(block.width)
    _add_values(block, row, right, terms, _ZEROS.values[: block.width], sums)


@jit
def _add_values(block: Flat, row: int, right: Packed, terms: Terms, x: Array, sums: Array) -> None:
    """x is a zero for each column, before and after. For a sparse row no loop passes over all."""
    band = np.zeros(BAND + lanes(x))  # its last vector may reach beyond BAND
    biases = np.zeros_like(band)
    add_row(block, row, 1.0, x)
    for column in right.centred:
        x[column] -= right.centre[column]
    norm = _norm(block, row, right, x) if right.kind == RBF or right.kind >= LAPLACIAN else 0.0
    for first in range(0, len(right.bias), BAND):
        if len(right.boxes) and _distance(x, right, first // BAND) > right.reach:
            continue
        count = min(BAND, len(right.bias) - first)
        if len(right.starts):
            _sparse_dots(x, right, first, count, band)
        else:
            _dense_dots(x, right.values, first, count, band)
        for j in range(u64(count)):
            biases[j] = right.bias[u64(first) + j] + right.norm_factor * norm
        for at in range(0, count, lanes(band)):
            dots = load(band, at)
            store(
                band, at, _function(dots, dots + load(biases, at), right.kind, right.degree, band)
            )
        for j in range(u64(first), u64(first + count)):
            for k in range(u64(terms.starts[j]), u64(terms.starts[j + u64(1)])):
                sums[u64(terms.sums[k])] += band[j - u64(first)] * terms.weights[k]
    start, stop = span(block, row)
    for at in range(start, stop):
        x[block.columns[at] if len(block.starts) else at - start] = 0
    for column in right.centred:
        x[column] = 0


@inner
def _norm(block: Flat, row: int, right: Packed, x: Array) -> float:
    """|x|^2 of the centred row, or |x|_1 for a termwise kernel."""
    total, (start, stop) = 0.0, span(block, row)
    for column in right.centred:
        total += x[column] ** 2 if right.kind == RBF else abs(x[column])
    for at in range(start, stop):
        column = block.columns[at] if len(block.starts) else at - start
        if right.centre[column] == 0:
            total += x[column] ** 2 if right.kind == RBF else abs(x[column])
    return total


@inner
def _distance(x: Array, right: Packed, band: int) -> float:
    """The least squared distance from the centred row to a band's box."""
    total, j = 0.0, u64(band)
    for k in range(u64(len(x))):
        value = x[k] + right.centre[k]
        apart = max(right.boxes[j, 0, k] - value, value - right.boxes[j, 1, k], 0.0)
        total += apart * apart
    return total


@inner
def _dense_dots(x: Array, z: Array, first: int, count: int, band: Array) -> None:
    """Four rows at once, whose sums do not wait for each other. Packed rows end in zeros."""
    w = u64(len(x))
    for j in range(0, count, 4):
        a = b = c = d = 0.0
        start = u64(first + j) * w
        for k in range(w):
            a += x[k] * z[start + k]
            b += x[k] * z[start + w + k]
            c += x[k] * z[start + u64(2) * w + k]
            d += x[k] * z[start + u64(3) * w + k]
        band[j], band[j + 1], band[j + 2], band[j + 3] = a, b, c, d


@inner
def _sparse_dots(x: Array, right: Packed, first: int, count: int, band: Array) -> None:
    """As in `tiles`."""
    for j in range(count):
        total = 0.0
        entries = range(u64(right.starts[u64(first + j)]), u64(right.starts[u64(first + j + 1)]))
        if right.kind == LAPLACIAN:
            for k in entries:
                own = x[np.uint32(right.columns[k])]
                total += (abs(own - right.values[k]) - abs(own)) * right.norm_factor
        elif right.kind == CHI2:
            for k in entries:
                own, z = x[np.uint32(right.columns[k])], right.values[k]
                total -= 4 * right.norm_factor * z * own / max(own + z, TINY)
        elif right.kind == TANIMOTO:
            for k in entries:
                total -= min(x[np.uint32(right.columns[k])], right.values[k])
        else:
            for k in entries:
                total += x[np.uint32(right.columns[k])] * right.values[k]
        band[j] = total
