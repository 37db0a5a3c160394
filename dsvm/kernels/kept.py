"""Lines of a kernel matrix that are kept for some products.

They lie tile by tile, so that they are written and read in the order of memory.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import jit
from dsvm.kernels.products import pieces, tile_rows
from dsvm.kernels.simd import fill, fma, lanes, load, store
from dsvm.kernels.threads import Threads

_SUMMED = 128  # lines whose sum may be in float32
_READ_WORK = 10  # multiply-adds that take as long as reading one value


@jit
def _add_lines(tiles: Array, weights: Array, part: Array, sums: Array) -> None:
    """sums[t, i] += sum_j weights[j] tiles[t, j, i]. `part` is scratch."""
    n, count = lanes(part), len(weights)
    for tile in range(len(tiles)):
        for first in range(0, count, _SUMMED):
            a = b = fill(part, 0)
            for j in range(first, min(count, first + _SUMMED)):
                at = (tile * count + j) * 2 * n
                a, b = fma(load(tiles, at), weights[j], a), fma(load(tiles, at + n), weights[j], b)
            store(part, 0, a)
            store(part, n, b)
            for i in range(2 * n):
                sums[tile, i] += part[i]


class KeptLines:
    """Some lines of the kernel matrix among `count` rows, as many as fit the flat array `room`."""

    def __init__(self, count: int, room: Array) -> None:
        self._room, self._width = room, tile_rows(room.dtype)
        self._tiles = -(-count // self._width)
        self._blocks: list[tuple[Array, Array]] = []  # some rows, and their lines
        self.held = np.zeros(count, bool)

    def add(self, wanted: Array, write: Callable[[Array, Array], object]) -> None:
        """`wanted` is a mask. `write` puts some rows' lines in an array: see `fill_tiles`."""
        line = self._tiles * self._width
        if len(new := np.flatnonzero(wanted & ~self.held)[: len(self._room) // line]):
            space, self._room = np.split(self._room, [len(new) * line])
            write(new, tiles := space.reshape(self._tiles, len(new), self._width))
            self._blocks.append((new, tiles))
            self.held[new] = True

    def times(self, step: Array, threads: Threads) -> Array:
        """K step, as far as the held rows go."""
        sums, width = np.zeros((self._tiles, self._width)), self._width

        def add(tiles: Array, weights: Array, piece: slice) -> None:
            cut = slice(piece.start // width, piece.stop // width)
            _add_lines(tiles[cut], weights, np.empty(width, weights.dtype), sums[cut])

        for rows, tiles in self._blocks:
            cuts = pieces(len(self.held), _READ_WORK * len(rows), threads)
            threads.map(partial(add, tiles, step[rows].astype(tiles.dtype)), cuts)
        return sums.ravel()[: len(self.held)]
