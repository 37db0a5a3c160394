"""Who is in the next working set: the free rows stay, and the others give way to violators."""

import numpy as np

from dsvm.runtime.plan import Plan
from dsvm.solver import survey
from dsvm.solver.optimality import Rule
from dsvm.solver.progress import Progress
from dsvm.solver.survey import Findings, best
from dsvm.solver.working_set import WorkingSet

SMALL = 2048  # so few rows are one working set, in float64 from the start
_FIRST, _FIRST_LOCAL = 8192, 20_000  # rows that may always enter; a local kernel's are cheaper
_GROWTH = 2  # times the support vectors may enter, if that is more
# Rows that nearly violate are next, so more enter than violate: some for each violator, some for
# each free row, and some in any case.
_PER_VIOLATOR, _PER_FREE, _ALWAYS = 1.5, 0.2, 512
_FREE_SHARE = 0.75  # of the largest working set; more free rows take turns


def quotas(progress: Progress, plan: Plan) -> tuple[int, int, int]:
    """How many free rows, rows that would rise and rows that would fall a scan should report.

    The quota grows with the support vectors. With a fixed one, problems that have most of them
    at the bound take hundreds of scans.
    """
    room = plan.working_rows
    if room == plan.rows <= SMALL:
        return room, room, room
    room -= len(survey.Findings((0, 0, 0)).worst)
    free = int(_FREE_SHARE * room) if plan.working_rows < plan.rows else plan.rows
    if progress.free > free:  # a set keeps its sum, so it needs as many rows to fall as to rise
        return 0, room // 2, room // 2
    first = _FIRST_LOCAL if plan.profile.traits.local else _FIRST
    entering = max(first, _GROWTH * len(progress.ids))
    if plan.working_rows < plan.rows:
        entering = min(entering, room - progress.free)
    return free, entering // 2, entering // 2


def swap(progress: Progress, findings: Findings, rule: Rule, plan: Plan) -> WorkingSet:
    table = findings.prune()
    free, up, down = (table[table[:, survey.CATEGORY] == it] for it in range(3))
    if progress.rows > SMALL or plan.working_rows < plan.rows:
        entering = int(_PER_VIOLATOR * progress.violators + _PER_FREE * len(free)) + _ALWAYS
        if plan.working_rows < plan.rows:
            room = plan.working_rows - len(free) - len(findings.worst)
            entering = room if findings.turns else min(entering, room)
        up = best(up, max(entering // 2, entering - len(down)))
        down = best(down, entering - len(up))
    table = np.concatenate([free, up, down, findings.worst[findings.worst[:, survey.ID] >= 0]])
    ids, places = np.unique(table[:, survey.ID].astype(np.int64), return_index=True)
    columns = survey.BETA, survey.RESIDUAL, survey.LOW, survey.HIGH
    return WorkingSet(ids, *(table[places, column] for column in columns), rule=rule)  # type: ignore[misc]
