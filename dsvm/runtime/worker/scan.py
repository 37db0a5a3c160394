"""On a worker: bring sums up to date and inspect them, over chunks or over the working set."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.products import linear_values
from dsvm.runtime.worker.report import Report, Reporting
from dsvm.runtime.worker.shard import HeldChunk, Place, Sums
from dsvm.runtime.worker.state import Worker
from dsvm.runtime.worker.updating import Updater
from dsvm.runtime.worker.working_set import Members
from dsvm.solver.ids import Table, locate, union
from dsvm.solver.problem import Labels
from dsvm.solver.violators import FIELDS, Criteria, Marks, Residuals, Violators

_THREAD_ROWS = 20_000  # rows x problems that are worth waking a thread for


class Change(NamedTuple):
    """Takes sums of version `before` (None: zero, with all rows active) to those of `after`."""

    before: int | None
    after: int
    table: Table
    exact: bool  # in float64
    normals: Any = None  # of a linear kernel: w itself, which needs no sums to be kept


@dataclass(frozen=True)
class Query:
    """What a scan is to report of each problem."""

    criteria_of: dict[int, Criteria]
    share: float  # of all rows, that one worker has
    offer: bool  # the root may lack candidates' rows
    floors: dict[int, Array] | None = None  # see `Violators`

    def blank(self) -> Report:
        floors = self.floors or {}
        return Report(
            {
                at: Violators.of_share(it, self.share, floors.get(at))
                for at, it in self.criteria_of.items()
            }
        )


class Inspecting(Reporting):
    query: Query | None

    @property
    def quotas(self) -> Mapping[int, tuple[int, int, int]]:  # type: ignore[override]
        criteria_of = {} if self.query is None else self.query.criteria_of
        return {at: criteria.quotas for at, criteria in criteria_of.items()}


class ScanShare(NamedTuple):
    places: tuple[Place, ...]
    multipliers: list[Table]  # for each place, of the problems that are asked about


@dataclass(frozen=True)
class ScanChunks(Inspecting):
    long = True
    change: Change
    query: Query | None  # None while more changes are to come
    scan: int  # the version after the last change
    asked: list[int]
    carried: int | None  # the version of working sets that are as far as this scan will be

    @property
    def name(self) -> str:  # type: ignore[override]
        return "certify" if self.change.exact and self.change.normals is None else "scan"

    def run(self, worker: Worker, share: ScanShare) -> Report:
        change, shard, query = self.change, worker.shard, self.query
        report = Report() if query is None else query.blank()
        worker.working_set.begin(self.scan, self.asked, self.carried)
        places = []
        for place in share.places:
            if change.before is None or shard.version(place.number) in (
                change.before,
                change.after,
            ):
                places.append(place)
            else:
                report.missed.append(place.number)
        updater = None
        if len(change.table.ids):
            updater = Updater(worker, change.table, shard.task.batch, change.exact)
        tables = dict(zip((it.number for it in share.places), share.multipliers, strict=False))
        for number, held in shard.chunks(places, worker.meter):
            worker.threads.check()
            with worker.meter.timing("kernel"):
                sums = self._update(worker, updater, number, held)
            if not np.isfinite(sums.values.sum()):
                raise shard.task.kernel.overflow()
            if query is not None:
                needed = _inspect_chunk(query, worker, number, held, sums, tables[number], report)
                if not change.exact and not needed.all():
                    values = sums.values.compress(needed, axis=1)
                    sums = Sums(sums.version, sums.active[needed], values, complete=False)
            if change.normals is None:
                shard.put(number, sums)
        report.prune(shard.plan.message_rows)
        return report

    def _update(
        self, worker: Worker, updater: Updater | None, number: int, held: HeldChunk
    ) -> Sums:
        change, shard = self.change, worker.shard
        if change.normals is not None:
            order = shard.order(held)
            values = linear_values(change.normals, held.rows[order], worker.threads)
            return Sums(change.after, order, values, complete=True)
        if shard.version(number) == change.after:
            return shard.take(number)
        if change.before is None:
            order = shard.order(held)
            if updater is None:
                values = np.zeros((len(shard.task.batch), len(order)))
            else:  # adding to zeros would touch problems x rows of fresh memory twice
                values = updater(held.rows[order], held.labels.any_kind[order])
            return Sums(change.after, order, np.ascontiguousarray(values, float), complete=True)
        sums = shard.take(number)._replace(version=change.after)
        if updater is None:
            return sums
        stale: Any = slice(None)
        if self.carried is not None and (carried := worker.working_set.carried):
            ids = held.rows.ids[sums.active]
            known = (found := locate(ids, carried.ids)) >= 0
            stale, found = np.flatnonzero(~known), found[known]
            sums.values[np.ix_(np.array(carried.problems), known)] = carried.sums[:, found]
        active = sums.active[stale]
        sums.values[:, stale] += updater(held.rows[active], held.labels.any_kind[active])
        return sums


def _inspect_chunk(
    query: Query,
    worker: Worker,
    number: int,
    held: HeldChunk,
    sums: Sums,
    multipliers: Table,
    report: Report,
) -> Array:
    """Add the chunk to the report and the working set. Returns which active rows must stay so."""
    problems, columns = list(query.criteria_of), multipliers.values.tocsc()
    count, starts = len(sums.active), columns.indptr.tolist()
    slots = np.full(len(held.rows), count)  # among the active rows; the shrunk share a spare one
    slots[sums.active] = np.arange(count)
    places = slots[multipliers.ids - held.first]

    def beta(line: int) -> Array:
        dense, cut = np.zeros(count + 1), slice(starts[line], starts[line + 1])
        dense[places.take(columns.indices[cut])] = columns.data[cut]
        return dense[:count]

    rows, labels = held.rows[sums.active], held.labels.take(sums.active)
    marks = _inspect(
        query,
        worker,
        rows.ids,
        labels,
        lambda line: (sums.values[problems[line]], beta(line)),
        report,
    )
    report.complete &= sums.complete
    if worker.working_set.lacks(number):
        joining = worker.working_set.wanted(marks.urgency)
        if len(joining):
            members = Members(
                rows.ids[joining],
                marks.urgency[joining],
                sums.values[np.ix_(np.array(problems), joining)],
                np.stack([beta(line)[joining] for line in range(len(problems))]),
                *labels.take(joining),
            )
            worker.working_set.admit(number, rows[joining], members)
    if not query.offer:
        return marks.active
    ids = union(findings.ids(prune=False) for findings in report.findings.values())
    ids = ids[held.within(ids)]
    most = worker.shard.plan.message_rows
    offered = held.rows[ids[~worker.pool.holds(ids)][:most] - held.first]
    report.offer(offered if number in worker.shard.resident else offered.copy(), most)
    return marks.active


def _inspect(
    query: Query, worker: Worker, ids: Array, labels: Labels, state: Any, report: Report
) -> Marks:
    """`state(line)` gives the sums and the multipliers of each problem in the inquiry."""
    batch, asked = worker.shard.task.batch, list(query.criteria_of.items())

    def inspect(lines: range) -> Marks:
        marks, scratch = Marks.blank(len(ids)), np.empty((len(ids), FIELDS))
        for line in lines:
            problem, criteria = asked[line]
            rows = Residuals(ids, labels.of(batch, problem), batch.table(problem), *state(line))
            report.findings[problem].inspect(rows, criteria, marks, scratch)
        return marks

    count = min(worker.threads.count, len(asked), 1 + len(asked) * len(ids) // _THREAD_ROWS)
    found = worker.threads.map(inspect, [range(at, len(asked), count) for at in range(count)])
    return Marks(*(np.max(each, axis=0) for each in zip(*found, strict=True)))


@dataclass(frozen=True)
class Select(Inspecting):
    """The columns of `change` and `beta` are the working set's problems."""

    name = "select"
    change: Change
    beta: Array  # problems x changed rows: where they are now
    query: Query

    def run(self, worker: Worker, share: Any) -> Report:
        working_set, change, report = worker.working_set, self.change, self.query.blank()
        if not len(working_set) or working_set.version not in (change.before, change.after):
            return report
        members = working_set.members
        if working_set.version == change.before and len(change.table.ids):
            batch = worker.shard.task.batch[working_set.problems]
            with worker.meter.timing("kernel"):
                update = Updater(worker, change.table, batch, change.exact)
                kinds = members.labels.any_kind
                for cut, rows in working_set.blocks():
                    members.sums[:, cut] += update(rows, kinds[cut])
            here, places = working_set.locate(change.table.ids)
            members.beta[:, places] = self.beta[:, here]
        working_set.version = change.after
        lines = [working_set.problems.index(problem) for problem in self.query.criteria_of]

        def state(line: int) -> tuple[Array, Array]:
            return members.sums[lines[line]], members.beta[lines[line]]

        _inspect(self.query, worker, members.ids, members.labels, state, report)
        ids = report.candidates()
        ids = ids[~worker.pool.holds(ids)][: worker.shard.plan.message_rows * self.query.offer]
        report.rows = [working_set.pool.get(ids)] if len(ids) else []
        return report
