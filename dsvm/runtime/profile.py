"""Judges the data from a sample, so that settings follow from what it is like."""

from dataclasses import replace

import numpy as np

from dsvm.kernels.functions import TERMWISE, traits
from dsvm.kernels.rows import Rows, prefers_sparse
from dsvm.runtime.plan import Profile
from dsvm.runtime.task import Task
from dsvm.solver.choice import Methods, methods_for
from dsvm.solver.thresholds import thresholds_for
from dsvm.source import Source

_STRETCH = 64  # rows read at each of a few places: data is often sorted
_DENSE_WIDTH = 1 << 16  # wider sparse rows never become dense


def profile(source: Source, task: Task) -> Profile:
    shape = source.shape
    count = max(2, min(_STRETCH, int(4e6 / max(1, shape.row_bytes))))
    places = 1 if shape.rows <= 4 * count else 4
    starts = np.linspace(0, max(0, shape.rows - count), places).astype(int).tolist()
    parts = (source.part(at, shape.rows if places == 1 else at + count) for at in starts)
    rows = Rows.join([Rows.of(task.label(part.read()).X) for part in parts])
    size = rows.flat.values.itemsize
    prepared = rows.mean_length * (2 * 8 + 4 if rows.sparse else size + 1)  # a copy, and a mask
    if task.kernel.compiled and rows.width <= _DENSE_WIDTH:
        density = np.count_nonzero(rows.flat.values) / (len(rows) * rows.width)
        rows = rows.as_form(prefers_sparse(density))
    length = max(1.0, float(rows.lengths.mean()))
    if rows.sparse and shape.sparse:  # the whole set's mean is known, and rows vary widely
        length = max(length, shape.row_bytes / (size + 4) - 1)
    row_bytes = length * (size + 4) + 8 if rows.sparse else length * size
    # Dense rows reach a termwise kernel's tiles by way of a sparse copy.
    packed = length * (12 if rows.sparse else 44 if task.kernel.name in TERMWISE else 8)
    found = traits(task.kernel, rows)
    targets = 0 if task.batch.line is None else 24 * int(task.batch.line.max())
    thresholds, methods = thresholds_for(found), Methods()
    if task.kernel.name == "linear":
        methods = methods_for(task.batch, shape.rows, rows.width, found, thresholds)
        # Its products come from w. Only the matrices of problems that share rows are worth keeping.
        shared = len(task.batch) * task.batch.share > 2 and not methods.passes
        found = replace(found, costly=found.costly and shared)
    sizes = length, row_bytes, prepared, packed
    return Profile(rows.width, rows.sparse, *sizes, found, thresholds, targets, *methods)
