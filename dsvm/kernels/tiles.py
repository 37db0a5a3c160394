"""The compiled tile loop: dot products, kernel function and weighted sum, all within the cache.

A tile is two vectors of left rows by a band of right rows. The left rows are transposed into a
panel as they come, so any selection of any block serves as it lies. The right rows are packed once.
"""

from typing import Any, NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.rows import Flat, flat, span
from dsvm.kernels.simd import (
    SQUARE,
    absolute,
    exp2,
    fill,
    fma,
    lanes,
    lanes_of,
    load,
    load_double,
    maximum,
    minimum,
    prefetch,
    store,
    transpose_square,
)

# In the order of functions.COMPILED. Those from LAPLACIAN on are its TERMWISE.
LINEAR, POLY, RBF, SIGMOID, LAPLACIAN, CHI2, TANIMOTO = range(7)
TINY = 1e-20  # keeps 0 / 0 from a quotient
BAND = 24  # the least, and the rows in a bounding box
_STRETCH = 128  # columns
_AHEAD = 8  # lines of a matrix. They lie pages apart, and fetching them early saves a third.
TILE_ROWS = 2 * lanes_of(np.float32)  # half as many in float64
u64: Any = np.uint64  # an unsigned index spares the test for a negative one


def band_for(width: int) -> int:
    """Each band reads the whole panel, and that of wide dense rows comes from a slow cache."""
    return BAND if width < 64 else 4 * BAND if width < 1024 else 12 * BAND


class AnyFlat(NamedTuple):
    """A `Flat` of either type, so that the code here is compiled once for both."""

    singles: Array
    doubles: Array  # one of the two is empty
    columns: Array
    starts: Array
    width: int


_NO_SINGLES, _NO_DOUBLES = (flat(np.empty(0, it), (), (), 0).values for it in "fd")


def any_flat(block: Flat) -> AnyFlat:
    if block.values.dtype == np.float32:
        return AnyFlat(block.values, _NO_DOUBLES, *block[1:])
    return AnyFlat(_NO_SINGLES, *block)


@inner
def _value(block: AnyFlat, at: int) -> float:
    return np.float64(block.singles[at]) if len(block.singles) else block.doubles[at]


class Packed(NamedTuple):
    """The right rows, scaled so that `panel . row + left bias + bias` is the kernel's argument."""

    values: Array
    columns: Array
    starts: Array  # empty for dense rows
    bias: Array
    centre: Array  # subtracted from both sides
    scale: float  # then multiplies both
    centred: Array  # the columns where `centre` is not zero
    boxes: Array  # bands x 2 x width: each band's lowest and highest values; empty if unused
    kind: int
    degree: int
    norm_factor: float  # a row's bias is this times its norm
    reach: float  # tiles whose squared distance is larger are skipped
    band: int  # right rows in a tile


class Terms(NamedTuple):
    """A CSR matrix of right rows x sums: what each row adds to each sum."""

    starts: Array
    sums: Array
    weights: Array


class Scratch(NamedTuple):
    panel: Array  # columns x tile rows
    tile: Array  # band x tile rows
    bias: Array  # of the panel's rows
    partial: Array  # sums x tile rows
    starts: Array  # where the panel's rows lie in their block
    place: Array  # of each column in the panel; empty where the panel has all columns
    boxes: Array  # as in Packed, for every TILE_ROWS left rows


@jit
def pack(block: AnyFlat, index: Array, factor: float, slot: Array, out: Packed) -> None:
    """Fill `out` with the rows, centred and times `factor`. `slot` inverts `out.centred`."""
    at, centre, scale = u64(0), out.centre, out.scale
    for i in range(len(index)):
        start, stop = span(block, index[i])
        first = at
        if len(block.starts) == 0:
            for column in range(u64(block.width)):
                out.values[at + column] = (
                    _value(block, u64(start) + column) - centre[column]
                ) * scale
            at += u64(block.width)
        else:
            for column in out.centred:
                out.values[at], out.columns[at] = -centre[column] * scale, column
                at += u64(1)
            for k in range(u64(start), u64(stop)):
                column = block.columns[k]
                if len(slot) and slot[column] >= 0:
                    out.values[first + u64(slot[column])] = (
                        _value(block, k) - centre[column]
                    ) * scale
                else:
                    out.values[at], out.columns[at] = _value(block, k) * scale, column
                    at += u64(1)
            out.starts[i + 1] = at
        norm = 0.0
        for k in range(first, at):
            norm += np.float64(out.values[k]) ** 2 if out.kind == RBF else out.values[k]
            out.values[k] *= factor
        if out.kind == RBF or out.kind >= CHI2:
            out.bias[i] = out.norm_factor * norm


@jit
def bound(block: AnyFlat, index: Array, size: int, boxes: Array, counts: Array) -> None:
    """The lowest and highest values of every `size` rows. `counts` is scratch."""
    for box in range(u64(len(boxes))):
        rows = index[np.int64(box) * size : (np.int64(box) + 1) * size]
        for c in range(u64(block.width)):
            boxes[box, 0, c], boxes[box, 1, c], counts[c] = np.inf, -np.inf, 0
        for row in rows:
            start, stop = span(block, row)
            for k in range(u64(start), u64(stop)):
                c = u64(np.uint32(block.columns[k])) if len(block.starts) else k - u64(start)
                low, high, value = boxes[box, 0, c], boxes[box, 1, c], _value(block, k)
                boxes[box, 0, c] = value if value < low else low
                boxes[box, 1, c] = value if value > high else high
                counts[c] += 1
        for c in range(u64(block.width)):
            if counts[c] < len(rows):
                boxes[box, 0, c] = min(boxes[box, 0, c], 0.0)
                boxes[box, 1, c] = max(boxes[box, 1, c], 0.0)


@inner
def _distance(left: Array, tile: int, right: Array, band: int) -> float:
    """The least squared distance between two boxes."""
    total, i, j = 0.0, u64(tile), u64(band)
    for k in range(u64(left.shape[2])):
        a, b = left[i, 0, k] - right[j, 1, k], right[j, 0, k] - left[i, 1, k]
        apart = a if a > b else b
        apart = apart if apart > 0.0 else 0.0
        total += apart * apart
    return total


@inner
def _transpose(block: AnyFlat, index: Array, right: Packed, scratch: Scratch) -> None:
    """Put the rows, centred, into the panel, and their biases beside it."""
    panel, place, n = scratch.panel, scratch.place, lanes(scratch.panel)
    used, centre, scale = block.width, right.centre, right.scale
    if len(place):  # only the columns that occur get a place; place 0 holds zeros for the others
        used = 1
        for column in right.centred:
            place[column] = used
            used += 1
        for row in index:
            for k in range(block.starts[row], block.starts[row + 1]):
                if place[block.columns[k]] == 0:
                    place[block.columns[k]] = used
                    used += 1
    if len(block.starts):
        for at in range(0, used * 2 * n, n):
            store(panel, at, fill(panel, 0))
        for column in right.centred:
            at = (place[column] if len(place) else column) * 2 * n
            store(panel, at, fill(panel, -centre[column] * scale))
            store(panel, at + n, fill(panel, -centre[column] * scale))
    squared = 0 if len(block.starts) else block.width // SQUARE * SQUARE
    firsts = scratch.starts
    for i in range(len(index)):
        start, stop = span(block, index[i])
        firsts[i] = start
        for k in range(u64(start + squared), u64(stop)):
            c = u64(block.columns[k]) if len(block.starts) else k - u64(start)
            row = u64(place[c]) if len(place) else c
            panel[row * u64(2 * n) + u64(i)] = (_value(block, k) - centre[c]) * scale
    for lanes_at in range(0, len(index), 2 * SQUARE):  # two squares fill a cache line
        for column in range(0, squared, SQUARE):
            for lane in range(lanes_at, lanes_at + 2 * SQUARE, SQUARE):
                if len(block.singles):
                    transpose_square(block.singles, firsts, centre, scale, column, panel, lane)
                else:
                    transpose_square(block.doubles, firsts, centre, scale, column, panel, lane)
    # In float64, as in `pack`: a row's bias must round alike on both sides.
    for half in range(0, 2 * n, lanes(right.centre)):
        norm = fill(right.centre, 0)
        if right.kind == RBF or right.kind >= LAPLACIAN:
            for column in range(used):
                x = load_double(panel, column * 2 * n + half)
                norm = fma(x, x, norm) if right.kind == RBF else norm + absolute(x)
        store(scratch.bias, half, norm * right.norm_factor)


@inner
def _dense_dots(panel: Array, right: Packed, first: int, count: int, tile: Array) -> None:
    """Six right rows share each load of the panel, which makes this loop run at the FMA's limit.

    Wide rows are summed stretch by stretch: a stretch stays in the first cache, and short sums
    round less.
    """
    n, z, width = lanes(panel), right.values, len(right.centre)
    w = u64(width)
    for start in range(0, width, _STRETCH):
        for half in range(0, 2 * n, n):
            for j in range(0, count, 6):
                a = b = c = d = e = f = fill(panel, 0)
                for column in range(start, min(start + _STRETCH, width)):
                    x = load(panel, column * 2 * n + half)
                    k = u64((first + j) * width + column)
                    a = fma(x, z[k], a)
                    b = fma(x, z[k + w], b)
                    c = fma(x, z[k + u64(2) * w], c)
                    d = fma(x, z[k + u64(3) * w], d)
                    e = fma(x, z[k + u64(4) * w], e)
                    f = fma(x, z[k + u64(5) * w], f)
                at = j * 2 * n + half
                _add(tile, at, a, start)
                _add(tile, at + 2 * n, b, start)
                _add(tile, at + 4 * n, c, start)
                _add(tile, at + 6 * n, d, start)
                _add(tile, at + 8 * n, e, start)
                _add(tile, at + 10 * n, f, start)


@inner
def _add(tile: Array, at: int, value: Any, begun: int) -> None:
    store(tile, at, load(tile, at) + value if begun else value)


@inner
def _sparse_dots(scratch: Scratch, right: Packed, first: int, count: int) -> None:
    """Only a right row's own values cost. The rest of a sum over all columns is in the biases."""
    panel, place, n = scratch.panel, scratch.place, lanes(scratch.panel)
    for j in range(count):
        a = b = fill(panel, 0)
        for k in range(u64(right.starts[u64(first + j)]), u64(right.starts[u64(first + j + 1)])):
            column = np.uint32(right.columns[k])
            at = (place[column] if len(place) else right.columns[k]) * 2 * n
            x, y, z = load(panel, at), load(panel, at + n), right.values[k]
            if right.kind == LAPLACIAN:
                a = fma(absolute(x - z) - absolute(x), right.norm_factor, a)
                b = fma(absolute(y - z) - absolute(y), right.norm_factor, b)
            elif right.kind == CHI2:  # (x - z)^2 / (x + z) = x + z - 4 x z / (x + z)
                factor = -4 * right.norm_factor * z
                a = fma(x / maximum(x + z, TINY), factor, a)
                b = fma(y / maximum(y + z, TINY), factor, b)
            elif right.kind == TANIMOTO:  # max(x, z) = x + z - min(x, z)
                a, b = a - minimum(x, z), b - minimum(y, z)
            else:
                a, b = fma(x, z, a), fma(y, z, b)
        store(scratch.tile, j * 2 * n, a)
        store(scratch.tile, j * 2 * n + n, b)


@inner
def _function(dots: Any, x: Any, kind: int, degree: int, like: Array) -> Any:
    """The kernel's value from its argument x, which is `dots` and the biases."""
    if kind == RBF or kind == LAPLACIAN or kind == CHI2:  # noqa: SIM109  (`in` would compile to a loop)
        return exp2(minimum(0.01, x))  # rounding errs both ways: a cut at 0 would bias K_ii
    if kind == TANIMOTO:
        return (TINY - dots) / maximum(x, TINY)
    if kind == POLY:
        power = fill(like, 1)
        for _ in range(degree):
            power = power * x
        return power
    if kind == SIGMOID:
        return 1.0 - 2.0 / (exp2(minimum(64.0, maximum(-64.0, x))) + 1.0)
    return x


@inner
def _flush(partial: Array, sums: Array, at: int, count: int, rows: int) -> None:
    """Move the partial sums on into float64, before their rounding errors add up."""
    for k in range(u64(len(sums))):
        for i in range(u64(count)):
            sums[k, u64(at) + i] += partial[k * u64(rows) + i]
        for i in range(u64(rows)):
            partial[k * u64(rows) + i] = 0


@jit
def run_tiles(
    block: AnyFlat,
    index: Array,
    right: Packed,
    terms: Terms,
    scratch: Scratch,
    sums: Array,
    matrix: Array,
    strides: tuple[int, int],
) -> int:
    """With terms, sums[k, i] += sum_j K(i, j) terms[j, k]; else K(i, j) goes to `matrix`.

    i runs over `index`, and j over the right rows. `strides` are those of j and of i's tile.
    Returns the number of values computed.
    """
    panel, tile, partial = scratch.panel, scratch.tile, scratch.partial
    n, rights, computed = lanes(panel), len(right.bias), 0
    for at in range(0, len(index), 2 * n):
        rows = index[at : at + 2 * n]
        ready, pending, corner = False, 0, at // (2 * n) * strides[1]
        for first in range(0, rights, right.band):
            if (
                len(right.boxes)
                and _distance(scratch.boxes, at // TILE_ROWS, right.boxes, first // BAND)
                > right.reach
            ):
                continue
            if not ready:
                _transpose(block, rows, right, scratch)
                ready = True
            count = min(right.band, rights - first)
            computed += count * len(rows)
            if len(right.starts):
                _sparse_dots(scratch, right, first, count)
            else:
                _dense_dots(panel, right, first, count, tile)
            for j in range(first, first + count):
                for half in range(0, 2 * n, n):
                    dots = load(tile, (j - first) * 2 * n + half)
                    x = dots + load(scratch.bias, half) + right.bias[u64(j)]
                    x = _function(dots, x, right.kind, right.degree, panel)
                    if len(terms.starts):
                        for k in range(u64(terms.starts[u64(j)]), u64(terms.starts[u64(j + 1)])):
                            to = terms.sums[k] * 2 * n + half
                            store(partial, to, fma(x, terms.weights[k], load(partial, to)))
                    else:
                        store(matrix, corner + j * strides[0] + half, x)
                        prefetch(matrix, corner + (j + _AHEAD) * strides[0] + half)
            pending += count
            if pending >= 64 + 8 * len(sums):
                _flush(partial, sums, at, len(rows), 2 * n)
                pending = 0
        if pending:
            _flush(partial, sums, at, len(rows), 2 * n)
        if len(scratch.place):
            for row in rows:
                for k in range(block.starts[row], block.starts[row + 1]):
                    scratch.place[block.columns[k]] = 0
    return computed
