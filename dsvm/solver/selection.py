"""Who is in the next sub-problem: the free rows stay, and the others give way to violators."""

import math

import numpy as np

from dsvm.solver import violators
from dsvm.solver.kkt import Rule
from dsvm.solver.operator import Scope
from dsvm.solver.progress import Progress
from dsvm.solver.subproblem import SubProblem
from dsvm.solver.violators import EXTREMES, Criteria, Violators, best

_GROWTH = 2  # times the support vectors may enter a whole working set
_MOST_SHARING = 4  # see `Thresholds.first_problems`
# Rows that nearly violate are next, so more enter than violate: some for each violator, some for
# each free row, and some in any case.
_PER_VIOLATOR, _PER_FREE, _ALWAYS = 1.5, 0.2, 512
_MOST_NEAR = 2500  # for the free rows together: each one widens all lines of a draw
_FREE_SHARE = 0.75  # of the largest sub-problem; more free rows are sampled
_REACH = 0.3  # of the gap that a round begins with: rows further off stay out of the working set
_MARGIN_FIRST = 0.05  # of the first gap, beside `Thresholds.margin`
# For each row of a sub-problem: candidates, multipliers, steps, their effects, and messages.
ENTRY_BYTES = 500


def samples_free_rows(progress: Progress, scope: Scope) -> bool:
    """Whether the free rows have outgrown a sub-problem."""
    room = scope.sub_problem_rows
    return room < scope.rows and progress.free > int(_FREE_SHARE * (room - EXTREMES))


def entering(progress: Progress, scope: Scope, in_steps: bool, problems: int) -> int:
    """Rows that may join the free ones in one sub-problem.

    Unless the working set is solved in steps, they grow with the support vectors. With a fixed
    number, problems that have most of them at the bound take hundreds of scans.
    """
    thresholds, first = scope.thresholds, scope.thresholds.first_rows
    if in_steps:
        return thresholds.step_rows
    if scope.problem_rows > first and not scope.cache_rows:
        first = int(first / min(max(1, problems / thresholds.first_problems), _MOST_SHARING))
    return max(first, _GROWTH * len(progress.ids))


def size(progress: Progress, scope: Scope, entering: int) -> int:
    """About how many rows `swap` takes, if so many may enter."""
    most = min(progress.rows, scope.sub_problem_rows)
    if samples_free_rows(progress, scope):
        return most
    return min(most, progress.free + min(entering, _worth_entering(progress, progress.free)))


def _worth_entering(progress: Progress, free: int) -> int:
    return int(_PER_VIOLATOR * progress.violators + min(_PER_FREE * free, _MOST_NEAR)) + _ALWAYS


def quotas(progress: Progress, scope: Scope, entering: int) -> tuple[int, int, int]:
    """How many free rows, rows that would rise and rows that would fall are wanted."""
    room = scope.sub_problem_rows
    if room == scope.rows <= min(scope.thresholds.small_rows, scope.thresholds.first_rows):
        return room, room, room
    room -= EXTREMES
    if samples_free_rows(progress, scope):  # the sum is kept, so as many must fall as rise
        return 0, room // 2, room // 2
    if scope.sub_problem_rows == scope.rows:
        return scope.rows, entering // 2, entering // 2
    entering = min(entering, room - progress.free)
    return int(_FREE_SHARE * room), entering // 2, entering // 2


def criteria_for(
    progress: Progress,
    rule: Rule,
    scope: Scope,
    in_steps: bool,
    entering: int,
    gap: float,
    seed: int,
) -> Criteria:
    """`gap` is the best guess of what the answer will show."""
    wanted = quotas(progress, scope, entering)
    epsilon = progress.epsilon if rule.finds_epsilon else rule.epsilon
    if not len(progress.ids):
        return Criteria(math.nan, epsilon, wanted, seed, reach=0.0 if in_steps else -math.inf)
    crowded = in_steps and progress.violators > wanted[1] + wanted[2] and wanted[0] > 0
    slack = scope.thresholds.slack * gap if crowded else 0.0
    reach = min(_REACH * gap, 1e30) if in_steps else -math.inf
    margin = math.inf
    if progress.best_gap < math.inf and progress.gap > 0:  # the first gap says nothing of the moves
        margin = scope.thresholds.margin * progress.gap + _MARGIN_FIRST * progress.first_gap
    return Criteria(progress.w0, epsilon, wanted, seed, slack, reach, max(margin, reach))


def swap(progress: Progress, findings: Violators, rule: Rule, scope: Scope) -> SubProblem:
    """The free rows, the worst pair, and the best of the other candidates."""
    table = findings.prune()
    cramped = scope.sub_problem_rows < scope.rows
    if progress.rows > scope.thresholds.small_rows or cramped:
        free, up, down = (table[table[:, violators.CATEGORY] == it] for it in range(3))
        entering = _worth_entering(progress, len(free))
        if cramped:
            room = scope.sub_problem_rows - len(free) - EXTREMES
            entering = room if findings.samples_free_rows else min(entering, room)
        # A sub-problem that outgrows the cache computes its kernel values ten times over.
        cached = scope.cache_rows - len(free) - EXTREMES
        fits = cached >= max(len(free) / 2, scope.thresholds.step_rows)
        if fits and not findings.samples_free_rows:
            entering = min(entering, cached)
        up = best(up, max(entering // 2, entering - len(down)))
        table = np.concatenate([free, up, best(down, entering - len(up))])
    table = np.concatenate([table, findings.worst[findings.worst[:, violators.ID] >= 0]])
    ids, places = np.unique(table[:, violators.ID].astype(np.int64), return_index=True)
    columns = violators.BETA, violators.RESIDUAL, violators.LOW, violators.HIGH
    return SubProblem(ids, *(table[places, column] for column in columns), rule=rule)  # type: ignore[misc]
