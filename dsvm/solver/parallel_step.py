"""Optimises a large sub-problem in groups of nearby rows, side by side.

Some free rows are anchors, and every group has an equal share of each. Through them a group can
move without changing its sum, or much else that the others feel. So the groups' steps add up to a
feasible one. Stiffened matrices (see `group`) keep that from overshooting, and momentum wins back
what they cost. A step that would lower L is dropped.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.cache import find
from dsvm.solver import blocks, grouping, precision
from dsvm.solver.decomposition import NEGLIGIBLE
from dsvm.solver.group import GroupStep, GroupSubtask
from dsvm.solver.ids import NONE
from dsvm.solver.operator import Draw, Operator
from dsvm.solver.subproblem import SubProblem, Subtask

# A group is solved to this share of the gap. At 0.02 there are as many steps, of twice the SMO.
_GROUP_GAP = 0.08
# Groups see the residuals after this share of the momentum. Nesterov's method has 1, and needs
# twice the stiffness: noisy classes took a sixth more steps. With 0, images took a tenth more.
_FORESIGHT = 0.25
# A step may show so many times more curvature than the stiffness. Beyond that the stiffness rises
# at once. It falls slowly: with 0.995 in place of 0.97, sharp60k took half as many steps again.
_SAFE, _RISE, _FALL = 1.8, 1.2, 0.97
_NEARLY = 2  # times the target: from there a draw may go on, since a new one would take few steps
# See `Draw.explained`. Q doubles the cost of a draw. Below the first it saves no step; below the
# second, up to half of them, but without round trips five problems were 6 to 25% slower with it.
_EXPLAINED, _EXPLAINED_ALONE = 0.1, 0.4
_WORST_ROWS = 1536  # so few that solving them takes less time than a step
_FUTILE_DRAWS = 3  # that gain nothing, in a row, before groups are given up
_SERIALS = itertools.count()


class Drawn(NamedTuple):
    """Where the steps of one draw ended."""

    rows: SubProblem
    steps: int
    smo_steps: int  # each divided by the stiffness, which makes it so much shorter
    hopeless: bool  # groups gain nothing on this problem


@dataclass
class _Course:
    """What the steps of one problem carry from draw to draw."""

    ids: Array = field(default_factory=lambda: NONE)
    step: Array = field(default_factory=lambda: np.empty(0))  # the last, at `ids`
    effect: Array = field(default_factory=lambda: np.empty(0))  # K times it
    streak: int = 0  # steps since one was dropped
    further: float = 0.0  # L would have risen for so many times the last step again
    stiffness: float = 0.0  # until the first draw
    single: bool = True  # float32 has served so far
    futile: int = 0

    def follow(self, ids: Array) -> None:
        places, self.ids = find(self.ids, ids), ids
        self.step, self.effect = (np.append(it, 0)[places] for it in (self.step, self.effect))

    @property
    def momentum(self) -> float:
        """The share of the last step that is repeated.

        Nesterov's k / (k + 3) soon makes the steps swing, and took 1.5 times as many. So it is
        held back by how far the last step could have gone on, which falls as they begin to.
        """
        return 1 - 1 / min(1 + self.streak / 3, 1.3 + 1.9 * math.sqrt(self.further))

    def record(self, step: Array, effect: Array, gain: float) -> None:
        self.streak = self.streak + 1 if gain > 0 else 0
        if gain > 0:
            self.step, self.effect, curvature = step, effect, float(step @ effect)
            self.further = max(0.0, gain / curvature - 0.5) if curvature > 0 else math.inf

    def learn(self, needed: float, used: float) -> float:
        """From the stiffness that a step needed, that of the next. It falls only with a draw."""
        if needed > _SAFE * used:
            self.stiffness = max(needed / _SAFE, _RISE * used)
            return self.stiffness
        self.stiffness = max(1.0, _FALL * self.stiffness, needed / _SAFE)
        return used


class ParallelSteps:
    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self._courses: dict[int, _Course] = defaultdict(_Course)

    def worst_rows(self, subtask: Subtask) -> Subtask:
        """A small sub-problem for what the groups have left of the gap.

        Convergence rests on it: the worst rows may lie in different groups.
        """
        rows, now = subtask.rows, subtask.rows.standing()
        size = min(_WORST_ROWS, self.operator.scope.block_rows)
        wants, random = rows.wants(now.w0, now.epsilon), np.random.default_rng(subtask.seed)
        return replace(subtask, rows=rows[blocks.anchored(rows, wants, size, random)])

    def run(self, problem: int, subtask: Subtask, steps: int) -> Iterator[Drawn]:
        """Draws, until the gap is the target or about so many steps are taken."""
        course, random = self._courses[problem], np.random.default_rng(subtask.seed)
        while steps > 1:
            places, starts = grouping.draw(subtask.rows, self.operator, random)
            before = subtask.rows
            taken = _DrawSteps(self.operator, replace(subtask, rows=before[places]), starts, course)
            taken.run()
            subtask = replace(subtask, rows=(after := taken.rows[np.argsort(places)]))
            course.futile = 0 if before.gain(after) > 0 else course.futile + 1
            steps -= max(1, taken.steps)
            yield Drawn(after, taken.steps, int(taken.smo_steps), course.futile >= _FUTILE_DRAWS)
            if after.standing().gap <= subtask.target or course.futile:
                return


class _DrawSteps:
    """The steps of one draw. They move `rows`, and teach the course."""

    def __init__(
        self, operator: Operator, subtask: Subtask, starts: Array, course: _Course
    ) -> None:
        self.operator, self.course, self.target = operator, course, subtask.target
        self.rows, self.steps, self.smo_steps = subtask.rows, 0, 0.0
        self.scope = scope = operator.scope
        course.follow(self.rows.ids)
        self.spread = np.ptp(self.rows.residual)
        single = course.single and precision.resolves(0.0, self.spread, scope.traits, self.target)
        explained = _EXPLAINED if scope.shards > 1 else _EXPLAINED_ALONE
        dtype, negligible = np.float32 if single else np.float64, NEGLIGIBLE * self.target
        self.draw = Draw(next(_SERIALS), self.rows.ids, starts, dtype, negligible, explained)
        course.stiffness = min(course.stiffness or scope.thresholds.stiffness, self.draw.groups)
        self.stiffness, self.best_gain = course.stiffness, 0.0

    def run(self) -> None:
        going = True
        while going and (gap := self.rows.standing().gap) > self.target:
            most = grouping.DRAW_STEPS * (1.5 if gap < _NEARLY * self.target else 1)
            going = self.steps < most and self._step(_GROUP_GAP * gap)

    def _step(self, tol: float) -> bool:
        """Returns whether this draw is worth another."""
        rows, draw, course = self.rows, self.draw, self.course
        ahead, pull = course.momentum * course.step, course.momentum * course.effect
        shared = _shared(replace(rows, residual=rows.residual - _FORESIGHT * pull), draw)
        common = pull[: draw.anchors] / draw.groups, self.stiffness, tol
        subtasks = [
            GroupSubtask(shared[draw.members(at)], ahead[draw.own(at)], *common)
            for at in range(draw.groups)
        ]
        if (answer := self.operator.step(draw, subtasks)) is None:
            course.futile = _FUTILE_DRAWS
            return False
        found, effect = answer
        self.steps += 1
        self.smo_steps += sum(it.steps for it in found) / self.stiffness
        after = rows.moved(_added(rows, shared, draw.anchors, found), rows.residual - effect)
        step, gain = after.beta - rows.beta, rows.gain(after)
        if not self._is_resolved(step, gain, tol):
            course.single = False
            return False
        self._stiffen(found, float((step - ahead) @ (effect - pull)))
        course.record(step, effect, gain)
        self.rows, self.best_gain = after if gain > 0 else rows, max(self.best_gain, gain)
        return not (self.best_gain and gain < self.scope.thresholds.spent * self.best_gain)

    def _is_resolved(self, step: Array, gain: float, tol: float) -> bool:
        if self.draw.dtype == np.float64:
            return True
        travelled, traits = float(step @ step), self.scope.traits
        return math.isfinite(gain) and precision.resolves(travelled, self.spread, traits, tol)

    def _stiffen(self, found: list[GroupStep], curvature: float) -> None:
        """`curvature` is that of the step, less its momentum."""
        if (fine := sum(it.fine for it in found)) > 0:
            needed = (curvature - sum(it.strong for it in found)) / fine
            self.stiffness = min(self.course.learn(needed, self.stiffness), self.draw.groups)


def _shared(rows: SubProblem, draw: Draw) -> SubProblem:
    """With one group's share of each anchor, and of the budget. Shares keep their side of zero."""
    beta, low, high = rows.beta.copy(), rows.low.copy(), rows.high.copy()
    anchors = rows[: draw.anchors]
    rising = (anchors.low == 0) | (anchors.residual > rows.standing().w0)
    plus = np.where(anchors.beta == 0, rising & (anchors.high > 0), anchors.beta > 0)
    beta[: draw.anchors] /= draw.groups
    low[: draw.anchors] = np.where(plus, 0, anchors.low / draw.groups)
    high[: draw.anchors] = np.where(plus, anchors.high / draw.groups, 0)
    rule = rows.rule._replace(spare=rows.rule.spare / draw.groups)
    return SubProblem(rows.ids, beta, rows.residual, low, high, rule)


def _added(rows: SubProblem, shared: SubProblem, anchors: int, found: list[GroupStep]) -> Array:
    """The multipliers after all groups' steps. An anchor is at a bound if all its shares are."""
    shares, whole = np.array([it.beta[:anchors] for it in found]), rows[:anchors]
    beta = shares.sum(axis=0).clip(whole.low, whole.high)
    for level, bound in (shared.low, whole.low), (shared.high, whole.high):
        beta = np.where((shares == level[:anchors]).all(axis=0) & (beta != 0), bound, beta)
    return np.concatenate([beta, *(it.beta[anchors:] for it in found)])
