"""What the scheduler remembers of running and recent fits. All of it is bounded."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dsvm.cluster.dashboard.searches import Entry, Search, Table
from dsvm.runtime.standing import Standing
from dsvm.solver.records import Round, WorkerRecord

MOST_ENDED = 20  # fits
MOST_ROUNDS = 200  # of a fit: beyond it, every other one is dropped
_SUMMED = ("swapped", "tasks", "entries", "bytes_read", "bytes_sent", "worker_seconds")


@dataclass(frozen=True)
class Heading:
    id: str  # of the fit's span
    client: str
    kernel: str
    width: int
    tol: float
    names: Sequence[str]  # of the problems, if there are several
    title: str = ""  # the candidate, in a search


@dataclass
class Work:
    """The workers' shares of calls, since the last such news. The page calls each a task."""

    crew: list[str] = field(default_factory=list)
    finished: int = 0
    seconds: float = 0.0  # that those took together
    doing: dict[str, tuple[str, float]] = field(default_factory=dict)  # what, and for how long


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
    standing: Standing = field(default_factory=Standing)
    told: float = field(default_factory=time.time)  # when the standing came
    search: Search | None = None  # that it is a part of
    crew: set[str] = field(default_factory=set)  # the workers that have worked on it
    losses: dict[str, float] = field(default_factory=dict)  # by worker: when it left
    open_until: dict[int, int] = field(default_factory=dict)  # by problem: its last round over tol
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
        return self.standing.seconds + (self.ended or time.time()) - self.told

    @property
    def lost_workers(self) -> int:
        """The scheduler knows of a death before the round ends."""
        return max(len(self.losses), self.last.lost_workers if self.last else 0)

    @property
    def round_seconds(self) -> float:
        return (self.ended or time.time()) - self.round_began

    @property
    def idle_seconds(self) -> float:
        return time.time() - self.task_ended

    def add(self, record: Round) -> None:
        for at, gap in enumerate(record.gaps):
            if gap is not None and not gap <= self.heading.tol:
                self.open_until[at] = record.number
        self.crew.update(worker.name for worker in record.workers)
        self.stand(replace(self.standing, seconds=record.seconds, checkpoints=record.checkpoints))
        self.last, self.round_began, self.round_tasks = record, time.time(), 0
        self.totals.update({name: getattr(record, name) for name in _SUMMED})
        if len(self.history) > 1 and self.history[-1].number % self._stride:
            self.history.pop()  # it was kept only for being the newest
        self.history.append(replace(record, gaps=(), workers=()))
        if len(self.history) > MOST_ROUNDS:
            self._stride *= 2
            first, *middle, newest = self.history
            self.history = [first, *(it for it in middle if it.number % self._stride == 0), newest]

    def stand(self, standing: Standing) -> None:
        self.standing, self.told = standing, time.time()

    def lose(self, worker: str) -> None:
        self.doing.pop(worker, None)
        if worker in self.crew:
            self.losses[worker] = time.time()

    def work(self, news: Work) -> None:
        self.crew.update(news.crew)
        self.doing = {it: (name, time.time() - age) for it, (name, age) in news.doing.items()}
        self.round_tasks += news.finished
        self.busy_seconds += news.seconds
        if news.finished:
            self.task_ended = time.time()

    def end(self, state: str, reason: str = "") -> None:
        if state == "ended" and (last := self.last) is not None:
            state = "converged" if last.certified and last.gap <= self.heading.tol else "stopped"
        self.state, self.reason, self.ended = state, reason, time.time()

    def seconds_left(self) -> float | None:
        """The coordinator's estimate, less the time since it came."""
        return self.standing.left_after(time.time() - self.told) if self.running else None


class Board:
    """The fits and the searches by their ids, oldest first."""

    def __init__(self) -> None:
        self.fits: dict[str, Fit] = {}
        self.searches: dict[str, Search] = {}

    def running(self) -> list[Fit]:
        return [fit for fit in self.fits.values() if fit.running]

    def begin(self, heading: dict[str, Any]) -> None:
        fit = self.fits[heading["id"]] = Fit(Heading(**heading))
        for search in self.searches.values():
            if search.running and search.client == fit.heading.client:
                fit.search = search

    def add(self, fit: str, record: dict[str, Any]) -> None:
        if fit in self.fits:
            workers = tuple(WorkerRecord(**worker) for worker in record["workers"])
            self.fits[fit].add(Round(**{**record, "workers": workers}))

    def stand(self, fit: str, record: dict[str, Any]) -> None:
        if fit in self.fits:
            self.fits[fit].stand(Standing(**record))

    def work(self, fit: str, record: dict[str, Any]) -> None:
        if fit in self.fits:
            self.fits[fit].work(Work(**record))

    def tabulate(self, client: str, table: dict[str, Any]) -> None:
        new = Table(**{**table, "entries": tuple(Entry(**it) for it in table["entries"])})
        self.searches.setdefault(new.id, Search(client, new)).table = new

    def end(self, fit: str, state: str, reason: str = "") -> None:
        """`fit` may be a search's id."""
        for jobs in (self.fits, self.searches):
            if fit in jobs:
                jobs[fit].end(state, reason)
            ended = sorted((it.ended, key) for key, it in jobs.items() if it.ended is not None)
            for _, key in ended[:-MOST_ENDED]:
                del jobs[key]

    def abandon(self, client: str) -> None:
        fits = [it.heading.id for it in self.running() if it.heading.client == client]
        searches = [key for key, it in self.searches.items() if it.running and it.client == client]
        for key in fits + searches:
            self.end(key, "abandoned")
