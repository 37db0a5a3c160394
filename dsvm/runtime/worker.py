"""A worker's side of a job, and the messages that reach it. It knows nothing of how they travel."""

import time
from dataclasses import dataclass, field
from typing import Any, Protocol

import psutil

from dsvm.arrays import Array
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads
from dsvm.runtime.meter import Meter
from dsvm.runtime.plan import Plan
from dsvm.runtime.shard import Shard
from dsvm.runtime.task import Task
from dsvm.runtime.values import Workshop
from dsvm.solver.pool import Pool


class Request(Protocol):
    """A piece of work. Running it twice does no harm."""

    @property
    def name(self) -> str: ...

    def needs(self) -> Array | None:
        """The sorted numbers of the rows that it takes from the pool."""

    def run(self, worker: "Worker") -> Any: ...


@dataclass(frozen=True)
class Setup:
    serial: int
    task: Task
    plan: Plan
    pool: Pool | None  # the coordinator's own, where they share a process


@dataclass(frozen=True)
class Envelope:
    """A request, after what the worker must learn first."""

    request: Request
    member: int  # a worker that was given up for lost, and is back, gets a higher number
    first: bool  # nothing was sent to this member before
    setup: Setup | None = None
    keep: Array | None = None  # if given, all other rows leave the pool
    rows: Rows | None = None
    dropped: tuple[int, ...] = ()  # chunks that are no longer its own


@dataclass(frozen=True)
class Reply:
    result: Any
    meter: Meter
    seconds: float
    cpu_seconds: float
    memory: int
    resident: frozenset[int] = field(default_factory=frozenset)


class Worker:
    shard: Shard
    pool: Pool
    shop: Workshop

    def __init__(self, threads: Threads, scratch: str | None = None) -> None:
        self.threads, self.scratch = threads, scratch
        self.meter = Meter()
        self._serial: int | None = None

    def handle(self, envelope: Envelope) -> Reply:
        start, cpu_start = time.perf_counter(), time.process_time()
        self.threads.check()
        self.meter = Meter()
        if envelope.setup is not None and envelope.setup.serial != self._serial:
            self._set_up(envelope.setup)
        if self._serial is not None:
            self.shop.meter = self.meter
            self.shard.drop(envelope.dropped)
        if envelope.keep is not None:
            self.pool.retain(envelope.keep)
        if envelope.rows is not None:
            self.pool.add(envelope.rows)
        result = envelope.request.run(self)
        return Reply(
            result,
            self.meter,
            time.perf_counter() - start,
            time.process_time() - cpu_start,
            psutil.Process().memory_info().rss,
            frozenset(() if self._serial is None else self.shard.resident),
        )

    def close(self) -> None:
        if self._serial is not None:
            self.shard.close()
            del self.shard, self.pool, self.shop
            self._serial = None

    def _set_up(self, setup: Setup) -> None:
        self.close()
        task, plan = setup.task, setup.plan
        self.shard = Shard(task, plan, self.scratch)
        self.pool = setup.pool or Pool(plan.pool_rows)
        traits = plan.profile.traits
        self.shop = Workshop(task.kernel, traits, plan.core_rows, plan.gram_bytes, self.threads)
        self._serial = setup.serial
