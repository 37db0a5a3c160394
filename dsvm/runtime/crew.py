"""The coordinator's view of its workers: who has which chunks and rows, and what if one goes."""

import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import ClusterError
from dsvm.runtime.plan import Plan, Resources, make_plan, reading_rows
from dsvm.runtime.profile import profile
from dsvm.runtime.requests import Measure, Stock
from dsvm.runtime.shard import Place
from dsvm.runtime.shards import Shards
from dsvm.runtime.source import Chunk, Source
from dsvm.runtime.task import Task
from dsvm.runtime.worker import Envelope, Reply, Request, Setup
from dsvm.solver.pool import Pool, among, union
from dsvm.solver.records import Round, Settings, WorkerRecord

T = TypeVar("T")

TASK_SECONDS = 3.0  # progress is saved, and chunks change hands, between tasks
_READ_RATE = 3e8  # bytes a second: only to size tasks
_MOST_LOSSES = 12  # in a row, with no task done between them, for each worker
_SERIALS = itertools.count()


class OutOfTime(Exception):
    """The fit's deadline has passed."""


class Capacity(NamedTuple):
    threads: int
    budget: int


class Ending(NamedTuple):
    worker: str
    reply: Reply | None  # None: the worker is lost, with all that it held
    bytes_sent: int = 0


class Transport(Protocol):
    """Carries envelopes to workers, one at a time for each."""

    in_process: bool
    budget: int  # the coordinator's

    def workers(self, watch: Callable[[], None]) -> dict[str, Capacity]:
        """The workers that can take a task. Waits for one, and calls `watch` meanwhile."""

    def submit(self, worker: str, envelope: Envelope) -> None: ...

    def wait(self, watch: Callable[[], None]) -> list[Ending]:
        """The tasks that have ended, or none after about a second. Raises what they raise."""

    def release(self) -> None:
        """Stop all tasks, and free all that the workers hold."""

    def fit(
        self, task: Task, settings: Settings
    ) -> AbstractContextManager[Callable[[Round], None]]:
        """Marks one fit for those who watch, and gives the way to tell them of its rounds."""


@dataclass
class Member:
    capacity: Capacity
    number: int = field(default_factory=lambda: next(_SERIALS))
    new: bool = True
    setup: Setup | None = None
    rows: Array = field(default_factory=lambda: np.empty(0, np.int64))  # in its pool
    resident: frozenset[int] = frozenset()
    held_back: Request | None = None  # until its rows have all arrived
    memory: int = 0
    entries: int = 0
    seconds: float = 0.0


class Crew:
    pool: Pool

    def __init__(self, source: Source, transport: Transport) -> None:
        self.source, self.transport = source, transport
        self.members: dict[str, Member] = {}
        self.deadline: float | None = None
        self.spent: Any = Counter()  # since the last round's record
        self.lost = 0
        self._setup: Setup | None = None
        self._shards = Shards(0, 1)

    def watch(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise OutOfTime

    def resources(self) -> Resources:
        self._muster()
        threads, budgets = zip(*(it.capacity for it in self.members.values()), strict=True)
        budget = min(self.transport.budget, *budgets)
        return Resources(budget, len(budgets), max(threads), self.transport.in_process)

    def plan(self, task: Task) -> Plan:
        resources = self.resources()
        return make_plan(self.source.shape, profile(self.source, task), len(task.batch), resources)

    def fold(self, measure: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        self.end()
        self._shards = Shards(
            self.source.shape.rows, reading_rows(self.source.shape, self.resources())
        )
        results = self.over_chunks(lambda places: Measure(places, measure, merge))
        return reduce(merge, (result for _, result in results))

    def begin(self, task: Task, plan: Plan) -> None:
        """From now on, requests are about this task."""
        self.end()
        self.pool = Pool(plan.pool_rows)
        shared = self.pool if self.transport.in_process else None
        self._setup = Setup(next(_SERIALS), task, plan, shared)
        self._shards = Shards(plan.rows, plan.chunk_rows)

    def end(self) -> None:
        if self._setup is not None:
            self._setup = None
            self._release()

    def workers(self) -> tuple[WorkerRecord, ...]:
        return tuple(
            WorkerRecord(
                name,
                self._shards.rows_of(name),
                member.entries / max(member.seconds, 1e-9),
                member.memory,
                member.capacity.budget,
            )
            for name, member in self.members.items()
        )

    def over_chunks(
        self,
        request: Callable[[tuple[Place, ...]], Request],
        chunks: Iterable[int] | None = None,
        seconds_per_row: float = 0.0,
        most_chunks: float = math.inf,
    ) -> Iterator[tuple[list[int], Any]]:
        """Run a request over chunks, each on its owner. Yields a task's chunks and its result."""
        shards, shape = self._shards, self.source.shape
        waiting = set(range(shards.count) if chunks is None else chunks)
        self._muster()
        shards.balance({name: it.capacity.threads for name, it in self.members.items()})

        def take(name: str) -> tuple[list[int], Request] | None:
            member = self.members[name]
            seconds = seconds_per_row / member.capacity.threads + shape.row_bytes / _READ_RATE
            left = math.inf if self.deadline is None else self.deadline - time.monotonic()
            allowed = min(TASK_SECONDS, left / 2)  # a task that is cut short counts for nothing
            most = max(1, int(min(most_chunks, allowed / (max(seconds, 1e-9) * shards.chunk_rows))))
            if not self.source.lazy and not self.transport.in_process:  # rows travel in the task
                room = member.capacity.budget / 32
                most = min(most, max(1, int(room / (shape.row_bytes * shards.chunk_rows + 1))))
            numbers = shards.take(name, waiting, most, self.members)
            if not numbers:
                return None
            known = member.resident if member.setup is self._setup else frozenset()
            known = known - shards.given_up(name)
            places = (
                Place(at, None if at in known else self.source.part(*shards.bounds(at)))
                for at in numbers
            )
            return numbers, request(tuple(places))

        for name, numbers, reply in self._run(take, waiting.update, lambda: bool(waiting)):
            shards.timed(name, numbers, reply.seconds)
            yield numbers, reply.result

    def share(
        self,
        request: Callable[[tuple[Any, ...]], Request],
        items: Sequence[Any],
        sizes: Sequence[int],
    ) -> list[Any]:
        """Spread items over the workers, one request for each. Returns a result for each item."""
        self._muster()
        speeds = self._shards.speeds(
            {name: it.capacity.threads for name, it in self.members.items()}
        )
        bundles: dict[str, list[int]] = {name: [] for name in self.members}
        loads = dict.fromkeys(self.members, 0.0)
        # One item for each worker goes by rank: that way a worker mostly sees the same rows again.
        few = len(items) <= len(bundles) and max(speeds.values()) < 2 * min(speeds.values())
        for at in range(len(items)) if few else np.argsort(sizes, kind="stable")[::-1].tolist():
            name = min(
                loads, key=lambda it: loads[it] if few else (loads[it] + sizes[at]) / speeds[it]
            )
            bundles[name].append(at)
            loads[name] += sizes[at]
        bundles = {name: bundle for name, bundle in bundles.items() if bundle}
        orphans: deque[list[int]] = deque()

        def take(name: str) -> tuple[list[int], Request] | None:
            orphans.extend(bundles.pop(it) for it in set(bundles) - set(self.members))
            bundle = bundles.pop(name, None) or (orphans.popleft() if orphans else None)
            return None if bundle is None else (bundle, request(tuple(items[at] for at in bundle)))

        results: dict[int, Any] = {}
        for _, bundle, reply in self._run(take, orphans.append, lambda: bool(bundles or orphans)):
            results.update(zip(bundle, reply.result, strict=True))
        return [results[at] for at in range(len(items))]

    def _run(
        self,
        take: Callable[[str], tuple[list[int], Request] | None],
        give_back: Callable[[list[int]], None],
        waiting: Callable[[], bool],
    ) -> Iterator[tuple[str, list[int], Reply]]:
        """Keep every worker busy until nothing waits. A lost worker's task is given back."""
        busy: dict[str, tuple[list[int], Member]] = {}
        losses = 0
        try:
            while busy or waiting():
                self.watch()
                if waiting():
                    self._muster()
                    for name in [name for name in self.members if name not in busy]:
                        if taken := take(name):
                            busy[name] = taken[0], self.members[name]
                            self._send(name, taken[1])
                for name, reply, bytes_sent in self.transport.wait(self.watch):
                    numbers, member = busy.pop(name)
                    if reply is None:
                        self._lose(name)
                        give_back(numbers)
                        losses += 1
                        if losses > _MOST_LOSSES * (1 + len(self.members)):
                            raise ClusterError(
                                f"{losses} workers in a row were lost before they finished a task. "
                                "Look at their logs; if they ran out of memory, lower the budget."
                            )
                        continue
                    self._count(name, reply, bytes_sent)
                    if member.held_back is None:
                        losses = 0
                        yield name, numbers, reply
                    elif self.members.get(name) is member:
                        busy[name] = numbers, member
                        self._send(name, member.held_back)
                    else:
                        give_back(numbers)
        finally:
            if busy:
                self._release()

    def _send(self, name: str, request: Request) -> None:
        """The request; or, if the worker lacks more than a parcel of its rows, only a parcel."""
        member, setup = self.members[name], None
        if member.setup is not self._setup:
            member.setup = setup = self._setup
            member.rows, member.resident = member.rows[:0], frozenset()
        keep = rows = member.held_back = None
        if not self.transport.in_process and (needs := request.needs()) is not None:
            assert self._setup is not None
            there, parcel = among(needs, member.rows), self._setup.plan.parcel_rows
            new = needs[~there]
            if len(member.rows) + len(new) > self.pool.capacity:
                keep = member.rows = needs[there]
            if len(new) > parcel:
                new, member.held_back, request = new[:parcel], request, Stock()
            if len(new):
                rows, member.rows = self.pool.get(new), union([member.rows, new])
        first, member.new = member.new, False
        dropped = self._shards.hand_over(name)
        self.transport.submit(
            name, Envelope(request, member.number, first, setup, keep, rows, dropped)
        )

    def _count(self, name: str, reply: Reply, bytes_sent: int) -> None:
        meter = reply.meter
        self.spent.update(
            tasks=1,
            entries=meter.entries,
            bytes_read=meter.bytes_read,
            bytes_sent=bytes_sent,
            worker_seconds=reply.cpu_seconds,
        )
        if member := self.members.get(name):
            member.resident, member.memory = reply.resident, reply.memory
            member.entries += meter.entries
            member.seconds += reply.seconds

    def _muster(self) -> None:
        present = self.transport.workers(self.watch)
        for name in set(self.members) - set(present):
            self._lose(name)
        for name, capacity in present.items():
            self.members.setdefault(name, Member(capacity))

    def _lose(self, name: str) -> None:
        if self.members.pop(name, None):
            self.lost += 1
            self._shards.lose(name)

    def _release(self) -> None:
        self.transport.release()
        self.members = {name: Member(it.capacity) for name, it in self.members.items()}
