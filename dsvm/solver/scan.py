"""A scan, on a worker: bring each chunk's sums up to date, then survey its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.caches import Columns
from dsvm.kernels.products import Evaluator, Expansion, linear_values, padded
from dsvm.solver.pool import among
from dsvm.solver.requests import OverChunks, within
from dsvm.solver.shard import Held, Sums
from dsvm.solver.survey import FIELDS, Findings, Question, Report
from dsvm.solver.worker import Worker


@dataclass(frozen=True)
class Change:
    """Takes sums stamped `before` (None: zero, with all rows active) to those stamped `after`."""

    before: int | None
    after: int
    ids: Array
    coefficients: Any  # CSR, ids x problems
    exact: bool  # in float64
    normals: Any = None  # of a linear kernel: w itself, which needs no sums to be kept


@dataclass(frozen=True)
class Inquiry:
    questions: dict[int, Question]
    multipliers: dict[int, tuple[Array, Array]]  # ids and values
    findings: dict[int, Findings]  # blank, with quotas and floors
    held: Array  # rows that the coordinator has
    most_rows: int


@dataclass(frozen=True)
class Scan(OverChunks):
    change: Change
    inquiry: Inquiry | None  # None while more changes are to come

    @property
    def name(self) -> str:
        return "certify" if self.change.exact and self.change.normals is None else "scan"

    def needs(self) -> Array:
        return self.change.ids

    def run(self, worker: Worker) -> Report:
        change, shard, inquiry = self.change, worker.shard, self.inquiry
        blanks = {} if inquiry is None else inquiry.findings
        report = Report({problem: findings.blank(1) for problem, findings in blanks.items()})
        places = []
        for place in self.places:
            if change.before is None or shard.stamp(place.number) in (change.before, change.after):
                places.append(place)
            else:
                report.missed.append(place.number)
        if change.exact:
            shard.columns.clear()
        updater = _Updater(change, worker)
        for number, held in shard.chunks(places, worker.meter):
            worker.threads.check()
            with worker.meter.timing("kernel"):
                sums = updater.update(number, held)
            if inquiry is not None:
                needed = _survey(inquiry, worker, number, held, sums, report)
                if not change.exact and not shard.columns.get(number) and not needed.all():
                    values = sums.values.compress(needed, axis=1)
                    sums = Sums(sums.stamp, sums.active[needed], values, complete=False)
            if change.normals is None:
                shard.put(number, sums)
        report.prune()
        return report


class _Updater:
    def __init__(self, change: Change, worker: Worker) -> None:
        self.change, self.worker, self.shard = change, worker, worker.shard
        self.evaluator: Evaluator | None = None
        if len(change.ids):
            self.expansion = Expansion(worker.pool.get(change.ids), change.coefficients)

    def update(self, number: int, held: Held) -> Sums:
        change, shard, threads = self.change, self.shard, self.worker.threads
        if change.normals is not None:
            order = shard.order(held)
            values = linear_values(change.normals, held.rows[order], threads)
            return self._checked(Sums(change.after, order, values, complete=True))
        if shard.stamp(number) == change.after:
            return shard.take(number)
        if change.before is None:
            order = shard.order(held)
            values = np.zeros((len(shard.task.batch), len(order)))
            sums = Sums(change.after, order, values, complete=True)
            if shard.plan.column_bytes and not change.exact:
                shard.columns.setdefault(number, Columns())
        else:
            sums = shard.take(number)._replace(stamp=change.after)
        if len(change.ids) and not self._from_cache(number, held, sums):
            if self.evaluator is None:
                dtype, skip = (
                    np.float64 if change.exact else np.float32,
                    shard.plan.profile.traits.local,
                )
                self.evaluator = Evaluator(shard.task.kernel, self.expansion, dtype, skip)
            sums.values[:] += self.evaluator(held.rows[sums.active], threads)
            self.worker.meter.entries += self.evaluator.computed
            self.evaluator.computed = 0
        return self._checked(sums)

    def _checked(self, sums: Sums) -> Sums:
        if not np.isfinite(sums.values.sum()):
            raise self.shard.task.kernel.overflow()
        return sums

    def _from_cache(self, number: int, held: Held, sums: Sums) -> bool:
        """A chunk whose cache overflows gives it up, and lets rows sit out instead."""
        shard, threads = self.shard, self.worker.threads
        if not (columns := shard.columns.get(number)):
            return False
        new = columns.missing(self.expansion.rows)
        used = sum(cache.nbytes for cache in shard.columns.values() if cache)
        if used + 4 * len(new) * padded(len(sums.active)) > shard.plan.column_bytes:
            shard.columns[number] = None
            return False
        columns.add(shard.task.kernel, held.rows[sums.active], new, threads)
        self.worker.meter.entries += len(new) * len(sums.active)
        columns.add_to(sums.values, self.expansion, threads)
        return True


def _survey(
    inquiry: Inquiry, worker: Worker, number: int, held: Held, sums: Sums, report: Report
) -> Array:
    """Add the chunk to the report. Returns which of its active rows must stay so."""
    batch, labels, problems = worker.shard.task.batch, held.labels, list(inquiry.questions)

    def survey(share: list[int]) -> Array:
        marks = np.zeros((2, len(sums.active)), bool)
        beta, scratch = np.zeros(len(held.rows)), np.empty((len(sums.active), FIELDS))
        for problem in share:
            ids, values = inquiry.multipliers[problem]
            here = within(held, ids)
            places = ids[here] - labels.first
            beta[places] = values[here]
            arguments = labels, batch.table(problem), sums.active, sums.values[problem], beta
            report.findings[problem].survey(
                *arguments, inquiry.questions[problem], scratch=scratch, marks=marks
            )
            beta[places] = 0
        return marks

    count = min(worker.threads.count, len(problems), 1 + len(problems) * len(sums.active) // 20_000)
    shares = [problems[at::count] for at in range(count)]
    needed, picked = np.any(worker.threads.map(survey, shares), axis=0)
    rows = held.rows[sums.active[picked]]
    rows = rows[~among(rows.ids, inquiry.held)]
    report.hold(rows if number in worker.shard.resident else rows.copy(), inquiry.most_rows)
    report.complete &= sums.complete
    return needed
