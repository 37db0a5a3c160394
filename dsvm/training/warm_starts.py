"""Starting a fit from an earlier model, whose rows may have moved in the store since."""

import logging
import math
from collections import defaultdict, deque
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.inputs.sources import DataSource
from dsvm.model.fitted import Model
from dsvm.runtime.coordinator.fit import Start
from dsvm.solver.primal.passes import MOST_COLUMNS
from dsvm.stores.dataset import Dataset
from dsvm.training.setup import Setup

log = logging.getLogger("dsvm")

_NEAR = 0.15  # of the rows may be new, or of gamma: beyond that most multipliers will move


def parts_of(source: DataSource) -> tuple[tuple[str, int], ...]:
    return source.contents if isinstance(source, Dataset) else ()


def followed(previous: Model, source: DataSource) -> Model:
    """With its support vectors numbered as the source's rows, and without those that have left.

    Where no part is known again, the rows are taken to be where they were.
    """
    parts, starts, start = parts_of(source), defaultdict[str, deque[int]](deque), 0
    for digest, rows in parts:
        starts[digest].append(start)
        start += rows
    if parts == previous.parts or not any(digest in starts for digest, _ in previous.parts):
        return previous
    old, sizes = previous.solution, np.array([rows for _, rows in previous.parts])
    firsts = np.cumsum(sizes) - sizes
    moved = np.array([starts[it].popleft() if starts[it] else -1 for it, _ in previous.parts])
    part = np.searchsorted(firsts, old.support, side="right") - 1
    support, kept = old.support + (moved - firsts)[part], np.flatnonzero(moved[part] >= 0)
    kept = kept[np.argsort(support[kept])]
    solution = replace(old, support=support[kept], beta=old.beta[:, kept])
    rows = int(sizes[moved >= 0].sum())
    return replace(previous, solution=solution, vectors=None, parts=parts, rows=rows)


def over_rows(model: Model, rows: int) -> Any:
    """The model's multipliers as problems x rows of a whole set, as the solver takes them."""
    beta, support = model.solution.beta, model.solution.support
    parts = beta.data, support[beta.indices], beta.indptr
    width = max(rows, support.max(initial=0) + 1)
    whole = sparse.csr_array(parts, shape=(model.problems, width))
    return whole[:, :rows] if rows < width else whole


def start_from(model: Model, rows: int, factors: Any = 1.0, copies: int = 1) -> Start:
    """For so many copies of the model's problems. Each one's multipliers grow by its factor."""
    solution, planes = model.solution, None
    beta = sparse.diags_array(np.resize(factors, model.problems)) @ over_rows(model, rows)
    if solution.normals is not None and model.preparation.width <= MOST_COLUMNS:
        normals = sparse.csr_array(solution.normals).toarray()
        planes = np.tile(np.c_[normals, solution.w0], (copies, 1))
    return Start(sparse.vstack([beta] * copies, "csr"), planes)


def warm_start(previous: Model, setup: Setup) -> tuple[Start | None, bool]:
    """A start for the solver, or None; and whether most multipliers should stay as they are."""
    previous, rows = followed(previous, setup.source), setup.source.shape.rows
    old, new, classes = previous.parameters, setup.parameters, setup.labeller.classes
    alike = (old.task, previous.names) == (new.task, setup.task().names)
    if previous.compression or not (alike and np.array_equal(previous.classes, classes)):  # type: ignore[arg-type]
        log.info("The earlier model has other problems than this fit, which starts afresh.")
        return None, False
    ratio = new.C / old.C if math.isfinite(old.C) and math.isfinite(new.C) else 1.0
    near = (
        replace(old, gamma=new.gamma, probability=new.probability, tol=new.tol) == new
        and math.isclose(previous.rows, rows, rel_tol=_NEAR)
        and math.isclose(previous.kernel.gamma, setup.kernel.gamma, rel_tol=_NEAR / 3)
        and previous.solution.bound.sum() > previous.solution.free.sum()
    )
    start = start_from(previous, rows, ratio)
    if previous.preparation.width != setup.labeller.preparation.width:
        start = start._replace(planes=None)
    return start, near
