"""What the scheduler knows of any job, a fit or a search. Times are on the scheduler's clock."""

import time
from dataclasses import dataclass, field


@dataclass
class Activity:
    """The workers' shares of calls, since the last such news. The page calls each a task."""

    crew: list[str] = field(default_factory=list)
    finished: int = 0
    moved: bool = False  # a task that has not finished has got further
    seconds: float = 0.0  # that those took together
    doing: dict[str, tuple[str, float]] = field(default_factory=dict)  # what, and for how long
    recent: dict[str, str] = field(default_factory=dict)  # the last of many short calls


@dataclass
class Watched:
    id: str
    client: str
    title: str  # its data and its model
    state: str = "running"  # or converged, stopped, ended, interrupted, failed, abandoned
    reason: str = ""
    began: float = field(default_factory=time.time)
    ended: float | None = None
    round_began: float = field(default_factory=time.time)
    round_tasks: int = 0  # finished since then
    task_ended: float = field(default_factory=time.time)
    task_moved: float = 0.0  # when a long one last got further
    cpu_used: float = 0.0  # when a sample last showed one of its tasks computing
    written: str = ""  # the name of its model, once a command has saved that
    busy_seconds: float = 0.0  # of all tasks together
    doing: dict[str, tuple[str, float]] = field(default_factory=dict)  # by worker: what, since when
    recent: dict[str, str] = field(default_factory=dict)  # as of `task_ended`
    crew: set[str] = field(default_factory=set)  # the workers that have worked on it
    losses: dict[str, float] = field(default_factory=dict)  # by worker: when it left

    @property
    def name(self) -> str:
        return self.id[:8]

    @property
    def running(self) -> bool:
        return self.ended is None

    @property
    def idle_seconds(self) -> float:
        return time.time() - self.task_ended

    @property
    def still_seconds(self) -> float:
        """Since the last sign of progress."""
        return time.time() - max(self.task_ended, self.task_moved)

    def work(self, news: Activity) -> None:
        self.crew.update(news.crew)
        self.doing = {it: (name, time.time() - age) for it, (name, age) in news.doing.items()}
        self.recent = news.recent
        self.round_tasks += news.finished
        self.busy_seconds += news.seconds
        if news.moved:
            self.task_moved = time.time()
        if news.finished:
            self.task_ended = time.time()

    def lose(self, worker: str) -> None:
        self.doing.pop(worker, None)
        if worker in self.crew:
            self.crew.remove(worker)
            self.losses[worker] = time.time()

    def end(self, state: str, reason: str = "") -> None:
        self.state, self.reason, self.ended = state, reason, time.time()
