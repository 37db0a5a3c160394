"""The kernel operator, with its rows, residuals and working set sharded over a job's workers."""

import heapq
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
from dsvm.runtime.coordinator.versions import Versions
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


class ShardedOperator:
    """Meets `solver.operator.Operator`. Whatever a lost worker held is rebuilt from the store."""

    def __init__(self, job: Job, task: Task, plan: Plan, journal: Journal) -> None:
        job.begin(task, plan)
        self.job, self.task, self.plan, self.journal = job, task, plan, journal
        self.batch, linear = task.batch, task.kernel.name == "linear"
        self._scope = lru_cache(1)(partial(plan.scope, task.batch, linear))
        self._versions = Versions(plan.pool_rows, self.normals if linear else None)
        self._publisher = Publisher(job, plan, self._rows_to_keep)
        # These only save work: the last normals and whose they are, the last candidates, and the
        # last draw's serial and sorted ids.
        self._w: tuple[Sequence[Progress], Any] | None = None
        self._found: dict[int, Violators] = {}
        self._drawn = -1, NONE

    @property
    def scope(self) -> Scope:
        return self._scope(tuple(it.capacity.threads for it in self.job.members.values()))

    def scan(
        self, problems: Sequence[Progress], criteria_of: Mapping[int, Criteria], exact: bool
    ) -> Scan:
        scan = self.journal.scan(criteria_of, exact)
        updates, carried = self._versions.scan(problems, list(criteria_of), scan.exact)
        self._update(scan, set(range(self.plan.chunks)), criteria_of, updates, carried)
        return Scan(scan.findings, scan.exact, scan.complete)

    def look(
        self,
        problems: Sequence[Progress],
        criteria_of: Mapping[int, Criteria],
        part: int,
        parts: int,
        seed: int,
    ) -> dict[int, Violators]:
        scan = Pass.blank(criteria_of, exact=True)
        self._versions.scan(problems, list(criteria_of), scan.exact)
        chunks = np.random.default_rng(seed).permutation(self.plan.chunks)[part::parts]
        self._update(scan, set(chunks.tolist()), criteria_of, [], None)
        return scan.findings

    def _update(
        self,
        scan: Pass,
        chunks: set[int],
        criteria_of: Mapping[int, Criteria],
        updates: list[Change],
        carried: int | None,
    ) -> None:
        """Bring the chunks to their new version. Those that `updates` miss begin from zero."""
        (number, problems, asked, _), self._found = self._versions.chunks, scan.findings
        beta = multipliers([problems[at] for at in asked])
        while waiting := chunks - scan.done:
            for change in updates or self._versions.from_zero():
                request = ScanChunks(change, None, number, asked, carried)
                waiting -= self._apply(request, waiting, scan, dict(criteria_of), beta)
            updates, carried = [], None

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

    def select(
        self, problems: Sequence[Progress], criteria_of: Mapping[int, Criteria]
    ) -> dict[int, Violators]:
        (change, beta), self._found = self._versions.select(problems), {}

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
        if self._drawn[0] != draw.serial:
            self._drawn, sends = (draw.serial, np.sort(draw.ids)), [True]
        needs, sizes = self._drawn[1], [len(it.rows) for it in subtasks]
        for send in sends:
            request = requests.Step(draw.serial, draw if send else None)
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
        problems = self._versions.working_set.problems
        return Report(self._found).candidates(), union(it.ids for it in problems)


def _entering(criteria_of: Mapping[int, Criteria]) -> int:
    return sum(sum(criteria.quotas[1:]) for criteria in criteria_of.values())


def _sum(coefficients: Any, rows: Rows) -> Any:
    return Expansion(rows, coefficients).normals()
