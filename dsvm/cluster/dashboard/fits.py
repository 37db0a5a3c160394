"""What the scheduler remembers of running and recent fits. All of it is bounded."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import linear_regression
from typing import Any

from dsvm.solver.records import Round, WorkerRecord

MOST_ENDED = 20  # fits
MOST_ROUNDS = 200  # of a fit: beyond it, every other one is dropped
_TREND_ROUNDS = 6  # the gap falls unevenly, so the time left is judged over several
_SUMMED = ("swapped", "tasks", "entries", "bytes_read", "bytes_sent", "worker_seconds")


@dataclass(frozen=True)
class Heading:
    id: str  # of the fit's span
    client: str
    kernel: str
    width: int
    tol: float
    names: Sequence[str]  # of the problems, if there are several
    job: str = ""  # as the workers name it


@dataclass
class Fit:
    """Times are on the scheduler's clock."""

    heading: Heading
    state: str = "running"  # or converged, stopped, ended, interrupted, failed, abandoned
    reason: str = ""
    began: float = field(default_factory=time.time)
    ended: float | None = None
    last: Round | None = None
    history: list[Round] = field(default_factory=list)  # without `gaps` and `workers`
    totals: Counter[str] = field(default_factory=Counter)
    round_began: float = field(default_factory=time.time)
    round_tasks: int = 0  # finished since the last round
    task_ended: float = field(default_factory=time.time)
    busy_seconds: float = 0.0  # of all tasks together
    doing: dict[str, tuple[str, float]] = field(default_factory=dict)  # by worker: what, since when
    _trend: list[tuple[float, float]] = field(default_factory=list)  # seconds and log(gap)
    _stride: int = 1

    @property
    def name(self) -> str:
        return self.heading.id[:8]

    @property
    def running(self) -> bool:
        return self.ended is None

    @property
    def seconds(self) -> float:
        """Earlier runs of a resumed fit included."""
        return (self.last.seconds if self.last else 0) + self.round_seconds

    @property
    def round_seconds(self) -> float:
        return (self.ended or time.time()) - self.round_began

    @property
    def idle_seconds(self) -> float:
        return time.time() - self.task_ended

    def add(self, record: Round) -> None:
        if self.last is not None and self.last.gaps.count(None) != record.gaps.count(None):
            self._trend.clear()  # new problems have started, and the gap with them
        if 0 < record.gap < math.inf:
            self._trend = [*self._trend, (record.seconds, math.log(record.gap))][-_TREND_ROUNDS:]
        self.last, self.round_began, self.round_tasks = record, time.time(), 0
        self.totals.update({name: getattr(record, name) for name in _SUMMED})
        if len(self.history) > 1 and self.history[-1].number % self._stride:
            self.history.pop()  # it was kept only for being the newest
        self.history.append(replace(record, gaps=(), workers=()))
        if len(self.history) > MOST_ROUNDS:
            self._stride *= 2
            first, *middle, newest = self.history
            self.history = [first, *(it for it in middle if it.number % self._stride == 0), newest]

    def count_task(self, seconds: float) -> None:
        self.round_tasks += 1
        self.busy_seconds += seconds
        self.task_ended = time.time()

    def end(self, state: str, reason: str = "") -> None:
        if state == "ended" and (last := self.last) is not None:
            state = "converged" if last.certified and last.gap <= self.heading.tol else "stopped"
        self.state, self.reason, self.ended = state, reason, time.time()

    def seconds_left(self) -> float | None:
        """If log(gap) goes on falling as lately. None while it does not, or when overdue."""
        if not self.running or self.last is None or len({at for at, _ in self._trend}) < 3:
            return None
        times, logs = zip(*self._trend, strict=True)
        slope = linear_regression(times, logs).slope
        if slope >= 0:
            return None
        a_round = (times[-1] - times[0]) / (len(times) - 1)  # the certificate takes one more
        left = max(0.0, (math.log(self.heading.tol) - logs[-1]) / slope) + a_round
        waiting = self.last.gaps.count(None)
        left += (self.last.seconds + left) * waiting / (len(self.last.gaps) - waiting)
        return left - self.round_seconds if left > self.round_seconds else None


class Board:
    """The fits by their ids, oldest first."""

    def __init__(self) -> None:
        self.fits: dict[str, Fit] = {}

    def running(self) -> list[Fit]:
        return [fit for fit in self.fits.values() if fit.running]

    def begin(self, heading: dict[str, Any]) -> None:
        self.fits[heading["id"]] = Fit(Heading(**heading))

    def add(self, fit: str, record: dict[str, Any]) -> None:
        if fit in self.fits:
            workers = tuple(WorkerRecord(**worker) for worker in record["workers"])
            self.fits[fit].add(Round(**{**record, "workers": workers}))

    def end(self, fit: str, state: str, reason: str = "") -> None:
        if fit in self.fits:
            self.fits[fit].end(state, reason)
        ended = sorted((it.ended, key) for key, it in self.fits.items() if it.ended is not None)
        for _, key in ended[:-MOST_ENDED]:
            del self.fits[key]
