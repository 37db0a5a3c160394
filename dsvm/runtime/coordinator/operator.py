"""The kernel operator, with its rows, residuals and working set sharded over a job's workers."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.kernels.cells import cell_order
from dsvm.kernels.products import Expansion
from dsvm.kernels.rows import Rows
from dsvm.runtime.coordinator.job import Job, Places
from dsvm.runtime.coordinator.journal import Journal
from dsvm.runtime.coordinator.publisher import Publisher
from dsvm.runtime.coordinator.snapshots import Pass
from dsvm.runtime.plan import Plan
from dsvm.runtime.task import Task
from dsvm.runtime.worker import requests
from dsvm.runtime.worker.groups import SentSubtask
from dsvm.runtime.worker.report import Report
from dsvm.runtime.worker.scan import Change, Query, ScanChunks, ScanShare, Select
from dsvm.runtime.worker.state import Request
from dsvm.solver.bundles import Bundle, Solved
from dsvm.solver.group import GroupStep, GroupSubtask
from dsvm.solver.ids import NONE, Table, union
from dsvm.solver.operator import Draw, Scan, Scope
from dsvm.solver.problem import LabelledRows
from dsvm.solver.progress import Progress, changes, multipliers
from dsvm.solver.subproblem import SubSolution, Subtask
from dsvm.solver.violators import Criteria, Violators

T = TypeVar("T")

_RATE = 3e10  # multiply-adds a second on one thread: only to size calls
_NO_CHANGE = Table(NONE, None)


class ShardedOperator:
    """Meets `solver.operator.Operator`. Whatever a lost worker held is rebuilt from the store."""

    def __init__(self, job: Job, task: Task, plan: Plan, journal: Journal) -> None:
        job.begin(task, plan)
        self.job, self.task, self.plan, self.journal = job, task, plan, journal
        self.batch, self._linear = task.batch, task.kernel.name == "linear"
        self._scope = lru_cache(1)(partial(plan.scope, self._linear))
        self._publisher = Publisher(job, plan, self._rows_to_keep)
        self._versions = itertools.count(1)
        self._w: tuple[Sequence[Progress], Any] | None = None  # the last normals, and whose
        self._exact = False
        # The multipliers that the chunks' sums stand for, and the working set's.
        self._scanned: Sequence[Progress] = ()
        self._selected: Sequence[Progress] = ()
        self._scan_version = self._set_version = 0
        self._asked: list[int] = []
        self._shuffled = NONE  # the chunks, for `look`
        self._found: dict[int, Violators] = {}
        self._drawn: tuple[Draw, int, Array] | None = None  # the last, its serial and sorted ids

    @property
    def scope(self) -> Scope:
        return self._scope(tuple(it.capacity.threads for it in self.job.members.values()))

    def scan(
        self, problems: Sequence[Progress], criteria_of: Mapping[int, Criteria], exact: bool
    ) -> Scan:
        problems, asked = tuple(problems), list(criteria_of)
        scan = self.journal.scan(criteria_of, exact)
        version, exact = next(self._versions), scan.exact
        updates, carried = [], None
        if self._scanned and exact == self._exact and not self._linear:
            updates = self._in_parts(
                self._scan_version, version, changes(problems, self._scanned), exact
            )
            same = all(a.beta is b.beta for a, b in zip(problems, self._selected, strict=True))
            carried = (
                self._set_version if same and self._set_version != self._scan_version else None
            )
        self._scanned = self._selected = problems
        self._scan_version = self._set_version = version
        self._exact, self._asked, self._found = exact, asked, scan.findings
        beta = multipliers([problems[at] for at in asked])
        while waiting := set(range(self.plan.chunks)) - scan.done:
            for change in updates or (updates := self._rebuild(version)):
                request = ScanChunks(change, None, version, asked, carried)
                waiting -= self._apply(request, waiting, scan, dict(criteria_of), beta)
            updates, carried = [], None
        return Scan(scan.findings, exact, scan.complete)

    def look(
        self,
        problems: Sequence[Progress],
        criteria_of: Mapping[int, Criteria],
        part: int,
        parts: int,
    ) -> dict[int, Violators]:
        if not part:
            seed = next(iter(criteria_of.values())).seed
            self._shuffled = np.random.default_rng(seed).permutation(self.plan.chunks)
        self._scanned = self._selected = tuple(problems)
        version, asked = next(self._versions), list(criteria_of)
        scan = Pass({at: Violators(it.quotas) for at, it in criteria_of.items()}, self._exact)
        request = ScanChunks(self._rebuild(version)[0], None, version, asked, None)
        chunks, self._found = set(self._shuffled[part::parts].tolist()), scan.findings
        self._apply(
            request, chunks, scan, dict(criteria_of), multipliers([problems[at] for at in asked])
        )
        return scan.findings

    def _apply(
        self,
        request: ScanChunks,
        chunks: set[int],
        scan: Pass,
        criteria_of: dict[int, Criteria],
        beta: Table,
    ) -> set[int]:
        """One change on these chunks, and after the last, the inquiry. Returns those it missed."""
        change, missed = request.change, set()
        last = change.after == request.scan

        def call(places: Places) -> Report:
            if not last:
                shares = {name: ScanShare(own, []) for name, own in places.items()}
                return self._publisher.call(request, shares, change.table.ids)
            floors = {at: findings.floors for at, findings in scan.findings.items()}
            share = 1 / min(len(self.job.members), len(chunks))
            query = Query(criteria_of, share, self._publisher.wants_offers(), floors)
            bounds = self.job.placement.bounds
            shares = {
                name: ScanShare(own, [beta.between(*bounds(it.number)) for it in own])
                for name, own in places.items()
            }
            asking = ScanChunks(change, query, request.scan, request.asked, request.carried)
            return self._publisher.call(asking, shares, change.table.ids, _entering(criteria_of))

        work = len(change.table.ids) * (self.plan.profile.length + 16) * (1 + change.exact)
        for numbers, report in self.job.over_chunks(call, chunks, work / _RATE):
            missed.update(report.missed)
            if last:
                scan.add(report.findings, report.complete, set(numbers) - missed)
                self.journal.moved_on()
        return missed

    def _rebuild(self, version: int) -> list[Change]:
        """What takes sums from zero to the multipliers of this scan."""
        problems = self._scanned
        if self._linear:
            return [Change(None, version, _NO_CHANGE, self._exact, self.normals(problems))]
        asked = set(self._asked)
        wanted = [it if at in asked else Progress() for at, it in enumerate(problems)]
        return self._in_parts(None, version, multipliers(wanted), self._exact)

    def _in_parts(self, before: int | None, after: int, table: Table, exact: bool) -> list[Change]:
        """As many changes as it takes for the rows of each to fit the pools."""
        size = self.plan.pool_rows
        cuts = [slice(at, at + size) for at in range(0, max(1, len(table.ids)), size)]
        versions = [next(self._versions) for _ in cuts[1:]]
        steps = zip([before, *versions], [*versions, after], cuts, strict=True)
        return [Change(start, end, table.cut(cut), exact) for start, end, cut in steps]

    def select(
        self, problems: Sequence[Progress], criteria_of: Mapping[int, Criteria]
    ) -> dict[int, Violators]:
        new, old = ([each[at] for at in self._asked] for each in (problems, self._selected))
        table = changes(new, old)
        change = Change(self._set_version, next(self._versions), table, self._exact)
        beta = np.stack([progress.at(change.table.ids) for progress in new])
        self._selected, self._set_version, self._found = tuple(problems), change.after, {}

        def attempt() -> Report:
            owners = [name for name, owned in self.job.placement.owned.items() if owned]
            query = Query(dict(criteria_of), 1 / len(owners), self._publisher.wants_offers())
            request = Select(change, beta, query)
            shares = dict.fromkeys(owners, True)
            return self._publisher.call(request, shares, change.table.ids, _entering(criteria_of))

        self._found = self.job.persist(attempt).findings
        for at, findings in self._found.items():
            findings.quotas = criteria_of[at].quotas
        return self._found

    def optimise(self, subtasks: Sequence[Subtask]) -> list[SubSolution]:
        needs, sizes = (
            union(subtask.rows.ids for subtask in subtasks),
            [len(it.rows) for it in subtasks],
        )
        solutions = self.spread(requests.Optimise(), subtasks, sizes, needs)
        return [solutions[at] for at in range(len(subtasks))]

    def solve(self, bundles: Sequence[Bundle]) -> list[Solved]:
        needs, sizes = union(it.ids for it in bundles), [it.beta.size for it in bundles]
        solved = self.spread(requests.SolveBundles(), bundles, sizes, needs)
        return [solved[at] for at in range(len(bundles))]

    def arrange(self, ids: Array, cell: int, seed: int) -> Array:
        request = requests.OnRoot("partition", partial(cell_order, cell=cell, seed=seed))
        return self._on_root(request, ids)

    def step(
        self, draw: Draw, subtasks: Sequence[GroupSubtask]
    ) -> tuple[list[GroupStep], Array] | None:
        sends = [False, True]  # whether the draw goes along
        if self._drawn is None or self._drawn[0] is not draw:
            self._drawn, sends = (draw, next(self._versions), np.sort(draw.ids)), [True]
        (_, serial, needs), sizes = self._drawn, [len(it.rows) for it in subtasks]
        for send in sends:
            request = requests.Step(serial, draw if send else None)
            sent = [SentSubtask.of(subtask, draw, bounds=send) for subtask in subtasks]
            steps, effect = self.spread(request, sent, sizes, needs)
            if len(steps) == len(subtasks):
                return [steps[at] for at in range(len(subtasks))], effect.astype(np.float64)
        return None

    def reduce(
        self,
        function: Callable[[LabelledRows], T],
        merge: Callable[[T, T], T],
        name: str = "start",
        chunks: Iterable[int] | None = None,
    ) -> T:
        call = partial(self.job.call, requests.Visit(function, merge, name))
        return reduce(merge, (result for _, result in self.job.over_chunks(call, chunks)))

    def normals(self, problems: Sequence[Progress]) -> Any:
        """w = sum(beta x) of each problem, for the linear kernel."""
        old, normals = self._w or ([Progress()] * len(problems), None)
        table = changes(problems, old)
        if len(table.ids) and self.job.persist(lambda: self._publisher.holds(table.ids)):
            change = self._on_root(requests.OnRoot("sum", partial(_sum, table.values)), table.ids)
        elif len(table.ids) or normals is None:
            chunks = np.unique(table.ids // self.plan.chunk_rows).tolist() or [0]
            change = self.reduce(partial(requests.sum_rows, table), add, chunks=chunks)
        else:
            return normals
        self._w = tuple(problems), change if normals is None else normals + change
        return self._w[1]

    def rows(self, ids: Array) -> Block:
        """The prepared rows with these sorted ids."""
        size, request = self.plan.message_rows, requests.OnRoot("fetch", Rows.block)
        blocks = [
            self._on_root(request, ids[at : at + size], ids) for at in range(0, len(ids), size)
        ]
        if len(blocks) == 1:
            return blocks[0]
        return (
            sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)
        )

    def _on_root(self, request: Request, ids: Array, needs: Array | None = None) -> Any:
        needs = ids if needs is None else needs
        return self.job.persist(lambda: self._publisher.call(request, {self.job.root: ids}, needs))

    def spread(
        self, request: Request, items: Sequence[Any], sizes: Sequence[int], needs: Array
    ) -> Any:
        """Share items among the workers, by their speed and under their places."""

        def attempt() -> Any:
            speeds = self.job.placement.speeds()
            shares: dict[str, dict[int, Any]] = {}
            if len(items) <= len(speeds) and max(speeds.values()) < 2 * min(speeds.values()):
                # By rank: the root has the rows already, and a cache sees the same ones again.
                shares = {name: {at: items[at]} for name, at in zip(speeds, range(len(items)))}  # noqa: B905
                return self._publisher.call(request, shares, needs)
            mean = sum(sizes) / len(sizes)
            ends = [(mean / speed, rank, name) for rank, (name, speed) in enumerate(speeds.items())]
            heapq.heapify(ends)
            for at in np.argsort(sizes, kind="stable")[::-1].tolist():
                end, rank, name = ends[0]
                shares.setdefault(name, {})[at] = items[at]
                heapq.heapreplace(ends, (end + sizes[at] / speeds[name], rank, name))
            return self._publisher.call(request, shares, needs)

        return self.job.persist(attempt)

    def _rows_to_keep(self) -> tuple[Array, Array]:
        return Report(self._found).candidates(), union(it.ids for it in self._selected)


def _entering(criteria_of: Mapping[int, Criteria]) -> int:
    return sum(sum(criteria.quotas[1:]) for criteria in criteria_of.values())


def _sum(coefficients: Any, rows: Rows) -> Any:
    return Expansion(rows, coefficients).normals()
