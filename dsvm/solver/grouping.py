"""Whether a sub-problem is solved in groups, and which rows are in each."""

import math

import numpy as np

from dsvm.arrays import Array
from dsvm.solver.operator import Operator, Scope
from dsvm.solver.subproblem import SubProblem

# What is slow between these groups is quick between others: a quarter of sharp60k took 219 steps
# with 20 to a draw, 135 with 7, and 121 with 4. But a draw costs as much as four steps, and
# with 3 to a draw, covtype took twice the scans.
DRAW_STEPS = 6
# The most rows of a group, and anchors. Half the anchors took a twentieth more steps. Those of a
# local kernel only carry the sum, and none of their tiles can be skipped.
_ROWS, _ANCHORS = 2500, 384
_LOCAL_ROWS, _LOCAL_ANCHORS = 2000, 128
_ENTERING = 0.75  # of the free rows
_LOCAL_ENTERING = 1.0
_LOCAL_CELL = 32  # rows that are near each other, so that tiles can be skipped

# Seconds on one core of a Zen 5. Only their ratios matter, but for the round trips of a draw.
_MULTIPLY_ADD, _KEPT_VALUE = 1.4e-11, 2e-10
_SMO = 3e-9  # of one sub-problem, for each of its rows x free rows
_SWEEPS = 8  # over those kernel values, if it is solved block by block
_GROUP_ROW = 5e-5  # a row's share of its group's matrix, and of SMO in all steps of a draw
_DRAWS = 3  # that gain as much as solving one sub-problem


def most_anchors(block_rows: int) -> int:
    return min(_ANCHORS, block_rows // 8)


def pays(scope: Scope, rows: int, free: int, problems: int, intake: float) -> bool:
    """Whether groups take less time than one sub-problem, if so many share the threads.

    `intake` is the share of free rows among the support vectors, while more violators wait than a
    step takes in; else zero. A draw takes in more, but is slow to settle those that end at a
    bound: on flights, where a twentieth are free, groups were the slower way from any start.
    """
    if scope.traits.local:  # one matrix would be mostly zeros
        return rows > scope.group_rows
    if free <= scope.group_rows // 2:
        return False
    threads, value = max(1.0, scope.threads / problems), _MULTIPLY_ADD * scope.value_work
    fetched = _KEPT_VALUE if rows <= scope.cache_rows else value
    sweeps = 1 if free**2 <= 2 * scope.block_rows**2 else _SWEEPS  # in float32
    one = rows * free * (_SMO + sweeps * fetched / min(threads, scope.threads / scope.shards))
    kept = min(1.0, scope.kept_values / (rows * free))
    each = kept * (value + DRAW_STEPS * _KEPT_VALUE) + (1 - kept) * DRAW_STEPS * value
    one_draw = scope.draw_seconds + rows * (free * each + _GROUP_ROW) / threads
    return one_draw < one * max(1 / _DRAWS, intake * math.sqrt(threads))


def entering(scope: Scope, free: int) -> int:
    """Rows that may join the free ones in a draw."""
    if scope.traits.local:
        return int(max(scope.first_rows, _LOCAL_ENTERING * free))
    return int(max(scope.step_rows * math.sqrt(scope.threads), _ENTERING * free))


def draw(rows: SubProblem, operator: Operator, random: np.random.Generator) -> tuple[Array, Array]:
    """An order of the rows, and `Draw.starts`: anchors far from their bounds, then nearby rows.

    Groups of random rows took 1.7 times the steps.
    """
    scope, beta = operator.scope, rows.beta
    size, anchors = (_LOCAL_ROWS, _LOCAL_ANCHORS) if scope.traits.local else (_ROWS, _ANCHORS)
    size = min(size, scope.block_rows // 2)  # so that a block's room holds it in float64
    groups = scope.threads * math.ceil(len(rows) / (scope.threads * size))
    groups = max(2, math.ceil(len(rows) / size), min(groups, 8 * len(rows) // scope.group_rows))
    anchors = max(2, min(anchors, most_anchors(scope.block_rows), len(rows) // groups // 2))
    room = np.minimum(np.abs(beta), np.minimum(rows.high - beta, beta - rows.low))
    claims = (room + 1e-300) / (1 - random.random(len(rows))) ** 0.3
    shared = np.zeros(len(rows), bool)
    shared[np.argpartition(-claims, anchors)[:anchors]] = True
    cell = _LOCAL_CELL if scope.traits.local else len(rows) // (8 * groups)
    layout = operator.arrange(rows.ids, cell, int(random.integers(2**31)))
    starts = np.unique(np.linspace(anchors, len(rows), groups + 1).astype(np.int64))
    return layout[np.argsort(~shared[layout], kind="stable")], starts
