"""A scan, from the coordinator's side; and the rows that the coordinator holds."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.products import Expansion
from dsvm.kernels.rows import Rows
from dsvm.runtime.crew import Crew
from dsvm.runtime.plan import Plan
from dsvm.runtime.requests import Visit, pick_rows, sum_rows
from dsvm.runtime.scan import Inquiry, Scan
from dsvm.runtime.swap import quotas
from dsvm.runtime.task import Task
from dsvm.runtime.updating import Change
from dsvm.solver.pool import among, union
from dsvm.solver.progress import Progress, as_table, difference
from dsvm.solver.survey import Findings, Question, Report

_RATE = 3e10  # multiply-adds a second on one thread: only to size tasks
# A row sits out if it is further from violating than these shares of the gap and of the first gap.
_SIT_OUT, _SIT_OUT_FIRST = 0.5, 0.05


@dataclass
class Pass:
    """A scan as far as it has come. A checkpoint can hold it."""

    report: Report
    exact: bool
    done: set[int] = field(default_factory=set)  # chunks
    whole: bool = True  # false while a report is being merged, where an interrupt may land


class Scanner:
    def __init__(self, crew: Crew, task: Task, plan: Plan) -> None:
        self.crew, self.task, self.plan = crew, task, plan
        self._w: tuple[Sequence[Progress], Any] | None = None  # the last normals, and whose
        self._scanned: Sequence[Progress] | None = None  # what the workers' sums stand for
        self._exact = False
        self._stamp = 0

    def begin(self, problems: Sequence[Progress], asked: Iterable[int], exact: bool) -> Pass:
        return Pass(Report({at: Findings(quotas(problems[at], self.plan)) for at in asked}), exact)

    def scan(
        self, problems: Sequence[Progress], scan: Pass, seed: int, between: Callable[[], None]
    ) -> None:
        """Finish the pass. `between` is called whenever it has got further."""
        questions = {at: self._question(problems[at], at, seed) for at in scan.report.findings}
        multipliers = {at: (problems[at].ids, problems[at].beta) for at in questions}
        waiting = set(range(self.plan.chunks)) - scan.done
        changes = self._update(problems, scan.exact)
        most_rows = self.plan.parcel_rows * self.plan.resources.workers
        self._scanned, self._exact = tuple(problems), scan.exact

        def inquiry() -> Inquiry:
            share, held = 1 / len(self.crew.members), self.crew.pool.ids
            blanks = {at: findings.blank(share) for at, findings in scan.report.findings.items()}
            return Inquiry(questions, multipliers, blanks, held)

        while waiting:
            changes = changes or self._rebuild(problems, list(questions), scan.exact)
            going = set(waiting)
            for change in changes:
                last = change is changes[-1]
                self.hold(change.ids)
                work = len(change.ids) * (self.plan.profile.length + 16) * (1 + scan.exact)
                for chunks, report in self.crew.over_chunks(
                    lambda places, c=change, ask=last: Scan(places, c, inquiry() if ask else None),  # type: ignore[misc]
                    going,
                    work / _RATE,
                ):
                    going = going.difference(report.missed)
                    if last:
                        done = set(chunks).difference(report.missed)
                        scan.whole = False
                        scan.report.merge(report, most_rows)
                        scan.done |= done
                        scan.whole = True
                        waiting -= done
                        between()
            changes = []

    def _question(self, progress: Progress, problem: int, seed: int) -> Question:
        rule = progress.rule(self.task.batch, problem)
        epsilon = progress.epsilon if rule.finds_epsilon else rule.epsilon
        margin = _SIT_OUT * progress.gap + _SIT_OUT_FIRST * progress.first_gap
        if progress.best_gap == math.inf:  # the first gap says nothing of how far residuals move
            margin = math.inf
        if not len(progress.ids):
            return Question(math.nan, epsilon, math.inf, seed)
        return Question(progress.w0, epsilon, margin, seed)

    def _update(self, problems: Sequence[Progress], exact: bool) -> list[Change]:
        """What takes the workers' sums to these multipliers; nothing if they must be rebuilt."""
        before, self._stamp = self._stamp, self._stamp + 1
        if self._scanned is None or exact != self._exact or self.task.kernel.name == "linear":
            return []
        return [Change(before, self._stamp, *_changes(problems, self._scanned), exact)]

    def _rebuild(self, problems: Sequence[Progress], asked: list[int], exact: bool) -> list[Change]:
        """From zero: the support vectors in batches that fit the pool."""
        if self.task.kernel.name == "linear":
            return [Change(None, self._stamp, Progress().ids, None, exact, self.normals(problems))]
        wanted = [it if at in asked else Progress() for at, it in enumerate(problems)]
        ids, table = as_table([it.ids for it in wanted], [it.beta for it in wanted])
        size = self.plan.pool_rows
        cuts = [slice(at, at + size) for at in range(0, max(1, len(ids)), size)]
        stamps = [None, *(-(self._stamp << 32) - at for at in range(1, len(cuts))), self._stamp]
        return [
            Change(stamps[at], stamps[at + 1], ids[cut], table[cut], exact)  # type: ignore[arg-type]
            for at, cut in enumerate(cuts)
        ]

    def normals(self, problems: Sequence[Progress]) -> Any:
        """w = sum(beta x) of each problem, for the linear kernel."""
        old, normals = self._w or ([Progress()] * len(problems), None)
        ids, table = _changes(problems, old)
        if len(ids) and self.crew.pool.holds(ids).all():
            change = Expansion(self.crew.pool.get(ids), table).normals()
        elif len(ids) or normals is None:
            chunks = np.unique(ids // self.plan.chunk_rows).tolist() or [0]
            change = sum(self.visit("sum", partial(sum_rows, ids, table), chunks))
        else:
            return normals
        self._w = tuple(problems), change if normals is None else normals + change
        return self._w[1]

    def visit(
        self,
        name: str,
        function: Callable[..., Any],
        chunks: Iterable[int] | None = None,
        most_chunks: float = math.inf,
    ) -> Iterable[Any]:
        for _, results in self.crew.over_chunks(
            lambda places: Visit(places, name, function), chunks, most_chunks=most_chunks
        ):
            yield from results

    def hold(self, ids: Array, offered: Sequence[Rows] = (), liked: Array | None = None) -> None:
        """Have the rows `ids` in the pool. Those not offered are fetched; `liked` ones are kept."""
        pool = self.crew.pool
        missing = ids[~pool.holds(ids)]
        if len(pool.ids) + len(missing) > pool.capacity:
            liked = ids if liked is None else liked[pool.holds(liked) & ~among(liked, ids)]
            pool.retain(union([ids, liked[: max(0, pool.capacity - len(ids))]]))
        for rows in offered:
            pool.add(rows[among(rows.ids, missing)])
        while len(missing := missing[~pool.holds(missing)]):
            self._fetch(missing)

    def _fetch(self, ids: Array) -> None:
        """One pass for the sorted `ids`, which brings at most a parcel from each task."""
        parcel, homes = self.plan.parcel_rows, ids // self.plan.chunk_rows
        chunks, firsts, counts = np.unique(homes, return_index=True, return_counts=True)
        pick = partial(pick_rows, ids[np.arange(len(ids)) - firsts.repeat(counts) < parcel])
        for rows in self.visit("fetch", pick, chunks.tolist(), parcel / counts.max()):
            self.crew.pool.add(rows)


def _changes(new: Sequence[Progress], old: Sequence[Progress]) -> tuple[Array, Any]:
    ids, values = zip(*map(difference, new, old), strict=True)
    return as_table(ids, values)
