"""Values of a precomputed kernel whose whole matrix lies in this process.

Rows are then only their numbers, and are never copied. As in LIBSVM, K(x, z) is read from z's line.
"""

from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import jit
from dsvm.kernels.rows import Flat

u64: Any = np.uint64


@jit
def fill_tiles(table: Flat, left: Array, right: Array, out: Array) -> None:
    """out[t, j, i] = K(left[t x the tile's rows + i], right[j])."""
    rows = out.shape[2]
    for j in range(len(right)):
        line = table.values[right[j] * table.width :]
        for at in range(0, len(left), rows):
            tile = out[at // rows, j]
            for i in range(min(rows, len(left) - at)):
                tile[u64(i)] = line[u64(left[u64(at + i)])]


@jit
def add_values(
    table: Flat, left: Array, right: Array, functions: Array, weights: Array, out: Array
) -> None:
    """out[functions[j], i] += weights[j] K(left[i], right[j])."""
    for j in range(len(right)):
        line, sums = table.values[right[j] * table.width :], out[functions[j]]
        for i in range(u64(len(left))):
            sums[i] += weights[j] * line[u64(left[i])]
