"""A search as one job: what its coordinator and its workers tell, and what the scheduler keeps."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from dsvm.cluster.dashboard.watched import Watched
from dsvm.runtime.standing import still_left

TOPIC = "dsvm-search"  # of the events that hold an `Attempt`
_GROWTH = 1.5  # a fit's time grows as this power of its rows


@dataclass(frozen=True)
class Entry:
    """One candidate, on the largest stage that it has reached."""

    title: str  # its parameters
    rows: int
    score: float | None  # the mean of the folds so far
    folds: int  # that are scored
    seconds: float | None = None  # for which a fit of it has been running


@dataclass(frozen=True)
class Attempt:
    """Some folds of a candidate have begun; or have ended, with their values if they have any."""

    search: str
    title: str
    rows: int
    folds: Sequence[int]
    worker: str | None = None  # None if it has all of them
    values: Sequence[float] | None = None


@dataclass(frozen=True)
class Leaderboard:
    """Each one replaces the last."""

    id: str
    title: str = ""
    metric: str = ""
    less_is_better: bool = False
    folds: int = 0
    stages: Sequence[Sequence[int]] = ()  # the rows and the candidates of each, as planned
    stage: int = 0  # from 1
    rows: int = 0  # of this stage
    done: int = 0  # of its fits
    fits: int = 0
    added: int = 0  # of those, for neighbours of the best
    candidates: int = 0
    entries: tuple[Entry, ...] = ()  # the first of them, the best first
    best: str = ""  # once its own fit has begun
    afterwards: float = 0.0  # the calibration that follows that fit, as a multiple of it
    limit: float | None = None  # seconds
    kept: bool = False  # the scores are stored
    resumed: int = 0  # fits that an earlier run left
    shortfall: str = ""  # what the time limit left undone

    def ranked(self, entries: Iterable[Entry]) -> list[Entry]:
        sign = 1 if self.less_is_better else -1
        return sorted(
            entries, key=lambda it: (-it.rows, math.inf if it.score is None else sign * it.score)
        )


@dataclass
class WatchedSearch(Watched):
    """Workers tell of each fit as it ends, while the coordinator hears only of whole tasks."""

    table: Leaderboard = field(default_factory=lambda: Leaderboard(""))
    _attempts: dict[tuple[str, tuple[int, ...]], tuple[str | None, float]] = field(
        default_factory=dict
    )
    _values: dict[str, dict[int, float]] = field(default_factory=dict)  # of this stage
    _done_before: int = 0  # when this stage began
    _pace: tuple[float, int] | None = None  # seconds for each fit, on so many rows

    @property
    def seconds(self) -> float:
        return (self.ended or time.time()) - self.began

    @property
    def done(self) -> int:
        told = self._done_before + sum(map(len, self._values.values()))
        return min(self.table.fits, max(self.table.done, told))

    @property
    def entries(self) -> list[Entry]:
        """The running ones first."""
        since = {title: began for (title, _), (_, began) in reversed(self._attempts.items())}

        def fresh(entry: Entry) -> Entry:
            if len(values := self._values.get(entry.title, {})) > entry.folds:
                entry = replace(entry, score=mean_score(values.values()), folds=len(values))
            runs = self.running and entry.title in since
            return replace(entry, seconds=time.time() - since[entry.title] if runs else None)

        ranked = self.table.ranked(map(fresh, self.table.entries))
        return sorted(ranked, key=lambda it: it.seconds is None)

    def tabulate(self, table: Leaderboard) -> None:
        if table.stage != self.table.stage:
            self._values, self._done_before, self.round_began = {}, table.done, time.time()
        self.table = table

    def note(self, attempt: Attempt) -> None:
        key = attempt.title, tuple(attempt.folds)
        if attempt.values is None:
            self._attempts[key] = attempt.worker, time.time()
        else:
            self._attempts.pop(key, None)
        if attempt.values and attempt.rows == self.table.rows:
            self._values.setdefault(key[0], {}).update(zip(key[1], attempt.values, strict=True))
            self.task_ended = time.time()
            each = (self.task_ended - self.round_began) / max(1, self.done - self._done_before)
            self._pace = each, attempt.rows
        self.doing = {it: ("fit", began) for it, began in reversed(self._attempts.values()) if it}
        self.crew.update(self.doing)

    def lose(self, worker: str) -> None:
        self._attempts = {key: it for key, it in self._attempts.items() if it[0] != worker}
        super().lose(worker)

    def end(self, state: str, reason: str = "") -> None:
        super().end("stopped" if state == "ended" and self.table.shortfall else state, reason)

    def seconds_left(self) -> float | None:
        """At the pace of the last fits. The best one's own fit counts as one candidate."""
        table = self.table
        if self._pace is None or table.best:
            return None
        last = table.stages[-1][0], table.folds * (1 + table.afterwards)
        fits = [(table.rows, table.fits - self.done), last]
        fits += [(rows, count * table.folds) for rows, count in table.stages[table.stage :]]
        each, timed_rows = self._pace
        left = sum(each * (rows / timed_rows) ** _GROWTH * count for rows, count in fits)
        left = still_left(left, self.idle_seconds)
        return left if table.limit is None else min(left, max(0.0, table.limit - self.seconds))


def mean_score(values: Iterable[float]) -> float | None:
    defined = [value for value in values if not math.isnan(value)]
    return fmean(defined) if defined else None
