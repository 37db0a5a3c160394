"""The algorithm: scan, swap, optimise; and certify when the gap looks closed.

The problems of a batch advance together, so that one read and one tile serve them all. `choice`
says in which form, and by which method.
"""

import math
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from dsvm.errors import InputError
from dsvm.solver import bundling, certificate, precision, selection, starts
from dsvm.solver.choice import Choice, Form, begins_in_float32, choose
from dsvm.solver.kkt import Rule
from dsvm.solver.operator import Operator, Scope
from dsvm.solver.parallel_step import ParallelSteps
from dsvm.solver.progress import Progress
from dsvm.solver.subproblem import Subtask
from dsvm.solver.violators import EXTREMES, ROWS, Criteria, Violators

_WHOLE_GAP = 0.1  # a working set that is one sub-problem is solved to this share of the gap
_ROUND_GAP = 0.2  # one that is solved in steps, to this share of its widest
_STEP_GAP = 0.2  # and each step, to this share of the working set's
_LAST_GAP = 0.5  # of tol, and no further: the rows outside need the rest
_MOST_STEPS = 50  # in a round
# Parallel steps before other rows are looked at; fewer, with so many violators for each row.
_PARALLEL_STEPS, _CROWDED_STEPS, _CROWDED = 18, 6, 0.1
# A sweep's parts are solved to this share of the gap. With 0.1, a million rows of text took 12
# rounds to the objective of 9.
_PART_GAP = 0.02
_BUNDLES = 32  # for each thread, in one call


@dataclass
class Effort:
    """Of one round."""

    swapped: int = 0  # rows that entered sub-problems
    working_set: int = 0
    parallel_steps: int = 0
    ways: Counter[str] = field(default_factory=Counter)  # how many sub-problems each choice solved


def start(operator: Operator, guess: list[Progress] | None = None) -> list[Progress]:
    """Feasible multipliers: the guess, mended, unless the problem asks for a start of its own."""
    if operator.batch.fill is not None:
        return starts.filled(operator)
    return starts.mended(operator, guess) if guess else [Progress()] * len(operator.batch)


class Rounds:
    """Moves `problems` in place. They are always feasible, and L falls only by rounding."""

    def __init__(
        self, operator: Operator, problems: list[Progress], tol: float, done: int = 0
    ) -> None:
        self.operator, self.problems, self._tol = operator, problems, operator.batch.tolerances(tol)
        self._parallel = ParallelSteps(operator)
        self._seed = done * _MOST_STEPS
        self._findings: dict[int, Violators] = {}
        self._choices: dict[int, Choice] = {}
        self._gaps: dict[int, float] = {}  # as of the last look at the working set

    @property
    def scope(self) -> Scope:
        return self.operator.scope

    @property
    def _form(self) -> Form:
        return next(iter(self._choices.values())).form

    def run(self, most: float = math.inf, near: bool = False) -> Iterator[Effort | None]:
        """Yields after each round, and None whenever multipliers have moved within one.

        From `near` the optimum few multipliers move. So scans are in float64 from the first, and
        each has only to add their changes.
        """
        unproven, done = self._unproven(), 0
        if most and unproven and self._choose(unproven, "bundles", "whole") == "bundles":
            yield from self._solve_small(unproven, effort := Effort())
            if not (unproven := self._unproven()):
                yield effort
        if not (going := unproven):
            return
        exact = self._scan(going, exact=near or not most or not begins_in_float32(self.scope))
        if most and self._drop_bad_starts(going):
            self._scan(going, exact)
        while done < most:
            going = [at for at in going if self._is_open(at, exact)]
            if exact and not going:
                break
            effort, done = Effort(), done + 1
            settled = not going or (yield from self._optimise(going, effort))
            if not exact and (settled or done == most or any(map(self._is_noisy, going))):
                exact, going = True, unproven
            self._scan(going, exact)
            yield effort
        if not done:
            yield Effort()

    def _unproven(self) -> list[int]:
        pairs = enumerate(zip(self.problems, self._tol, strict=True))
        return [at for at, pair in pairs if not certificate.is_proven(*pair)]

    def _solve_small(self, asked: list[int], effort: Effort) -> Iterator[None]:
        """Solve and certify those problems that are small, if they are many."""
        waiting = bundling.among(self.operator, self.problems, asked, self._tol)
        scope, way = self.scope, str(self._choices[asked[0]])
        while some := list(islice(waiting, _BUNDLES * scope.threads)):
            for bundle, solved in zip(some, self.operator.solve(some), strict=True):
                for line, (at, moved) in enumerate(solved.multipliers(bundle)):
                    rule, found = moved.rule(self.operator.batch, at), solved.findings(line)
                    self.problems[at] = certificate.scanned(moved, found, rule, scope, True, True)
                    effort.swapped += self.problems[at].rows
                effort.working_set = effort.swapped
                effort.ways[way] += len(bundle.problems)
            yield

    def _scan(self, asked: list[int], exact: bool) -> bool:
        """Returns whether the scan was exact: one that was under way may have been."""
        self._choose(asked, "steps", "whole")
        gaps = {at: self._gaps.get(at, self.problems[at].gap) for at in asked}
        self._findings, exact, complete = self.operator.scan(
            self.problems, self._criteria(gaps), exact
        )
        scope = self.scope
        for at, findings in self._findings.items():
            progress = certificate.scanned(
                self.problems[at], findings, self._rule(at), scope, exact, complete
            )
            if progress.outside:
                raise InputError(
                    f"{progress.outside} multipliers lie outside their bounds on this data: it has "
                    "other labels or weights than the data that they were fitted on."
                )
            self.problems[at] = progress
        self._gaps = {at: self.problems[at].gap for at in asked}
        return exact

    def _drop_bad_starts(self, asked: list[int]) -> bool:
        """Multipliers that are worse than none give way to zero, where that is feasible."""
        if self.operator.batch.fill is not None:
            return False
        bad = [at for at in asked if self.problems[at].objective < 0]
        for at in bad:
            self.problems[at] = Progress()
            del self._gaps[at]
        return bool(bad)

    def _choose(self, asked: list[int], *forms: Form) -> Form:
        choices = choose(self.scope, [self.problems[at] for at in asked], forms)
        self._choices = dict(zip(asked, choices, strict=True))
        return self._form

    def _optimise(self, going: list[int], effort: Effort) -> Generator[None, None, bool]:
        """Solve each working set to a share of its gap. Returns whether each held all rows."""
        if self._choose(going, "sweep", self._form) == "sweep":
            yield from self._sweep(going, effort)
            return False
        first_rows = self.scope.thresholds.first_rows
        targets = {at: max(_ROUND_GAP * self._gaps[at], _LAST_GAP * self._tol[at]) for at in going}
        sizes = {at: max(len(self.problems[at].ids), 2 * first_rows) for at in going}
        limits = {at: len(self.problems[at].ids) + sizes[at] for at in going}
        for _ in range(_MOST_STEPS):
            subtasks = {at: self._subtask(at) for at in going}
            held = sum(len(it.rows) for it in subtasks.values())
            effort.swapped += held - sum(
                int(np.count_nonzero(it.rows.free)) for it in subtasks.values()
            )
            effort.working_set = max(effort.working_set, held)
            whole = yield from self._solve(subtasks, effort)
            if whole and all(len(it.rows) == self.problems[at].rows for at, it in subtasks.items()):
                return len(subtasks) == len(targets)
            if self._form != "steps":
                break
            self._select(going, effort)
            targets |= {at: max(targets[at], _ROUND_GAP * self._gaps[at]) for at in going}
            # A round also ends when the support vectors have doubled: the other rows are far out
            # of date by then, and users want news.
            going = [
                at
                for at in going
                if self._gaps[at] > targets[at]
                and len(self.problems[at].ids) < limits[at]
                and not self.problems[at].idle_rounds
            ]
            if not going:
                break
            self._choose(going, "steps")
        return False

    def _sweep(self, going: list[int], effort: Effort) -> Iterator[None]:
        """The linear kernel keeps no residuals, so a part of the rows can be inspected alone."""
        half, before = (self.scope.sub_problem_rows - EXTREMES) // 2, list(self.problems)
        gaps, slack = {at: self._gaps[at] for at in going}, self.scope.thresholds.slack
        parts, seed = self._choices[going[0]].parts, self._seed + 1
        for part in range(parts):
            criteria_of = {
                at: it._replace(quotas=(0, half, half), reach=slack * gaps[at])
                for at, it in self._criteria(gaps).items()
            }
            self._findings = self.operator.look(self.problems, criteria_of, part, parts, seed)
            subtasks = {at: self._subtask(at) for at in going}
            for at, subtask in subtasks.items():
                target = _PART_GAP * min(gaps[at], subtask.rows.standing().gap)
                subtasks[at] = replace(subtask, target=max(target, _LAST_GAP * self._tol[at]))
            held = sum(len(it.rows) for it in subtasks.values())
            effort.swapped += held
            effort.working_set = max(effort.working_set, held)
            yield from self._solve({at: it for at, it in subtasks.items() if len(it.rows)}, effort)
        for at in going:  # a part that cannot move, as with one class in it, is no idle round
            idle = self.problems[at].objective <= before[at].objective
            self.problems[at] = replace(self.problems[at], idle_rounds=int(idle))

    def _subtask(self, at: int) -> Subtask:
        progress = self.problems[at]
        rows = selection.swap(progress, self._findings[at], self._rule(at), self.scope)
        share = _STEP_GAP if self._form == "steps" else _WHOLE_GAP
        target = share * self._gaps[at] if len(rows) < progress.rows else 0.0
        by_descent = self._choices[at].method == "descent"
        return Subtask(rows, max(target, _LAST_GAP * self._tol[at]), self._seed, by_descent)

    def _solve(self, subtasks: dict[int, Subtask], effort: Effort) -> Generator[None, None, bool]:
        """Each sub-problem in one process, side by side; or in groups, one after another.

        Returns whether it was the former for all. Groups may stop short of their target.
        """
        whole, parallel = {}, self._parallel
        for at, subtask in subtasks.items():
            rows, choice = subtask.rows, self._choices[at]
            effort.ways[str(choice)] += 1
            if choice.method != "groups":
                whole[at] = subtask
            else:
                crowded = self.problems[at].violators > _CROWDED * len(rows)
                steps = _CROWDED_STEPS if crowded else _PARALLEL_STEPS
                for drawn in parallel.run(at, subtask, steps):
                    moved = self.problems[at].moved(rows, drawn.rows, drawn.smo_steps)
                    self.problems[at] = replace(moved, ungrouped=drawn.hopeless)
                    rows, effort.parallel_steps = drawn.rows, effort.parallel_steps + drawn.steps
                    yield
                if rows.standing().gap > subtask.target:
                    whole[at] = parallel.worst_rows(replace(subtask, rows=rows))
        if whole:
            solutions = self.operator.optimise(list(whole.values()))
            for (at, subtask), (beta, residual, steps) in zip(
                whole.items(), solutions, strict=True
            ):
                after = subtask.rows.moved(beta, residual)
                self.problems[at] = self.problems[at].moved(subtask.rows, after, steps)
            yield
        return all(whole.get(at) is subtask for at, subtask in subtasks.items())

    def _select(self, going: list[int], effort: Effort) -> None:
        """Apply the last changes to the working sets, and find their violators."""
        criteria_of = self._criteria({at: self._gaps[at] for at in going})
        self._findings = self.operator.select(self.problems, criteria_of)
        held = 0
        for at, findings in self._findings.items():
            progress = self.problems[at]
            seen = certificate.inspected(progress, findings, self._rule(at))
            self._gaps[at], held = seen.gap, held + int(findings.totals[ROWS])
            if seen.gap:  # else the set may be empty
                self.problems[at] = replace(seen, gap=progress.gap)
        effort.working_set = max(effort.working_set, held)

    def _criteria(self, gaps: dict[int, float]) -> dict[int, Criteria]:
        scope, self._seed = self.scope, self._seed + 1
        return {
            at: selection.criteria_for(
                self.problems[at],
                self._rule(at),
                scope,
                self._form == "steps",
                self._choices[at].entering,
                gap,
                self._seed,
            )
            for at, gap in gaps.items()
        }

    def _rule(self, at: int) -> Rule:
        return self.problems[at].rule(self.operator.batch, at)

    def _is_noisy(self, at: int) -> bool:
        """Whether further rounds in float32 would only fit its rounding."""
        progress = self.problems[at]
        noise = precision.gap_noise(progress.beta, self.scope.traits)
        return not noise < max(self._tol[at], progress.gap)

    def _is_open(self, at: int, exact: bool) -> bool:
        progress = self.problems[at]
        floor = 0.0 if exact else precision.noise(progress.beta, self.scope.traits)
        return progress.gap > max(self._tol[at], floor) and not progress.stalled
