"""The round loop: scan, swap, optimise; and certify when the gap looks closed."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.errors import DsvmError, InputError
from dsvm.runtime import newton, starts
from dsvm.runtime.crew import Crew, OutOfTime
from dsvm.runtime.dealing import deal, optimise
from dsvm.runtime.descent import Order, Outcome
from dsvm.runtime.journal import Journal
from dsvm.runtime.plan import Plan
from dsvm.runtime.scanner import Scanner
from dsvm.runtime.swap import SMALL, quotas, swap
from dsvm.runtime.task import Task
from dsvm.solver.pool import union
from dsvm.solver.progress import Progress, as_table
from dsvm.solver.records import Reason, Settings, Solution
from dsvm.solver.working_set import WorkingSet

_ROUND_GAP = 0.1  # a working set is solved to this share of its problem's gap
_LAST_GAP = 0.5  # of tol, and no further: the rows outside the set need the rest


def solve(crew: Crew, task: Task, settings: Settings, start: Any = None) -> Solution:
    """Solve the batch. `start` is any CSR array of problems x rows; it is made feasible."""
    return _fit(crew, task, settings, None if start is None else starts.given(start))


def certify(crew: Crew, task: Task, beta: Any, tol: float) -> Solution:
    """The certificate of a CSR array of problems x rows, as it is."""
    return _fit(crew, task, Settings(tol, max_rounds=0), starts.given(beta), as_given=True)


def _fit(
    crew: Crew, task: Task, settings: Settings, start: list[Progress] | None, as_given: bool = False
) -> Solution:
    plan, count = crew.plan(task), len(task.batch)
    journal = Journal(crew, settings, count)
    if as_given and start is not None:
        journal.state.problems[:] = start
    normals, out_of_time = [], False
    try:
        with crew.transport.fit(task, settings) as journal.announce:
            crew.deadline = settings.deadline
            for first in range(0, count, plan.problems):
                cut = slice(first, first + plan.problems)
                rounds = Rounds(crew, replace(task, batch=task.batch[cut]), plan, journal, first)
                if not out_of_time:
                    try:
                        rounds.run(start and start[cut])
                    except OutOfTime:
                        out_of_time = True
                        crew.deadline = None
                        journal.save()
                if task.kernel.name == "linear":
                    normals.append(rounds.scanner.normals(rounds.problems))
            crew.deadline = None
            if not out_of_time:
                journal.save()
            return _solution(rounds.scanner, journal, normals, out_of_time)
    except (KeyboardInterrupt, DsvmError):
        with suppress(DsvmError):  # whatever stopped the fit is the news
            journal.save()
        raise
    finally:
        crew.deadline = None
        crew.end()


class Rounds:
    """The problems of one batch advance together, so that one read and one tile serve them all."""

    def __init__(self, crew: Crew, task: Task, plan: Plan, journal: Journal, first: int) -> None:
        crew.begin(task, plan)
        self.crew, self.task, self.plan, self.journal = crew, task, plan, journal
        self.state, self.tol = journal.state, journal.settings.tol
        self.first, self.scanner = first, Scanner(crew, task, plan)

    @property
    def problems(self) -> list[Progress]:
        cut = self.state.problems[self.first : self.first + len(self.task.batch)]
        return [progress or Progress() for progress in cut]

    def run(self, start: list[Progress] | None) -> None:
        self._start(start)
        most = self.journal.settings.max_rounds
        rounds_left = np.inf if most is None else most
        going = [
            at for at, it in enumerate(self.problems) if not (it.certified and it.gap <= self.tol)
        ]
        if not going:
            return
        unproven, recorded = list(going), len(self.state.history)
        # Float32 serves until the gap looks closed, or until its rounding would hide the gap.
        exact = self.task.kernel.name == "linear" or self.plan.rows <= SMALL or not rounds_left
        exact = self._scan(going, exact or not self.task.kernel.compiled)
        while rounds_left:
            rounds_left -= 1
            going = [at for at in going if self._is_open(self.problems[at], exact)]
            if exact and not going:
                break
            sets, swapped = self._swap(going)
            deals = self._optimise(sets, exact)
            # A float32 scan can find nothing in a problem that was solved whole.
            whole = all(len(rows) == self.problems[at].rows for at, rows in sets.items())
            if not exact and (whole or not rounds_left or any(map(self._too_noisy, going))):
                exact, going = True, unproven
            self._scan(going, exact)
            self.journal.record(swapped, sum(map(len, sets.values())), deals)
        if len(self.state.history) == recorded:
            self.journal.record(0, 0, 0)
        self.state.scan = None

    def _start(self, start: list[Progress] | None) -> None:
        if self.state.problems[self.first + len(self.task.batch) - 1] is not None:
            return
        if self.task.batch.fill is not None:
            problems = starts.filled(self.scanner)
        elif newton.suits(self.task, self.plan):
            problems = newton.start(self.scanner, self.tol)
        else:
            problems = starts.mended(self.scanner, start) if start else self.problems
        for at, progress in enumerate(problems):
            if self.state.problems[self.first + at] is None:
                self.state.problems[self.first + at] = progress

    def _noise(self, progress: Progress) -> float:
        """The typical error of a residual that was summed from float32 kernel values."""
        return self.plan.profile.traits.rounding * float(np.sqrt(np.square(progress.beta).sum()))

    def _too_noisy(self, at: int) -> bool:
        progress = self.problems[at]
        return not self._noise(progress) < max(self.tol, 0.3 * progress.gap)

    def _is_open(self, progress: Progress, exact: bool) -> bool:
        floor = self.tol if exact else max(self.tol, self._noise(progress))
        return progress.gap > floor and not progress.stalled

    def _scan(self, asked: list[int], exact: bool) -> bool:
        """Returns whether the scan was exact: one that a checkpoint held may have been."""
        problems, state = self.problems, self.state
        cut = self.first, len(problems), self.plan.chunk_rows
        if state.scan is None or state.cut != cut or (exact and not state.scan.exact):
            state.scan, state.cut = self.scanner.begin(problems, asked, exact), cut
        scan = state.scan
        for at, findings in scan.report.findings.items():
            findings.quotas = quotas(problems[at], self.plan)
        self.scanner.scan(problems, scan, len(state.history), self.journal.save_if_due)
        rounding = 0.0 if scan.exact else max(self.plan.profile.traits.rounding, 1e-300)
        for at, findings in scan.report.findings.items():
            rule = problems[at].rule(self.task.batch, at)
            progress = problems[at].scanned(findings, rule, scan.report.complete, rounding)
            if progress.outside:
                raise InputError(
                    f"{progress.outside} multipliers lie outside their bounds on this data: it has "
                    "other labels or weights than the data that they were fitted on."
                )
            state.problems[self.first + at] = progress
        return scan.exact

    def _swap(self, going: list[int]) -> tuple[dict[int, WorkingSet], int]:
        """The working sets, with their rows in the pool; and how many rows entered them."""
        assert self.state.scan is not None
        problems, report = self.problems, self.state.scan.report
        sets = {
            at: swap(
                problems[at], report.findings[at], problems[at].rule(self.task.batch, at), self.plan
            )
            for at in going
        }
        support = union(progress.ids for progress in problems)
        self.scanner.hold(union(it.ids for it in sets.values()), report.rows, support)
        report.rows.clear()
        return sets, sum(len(it) - int(it.free.sum()) for it in sets.values())

    def _optimise(self, sets: dict[int, WorkingSet], exact: bool) -> int:
        """Solve each working set to a share of its problem's gap. Returns the number of deals."""
        problems, orders = self.problems, {}
        for at, rows in sets.items():
            target = _ROUND_GAP * problems[at].gap if len(rows) < problems[at].rows else 0.0
            target = max(target, _LAST_GAP * self.tol)
            orders[at] = Order(rows, target, seed=len(self.state.history))
        side_by_side = len(sets) >= self.plan.groups and not self.plan.profile.traits.local
        dealt = [at for at, rows in sets.items() if len(rows) > self.plan.deal_rows]
        if side_by_side or self.task.batch.finds_epsilon:
            dealt = []
        at_once = [at for at in sets if at not in dealt]
        for at, outcome in zip(
            at_once, optimise(self.crew, [orders[at] for at in at_once]), strict=True
        ):
            self._accept(at, sets[at], outcome)
        deals = 0
        for at in dealt:
            rows = sets[at]
            for outcome in deal(self.crew, self.plan, orders[at]):
                self._accept(at, rows, outcome)
                self.journal.save_if_due()
                rows, deals = outcome.ends[0], deals + 1
        self.state.scan = None
        self.journal.save_if_due()
        return deals

    def _accept(self, at: int, before: WorkingSet, outcome: Outcome) -> None:
        progress = self.state.problems[self.first + at]
        assert progress is not None
        self.state.scan = None
        self.state.problems[self.first + at] = progress.moved(
            before, outcome.ends[0], outcome.steps
        )


def _solution(
    scanner: Scanner, journal: Journal, normals: list[Any], out_of_time: bool
) -> Solution:
    problems = [progress or Progress() for progress in journal.state.problems]
    support, table = as_table([it.ids for it in problems], [it.beta for it in problems])
    rows = None
    if not len(support):
        rows = np.empty((0, scanner.task.width))
    elif len(support) <= scanner.plan.model_rows:
        scanner.hold(support)
        rows = scanner.crew.pool.get(support).block()
    open_ones = [it for it in problems if it.gap > journal.settings.tol]
    reason: Reason = "converged"
    if out_of_time:
        reason = "max_time"
    elif open_ones:
        reason = "stalled" if all(it.stalled for it in open_ones) else "max_iter"

    def each(figure: str) -> Any:
        return np.array([getattr(progress, figure) for progress in problems])

    join = sparse.vstack if normals and sparse.issparse(normals[0]) else np.concatenate
    return Solution(
        support=support,
        beta=sparse.csr_array(table.T),
        rows=rows,
        normals=join(normals) if normals else None,
        w0=each("w0"),
        epsilon=each("epsilon"),
        objective=each("objective"),
        norm=each("norm"),
        gap=each("gap"),
        free=each("free"),
        bound=np.array([len(it.ids) for it in problems]) - each("free"),
        certified=bool(each("certified").all()) and not out_of_time,
        reason=reason,
        history=journal.state.history,
    )
