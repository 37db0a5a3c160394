"""What the scheduler remembers of a fit. All of it is bounded."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

from dsvm.cluster.dashboard.searches import WatchedSearch
from dsvm.cluster.dashboard.watched import Watched
from dsvm.runtime.standing import FitStatus, RoundsBegin, Subject
from dsvm.solver.records import Round

MOST_ROUNDS = 200  # beyond it, every other one is dropped
_SUMMED = ("swapped", "tasks", "entries", "bytes_read", "bytes_sent", "worker_seconds")


@dataclass
class Fit(Watched):
    """Its curves are those of the model. The fits that calibrate its probabilities follow."""

    subject: Subject = field(default_factory=Subject)
    stage: RoundsBegin | None = None  # the model's; None during the survey
    last: Round | None = None
    history: list[Round] = field(default_factory=list)  # without `gaps` and `workers`
    calibration: RoundsBegin | None = None
    calibration_round: Round | None = None
    totals: Counter[str] = field(default_factory=Counter)
    standing: FitStatus = field(default_factory=FitStatus)
    told: float = field(default_factory=time.time)  # when the standing came
    search: WatchedSearch | None = None  # that it is a part of
    open_until: dict[int, int] = field(default_factory=dict)  # by problem: its last round over tol
    earlier_seconds: float = 0.0  # of the survey, and of the stages that have ended
    earlier_checkpoints: int = 0
    _stride: int = 1

    @property
    def tol(self) -> float:
        return self.stage.tol if self.stage else 0.0

    @property
    def seconds(self) -> float:
        """Earlier runs of a resumed fit included."""
        return (
            self.earlier_seconds + self.standing.seconds + (self.ended or time.time()) - self.told
        )

    @property
    def checkpoints(self) -> int:
        return self.earlier_checkpoints + self.standing.checkpoints

    @property
    def newest(self) -> Round | None:
        return self.calibration_round or self.last

    @property
    def lost_workers(self) -> int:
        """The scheduler knows of a death before the round ends."""
        return max(len(self.losses), self.newest.lost_workers if self.newest else 0)

    @property
    def round_seconds(self) -> float:
        return (self.ended or time.time()) - self.round_began

    def begin_stage(self, stage: RoundsBegin, earlier: list[Round]) -> None:
        self.earlier_seconds, self.earlier_checkpoints = self.seconds, self.checkpoints
        if stage.calibrates:
            self.calibration, self.calibration_round = stage, None
        else:
            self.stage = stage
        self.stand(FitStatus(resumed=self.standing.resumed))
        for record in earlier:
            self._keep(record)

    def add(self, record: Round) -> None:
        self.stand(replace(self.standing, seconds=record.seconds, checkpoints=record.checkpoints))
        self.crew.update(worker.name for worker in record.workers)
        self.round_began, self.round_tasks = time.time(), 0
        self.totals.update({name: getattr(record, name) for name in _SUMMED})
        self._keep(record)

    def _keep(self, record: Round) -> None:
        if self.calibration:
            self.calibration_round = replace(record, gaps=())
            return
        for at, gap in enumerate(record.gaps):
            if gap is not None and not gap <= self.tol:
                self.open_until[at] = record.number
        self.last = record
        if len(self.history) > 1 and self.history[-1].number % self._stride:
            self.history.pop()  # it was kept only for being the newest
        self.history.append(replace(record, gaps=(), workers=()))
        if len(self.history) > MOST_ROUNDS:
            self._stride *= 2
            first, *middle, newest = self.history
            self.history = [first, *(it for it in middle if it.number % self._stride == 0), newest]

    def stand(self, standing: FitStatus) -> None:
        self.standing, self.told = standing, time.time()

    def end(self, state: str, reason: str = "") -> None:
        if state == "ended" and self.stage:
            ends = [self.last, self.calibration_round] if self.calibration else [self.last]
            proven = all(it and it.certified and it.gap <= self.tol for it in ends)
            state = "converged" if proven else "stopped"
        super().end(state, reason)

    def seconds_left(self) -> float | None:
        """The coordinator's estimate, less the time since it came."""
        return self.standing.left_after(time.time() - self.told)
