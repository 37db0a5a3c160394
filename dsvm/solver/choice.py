"""The one place that chooses how problems are solved. A choice steers speed, never the answer.

`methods_for` says what a fit must make room for, and `choose` how each of its rounds runs.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from dsvm.kernels.functions import Traits
from dsvm.solver import bundles, grouping, selection
from dsvm.solver.operator import Scope
from dsvm.solver.primal.passes import MOST_COLUMNS
from dsvm.solver.problem import Batch
from dsvm.solver.progress import Progress
from dsvm.solver.thresholds import Thresholds

# The form of a round:
#   passes   one pass of `primal`
#   bundles  many small problems are each solved whole, and certified
#   whole    a scan, and then its violators are one sub-problem
#   steps    a scan leaves a working set on the shards, which is solved in several sub-problems
#   sweep    each part of the rows is inspected, and its violators are solved, before the next
Form = Literal["passes", "bundles", "whole", "steps", "sweep"]
Method = Literal["SMO", "groups", "descent", "Newton"]  # that solves a sub-problem

_PART_ROOM = 1.2  # a sweep's parts have room for this many times their violators


class Choice(NamedTuple):
    form: Form
    method: Method
    reason: str
    entering: int = 0  # rows that may join the free ones in the next sub-problem
    parts: int = 1  # of a sweep

    def __str__(self) -> str:
        return f"{self.form}, by {self.method}: {self.reason}"


PASSES = Choice("passes", "Newton", "the kernel is linear, on few columns")


class Methods(NamedTuple):
    """Those of the linear kernel that a fit uses. SMO is always at hand."""

    passes: bool = False
    descent: bool = False


def methods_for(
    batch: Batch, rows: int, width: int, traits: Traits, thresholds: Thresholds
) -> Methods:
    """For the linear kernel."""
    if batch.hard or batch.finds_epsilon:
        return Methods()
    if width > MOST_COLUMNS:
        return Methods(descent=rows > thresholds.descent_rows)
    few = min(rows, 4 * rows * batch.share) <= thresholds.passes_rows
    scaled = traits.rounding * batch.high.max() <= 1e-2
    return Methods(passes=batch.fill is None and not (few and scaled))


def begins_in_float32(scope: Scope) -> bool:
    rounded = math.isfinite(scope.traits.rounding) and not scope.linear
    return rounded and scope.rows > scope.thresholds.small_rows


def choose(scope: Scope, problems: Sequence[Progress], forms: Sequence[Form]) -> list[Choice]:
    """How each of these problems goes on. They share their scans, and so their form.

    `forms` are those that are open now. The first that pays is taken, or else the last.
    """
    for form in forms:
        pays, reason = _JUDGES[form](scope, problems)
        if pays:
            break
    else:
        reason = "the last scan was made for it"
    if form == "bundles":
        return [Choice(form, "SMO", reason)] * len(problems)
    parts, choices = _parts(scope, problems) if form == "sweep" else 1, []
    for progress in problems:
        method, why, entering = _method(scope, progress, form == "steps", len(problems))
        choices.append(Choice(form, method, f"{reason}; {why}", entering, parts))
    return choices


def _bundles(scope: Scope, problems: Sequence[Progress]) -> tuple[bool, str]:
    """Whether they are nearly small enough, if all classes have as many rows."""
    many = len(problems) >= scope.thresholds.bundle_problems and scope.pool_rows >= scope.rows
    return many and scope.problem_rows <= 2 * bundles.MOST_ROWS, "the problems are many and small"


def _steps(scope: Scope, problems: Sequence[Progress]) -> tuple[bool, str]:
    """Steps share the products among all shards, and spare scans."""
    thresholds, room = scope.thresholds, scope.sub_problem_rows
    if scope.working_set_rows <= max(thresholds.step_rows, room // 8):
        return False, "there is no room for a working set"
    if any(selection.samples_free_rows(it, scope) for it in problems):
        if scope.working_set_rows <= room:
            return False, "a working set would hold no more than a sub-problem"
        return True, "the free rows outgrow a sub-problem"
    if scope.linear or (scope.cache_rows and scope.shards == 1):
        return False, "products come from w or from the cache"
    if len(problems) >= 2 * scope.shards:
        return False, "each worker has problems of its own"
    if not scope.rows > thresholds.step_parts * min(thresholds.step_rows, room):
        return False, "a scan costs little"
    return True, "steps spare scans"


def _whole(scope: Scope, problems: Sequence[Progress]) -> tuple[bool, str]:
    pays, reason = _steps(scope, problems)
    return not pays, reason


def _sweep(scope: Scope, problems: Sequence[Progress]) -> tuple[bool, str]:
    cramped = scope.by_descent and scope.sub_problem_rows < scope.rows
    pays = cramped and not any(it.idle_rounds for it in problems)
    pays = pays and _parts(scope, problems) >= scope.thresholds.sweep_parts
    return pays, "the violators fill several sub-problems"


def _parts(scope: Scope, problems: Sequence[Progress]) -> int:
    waiting = max(it.violators + it.free for it in problems)
    return min(math.ceil(_PART_ROOM * waiting / scope.sub_problem_rows), scope.chunks)


_JUDGES = {"bundles": _bundles, "steps": _steps, "whole": _whole, "sweep": _sweep}


def _method(
    scope: Scope, progress: Progress, in_steps: bool, problems: int
) -> tuple[Method, str, int]:
    """With its reason, and `Choice.entering`. So many problems share the threads."""
    thresholds = scope.thresholds
    if scope.by_descent:
        entering = 2 * scope.sub_problem_rows  # it shrinks rows by itself
        if progress.idle_rounds:
            return "SMO", "descent has made no headway", entering
        if selection.size(progress, scope, entering) <= thresholds.descent_rows:
            return "SMO", "the sub-problem is small", entering
        return "descent", "the kernel is linear, on many columns", entering
    entering = selection.entering(progress, scope, in_steps, problems)
    rows = selection.size(progress, scope, entering)
    free = min(progress.free, rows)
    if progress.ungrouped:
        return "SMO", "groups have made no headway", entering
    in_draw = grouping.entering(scope, free) if free else entering
    if not thresholds.weighs_groups:
        if rows > thresholds.group_rows:
            return "groups", "one matrix would be mostly zeros", in_draw
        return "SMO", "the sub-problem is small", entering
    if 2 * free <= thresholds.group_rows:
        return "SMO", "few rows are free", entering
    crowded = in_steps and progress.violators > thresholds.step_rows
    intake = crowded * min(1.0, free / max(1, len(progress.ids)))
    if grouping.is_quicker(scope, rows, free, problems, intake):
        return "groups", "they are estimated to be quicker than one worker", in_draw
    return "SMO", "one worker is estimated to be quicker than groups", entering
