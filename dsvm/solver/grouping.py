"""What groups cost, and which rows of a sub-problem are in each."""

import math

import numpy as np

from dsvm.arrays import Array
from dsvm.solver.operator import Operator, Scope
from dsvm.solver.subproblem import SubProblem
from dsvm.solver.thresholds import Thresholds

# What is slow between these groups is quick between others: a quarter of sharp60k took 219 steps
# with 20 to a draw, 135 with 7, and 121 with 4. But a draw costs as much as four steps, and
# with 3 to a draw, covtype took twice the scans.
DRAW_STEPS = 6
_ANCHOR_BYTES = 40  # for each pair of anchors: their matrix, its factor, and the inverse

# Seconds on one core of a Zen 5. Only their ratios matter, but for the round trips of a draw.
_MULTIPLY_ADD, _KEPT_VALUE = 1.4e-11, 2e-10
_SMO = 3e-9  # of one sub-problem, for each of its rows x free rows
_SWEEPS = 8  # over those kernel values, if it is solved block by block
_GROUP_ROW = 5e-5  # a row's share of its group's matrix, and of SMO in all steps of a draw
_HERE = 0.25  # of a draw's fixed time remains without round trips
_DRAWS = 3  # that gain as much as solving one sub-problem


def bytes_needed(block_rows: int, thresholds: Thresholds) -> int:
    """Beside the room of the blocks, which the groups' matrices take."""
    return _ANCHOR_BYTES * _most_anchors(block_rows, thresholds) ** 2


def _most_anchors(block_rows: int, thresholds: Thresholds) -> int:
    return min(thresholds.anchors, block_rows // 8)


def is_quicker(scope: Scope, rows: int, free: int, problems: int, intake: float) -> bool:
    """Whether groups take less time than one sub-problem, if so many share the threads.

    `intake` is the share of free rows among the support vectors, while more violators wait than a
    step takes in; else zero. A draw takes in more, but is slow to settle those that end at a
    bound: on flights, where a twentieth are free, groups were the slower way from any start.
    """
    threads, value = max(1.0, scope.threads / problems), _MULTIPLY_ADD * scope.value_work
    fetched = _KEPT_VALUE if rows <= scope.cache_rows else value
    sweeps = 1 if free**2 <= 2 * scope.block_rows**2 else _SWEEPS  # in float32
    one = rows * free * (_SMO + sweeps * fetched / min(threads, scope.threads / scope.shards))
    kept = min(1.0, scope.kept_values / (rows * free))
    each = kept * (value + DRAW_STEPS * _KEPT_VALUE) + (1 - kept) * DRAW_STEPS * value
    fixed = scope.thresholds.draw_seconds * (_HERE if scope.in_process else 1)
    one_draw = fixed + rows * (free * each + _GROUP_ROW) / threads
    return one_draw < one * max(1 / _DRAWS, intake * math.sqrt(threads))


def entering(scope: Scope, free: int) -> int:
    """Rows that may join the free ones in a draw."""
    thresholds = scope.thresholds
    narrow = thresholds.step_rows * math.sqrt(scope.threads)
    least = thresholds.first_rows if thresholds.wide_draws else narrow
    return int(max(least, thresholds.draw_share * free))


def draw(rows: SubProblem, operator: Operator, random: np.random.Generator) -> tuple[Array, Array]:
    """An order of the rows, and `Draw.starts`: anchors far from their bounds, then nearby rows.

    Groups of random rows took 1.7 times the steps.
    """
    scope, thresholds, beta = operator.scope, operator.scope.thresholds, rows.beta
    size = min(thresholds.own_rows, scope.block_rows // 2)  # a block's room holds that in float64
    groups = scope.threads * math.ceil(len(rows) / (scope.threads * size))
    groups = min(groups, int(8 * len(rows) / thresholds.group_rows))
    groups = max(2, math.ceil(len(rows) / size), groups)
    anchors = max(2, min(_most_anchors(scope.block_rows, thresholds), len(rows) // groups // 2))
    room = np.minimum(np.abs(beta), np.minimum(rows.high - beta, beta - rows.low))
    claims = (room + 1e-300) / (1 - random.random(len(rows))) ** 0.3
    shared = np.zeros(len(rows), bool)
    shared[np.argpartition(-claims, anchors)[:anchors]] = True
    cell = int(min(thresholds.cell_rows, len(rows) // (8 * groups)))
    layout = operator.arrange(rows.ids, cell, int(random.integers(2**31)))
    starts = np.unique(np.linspace(anchors, len(rows), groups + 1).astype(np.int64))
    return layout[np.argsort(~shared[layout], kind="stable")], starts
