"""Orders rows so that neighbours in the order are neighbours in space."""

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.rows import Flat, Rows, add_row, dot

_SAMPLE = 48  # rows that place a split


@inner
def _split(block: Flat, index: Array, order: Array, means: Array, state: Array) -> int:
    """Part `order` in place by two-means on a sample; returns the size of the first part."""
    count = len(order)
    size = min(_SAMPLE, count // 2 + 2, count)
    for i in range(size):  # a random sample moves to the front
        state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = i + np.int64(state[0] >> np.uint64(33)) % (count - i)
        order[i], order[j] = order[j], order[i]
    normal, level = means[2], 0.0
    for turn in range(3 if count > 8 * _SAMPLE else 2):
        first = second = 0
        for column in range(block.width):
            means[0, column] = means[1, column] = 0.0
        for i in range(size if turn else 2):
            if (dot(block, index[order[i]], normal) > level) if turn else i == 1:
                add_row(block, index[order[i]], 1.0, means[1])
                second += 1
            else:
                add_row(block, index[order[i]], 1.0, means[0])
                first += 1
        if first == 0 or second == 0:
            return count // 2
        level = 0.0
        for column in range(block.width):
            a, b = means[0, column] / first, means[1, column] / second
            normal[column] = b - a
            level += (b - a) * (a + b) / 2
    middle = 0
    for i in range(count):
        row = order[i]
        order[i] = order[middle]
        order[middle] = row
        middle += dot(block, index[row], normal) <= level
    return middle if 0 < middle < count else count // 2


@jit
def _order(block: Flat, index: Array, cell: int, order: Array, means: Array, state: Array) -> None:
    stack = [(0, len(order), 0)]
    while len(stack):
        start, stop, depth = stack.pop()
        if stop - start > cell and depth < 40:  # splits that only peel off outliers must end
            middle = start + _split(block, index, order[start:stop], means, state)
            stack.append((start, middle, depth + 1))
            stack.append((middle, stop, depth + 1))


def cell_order(rows: Rows, cell: int, seed: int = 0) -> Array:
    """A permutation that lists the rows cell by cell, from recursive two-means."""
    order = np.arange(len(rows))
    state = np.array([seed], np.uint64)
    _order(rows.flat, rows.index, max(cell, 4), order, np.zeros((3, rows.width)), state)
    return order
