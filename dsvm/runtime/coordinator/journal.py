"""What a fit leaves behind as it goes: a record of each round, checkpoints, and news."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace

from dsvm.runtime.coordinator import snapshots, time_left
from dsvm.runtime.coordinator.job import Job
from dsvm.runtime.coordinator.snapshots import PartTally, Pass, State
from dsvm.runtime.settings import Settings
from dsvm.runtime.standing import FitStatus, RoundsBegin, still_left
from dsvm.runtime.task import Task
from dsvm.solver.ids import union
from dsvm.solver.progress import Progress
from dsvm.solver.records import Reason, Round, thinned
from dsvm.solver.rounds import Effort
from dsvm.solver.violators import Criteria

log = logging.getLogger("dsvm")

_NEWS_SECONDS = 1.0  # at least, between two estimates within a round


class Journal:
    def __init__(self, job: Job, settings: Settings, problems: int) -> None:
        self.job, self.settings = job, settings
        snapshot = settings.checkpointer.load() if settings.checkpointer else None
        self.state = State([None] * problems)
        self._standing = FitStatus()
        if snapshot is not None:
            self.state = snapshots.unpack(snapshot, problems)
            rounds = len(history := self.state.history)
            log.info("Resuming from the checkpoint of round %d.", rounds)
            before = history[-1].checkpoints if history else 0  # this one came after the record
            self._standing = FitStatus(checkpoints=before + 1, saved=rounds, resumed=rounds)
        self._began = time.monotonic() - self.state.seconds
        self._round_began = self.state.seconds
        self._live: list[Progress] = []
        self._cut = 0, 0, 0  # see `State`
        self._resumed = self.state.scan  # until a scan takes it up
        self._by_passes = False
        self._scan_began: tuple[float, int] | None = None  # in this round: seconds, kernel values

    def begin(self, task: Task) -> None:
        settings, history = self.settings, self.state.history
        earlier = [replace(it, gaps=(), workers=()) for it in history[:-1]]
        earlier += [replace(it, workers=(), lost_workers=0) for it in history[-1:]]  # of that run
        self.job.under_way = self.within_call
        self.job.announce(
            RoundsBegin(settings.tol, task.width, task.names, settings.calibrates, earlier)
        )
        self.tell()

    def follow(
        self, problems: list[Progress], first: int, chunk_rows: int, by_passes: bool = False
    ) -> None:
        """The solver moves these problems in place from now on."""
        self._catch_up()
        self._live, self._cut = problems, (first, len(problems), chunk_rows)
        self._by_passes = by_passes

    def problems(self) -> list[Progress]:
        self._catch_up()
        return [progress or Progress() for progress in self.state.problems]

    def scan(self, criteria_of: Mapping[int, Criteria], exact: bool) -> Pass:
        """A new pass; or the checkpoint's, if that is the one to be done."""
        self._catch_up()
        scan, self._resumed = self._resumed, None
        if (
            scan is None
            or self.state.cut != self._cut
            or scan.findings.keys() != criteria_of.keys()
            or (exact and not scan.exact)
        ):
            scan = Pass.blank(criteria_of, exact)
        for at, findings in scan.findings.items():
            findings.quotas = criteria_of[at].quotas
        self.state.scan, self.state.cut = scan, self._cut
        self._scan_began = time.monotonic() - self._began, self.job.spent["entries"]
        return scan

    def begin_tally(self, blank: PartTally) -> None:
        """The same for a pass of `solver.primal`, which goes on in `state.tally`."""
        self._catch_up()
        state = self.state
        if state.tally is None or (state.cut, state.tally.key) != (self._cut, blank.key):
            state.tally, state.cut = blank, self._cut

    def _catch_up(self) -> None:
        """A pass holds only for the multipliers that it was begun with."""
        for at, progress in enumerate(self._live, self._cut[0]):
            if (old := self.state.problems[at]) is None or old.beta is not progress.beta:
                self.state.scan = self._resumed = None
            if old is None or old.iterate is not progress.iterate:
                self.state.tally = None
            self.state.problems[at] = progress

    def record(self, effort: Effort) -> None:
        self._catch_up()
        job, state = self.job, self.state
        started = [it for it in state.problems if it is not None]
        free = sum(it.free for it in started)
        record = Round(
            number=len(state.history) + 1,
            seconds=time.monotonic() - self._began,
            gap=max(it.gap for it in started),
            objective=sum(it.assured for it in started),
            certified=all(it is not None and it.certified for it in state.problems),
            support=max(len(union(it.ids for it in started)), *(it.support for it in started)),
            free=free,
            bound=sum(it.support for it in started) - free,
            violators=sum(it.violators for it in started),
            swapped=effort.swapped,
            working_set=effort.working_set,
            deals=effort.parallel_steps,
            gaps=tuple(None if it is None else it.gap for it in state.problems),
            tasks=job.spent["tasks"],
            entries=int(job.spent["entries"]),
            bytes_read=int(job.spent["bytes_read"]),
            bytes_sent=job.spent["bytes_sent"],
            worker_seconds=job.spent["worker_seconds"],
            workers=job.workers(),
            lost_workers=job.lost,
            checkpoints=self._standing.checkpoints,
            way=max(effort.ways, key=effort.ways.__getitem__, default=""),
        )
        job.spent.clear()
        for way, count in effort.ways.items():
            log.debug("Round %d, %d sub-problems: %s.", record.number, count, way)
        state.history.append(record)
        if len(state.history) > 1 and state.history[-2].gaps.count(None) != record.gaps.count(None):
            state.history[:] = thinned(state.history)  # the time left goes by this batch's gaps
        self._round_began, self._scan_began = record.seconds, None
        self.job.announce(record)
        self.tell()
        if self.settings.callback is not None:
            self.settings.callback(record)

    def tell(self, under_way: int = 0) -> None:
        """The one estimate of the time left goes from here to all who watch.

        The running call has computed `under_way` kernel values.
        """
        history, rows = self.state.history, self.job.source.shape.rows
        seconds = time.monotonic() - self._began
        waited, tol = seconds - self._round_began, self.settings.tol
        if self._by_passes:
            left = time_left.of_passes(history, tol, waited, self._passes_since_round(rows))
        else:
            scanning = seconds - self._scan_began[0] if self._scan_began else 0.0
            scanned = self._share_scanned(rows, under_way)
            left = time_left.estimate(history, rows, tol, waited, scanned, scanning)
        if left is None and self.settings.expected is not None:
            left = still_left(self.settings.expected, seconds)
        if left is not None:
            left += self.settings.afterwards * (seconds + left)
        if left is not None and self.settings.deadline is not None:
            left = min(left, max(0.0, self.settings.deadline - time.monotonic()))
        self._standing = replace(self._standing, seconds=seconds, left=left, tol=self.settings.tol)
        self.job.announce(self._standing)
        if self.settings.watcher is not None:
            self.settings.watcher(self._standing)

    def _passes_since_round(self, rows: int) -> float:
        self._catch_up()
        part = self.state.tally
        passes = max((it.iterate.passes for it in self._live if it.iterate), default=0)
        return (passes == 1) + (min(1.0, len(part.done) * self._cut[2] / rows) if part else 0.0)

    def _share_scanned(self, rows: int, under_way: int) -> float:
        """How much of a pass in float64 this round has done."""
        scan, history = self.state.scan, self.state.history
        if scan is None or not scan.exact or not history or self._scan_began is None:
            return 0.0
        # No chunk is done before the last part of the support vectors; values may be skipped.
        values = self.job.spent["entries"] - self._scan_began[1] + under_way
        share = max(
            values / max(1, rows * history[-1].support), len(scan.done) * self._cut[2] / rows
        )
        return min(1.0, share)

    def end(self, reason: Reason) -> None:
        self._standing = replace(self._standing, reason=reason)
        self.tell()

    def within_call(self, kernel_values: int) -> None:
        if time.monotonic() - self._began > self._standing.seconds + _NEWS_SECONDS:
            self.tell(kernel_values)

    def moved_on(self) -> None:
        """Within a round: multipliers have moved, or some chunks are scanned."""
        self.within_call(0)
        if self.settings.checkpointer is not None and self.settings.checkpointer.due():
            self.save()

    def save(self) -> None:
        self._catch_up()
        if self.settings.checkpointer is not None and any(self.state.problems):
            self.state.seconds = time.monotonic() - self._began
            if self.settings.checkpointer.save(snapshots.pack(self.state)):
                count, rounds = self._standing.checkpoints + 1, len(self.state.history)
                self._standing = replace(self._standing, checkpoints=count, saved=rounds)
                self.tell()
