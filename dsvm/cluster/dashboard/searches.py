"""A search as one job: what its coordinator tells, and what the scheduler keeps of it."""

import time
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Entry:
    """One candidate, on the largest stage that it has reached."""

    title: str  # its parameters
    rows: int
    score: float | None  # the mean of the folds so far
    folds: int  # that are scored


@dataclass(frozen=True)
class Table:
    """Each one replaces the last."""

    id: str
    metric: str = ""
    folds: int = 0
    rows: int = 0  # of this stage
    all_rows: int = 0
    done: int = 0  # of this stage's fits
    fits: int = 0
    candidates: int = 0
    entries: tuple[Entry, ...] = ()  # the first of them, the best first
    best: str = ""  # once it is being fitted to all rows


@dataclass
class Search:
    """Times are on the scheduler's clock."""

    client: str
    table: Table
    state: str = "running"  # or ended, interrupted, failed, abandoned
    reason: str = ""
    began: float = field(default_factory=time.time)
    ended: float | None = None

    @property
    def name(self) -> str:
        return self.table.id[:8]

    @property
    def running(self) -> bool:
        return self.ended is None

    @property
    def seconds(self) -> float:
        return (self.ended or time.time()) - self.began

    def end(self, state: str, reason: str = "") -> None:
        self.state, self.reason, self.ended = state, reason, time.time()
