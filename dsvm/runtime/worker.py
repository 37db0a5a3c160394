"""A worker's side of a job, and the messages that reach it. It knows nothing of how they travel."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import psutil

from dsvm.arrays import Array
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads
from dsvm.runtime.matrix import Matrices
from dsvm.runtime.meter import Meter
from dsvm.runtime.plan import Plan
from dsvm.runtime.pool import Pool
from dsvm.runtime.shard import Shard
from dsvm.runtime.task import Task
from dsvm.runtime.working_set import WorkingSet


class Request:
    """Work that each worker does on its own share. Running it twice does no harm."""

    name: str  # for the dashboard

    def run(self, worker: "Worker", share: Any) -> Any:
        raise NotImplementedError

    def merge(self, worker: "Worker", results: list[Any]) -> Any:
        """Several workers' results as one. Unless overridden, they are dicts with distinct keys."""
        return {key: value for result in results for key, value in result.items()}

    def finish(self, worker: "Worker", result: Any) -> Any:
        """On the root: what the coordinator gets of the whole result."""
        return result


class Assignment(NamedTuple):
    serial: int
    task: Task
    plan: Plan


class Envelope(NamedTuple):
    """What all workers of a call get."""

    request: Request
    assignment: Assignment | None = None  # if any of them lacks it
    keep: Array | None = None  # if given, all other rows leave the pools, but for the root's


class Post(NamedTuple):
    """What one worker gets."""

    worker: str
    share: Any = None  # None: it only takes the rows, and passes the call on
    dropped: tuple[int, ...] = ()  # chunks that are no longer its own
    keep: Array | None = None  # for the root: see `Envelope`
    publish: Array | None = None  # for the root: the rows that it sends along to all others


class Status(NamedTuple):
    """Of one worker, after its share."""

    seconds: float
    entries: int
    memory: int
    resident: tuple[int, ...] | None  # its chunks in memory, if that has changed


class Reply(NamedTuple):
    """Of some workers together."""

    result: Any  # None if none had a share
    statuses: dict[str, Status]
    spent: Counter[str]  # the figures of `Round` that are summed over tasks


class Worker:
    shard: Shard
    pool: Pool  # rows of any shard: the published ones, and on the root all that it was offered
    working_set: WorkingSet
    matrices: Matrices

    def __init__(self, threads: Threads, scratch: str | None = None) -> None:
        self.threads, self.scratch = threads, scratch
        self.meter = Meter()
        self._serial: int | None = None
        self._process = psutil.Process()

    def open(self, envelope: Envelope, post: Post, root: bool = True) -> Rows | None:
        """Learn what comes before the request. The root returns the rows to publish."""
        self.threads.check()
        if envelope.assignment is not None and envelope.assignment.serial != self._serial:
            self._set_up(envelope.assignment)
        if self._serial is not None:
            self.shard.drop(post.dropped)
        if (keep := post.keep if root else envelope.keep) is not None:
            self.pool.retain(keep)
        return None if post.publish is None else self.pool.get(post.publish)

    def work(self, envelope: Envelope, post: Post, published: Rows | None) -> Reply:
        start, cpu_start = time.perf_counter(), time.process_time()
        meter = self.meter = Meter()
        if published is not None:
            self.pool.add(published)
        if post.share is None:
            return Reply(None, {}, Counter())
        result = envelope.request.run(self, post.share)
        resident = tuple(self.shard.resident) if self._serial is not None else ()
        status = Status(
            time.perf_counter() - start,
            meter.entries,
            self._process.memory_info().rss,
            resident if meter.bytes_read else None,
        )
        spent: Any = Counter(tasks=1, entries=meter.entries, bytes_read=meter.bytes_read)
        spent["worker_seconds"] = time.process_time() - cpu_start
        return Reply(result, {post.worker: status}, spent)

    def merge(self, envelope: Envelope, replies: Sequence[Reply], root: bool) -> Reply:
        results = [reply.result for reply in replies if reply.statuses]
        result = results[0] if results else None
        if len(results) > 1:
            result = envelope.request.merge(self, results)
        if root and results:
            result = envelope.request.finish(self, result)
        statuses = {name: it for reply in replies for name, it in reply.statuses.items()}
        return Reply(result, statuses, sum((reply.spent for reply in replies), Counter()))

    def close(self) -> None:
        if self._serial is not None:
            self.shard.close()
            self.working_set.close()
            del self.shard, self.pool, self.working_set, self.matrices
            self._serial = None

    def _set_up(self, assignment: Assignment) -> None:
        self.close()
        _, task, plan = assignment
        self.shard, self.pool = Shard(task, plan, self.scratch), Pool(plan.pool_rows)
        self.working_set = WorkingSet(plan, self.scratch)
        self.matrices = Matrices(task.kernel, plan, self.threads)
        self._serial = assignment.serial
