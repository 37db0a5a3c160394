"""What a fit leaves behind as it goes: a record of each round, and checkpoints."""

import logging
import time
from collections.abc import Callable, Mapping

from dsvm.runtime import snapshots
from dsvm.runtime.job import Job
from dsvm.runtime.settings import Settings
from dsvm.runtime.snapshots import Pass, State
from dsvm.solver.ids import union
from dsvm.solver.progress import Progress
from dsvm.solver.records import Round
from dsvm.solver.rounds import Effort
from dsvm.solver.violators import Findings, Question

log = logging.getLogger("dsvm")


class Journal:
    def __init__(self, job: Job, settings: Settings, problems: int) -> None:
        self.job, self.settings = job, settings
        self.announce: Callable[[Round], None] = lambda record: None
        snapshot = settings.checkpointer.load() if settings.checkpointer else None
        self.state = State([None] * problems)
        if snapshot is not None:
            self.state = snapshots.unpack(snapshot, problems)
            log.info("Resuming from the checkpoint of round %d.", len(self.state.history))
        self._began = time.monotonic() - self.state.seconds
        self._saved = self.state.history[-1].checkpoints if self.state.history else 0
        self._live: list[Progress] = []
        self._cut = 0, 0, 0  # see `State`
        self._resumed = self.state.scan  # until a scan takes it up

    def follow(self, problems: list[Progress], first: int, chunk_rows: int) -> None:
        """The solver moves these problems in place from now on."""
        self._catch_up()
        self._live, self._cut = problems, (first, len(problems), chunk_rows)

    def problems(self) -> list[Progress]:
        self._catch_up()
        return [progress or Progress() for progress in self.state.problems]

    def scan(self, questions: Mapping[int, Question], exact: bool) -> Pass:
        """A new pass; or the checkpoint's, if that is the one to be done."""
        self._catch_up()
        scan, self._resumed = self._resumed, None
        if (
            scan is None
            or self.state.cut != self._cut
            or scan.findings.keys() != questions.keys()
            or (exact and not scan.exact)
        ):
            scan = Pass({at: Findings(it.quotas) for at, it in questions.items()}, exact)
        for at, findings in scan.findings.items():
            findings.quotas = questions[at].quotas
        self.state.scan, self.state.cut = scan, self._cut
        return scan

    def _catch_up(self) -> None:
        """A pass holds only for the multipliers that it was begun with."""
        for at, progress in enumerate(self._live, self._cut[0]):
            if (old := self.state.problems[at]) is None or old.beta is not progress.beta:
                self.state.scan = self._resumed = None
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
            support=len(union(it.ids for it in started)),
            free=free,
            bound=sum(len(it.ids) for it in started) - free,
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
            checkpoints=self._saved,
        )
        job.spent.clear()
        state.history.append(record)
        self.announce(record)
        if self.settings.callback is not None:
            self.settings.callback(record)

    def save_if_due(self) -> None:
        if self.settings.checkpointer is not None and self.settings.checkpointer.due():
            self.save()

    def save(self) -> None:
        self._catch_up()
        if self.settings.checkpointer is not None and any(self.state.problems):
            self.state.seconds = time.monotonic() - self._began
            self._saved += bool(self.settings.checkpointer.save(snapshots.pack(self.state)))
