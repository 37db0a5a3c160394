"""Many small problems, such as the pairs of one-vs-one, each solved whole by SMO and certified.

In a round, a problem costs a millisecond of Python, which is a hundred times what SMO takes on a
few rows. So problems that share rows form a **bundle**, which has one kernel matrix in float64 and
is solved in one compiled call.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import jit
from dsvm.kernels.products import padded
from dsvm.kernels.simd import aligned, lanes
from dsvm.solver import violators
from dsvm.solver.kkt import Rule
from dsvm.solver.problem import Batch, Labels
from dsvm.solver.progress import SPENT, Progress
from dsvm.solver.smo import RESIDUAL, WORK_ROWS, KernelBlock, most_steps, take_steps
from dsvm.solver.violators import Criteria, Marks, Residuals, Tallies, Violators, inspect_rows

MOST_ROWS = 512  # of one problem: beyond it, float32 and lines on demand save more than this does
_TARGET = 0.9  # of tol


class Bundle(NamedTuple):
    problems: Array
    ids: Array  # all rows that take part in any of them, kind by kind
    labels: Labels  # each lines x rows
    beta: Array  # problems x rows: where they start
    tol: Array


class Solved(NamedTuple):
    beta: Array
    totals: Array  # for each problem, as in `Violators`
    worst: Array

    def multipliers(self, bundle: Bundle) -> Iterator[tuple[int, Progress]]:
        order = np.argsort(bundle.ids)
        ids = bundle.ids[order]
        for at, beta in zip(bundle.problems.tolist(), self.beta[:, order], strict=True):
            used = beta.nonzero()[0]
            yield at, Progress(ids[used], beta[used])

    def findings(self, at: int) -> Violators:
        return Violators((0, 0, 0), self.totals[at, :0], self.totals[at], self.worst[at], [])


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
            block = KernelBlock(matrix, numbers[1 : count + 1], work, beta, low, high)
            take_steps(block, rule, tol, most)
        _multiply(matrix, beta, sums)
        criteria = Criteria(0.0, epsilon, (1, 1, 1), 0, 0.0, -np.inf, np.inf)
        found = Tallies(out.totals[p], out.worst[p], floors)
        inspect_rows(
            Residuals(members[:count], own, table, sums, beta), criteria, found, marks, unused
        )
        for a in range(count):
            out.beta[p, members[a]] = beta[a]


@jit
def _multiply(matrix: Array, beta: Array, sums: Array) -> float:
    """sums = K beta, from the lines of a `KernelBlock`. Returns |beta|_1."""
    size = 0.0
    sums[:] = 0.0
    for a in range(len(beta)):
        if beta[a] != 0:
            size += abs(beta[a])
            for b in range(len(beta)):
                sums[b] += beta[a] * matrix[a + 1, b]
    return size
