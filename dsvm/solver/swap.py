"""Who is in the next working set: the free rows stay, and the others give way to violators."""

import numpy as np

from dsvm.solver import survey
from dsvm.solver.optimality import Rule
from dsvm.solver.plan import Plan
from dsvm.solver.progress import Progress
from dsvm.solver.survey import Findings, best
from dsvm.solver.working_set import WorkingSet
from dsvm.tune import T

_FREE_SHARE = 0.75  # of the largest working set; more free rows take turns


def quotas(progress: Progress, plan: Plan) -> tuple[int, int, int]:
    """How many free rows, rows that would rise and rows that would fall a scan should report.

    As many may enter as there are support vectors. With fewer, problems that have most of them
    at the bound take hundreds of scans.
    """
    room = plan.working_rows
    if room == plan.rows <= T.small:
        return room, room, room
    room -= len(survey.Findings((0, 0, 0)).worst)
    free = int(_FREE_SHARE * room) if plan.working_rows < plan.rows else plan.rows
    first = T.firstlocal if plan.profile.traits.local else T.first
    entering = max(first, int(T.grow * len(progress.ids)))
    if plan.working_rows < plan.rows:
        entering = min(entering, room - min(free, progress.free))
    return free, entering // 2, entering // 2


def swap(progress: Progress, findings: Findings, rule: Rule, plan: Plan) -> WorkingSet:
    table = findings.prune()
    free, up, down = (table[table[:, survey.CATEGORY] == it] for it in range(3))
    if progress.rows > T.small or plan.working_rows < plan.rows:
        # Beyond the violators, some rows that nearly violate: they are next.
        wanted = int(T.viol * progress.violators + T.slack * len(free)) + T.base
        entering = min(wanted, plan.working_rows - len(free) - len(findings.worst))
        up = best(up, max(entering // 2, entering - len(down)))
        down = best(down, entering - len(up))
    table = np.concatenate([free, up, down, findings.worst[findings.worst[:, survey.ID] >= 0]])
    ids, places = np.unique(table[:, survey.ID].astype(np.int64), return_index=True)
    columns = survey.BETA, survey.RESIDUAL, survey.LOW, survey.HIGH
    return WorkingSet(ids, *(table[places, column] for column in columns), rule=rule)  # type: ignore[misc]
