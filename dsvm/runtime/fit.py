"""Runs the solver on a job: batch after batch, with records and checkpoints as it goes."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.errors import DsvmError
from dsvm.runtime.job import Job, OutOfTime, PlanTooLarge
from dsvm.runtime.journal import Journal
from dsvm.runtime.operator import ShardedOperator
from dsvm.runtime.plan import Plan
from dsvm.runtime.settings import Settings
from dsvm.runtime.standing import Subject
from dsvm.runtime.task import Task
from dsvm.solver import certificate, rounds, starts
from dsvm.solver.progress import Progress, multipliers
from dsvm.solver.records import Solution


def solve(job: Job, task: Task, settings: Settings, start: Any = None) -> Solution:
    """Solve the batch. `start` is any CSR array of problems x rows; it is made feasible."""
    journal = Journal(job, settings, len(task.batch))
    return _fit(job, task, journal, None if start is None else starts.given(start))


def certify(job: Job, task: Task, beta: Any, tol: float) -> Solution:
    """The certificate of a CSR array of problems x rows, as it is."""
    journal = Journal(job, Settings(tol, max_rounds=0), len(task.batch))
    journal.state.problems[:] = starts.given(beta)
    return _fit(job, task, journal, None)


def _fit(job: Job, task: Task, journal: Journal, guess: list[Progress] | None) -> Solution:
    shape = job.source.shape
    try:
        with job.shown(
            Subject(journal.settings.title, task.kernel.name, shape.rows, shape.columns)
        ):
            plan = job.plan(task)
            journal.begin(task)
            try:
                while True:
                    try:
                        return _in_batches(job, task, plan, journal, guess)
                    except PlanTooLarge:
                        job.end()
                        plan = job.plan(task)
            except BaseException:
                with suppress(DsvmError):  # whatever stopped the fit is the news
                    journal.save()
                raise
    finally:
        job.deadline = None
        job.end()


def _in_batches(
    job: Job, task: Task, plan: Plan, journal: Journal, guess: list[Progress] | None
) -> Solution:
    normals, out_of_time = [], False
    for first in range(0, len(task.batch), plan.problems):
        cut = slice(first, first + plan.problems)
        operator = ShardedOperator(job, replace(task, batch=task.batch[cut]), plan, journal)
        if not out_of_time:
            job.deadline = journal.settings.deadline
            try:
                _advance(operator, journal, first, guess and guess[cut])
            except OutOfTime:
                out_of_time = True
                journal.save()
            job.deadline = None
        if task.kernel.name == "linear":
            normals.append(operator.normals(journal.problems()[cut]))
    if not out_of_time:
        journal.save()
    return _solution(
        operator, journal, normals, out_of_time, task.batch.tolerances(journal.settings.tol)
    )


def _advance(
    operator: ShardedOperator, journal: Journal, first: int, guess: list[Progress] | None
) -> None:
    settings, known = journal.settings, journal.state.problems[first : first + len(operator.batch)]
    fresh = rounds.start(operator, settings.tol, guess) if None in known else known
    problems = [old or new or Progress() for old, new in zip(known, fresh, strict=True)]
    journal.follow(problems, first, operator.plan.chunk_rows)
    most = math.inf if settings.max_rounds is None else settings.max_rounds
    loop = rounds.Rounds(operator, problems, settings.tol, len(journal.state.history))
    for effort in loop.run(most, settings.near):
        if effort is None:
            journal.moved_on()
        else:
            journal.record(effort)
    journal.state.scan = None


def _solution(
    operator: ShardedOperator,
    journal: Journal,
    normals: list[Any],
    out_of_time: bool,
    tolerances: list[float],
) -> Solution:
    problems = journal.problems()
    support, table = multipliers(problems)
    rows = None
    if not len(support):
        rows = np.empty((0, operator.task.width))
    elif len(support) <= operator.plan.model_rows:
        rows = operator.rows(support)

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
        reason="max_time" if out_of_time else certificate.reason(problems, tolerances),
        history=journal.state.history,
    )
