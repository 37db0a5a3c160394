"""A scan, on a worker: bring each chunk's sums up to date, then survey its rows."""

from dataclasses import dataclass

import numpy as np

from dsvm.arrays import Array
from dsvm.runtime.requests import OverChunks, within
from dsvm.runtime.shard import Held, Sums
from dsvm.runtime.updating import Change, Updater
from dsvm.runtime.worker import Worker
from dsvm.solver.pool import among
from dsvm.solver.survey import FIELDS, Findings, Question, Report


@dataclass(frozen=True)
class Inquiry:
    questions: dict[int, Question]
    multipliers: dict[int, tuple[Array, Array]]  # ids and values
    findings: dict[int, Findings]  # blank, with quotas and floors
    held: Array  # rows that the coordinator has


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
        updater = Updater(change, worker)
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
        report.prune(shard.plan.parcel_rows)
        return report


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
    most = worker.shard.plan.parcel_rows
    rows = rows[~among(rows.ids, inquiry.held)][:most]
    report.hold(rows if number in worker.shard.resident else rows.copy(), most)
    report.complete &= sums.complete
    return needed
