"""Feasible multipliers to begin with, where zero is not feasible or something better is known."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.solver.operator import Operator
from dsvm.solver.problem import Batch, LabelledRows
from dsvm.solver.progress import Progress

Sparse = tuple[Array, Array]  # ids and values


def given(beta: Any) -> list[Progress]:
    """The rows of a CSR array of problems x rows, as they are."""
    beta = beta.tocsr(copy=True)
    beta.sum_duplicates()
    beta.eliminate_zeros()
    cuts = beta.indptr[1:-1]
    ids, values = np.split(beta.indices.astype(np.int64), cuts), np.split(beta.data, cuts)
    return [Progress(i, v.astype(np.float64)) for i, v in zip(ids, values, strict=True)]


def gathered(operator: Operator, of_rows: Callable[[LabelledRows], list[Sparse]]) -> list[Progress]:
    """The multipliers that a function gives for each problem, joined over all rows."""
    return joined(operator.reduce(partial(_listed, of_rows), add))


def joined(parts: list[list[Sparse]]) -> list[Progress]:
    """Each part has the multipliers of some rows, for each problem."""
    problems = []
    for pieces in zip(*parts, strict=True):
        ids, values = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
        order = np.argsort(ids, kind="stable")
        order = order[values[order] != 0]
        problems.append(Progress(ids[order], values[order]))
    return problems


def _listed(function: Callable[[LabelledRows], Any], held: LabelledRows) -> list[Any]:
    return [function(held)]


def filled(operator: Operator) -> list[Progress]:
    """The start that `Batch.fill` asks for. Each chunk takes its share, in few rows."""
    return gathered(operator, partial(_fill, operator.batch))


def _fill(batch: Batch, held: LabelledRows) -> list[Sparse]:
    assert batch.fill is not None
    order = np.random.default_rng(held.first).permutation(len(held.rows))
    starts = []
    for problem, shares in enumerate(batch.fill):
        low, high = held.boxes(batch, problem, order)
        beta = np.zeros(len(order))
        for sign, room, share in zip((1, -1), (high, -low), shares, strict=True):
            wanted = share * room.sum()
            left = wanted - (np.cumsum(room) - room)
            beta += sign * np.where(
                left >= room - 1e-13 * wanted, room, left * (left > 1e-13 * wanted)
            )
        starts.append((held.rows.ids[order[beta != 0]], beta[beta != 0]))
    return starts


def mended(operator: Operator, problems: list[Progress]) -> list[Progress]:
    """Any multipliers, clipped into the box and with the heavier side lowered to a sum of zero."""
    batch, multipliers = operator.batch, [(it.ids, it.beta) for it in problems]
    problems = gathered(operator, partial(_clip, batch, multipliers))
    for at, progress in enumerate(problems):
        beta = balanced(progress.beta)
        if batch.budget is not None and (size := np.abs(beta).sum()) > batch.budget[at]:
            beta *= batch.budget[at] / size
        problems[at] = replace(progress, ids=progress.ids[beta != 0], beta=beta[beta != 0])
    return problems


def _clip(batch: Batch, multipliers: list[Sparse], held: LabelledRows) -> list[Sparse]:
    clipped = []
    for problem, (ids, values) in enumerate(multipliers):
        here = held.within(ids)
        low, high = held.boxes(batch, problem, ids[here] - held.first)
        beta = values[here]
        for bound in (low, high):  # a scaled multiplier may miss its bound by rounding
            beta = np.where(np.abs(beta - bound) <= 1e-12 * np.abs(beta), bound, beta)
        clipped.append((ids[here], np.clip(beta, low, high)))
    return clipped


def balanced(beta: Array) -> Array:
    """With a sum of zero. The smallest multipliers give way, so that few leave their bound."""
    beta, excess = beta.copy(), beta.sum()
    if abs(excess) > 1e-14 * np.abs(beta).sum():
        heavy = np.flatnonzero(beta * excess > 0)
        heavy = heavy[np.argsort(np.abs(beta[heavy]), kind="stable")]
        sizes = np.abs(beta[heavy])
        taken = np.clip(abs(excess) - (np.cumsum(sizes) - sizes), 0, sizes)
        beta[heavy] = np.sign(excess) * (sizes - taken)
    return beta
