"""Many small problems, such as the pairs of one-vs-one, each solved whole by SMO and certified.

In a round, a problem costs a millisecond of Python, which is a hundred times what SMO takes on a
few rows. So problems that share rows form a **bundle**, which has one kernel matrix in float64 and
is solved in one compiled call.
"""

from collections.abc import Iterator, Sequence
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import jit
from dsvm.kernels.products import padded
from dsvm.kernels.simd import aligned, lanes
from dsvm.solver import violators
from dsvm.solver.kkt import Rule
from dsvm.solver.problem import Batch, LabelledRows, Labels
from dsvm.solver.progress import SPENT, Progress
from dsvm.solver.smo import RESIDUAL, WORK_ROWS, Core, most_steps, take_steps
from dsvm.solver.violators import Findings, Marks, Question, Residuals, Tallies, inspect_rows

if TYPE_CHECKING:
    from dsvm.solver.operator import Operator

_LEAST_PROBLEMS = 20
MOST_ROWS = 512  # of one problem: beyond it, float32 and lines on demand save more than this does
_BUNDLE_ROWS, _BUNDLE_PROBLEMS = 384, 256
_TARGET = 0.9  # of tol


class Bundle(NamedTuple):
    problems: Array
    ids: Array  # all rows that take part in any of them, kind by kind
    labels: Labels  # each lines x rows
    beta: Array  # problems x rows: where they start
    tol: Array


class Solved(NamedTuple):
    beta: Array
    totals: Array  # for each problem, as in `Findings`
    worst: Array

    def multipliers(self, bundle: Bundle) -> Iterator[tuple[int, Progress]]:
        order = np.argsort(bundle.ids)
        ids = bundle.ids[order]
        for at, beta in zip(bundle.problems.tolist(), self.beta[:, order], strict=True):
            used = beta.nonzero()[0]
            yield at, Progress(ids[used], beta[used])

    def findings(self, at: int) -> Findings:
        return Findings((0, 0, 0), self.totals[at, :0], self.totals[at], self.worst[at], [])


def may_serve(operator: "Operator", slack: float = 1) -> bool:
    """Whether the problems are many, and small if all kinds have as many rows."""
    batch, scope = operator.batch, operator.scope
    if len(batch) < _LEAST_PROBLEMS or batch.hard or scope.pool_rows < scope.rows:
        return False
    return bool(scope.rows * np.mean(batch.low < batch.high) <= slack * MOST_ROWS)


def among(
    operator: "Operator", problems: Sequence[Progress], asked: Sequence[int], tol: Sequence[float]
) -> Iterator[Bundle]:
    """Of those problems that are small; none unless they are many."""
    batch, scope = operator.batch, operator.scope
    if len(asked) < _LEAST_PROBLEMS or not may_serve(operator, slack=2):
        return
    parts = batch.low < batch.high  # problems x kinds
    pieces = [labels for _, labels in sorted(operator.reduce(_labels, add))]
    labels = Labels(
        *(np.atleast_2d(np.concatenate(it, axis=-1)) for it in zip(*pieces, strict=True))
    )
    counts = np.bincount(labels.any_kind, minlength=parts.shape[1])
    chosen, sizes = np.array(asked), parts @ counts
    chosen = chosen[(sizes[chosen] > 0) & (sizes[chosen] <= min(MOST_ROWS, scope.core_rows // 3))]
    if len(chosen) < _LEAST_PROBLEMS:
        return
    room = min(scope.core_rows, max(_BUNDLE_ROWS, 3 * int(sizes[chosen].max())))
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


def solve(bundle: Bundle, batch: Batch, gram: Array) -> Solved:
    """`gram` is the kernel matrix of the bundle's rows; its lines may be longer."""
    own, count = batch[bundle.problems], len(bundle.problems)
    tables = np.stack([own.target, own.low, own.high], axis=1).astype(np.float64)
    lines = np.zeros(count, np.int64) if own.line is None else own.line.astype(np.int64)
    budgets = np.full(count, np.nan) if own.budget is None else own.budget
    settings = np.c_[own.epsilon, budgets, _TARGET * bundle.tol]
    worst = np.full((count, violators.EXTREMES, violators.FIELDS), -np.inf)
    totals = np.zeros((count, violators.TOTALS))
    out, most = Solved(bundle.beta.copy(), totals, worst), min(MOST_ROWS, len(bundle.ids))
    room = aligned((most + 1 + WORK_ROWS) * padded(most), np.float64)
    _solve_each(
        gram, bundle.labels, tables, lines, settings, own.sided, most_steps(most), room, out
    )
    totals[:, violators.VIOLATORS] = 0
    return out


@jit
def _solve_each(
    gram: Array,
    labels: Labels,
    tables: Array,
    lines: Array,
    settings: Array,
    sided: bool,
    most: int,
    room: Array,
    out: Solved,
) -> None:
    """The certificate's sums K beta are computed afresh, and do not come from SMO."""
    rows, floors = len(gram), np.full(3, np.inf)
    members, numbers = np.empty(rows, np.int64), np.arange(rows + 1)
    marks = Marks(np.zeros(rows, np.bool_), np.zeros(rows, np.float32))
    unused = np.empty((1, violators.FIELDS))
    for p in range(len(tables)):
        table, line, count = tables[p], lines[p], 0
        for i in range(rows):
            kind = labels.kind[line, i]
            members[count] = i
            count += labels.weight[line, i] > 0 and table[1, kind] < table[2, kind]
        stride = -(-count // lanes(room)) * lanes(room)
        matrix = room[: (count + 1) * stride].reshape(count + 1, stride)
        work = room[matrix.size : matrix.size + WORK_ROWS * stride].reshape(WORK_ROWS, stride)
        own = Labels(np.empty(count, np.int64), np.empty(count), np.empty(count))
        beta, low, high, sums = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
        matrix[0], work[RESIDUAL] = 0.0, 0.0
        for a in range(count):
            i = members[a]
            kind, weight = labels.kind[line, i], labels.weight[line, i]
            own.kind[a], own.value[a], own.weight[a] = kind, labels.value[line, i], weight
            beta[a], low[a], high[a] = (
                out.beta[p, i],
                table[1, kind] * weight,
                table[2, kind] * weight,
            )
            for b in range(np.uint64(count)):
                matrix[a + 1, b] = gram[i, np.uint64(members[b])]
            matrix[a + 1, count:] = 0.0
        spent = _multiply(matrix, beta, sums)
        for a in range(count):
            work[RESIDUAL, a] = table[0, own.kind[a]] + own.value[a] - sums[a]
        epsilon, budget, tol = settings[p, 0], settings[p, 1], settings[p, 2]
        spare = budget - spent if budget - spent > SPENT * budget else 0.0
        rule = Rule(epsilon, sided, not np.isnan(budget), spare)
        if count:
            core = Core(matrix, numbers[1 : count + 1], work, beta, low, high)
            take_steps(core, rule, tol, most)
        _multiply(matrix, beta, sums)
        question = Question(0.0, epsilon, (1, 1, 1), 0, 0.0, -np.inf, np.inf)
        found = Tallies(out.totals[p], out.worst[p], floors)
        inspect_rows(
            Residuals(members[:count], own, table, sums, beta), question, found, marks, unused
        )
        for a in range(count):
            out.beta[p, members[a]] = beta[a]


@jit
def _multiply(matrix: Array, beta: Array, sums: Array) -> float:
    """sums = K beta, from the lines of a `Core`. Returns |beta|_1."""
    size = 0.0
    sums[:] = 0.0
    for a in range(len(beta)):
        if beta[a] != 0:
            size += abs(beta[a])
            for b in range(len(beta)):
                sums[b] += beta[a] * matrix[a + 1, b]
    return size
