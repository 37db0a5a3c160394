"""Which workers of a cluster are well, and waiting for a cluster without hanging on it."""

import concurrent.futures
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import dask
from distributed import Client

from dsvm import dask_internals as internals
from dsvm.budget import budget_within, default_memory
from dsvm.errors import ClusterError
from dsvm.runtime.executor import Capacity, Watch

T = TypeVar("T")

POLL_SECONDS = 0.5
SILENCE_SECONDS = 30.0  # without a heartbeat, or an answer from the scheduler; Dask waits 300


class Roster:
    def __init__(self, client: Client, memory: int | None) -> None:
        self._client, self._memory = client, memory
        self.budget = memory or default_memory()
        self.resources: dict[str, float] = dask.get_annotations().get("resources") or {}
        self._well: dict[str, Capacity] = {}
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the last one, and when we saw it
        self._polled = -POLL_SECONDS

    def outdate(self) -> None:
        self._polled = -POLL_SECONDS

    def well(self, watch: Watch) -> dict[str, Capacity]:
        """Those that run, are neither paused nor silent, and have the annotated resources."""
        if time.monotonic() < self._polled + POLL_SECONDS:
            return self._well
        deadline = time.monotonic() + SILENCE_SECONDS

        def look() -> None:
            watch()
            if time.monotonic() > deadline:
                raise _lost_scheduler()

        found = wait_for(self._client, partial(internals.workers, self._client), look)
        now, before = time.monotonic(), self._heartbeats
        self._well, self._heartbeats, self._polled = {}, {}, now
        for address, worker in sorted(found.items()):
            beat, seen = before.get(address, (None, now))
            seen = seen if beat == worker["last_seen"] else now
            self._heartbeats[address] = worker["last_seen"], seen
            equipped = all(worker["resources"].get(k, 0) >= it for k, it in self.resources.items())
            if equipped and worker["status"] == "running" and now - seen < SILENCE_SECONDS:
                self._well[address] = self._capacity(worker)
        return self._well

    def _capacity(self, worker: dict[str, Any]) -> Capacity:
        safe = budget_within(worker["memory_limit"]) if worker["memory_limit"] else self.budget
        return Capacity(worker["nthreads"], min(safe, self._memory or safe))


def require_scheduler(client: Client) -> None:
    if client.status != "running":
        raise _lost_scheduler()


def begin(client: Client, call: Callable[[], Awaitable[T]]) -> Future[T]:
    require_scheduler(client)
    return internals.start(client, call)


def wait_for(client: Client, call: Callable[[], Awaitable[T]], look: Watch) -> T:
    """`look` runs now and then, and may raise."""
    result = begin(client, call)
    try:
        while not concurrent.futures.wait([result], POLL_SECONDS).done:
            look()
    finally:
        result.cancel()
    if result.cancelled() or isinstance(result.exception(), OSError | RuntimeError):
        raise _lost_scheduler()
    return result.result()


def _lost_scheduler() -> ClusterError:
    return ClusterError(
        "The connection to the Dask scheduler is lost. Start the cluster and run this again: "
        "with a checkpoint, the fit goes on where it stopped."
    )
