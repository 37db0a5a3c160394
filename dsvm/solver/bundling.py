"""Which small problems are in each bundle."""

from collections.abc import Iterator, Sequence
from operator import add

import numpy as np

from dsvm.arrays import Array
from dsvm.solver.bundles import MOST_ROWS, Bundle
from dsvm.solver.operator import Operator
from dsvm.solver.problem import LabelledRows, Labels
from dsvm.solver.progress import Progress

_BUNDLE_ROWS, _BUNDLE_PROBLEMS = 384, 256


def among(
    operator: Operator, problems: Sequence[Progress], asked: Sequence[int], tol: Sequence[float]
) -> Iterator[Bundle]:
    """Of those problems that are small; none unless they are many."""
    batch, scope = operator.batch, operator.scope
    parts = batch.low < batch.high  # problems x kinds
    pieces = [labels for _, labels in sorted(operator.reduce(_labels, add))]
    labels = Labels(
        *(np.atleast_2d(np.concatenate(it, axis=-1)) for it in zip(*pieces, strict=True))
    )
    counts = np.bincount(labels.any_kind, minlength=parts.shape[1])
    chosen, sizes = np.array(asked), parts @ counts
    chosen = chosen[(sizes[chosen] > 0) & (sizes[chosen] <= min(MOST_ROWS, scope.block_rows // 3))]
    if len(chosen) < scope.thresholds.bundle_problems:
        return
    room = min(scope.block_rows, max(_BUNDLE_ROWS, 3 * int(sizes[chosen].max())))
    for some in _sharing_rows(chosen, parts[chosen], counts, room):
        ids = np.flatnonzero(np.take(parts[some].any(axis=0), labels.any_kind))
        ids = ids[np.argsort(labels.any_kind[ids], kind="stable")]
        beta = np.zeros((len(some), len(ids)))
        for line, at in enumerate(some.tolist()):
            if len(problems[at].ids):
                beta[line] = problems[at].at(ids)
        yield Bundle(some, ids, labels.take(ids), beta, np.array([tol[at] for at in some]))


def _labels(held: LabelledRows) -> list[tuple[int, Labels]]:
    return [(held.first, held.labels)]


def _sharing_rows(problems: Array, parts: Array, counts: Array, room: int) -> Iterator[Array]:
    """Kinds are cut into blocks of half the room. Pairs of the same two blocks stay together."""
    blocks = (np.cumsum(counts) - 1) // (room // 2)
    first, last = parts.argmax(axis=1), parts.shape[1] - 1 - parts[:, ::-1].argmax(axis=1)
    _, keys = np.unique(blocks[first] * (blocks[-1] + 1) + blocks[last], return_inverse=True)
    order = np.argsort(keys, kind="stable")
    waiting = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    while waiting:
        some = waiting.pop()
        if len(some) > _BUNDLE_PROBLEMS or parts[some].any(axis=0) @ counts > room:
            waiting += np.array_split(some, 2)
        else:
            yield problems[some]
