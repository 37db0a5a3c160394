"""`rows.dot` and `rows.add_row` for short rows, on which the compiler's own loops barely vectorise.

A vector must be `padded`.
"""

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels import simd
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.rows import Flat, add_row, dot

_LANES = simd.lanes_of(np.float64)


@inner
def padded(vector: Array) -> Array:
    out = np.zeros(-(-len(vector) // _LANES) * _LANES)
    for k in range(len(vector)):
        out[k] = vector[k]
    return out


@inner
def short_dot(block: Flat, row: int, vector: Array) -> float:
    if len(block.starts):
        return dot(block, row, vector)
    sums, start = simd.fill(vector, 0), row * block.width
    for at in range(0, block.width, _LANES):
        values = simd.load_first(block.values, start + at, block.width - at)
        sums = simd.fma(values, simd.load(vector, at), sums)
    return simd.total(sums)


@inner
def short_add(block: Flat, row: int, factor: float, vector: Array) -> None:
    if len(block.starts):
        add_row(block, row, factor, vector)
        return
    for at in range(0, block.width, _LANES):
        values = simd.load_first(block.values, row * block.width + at, block.width - at)
        simd.store(vector, at, simd.fma(values, factor, simd.load(vector, at)))


@jit
def values_at(block: Flat, index: Array, plane: Array) -> Array:
    """plane.(x, 1) of each row."""
    out, vector = np.empty(len(index)), padded(plane)
    for i in range(len(index)):
        out[i] = short_dot(block, index[i], vector) + plane[-1]
    return out
