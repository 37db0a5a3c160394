"""The kernel operator on one dense matrix, with no workers: all that the solver needs."""

import math
from dataclasses import replace

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from dsvm.kernels.cells import cell_order
from dsvm.kernels.functions import Traits
from dsvm.kernels.products import padded
from dsvm.kernels.rows import Rows
from dsvm.kernels.simd import aligned
from dsvm.kernels.threads import Threads
from dsvm.solver.decomposition import optimise
from dsvm.solver.group import Anchors, GroupMatrix, values_needed
from dsvm.solver.kkt import Rule
from dsvm.solver.operator import Scan, Scope
from dsvm.solver.problem import Batch, LabelledRows, Labels
from dsvm.solver.subproblem import SubProblem
from dsvm.solver.thresholds import Thresholds, thresholds_for
from dsvm.solver.violators import FIELDS, Marks, Residuals, Violators
from tests.runtime.scripted import rings, split_thresholds


class DenseMatrix:
    def __init__(self, K, thresholds=Thresholds(), most=10_000):  # noqa: B008
        self.K, self.thresholds, self.most, self.layout = K, thresholds, most, np.arange(len(K))
        self.traits = Traits(2.0**-24)
        self.built = np.empty((0, 0))

    def most_rows(self, dtype):
        return self.most

    def lines(self, rows, columns, dtype, kept=0):
        shape = 1 + kept + len(rows), padded(len(columns) + 1)
        out = aligned(math.prod(shape), dtype).reshape(shape)
        out[:] = 0
        if kept:
            out[: 1 + kept] = self.built[: 1 + kept]
        out[1 + kept :, : len(columns)] = self.K[np.ix_(rows, columns)]
        self.built = out
        return out

    def product(self, places, step, dtype):
        return step @ self.K[places]

    def overflow(self):
        return OverflowError()


class DenseOperator:
    def __init__(self, X, K, batch, kind, value=0.0, local=False, **sizes):
        count = len(K)
        self.X, self.K, self.batch, self.calls = X, K, batch, []
        self.labels = Labels(kind.astype(np.int64), value + np.zeros(count), np.ones(count))
        traits, (own, sizes) = Traits(2.0**-24, local), split_thresholds(sizes)
        own = (
            dict.fromkeys(["first_rows", "step_rows", "group_rows"], count)
            | {"draw_seconds": 1}
            | own
        )
        rows = "pool_rows", "problem_rows", "sub_problem_rows", "block_rows", "working_set_rows"
        whole = dict.fromkeys(rows, count) | dict.fromkeys(["shards", "threads", "chunks"], 1)
        whole |= {"value_work": 26, "cache_rows": 0, "kept_values": 0, "in_process": False}
        thresholds = replace(thresholds_for(traits), **own)
        self.scope = Scope(count, traits, thresholds, False, False, **whole | sizes)

    def inspect(self, problems, criteria_of, ids):
        found, marks = {}, Marks.blank(len(ids))
        for at, criteria in criteria_of.items():
            beta = problems[at].at(np.arange(len(self.K)))
            labels, sums = self.labels.take(ids), (self.K @ beta)[ids]
            rows = Residuals(ids, labels, self.batch.table(at), sums, beta[ids])
            found[at] = Violators(criteria.quotas)
            found[at].inspect(rows, criteria, marks, np.empty((len(ids), FIELDS)))
        return found, marks

    def scan(self, problems, criteria_of, exact):
        self.calls.append("certify" if exact else "scan")
        found, marks = self.inspect(problems, criteria_of, np.arange(len(self.K)))
        self.working_set = np.flatnonzero(marks.urgency)
        return Scan(found, exact, complete=True)

    def select(self, problems, criteria_of):
        self.calls.append("select")
        return self.inspect(problems, criteria_of, self.working_set)[0]

    def optimise(self, orders):
        self.calls.append("optimise")
        blocks = (self.K[np.ix_(it.rows.ids, it.rows.ids)] for it in orders)
        matrices = (DenseMatrix(it, self.scope.thresholds, self.scope.block_rows) for it in blocks)
        return [optimise(*it, Threads()) for it in zip(orders, matrices, strict=True)]

    def arrange(self, ids, cell, seed):
        return cell_order(Rows.of(self.X[ids]), cell, seed)

    def step(self, draw, orders):
        self.calls.append("groups")
        K, step = self.K[np.ix_(draw.ids, draw.ids)], np.zeros(len(draw.ids))
        anchors = Anchors.of(K[: draw.anchors, : draw.anchors], draw.dtype, draw.explained)
        if anchors is None:
            return None
        found = []
        for group, order in enumerate(orders):
            members = draw.members(group)
            matrix = group_matrix(
                K[np.ix_(members, members)], anchors, draw.groups, order.stiffness
            )
            found.append(matrix.solve(order))
            step[members] += found[-1].beta - order.rows.beta
        return found, K @ step

    def reduce(self, function, merge, name="start"):
        return function(LabelledRows(Rows.of(self.X), self.labels))


def group_matrix(K, anchors, groups, stiffness):
    """`K` is among the anchors, and then the group's own rows."""

    def fill(out):
        out[:], out[:, : len(K)] = 0, K

    own = len(K) - len(anchors.factor)
    space = aligned(values_needed(len(anchors.factor), own), anchors.factor.dtype)
    return GroupMatrix(anchors, own, groups, stiffness, space, fill)


def two_classes(rows, gamma=0.5, C=10.0, **sizes):
    """The operator of an SVC, and the targets."""
    X, y = rings(rows, columns=2)
    batch = Batch(np.array([[-1.0, 1]]), np.array([[-C, 0]]), np.array([[0, C]]), np.zeros(1))
    return DenseOperator(X, rbf_kernel(X, gamma=gamma), batch, y, **sizes), 2.0 * y - 1


def at_zero(t, C=10.0):
    """All rows of an SVC as one sub-problem."""
    low, high = C * t.clip(max=0), C * t.clip(min=0)
    return SubProblem(np.arange(len(t)), 0 * t, t, low, high, Rule(0.0))


def true_gap(K, t, beta, C=10.0):
    residual = t - K @ beta
    assert np.all((beta * t >= 0) & (beta * t <= C))
    assert abs(beta.sum()) < 1e-9
    return residual[beta < C * (t > 0)].max() - residual[beta > -C * (t < 0)].min()
