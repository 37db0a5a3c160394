"""Runs the solver on a job: batch after batch, with records and checkpoints as it goes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.errors import DsvmError
from dsvm.runtime.coordinator.job import Job, OutOfTime, PlanTooLarge
from dsvm.runtime.coordinator.journal import Journal
from dsvm.runtime.coordinator.operator import ShardedOperator
from dsvm.runtime.coordinator.reader import ShardedReader
from dsvm.runtime.plan import Plan
from dsvm.runtime.settings import Settings
from dsvm.runtime.standing import Subject
from dsvm.runtime.task import Task
from dsvm.solver import certificate, choice, rounds, starts
from dsvm.solver.primal import audit, passes
from dsvm.solver.primal.passes import iterate_of
from dsvm.solver.primal.ramps import Ramp
from dsvm.solver.progress import Progress, multipliers
from dsvm.solver.records import Reason, Solution, thinned
from dsvm.solver.rounds import Effort

_A_PASS = Effort(ways=Counter([str(choice.PASSES)]))


class Start(NamedTuple):
    """From an earlier solution. The fit takes whichever suits its method."""

    beta: Any = None  # any CSR array of problems x rows; it is made feasible
    planes: Array | None = None  # of a linear kernel: w and w0 of each problem


def solve(job: Job, task: Task, settings: Settings, start: Start | None = None) -> Solution:
    journal = Journal(job, settings, len(task.batch))
    return _run(job, task, journal, partial(_Fitting.solve, start=start or Start()))


def certify(job: Job, task: Task, beta: Any, tol: float) -> Solution:
    """The certificate of a CSR array of problems x rows, as it is."""
    journal = Journal(job, Settings(tol, max_rounds=0), len(task.batch))
    journal.state.problems[:] = starts.given(beta)
    return _run(job, task, journal, _Fitting.in_rounds)


def certify_ramps(
    job: Job, task: Task, ramps: list[Ramp], normals: Array
) -> tuple[Solution, Array]:
    """The certificate of the multipliers that these ramps give, in one pass.

    A gap holds both at `normals` and at the sum of the multipliers' rows. The array has
    2 x problems: the sums of the multipliers, and of their magnitudes.
    """
    journal = Journal(job, Settings(), len(task.batch))
    return _run(job, task, journal, partial(_Fitting.audit, ramps=ramps, normals=normals))


def _run(job: Job, task: Task, journal: Journal, method: Callable[["_Fitting"], Any]) -> Any:
    shape, task = job.source.shape, task.in_place(job.source) if job.executor.in_process else task
    try:
        with job.shown(
            Subject(journal.settings.title, task.kernel.name, shape.rows, shape.columns)
        ):
            plan = job.plan(task)
            journal.begin(task)
            try:
                while True:
                    try:
                        return method(_Fitting(job, task, plan, journal))
                    except PlanTooLarge:
                        job.end()
                        plan = job.plan(task)
            except BaseException:
                with suppress(DsvmError):  # whatever stopped the fit is the news
                    journal.save()
                raise
    finally:
        job.deadline, job.under_way = None, lambda values: None
        job.end()


class _Fitting:
    """A task under one plan."""

    def __init__(self, job: Job, task: Task, plan: Plan, journal: Journal) -> None:
        self.job, self.task, self.plan, self.journal = job, task, plan, journal
        self.settings, self.out_of_time = journal.settings, False
        self.tolerances = task.batch.tolerances(self.settings.tol)
        self.most_rounds = math.inf if (most := self.settings.max_rounds) is None else most
        count, step = len(task.batch), plan.problems
        self.cuts = [slice(first, first + step) for first in range(0, count, step)]
        self._operators = lru_cache(1)(partial(_operator, job, task, plan, journal))

    def operator(self, cut: slice) -> ShardedOperator:
        """While it is asked for the same batch, the workers keep their chunks."""
        return self._operators(cut.start)

    @contextmanager
    def in_time(self) -> Iterator[None]:
        self.job.deadline = self.settings.deadline
        try:
            yield
        except OutOfTime:
            self.out_of_time = True
            self.journal.save()
        self.job.deadline = None

    def solve(self, start: Start) -> Solution:
        known = zip(self.journal.state.problems, self.tolerances, strict=True)
        if self.plan.profile.by_passes and not all(
            it and not it.iterate and certificate.is_proven(it, tol) for it, tol in known
        ):
            return self.in_passes(start.planes)
        return self.in_rounds(None if start.beta is None else starts.given(start.beta))

    def in_rounds(self, guess: list[Progress] | None = None) -> Solution:
        normals = []
        for cut in self.cuts:
            if not self.out_of_time:
                with self.in_time():
                    self._rounds(cut, guess and guess[cut])
            if self.task.kernel.name == "linear":
                normals.append(self.operator(cut).normals(self.journal.problems()[cut]))
        join = sparse.vstack if normals and sparse.issparse(normals[0]) else np.concatenate
        problems = self.journal.problems()
        reason = certificate.reason(problems, self.tolerances)
        return self._solution(problems, join(normals) if normals else None, reason)

    def _rounds(self, cut: slice, guess: list[Progress] | None) -> None:
        operator, journal, settings = self.operator(cut), self.journal, self.settings
        known = journal.state.problems[cut]
        fresh = rounds.start(operator, guess) if None in known else known
        problems = [old or new or Progress() for old, new in zip(known, fresh, strict=True)]
        journal.follow(problems, cut.start, self.plan.chunk_rows)
        loop = rounds.Rounds(operator, problems, settings.tol, len(journal.state.history))
        for effort in loop.run(self.most_rounds, settings.near):
            if effort is None:
                journal.moved_on()
            else:
                journal.record(effort)
        journal.state.scan = None

    def in_passes(self, planes: Array | None) -> Solution:
        """Passes first. If the multipliers are few they are then kept, and SMO may finish them."""
        journal, unrecorded = self.journal, False
        with self.in_time():
            for cut in self.cuts:
                if unrecorded:
                    journal.record(_A_PASS)
                unrecorded = self._passes(cut, None if planes is None else planes[cut])
        problems = journal.problems()
        pairs = [*zip(problems, self.tolerances, strict=True)]
        unproven = [(it, tol) for it, tol in pairs if not certificate.is_proven(it, tol)]
        ended = all(it.iterate and not passes.is_open(it, tol) for it, tol in unproven)
        few = sum(it.support for it in problems) <= self.plan.most_multipliers
        by_smo = few and ended and not all(iterate_of(it).rounded for it, _ in unproven)
        keeps = few and (by_smo or self.settings.multipliers)
        if self.out_of_time:
            begun = all(it.iterate and it.iterate.passes > 1 for it in problems)
            keeps &= begun and self.plan.resident_share == 1
        keeps |= any(len(it.ids) for it in problems)
        for cut in self.cuts[::-1]:
            self._complete(cut, keeps, by_smo)
        if unrecorded and not self.out_of_time:
            journal.record(_A_PASS)
        if by_smo:
            return self.in_rounds()
        problems, width = journal.problems(), self.task.width
        iterates = [iterate_of(it if it.iterate else passes.first(width, 0)) for it in problems]
        reason: Reason = "converged" if not unproven else "stalled" if ended else "max_iter"
        solution = self._solution(problems, np.array([it.normal for it in iterates]), reason)
        whole = solution.reason == "converged" and solution.has_multipliers
        return solution if whole else replace(solution, ramps=[it.best for it in iterates])

    def _passes(self, cut: slice, planes: Array | None) -> bool:
        """Returns whether a round has ended that is not yet recorded."""
        problems, tolerances = self.journal.problems()[cut], self.tolerances[cut]
        for at, tol in enumerate(tolerances):
            if problems[at].iterate is None:
                plane = None if planes is None else planes[at]
                problems[at] = passes.first(self.task.width, tol, plane, self.settings.near)
        if not any(map(passes.is_open, problems, tolerances)):
            return False
        self.journal.follow(problems, cut.start, self.plan.chunk_rows, by_passes=True)
        reader = ShardedReader(self.operator(cut))
        for ended in passes.run(reader, problems, self.settings.tol, self.most_rounds):
            if ended:
                self.journal.record(_A_PASS)
            self.journal.moved_on()
        self.journal.state.tally = None
        return True

    def _complete(self, cut: slice, keeps: bool, by_smo: bool) -> None:
        """Without a free row, w0 is the middle of an interval, which only an audit finds."""
        problems = self.journal.problems()[cut]
        lacking = [it for it in problems if it.iterate and not len(it.ids)]
        middles = not self.out_of_time and any(it.certified and not it.free for it in lacking)
        if lacking and (keeps or middles):
            problems = audit.completed(self.operator(cut), problems, keeps)
        if by_smo:
            pairs = zip(problems, starts.mended(self.operator(cut), problems), strict=True)
            problems = [replace(it, iterate=None) if it.certified else new for it, new in pairs]
        self.journal.follow(problems, cut.start, self.plan.chunk_rows, by_passes=not by_smo)

    def audit(self, ramps: list[Ramp], normals: Array) -> tuple[Solution, Array]:
        problems: list[Progress] = []
        audits = []
        for cut in self.cuts:
            audits.append(found := audit.audit(self.operator(cut), ramps[cut], normals[cut]))
            epsilons = self.task.batch.epsilon[cut].tolist()
            problems += map(found.progress, range(len(epsilons)), normals[cut], epsilons)
        solution = self._solution(problems, np.vstack([it.normals for it in audits]), "converged")
        return solution, np.hstack([it.sums for it in audits])

    def _solution(self, problems: list[Progress], normals: Any, reason: Reason) -> Solution:
        if not self.out_of_time:
            self.journal.save()
        self.journal.end(reason := "max_time" if self.out_of_time else reason)
        support, table = multipliers(problems)
        rows = None
        if not len(support):
            rows = np.empty((0, self.task.width))
        elif len(support) <= self.plan.model_rows and self.task.kernel.name != "precomputed":
            rows = self.operator(self.cuts[-1]).rows(support)

        def each(figure: str) -> Any:
            return np.array([getattr(progress, figure) for progress in problems])

        return Solution(
            support=support,
            beta=sparse.csr_array(table.T),
            rows=rows,
            normals=normals,
            w0=each("w0"),
            epsilon=each("epsilon"),
            objective=each("objective"),
            norm=each("norm"),
            gap=each("gap"),
            free=each("free"),
            bound=each("support") - each("free"),
            certified=bool(each("certified").all()) and not self.out_of_time,
            reason=reason,
            history=thinned(self.journal.state.history),
        )


def _operator(job: Job, task: Task, plan: Plan, journal: Journal, first: int) -> ShardedOperator:
    batch = task.batch[first : first + plan.problems]
    return ShardedOperator(job, replace(task, batch=batch), plan, journal)
