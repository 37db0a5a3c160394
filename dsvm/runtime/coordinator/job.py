"""One source on one executor, as the coordinator sees it: who works on it, and what if one goes."""

import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar

from dsvm.errors import ClusterError
from dsvm.runtime.coordinator.placement import Placement
from dsvm.runtime.executor import Capacity, Executor, UnderWay, WorkersLost
from dsvm.runtime.messages import Call, Pickled, Share
from dsvm.runtime.plan import Plan, Resources, useful_workers
from dsvm.runtime.planning import make_plan, reading_rows
from dsvm.runtime.profile import profile
from dsvm.runtime.standing import Announce, Loss, Subject
from dsvm.runtime.task import Task
from dsvm.runtime.worker.requests import Measure
from dsvm.runtime.worker.shard import Place
from dsvm.runtime.worker.state import Request
from dsvm.solver.records import WorkerRecord
from dsvm.source import Chunk, Source

T = TypeVar("T")
Places = dict[str, tuple[Place, ...]]

log = logging.getLogger("dsvm")

TASK_SECONDS = 3.0  # progress is saved, and chunks change hands, between calls
PROGRESS_SECONDS = 10.0  # between two lines about a pass that only reads
_READ_RATE = 3e8  # bytes a second: only to size calls
_MOST_LOSSES = 12  # in a row, with nothing done between them, for each worker
_CARRIED = 1 / 16  # of the budget: rows of this process that one call may bring to the workers
_SERIALS = itertools.count()


class OutOfTime(Exception):
    """The fit's deadline has passed."""


class PlanTooLarge(Exception):
    """Every worker that is left has less memory than the plan was made for."""


@dataclass
class Member:
    capacity: Capacity
    state: str | None = None  # see `Share`
    resident: frozenset[int] = frozenset()
    memory: int = 0
    entries: int = 0
    seconds: float = 0.0
    last_seconds: float = 0.0


class Job:
    def __init__(self, source: Source, executor: Executor) -> None:
        self.source, self.executor = source, executor
        self.members: dict[str, Member] = {}  # the first is the root
        self.deadline: float | None = None
        self.spent: Any = Counter()  # since the last round's record
        self.under_way: UnderWay = lambda values: None
        self.lost = 0
        self.epoch = 0  # rises whenever some worker may have missed a call
        self.placement = Placement(0, 1)
        self._setup: tuple[Task, Plan] | None = None
        self._most_workers = useful_workers(source.shape.rows, 1)
        self._losses = 0
        self._announce: Announce | None = None

    @contextmanager
    def shown(self, subject: Subject) -> Iterator[None]:
        """All within is one fit to those who watch, unless an outer one has begun."""
        if self._announce is not None:
            yield
            return
        try:
            with self.executor.fit(subject) as self._announce:
                yield
        finally:
            self._announce = None

    def announce(self, news: Any) -> None:
        if self._announce is not None:
            self._announce(news)

    @property
    def root(self) -> str:
        return next(iter(self.members))

    def watch(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise OutOfTime

    def resources(self, problems: int | None = None) -> Resources:
        """Of the workers that so many problems can use; of all, if that is not said."""
        present = self.executor.workers(self.watch)
        threads, budgets = zip(*present.values(), strict=True)
        count = len(present)
        if problems is not None:
            count = min(count, useful_workers(self.source.shape.rows, problems))
        budget = min(self.executor.budget, *budgets)
        return Resources(budget, count, max(threads), self.executor.in_process)

    def plan(self, task: Task) -> Plan:
        count = len(task.batch)
        return make_plan(
            self.source.shape, profile(self.source, task), count, self.resources(count)
        )

    def fold(self, measure: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        self.end()
        shape = self.source.shape
        self.placement = Placement(shape.rows, reading_rows(shape, self.resources(1)))

        def results() -> Iterator[T]:
            done, say_at = 0, time.monotonic() + PROGRESS_SECONDS
            for chunks, result in self.over_chunks(partial(self.call, Measure(measure, merge))):
                done += len(chunks)
                if time.monotonic() >= say_at and done < self.placement.count:
                    say_at = time.monotonic() + PROGRESS_SECONDS
                    log.info("Read %s of %s chunks.", f"{done:,}", f"{self.placement.count:,}")
                yield result

        return reduce(merge, results())

    def begin(self, task: Task, plan: Plan) -> None:
        """From now on, requests are about this task."""
        self.end()
        self._setup = task, plan
        self._most_workers = useful_workers(plan.rows, len(task.batch))
        self.placement = Placement(plan.rows, plan.chunk_rows)

    def end(self) -> None:
        if self._setup is not None:
            self._setup = None
            self.executor.release()
        self.members = {name: Member(it.capacity) for name, it in self.members.items()}

    def workers(self) -> tuple[WorkerRecord, ...]:
        return tuple(
            WorkerRecord(
                name,
                self.placement.rows_of(name),
                member.entries / max(member.seconds, 1e-9),
                member.memory,
                member.capacity.budget,
            )
            for name, member in self.members.items()
        )

    def persist(self, attempt: Callable[[], T]) -> T:
        """Repeat some calls until no worker is lost in them. Members change only before each."""
        while True:
            self.watch()
            self._muster()
            try:
                result = attempt()
            except WorkersLost as error:
                for name in error.workers:
                    self._lose(name)
                for name in error.busy:
                    self._remove(name)
                self._losses += bool(error.workers)
                if self._losses > _MOST_LOSSES * (1 + len(self.members)):
                    raise ClusterError(
                        f"{self._losses} workers in a row were lost before they finished a task. "
                        "Look at their logs; if they ran out of memory, lower the budget."
                    ) from None
            else:
                self._losses = 0
                return result

    def call(
        self, request: Request, work: Mapping[str, Any], told: Container[str] = (), **pools: Any
    ) -> Any:
        """The request on each worker that has work. Only for use within `persist`.

        `pools` are `keep`, `root_keeps` and `publish`: see `Call`. The `told` get those too.
        """
        given_up, shares = self.placement.given_up, []
        for name, member in self.members.items():
            if name in told or name in work or name == self.root:
                own = Pickled(work[name]) if name in work else None
                shares.append(Share(name, member.state, own, tuple(given_up[name])))
                member.resident -= given_up[name]
        afresh = self._setup is not None and any(share.state is None for share in shares)
        setup, serial = Pickled(self._setup) if afresh else None, next(_SERIALS)
        call = Call(serial, request.name, request.long, Pickled(request), shares, setup, **pools)
        sent = self.executor.traffic["coordinator"]
        reply = self.executor.call(call, self.watch, self.under_way)
        self.spent["bytes_sent"] += self.executor.traffic["coordinator"] - sent
        for name, state in reply.states.items():
            self.members[name].state = state
            given_up[name].clear()
        for name, meter in reply.meters.items():
            member = self.members[name]
            member.memory, member.last_seconds = meter.memory, meter.wall
            member.entries += meter.entries
            member.seconds += meter.wall
            if meter.resident is not None:
                member.resident = frozenset(meter.resident)
            self.spent.update(tasks=1, entries=meter.entries, bytes_read=meter.bytes_read)
            self.spent["worker_seconds"] += meter.cpu
        return reply.result

    def over_chunks(
        self,
        call: Callable[[Places], Any],
        chunks: Iterable[int] | None = None,
        seconds_per_row: float = 0.0,
    ) -> Iterator[tuple[list[int], Any]]:
        """Make calls until each chunk's owner has had it. Yields each call's chunks and result."""
        waiting = set(range(self.placement.count) if chunks is None else chunks)

        def attempt() -> tuple[list[int], Any]:
            taken = self.placement.take(waiting, self._chunks_per_call(seconds_per_row))
            if self.carries_rows:  # they all pass through the root
                taken = dict(itertools.islice(taken.items(), self.carried_chunks))
            result = call(
                {name: tuple(self.place(name, at) for at in taken[name]) for name in taken}
            )
            for name, numbers in taken.items():
                self.placement.timed(name, len(numbers), self.members[name].last_seconds)
            return [number for numbers in taken.values() for number in numbers], result

        self._muster()
        self.placement.balance()
        while waiting:
            numbers, result = self.persist(attempt)
            waiting.difference_update(numbers)
            yield numbers, result

    def place(self, worker: str, number: int) -> Place:
        if number in self.members[worker].resident - self.placement.given_up[worker]:
            return Place(number, None)
        return Place(number, self.source.part(*self.placement.bounds(number)))

    @property
    def carries_rows(self) -> bool:
        """Whether the data travels in the calls: it lies here, and some is not yet resident."""
        if self.source.lazy or self.executor.in_process:
            return False
        return sum(len(it.resident) for it in self.members.values()) < self.placement.count

    @property
    def carried_chunks(self) -> int:
        room = _CARRIED * min(it.capacity.budget for it in self.members.values())
        return max(1, int(room / (self.source.shape.row_bytes * self.placement.chunk_rows + 1)))

    def _chunks_per_call(self, seconds_per_row: float) -> dict[str, int]:
        left = math.inf if self.deadline is None else self.deadline - time.monotonic()
        allowed = min(TASK_SECONDS, left / 2)  # a call that is cut short counts for nothing
        threads = sum(it.capacity.threads for it in self.members.values()) / len(self.members)
        seconds = seconds_per_row / threads + self.source.shape.row_bytes / _READ_RATE
        most = allowed / (max(seconds, 1e-9) * self.placement.chunk_rows)
        if self.carries_rows:
            most = min(most, self.carried_chunks / len(self.members))
        return {name: max(1, int(most * speed)) for name, speed in self.placement.speeds().items()}

    def _muster(self) -> None:
        present = self.executor.workers(self.watch)
        for name in self.members.keys() - present.keys():
            self._lose(name)
        least = 0 if self._setup is None else self._setup[1].resources.budget
        for name, capacity in present.items():
            wanted = len(self.members) < self._most_workers and capacity.budget >= least
            if wanted and name not in self.members:
                self.members[name] = Member(capacity)
                self.epoch += 1
        if not self.members:
            raise PlanTooLarge
        self.placement.staff({name: it.capacity.threads for name, it in self.members.items()})

    def _lose(self, name: str) -> None:
        if name in self.members:
            log.warning("Lost the worker %s. Its share of the work moves to the others.", name)
            self.lost += 1
            self.announce(Loss(name))
        self._remove(name)

    def _remove(self, name: str) -> None:
        self.epoch += 1
        self.members.pop(name, None)
        self.placement.lose(name)
