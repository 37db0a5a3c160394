"""What workers find, on its way up to the coordinator. The candidates' rows stop at the root."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsvm.arrays import Array
from dsvm.kernels.rows import Rows
from dsvm.runtime.worker.state import Request, Worker
from dsvm.solver.ids import NONE, among, union
from dsvm.solver.violators import Violators

_LARGE_PART = 4096  # rows


@dataclass
class Report:
    findings: dict[int, Violators] = field(default_factory=dict)
    rows: list[Rows] = field(default_factory=list)  # that the root may lack
    complete: bool = True  # no row was shrunk
    missed: list[int] = field(default_factory=list)  # chunks whose sums must first be rebuilt
    taken: Array = field(default_factory=lambda: NONE)  # the rows that the root took

    def candidates(self) -> Array:
        return union(findings.ids() for findings in self.findings.values())

    def offer(self, rows: Rows, most: int) -> None:
        self.rows.append(rows)
        if sum(map(len, self.rows)) > 1.5 * most:
            self.prune(most)

    def prune(self, most: int) -> None:
        """Drop the rows that are no longer candidates, and any surplus: it can be fetched."""
        for findings in self.findings.values():
            findings.prune()
        wanted, parts = self.candidates() if self.rows else NONE, []
        for rows in self.rows:
            parts.append((rows[among(rows.ids, wanted)] if self.findings else rows)[:most])
            most -= len(parts[-1])
        # A view would keep the dropped rows alive. Large parts that stay whole are not copied.
        if sum(map(len, parts)) < max(sum(map(len, self.rows)), _LARGE_PART * len(parts)):
            parts = [rows for rows in parts if len(rows)]
            self.rows = [Rows.join(parts)] if parts else []


class Reporting(Request):
    """A request whose result is a report."""

    quotas: Mapping[int, tuple[int, int, int]] = {}

    def merge(self, worker: Worker, results: list[Report]) -> Report:
        report = Report({at: Violators(quotas) for at, quotas in self.quotas.items()})
        for other in results:
            for at, findings in other.findings.items():
                report.findings[at].merge(findings)
            report.rows += other.rows
            report.missed += other.missed
            report.complete &= other.complete
        report.prune(worker.shard.plan.message_rows)
        return report

    def finish(self, worker: Worker, result: Report) -> Report:
        pool, offered = worker.pool, union(rows.ids for rows in result.rows)
        for rows in result.rows:
            pool.add(rows[~pool.holds(rows.ids)][: self.room(worker)])
        result.rows, result.taken = [], offered[pool.holds(offered)]
        return result

    def room(self, worker: Worker) -> int | None:
        """How many more rows the root takes."""
        return max(0, worker.shard.plan.pool_rows - len(worker.pool.ids))
