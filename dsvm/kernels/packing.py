"""Makes rows ready for the tile loop: the right ones packed, and room for the left ones."""

import math
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels import tiles
from dsvm.kernels.functions import COMPILED, TERMWISE, Kernel
from dsvm.kernels.rows import Rows
from dsvm.kernels.simd import aligned, lanes_of
from dsvm.kernels.tiles import BAND, TILE_ROWS, Packed, Scratch, any_flat

_FULL_PANEL_WIDTH = 2048  # wider sparse rows get a panel of only the columns that occur
NO_BOXES = np.empty((0, 2, 0))


def centre_of(kernel: Kernel, rows: Rows) -> Array:
    """A point among the rows, so that offsets cost no digits.

    About one centre, a row rounds alike in every call and on either side, and that error cancels
    in sums of both signs. Mixing centres made residuals up to six times as noisy.
    """
    centre = np.zeros(rows.width)
    if not kernel.radial or not len(rows):
        return centre
    sample = rows.sample(32)
    if not rows.sparse:
        return sample.block().sum(axis=0, dtype=np.float64) / len(sample)
    values, columns, _ = sample.entries()
    used, places, counts = np.unique(columns, return_inverse=True, return_counts=True)
    full = counts > 0.8 * len(sample)  # sparse columns stay sparse
    centre[used[full]] = np.bincount(places, values)[full] / len(sample)
    return centre


def boxes_of(rows: Rows, size: int = TILE_ROWS) -> Array:
    """The bounding box of every `size` rows."""
    boxes = np.empty((-(-len(rows) // size), 2, rows.width))
    if len(rows):  # or it would be compiled for nothing
        tiles.bound(any_flat(rows.flat), rows.index, size, boxes, np.empty(rows.width, np.int64))
    return boxes


def pack(kernel: Kernel, rows: Rows, centre: Array, dtype: Any, reach: float = math.inf) -> Packed:
    gamma = kernel.gamma * math.log2(math.e)
    factor, bias = {
        "poly": (kernel.gamma, kernel.coef0),
        "rbf": (2 * gamma, 0.0),
        "sigmoid": (2 * gamma, 2 * math.log2(math.e) * kernel.coef0),
    }.get(kernel.name, (1.0, 0.0))
    if kernel.name in TERMWISE:  # only the sparse loop knows those
        rows = rows.as_form(is_sparse=True)
    scale, norm_factor = 1.0, 1.0 if kernel.name == "tanimoto" else -gamma
    if kernel.name == "rbf" and dtype == np.float32:  # both sides share the factor: see `centre_of`
        scale, factor, norm_factor = math.sqrt(factor), 1.0, -0.5
    centred = np.flatnonzero(centre)
    slot = np.full(rows.width if rows.sparse and len(centred) else 0, -1)
    if rows.sparse:
        slot[centred] = np.arange(len(centred))
        size = int(rows.lengths.sum()) + len(rows) * len(centred)
        values = np.empty(size, dtype)
    else:
        size = 0
        values = np.empty((len(rows) + 5) * rows.width, dtype)  # rows are read six at a time
        values[len(rows) * rows.width :] = 0
    boxes = boxes_of(rows, BAND) if reach < math.inf else NO_BOXES
    plain = not rows.sparse and not len(boxes)
    packed = Packed(
        values=values,
        columns=np.empty(size, np.int32),
        starts=np.zeros(len(rows) + 1 if rows.sparse else 0, np.int64),
        bias=np.full(len(rows), bias, dtype),
        centre=centre,
        scale=scale,
        centred=centred,
        boxes=boxes,
        kind=COMPILED.index(kernel.name),
        degree=int(kernel.degree),
        norm_factor=norm_factor,
        reach=reach,
        band=tiles.band_for(rows.width) if plain else BAND,
    )
    tiles.pack(any_flat(rows.flat), rows.index, float(factor), slot, packed)
    return packed


def panel_bytes(width: int, length: float) -> float:
    """Of one thread's scratch, for rows of so many columns and values."""
    return 512 * min(width, max(_FULL_PANEL_WIDTH, 128 * length))


def scratch_for(left: Rows, right: Packed, sums: int, boxes: Array = NO_BOXES) -> Scratch:
    dtype = right.values.dtype
    rows = 2 * lanes_of(dtype)
    narrowed = left.sparse and len(right.starts) > 0 and left.width > _FULL_PANEL_WIDTH
    columns = left.width
    if narrowed:
        most = np.add.reduceat(left.lengths, np.arange(0, len(left), rows)).max()
        columns = 1 + min(columns, len(right.centred) + int(most))
    small = aligned((right.band + 1 + sums + (0 if left.sparse else columns)) * rows, dtype)
    small[:] = 0
    tile, bias, parts = right.band * rows, (right.band + 1) * rows, (right.band + 1 + sums) * rows
    return Scratch(
        panel=aligned(columns * rows, dtype) if left.sparse else small[parts:],
        tile=small[:tile],
        bias=small[tile:bias],
        partial=small[bias:parts],
        starts=np.zeros(rows, np.int64),
        place=np.zeros(left.width if narrowed else 0, np.int32),
        boxes=boxes_of(left) if len(right.boxes) and not len(boxes) else boxes,
    )
