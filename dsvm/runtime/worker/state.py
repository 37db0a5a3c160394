"""A worker's side of a job. It knows nothing of how calls travel."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

import psutil

from dsvm.kernels.threads import Cancelled, Threads
from dsvm.runtime.messages import Call, Pickled, Reply, dumps
from dsvm.runtime.meter import Meter
from dsvm.runtime.plan import Plan
from dsvm.runtime.task import Task
from dsvm.runtime.worker.matrix import Matrices
from dsvm.runtime.worker.pool import Pool
from dsvm.runtime.worker.shard import Shard
from dsvm.runtime.worker.working_set import WorkingSet


class Request:
    """Work that each worker does on its own share. Running it twice does no harm."""

    name: str  # for the dashboard
    long = False  # a pass over chunks. On Dask it has tasks of its own.

    def run(self, worker: "Worker", share: Any) -> Any:
        raise NotImplementedError

    def merge(self, worker: "Worker", results: list[Any]) -> Any:
        """Several workers' results as one. Unless overridden, they are dicts with distinct keys."""
        return {key: value for result in results for key, value in result.items()}

    def finish(self, worker: "Worker", result: Any) -> Any:
        """On the root: what the coordinator gets of the whole result."""
        return result


class Worker:
    """Its methods raise `Cancelled` for a call that is overtaken, or is meant for another state."""

    shard: Shard
    pool: Pool  # rows of any shard: the published ones, and on the root all that it was offered
    working_set: WorkingSet
    matrices: Matrices

    def __init__(self, threads: Threads, scratch: str | None = None) -> None:
        self.threads, self.scratch = threads, scratch
        self.meter = Meter()
        self._state: str | None = None
        self._serial = -1
        self._is_set_up = False
        self._process = psutil.Process()

    def answer(self, call: Call) -> Reply:
        """To a call for this worker alone."""
        return self.merge(call, [self.work(call)])

    def published(self, call: Call) -> Pickled:
        """On the root: the rows that go along with the call."""
        assert call.publish is not None
        self._open(call)
        return Pickled(pickled=dumps(self.pool.get(call.publish)))

    def work(self, call: Call) -> Reply:
        self._open(call)
        assert self._state is not None
        name, _, work, _ = call.shares[0]
        start, cpu_start = time.perf_counter(), time.process_time()
        meter = self.meter = Meter()
        self.threads.kernel_values = 0
        if call.rows is not None:
            self.pool.add(call.rows.open())
        if work is None:
            return Reply(states={name: self._state})
        result = call.request.open().run(self, work.open())
        meter.wall, meter.cpu = time.perf_counter() - start, time.process_time() - cpu_start
        meter.memory = self._process.memory_info().rss
        if meter.bytes_read and self._is_set_up:
            meter.resident = tuple(self.shard.resident)
        return Reply(result, {name: self._state}, {name: meter})

    def merge(self, call: Call, replies: Sequence[Reply]) -> Reply:
        """The first reply is this worker's own."""
        if call.serial != self._serial or self._state not in replies[0].states.values():
            raise Cancelled
        results = [reply.result for reply in replies if reply.meters]
        result = results[0] if results else None
        if len(results) > 1:
            result = call.request.open().merge(self, results)
        if call.root and results:
            result = call.request.open().finish(self, result)
        states = {name: it for reply in replies for name, it in reply.states.items()}
        meters = {name: it for reply in replies for name, it in reply.meters.items()}
        return Reply(result, states, meters)

    def close(self) -> None:
        if self._is_set_up:
            self.shard.close()
            self.working_set.close()
            del self.shard, self.pool, self.working_set, self.matrices
        self._state, self._is_set_up = None, False

    def _open(self, call: Call) -> None:
        """Learn what comes before the request."""
        self.threads.check()
        share = call.shares[0]
        if call.serial < self._serial or share.state not in (None, self._state):
            raise Cancelled
        if share.state is None and (call.serial > self._serial or self._state is None):
            self.close()
            if call.setup is not None:
                self._set_up(*call.setup.open())
            self._state = uuid.uuid4().hex[:12]
        self._serial = call.serial
        if self._is_set_up:
            self.shard.drop(share.dropped)
        if (keep := call.root_keeps if call.root else call.keep) is not None:
            self.pool.retain(keep)

    def _set_up(self, task: Task, plan: Plan) -> None:
        self.shard, self.pool = Shard(task, plan, self.scratch), Pool(plan.pool_rows)
        self.working_set = WorkingSet(plan, self.scratch)
        self.matrices = Matrices(task.kernel, plan, self.threads)
        self._is_set_up = True
