"""Carries a job's tasks to Dask workers. Every trap of pinning tasks to workers is met here."""

import asyncio
import concurrent.futures
import logging
import pickle
import time
import uuid
import warnings
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import cloudpickle
from distributed import Client, KilledWorker

import dsvm
from dsvm.cluster import remote
from dsvm.cluster.monitor import ask_for_worker, watching
from dsvm.errors import ClusterError, DsvmError
from dsvm.runtime.budget import budget_within, default_memory
from dsvm.runtime.crew import Capacity, Ending
from dsvm.runtime.task import Task
from dsvm.runtime.worker import Envelope
from dsvm.solver.records import Round, Settings

log = logging.getLogger("dsvm")

POLL_SECONDS = 0.5
SILENCE_SECONDS = 30.0  # without a heartbeat, or an answer from the scheduler; Dask waits 300
_PATIENCE_SECONDS = 1.0  # before a fit says that it has no worker
_RELEASE_SECONDS = 2.0


class _Flight(NamedTuple):
    future: Any  # Dask's
    result: concurrent.futures.Future[bytes | None]
    bytes_sent: int


class DaskTransport:
    in_process = False

    def __init__(self, client: Client, memory: int | None) -> None:
        self.client: Any = client  # its loop and scheduler are typed as optional
        self.memory = memory
        self.budget = memory or default_memory()
        self._job = uuid.uuid4().hex
        self._flights: dict[str, _Flight] = {}
        self._touched: set[str] = set()
        self._present: dict[str, Capacity] = {}
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the last one, and when we saw it
        self._polled = -POLL_SECONDS

    def workers(self, watch: Callable[[], None]) -> dict[str, Capacity]:
        say_at = time.monotonic() + _PATIENCE_SECONDS
        while not self._poll(watch):
            if time.monotonic() > say_at:
                say_at += 60
                log.warning("Waiting for a worker: the cluster has none that can take a task.")
            ask_for_worker(self.client)
            watch()
            time.sleep(POLL_SECONDS / 2)
        return self._present

    def submit(self, worker: str, envelope: Envelope) -> None:
        # Pickled here, so that Dask neither searches nor hashes it, nor shows what it holds.
        message = cloudpickle.dumps(envelope, protocol=5)
        self._require_scheduler()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # Pinned strictly, or it would stray to workers without the shard. So it waits for
            # ever if its worker goes, and `wait` must notice that.
            future = self.client.submit(
                remote.run,
                *(dsvm.__version__, self._job, self.client.id, remote.Sealed(message)),
                key=f"{envelope.request.name}-{uuid.uuid4().hex}",
                workers=[worker],
                allow_other_workers=False,
            )
        self._touched.add(worker)
        result = self._start(lambda: self._fetch(future))
        self._flights[worker] = _Flight(future, result, len(message))

    def wait(self, watch: Callable[[], None]) -> list[Ending]:
        results = [flight.result for flight in self._flights.values()]
        concurrent.futures.wait(results, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
        present, endings = self._poll(watch), []
        for worker, flight in list(self._flights.items()):
            if flight.result.done() or worker not in present:
                del self._flights[worker]
                endings.append(self._land(worker, flight))
        return endings

    def release(self) -> None:
        for flight in self._flights.values():
            if not flight.result.cancel():
                flight.future.release()
        workers = self._touched & self._heartbeats.keys()
        job, self._job, self._flights, self._touched = self._job, uuid.uuid4().hex, {}, set()
        if workers and self.client.status == "running":
            with suppress(Exception):  # a worker that misses this frees it when the client goes
                self._tell(list(workers), job, for_good=True).result(_RELEASE_SECONDS)

    def fit(
        self, task: Task, settings: Settings
    ) -> AbstractContextManager[Callable[[Round], None]]:
        return watching(self.client, task, settings)

    async def _fetch(self, future: Any) -> bytes | None:
        """A cancelled `gather` logs a traceback if it was to raise, or its future went first."""
        state, answer = future._state, None
        try:
            await state.wait()
            if state.status == "finished":  # and it may yet be lost with its worker
                answer = await self.client.gather(future, errors="skip", asynchronous=True)
            if state.status in ("error", "cancelled"):
                raise state.exception.with_traceback(state.traceback)
            return answer
        except asyncio.CancelledError:
            future.release()
            raise

    def _land(self, worker: str, flight: _Flight) -> Ending:
        answer = None
        try:
            answer = None if flight.result.cancel() else flight.result.result()
        except (KilledWorker, concurrent.futures.CancelledError, asyncio.CancelledError):
            self._require_scheduler()
        except ImportError as error:
            raise ClusterError(
                f"The worker {worker} cannot import what this fit needs ({error}). "
                "Install the same packages on the workers as here."
            ) from error
        except DsvmError:
            raise
        except Exception:
            self._require_scheduler()
            if flight.future.status == "error":
                raise
        finally:
            if not flight.result.cancelled():
                flight.future.release()
        if answer is None:
            log.warning("Lost the worker %s. Its share of the work moves to the others.", worker)
            self._polled = -POLL_SECONDS
            return Ending(worker, None)
        return Ending(worker, pickle.loads(answer), flight.bytes_sent + len(answer))

    def _poll(self, watch: Callable[[], None]) -> dict[str, Capacity]:
        if time.monotonic() < self._polled + POLL_SECONDS:
            return self._present
        self._require_scheduler()
        # `Client.scheduler_info` lists only five workers by default, and has no timeout.
        answer = self._start(lambda: self.client.scheduler.identity(n_workers=-1))
        asked = time.monotonic()
        while not concurrent.futures.wait([answer], POLL_SECONDS).done:
            watch()
            if time.monotonic() > asked + SILENCE_SECONDS:
                answer.cancel()
                raise _lost_scheduler()
        if answer.cancelled() or answer.exception() is not None:
            raise _lost_scheduler()
        now, before = time.monotonic(), self._heartbeats
        present, self._heartbeats = {}, {}
        for address, worker in sorted(answer.result()["workers"].items()):
            beat, seen = before.get(address, (None, now))
            seen = seen if beat == worker["last_seen"] else now
            self._heartbeats[address] = worker["last_seen"], seen
            if worker["status"] == "running" and now - seen < SILENCE_SECONDS:
                limit = worker["memory_limit"]
                safe = budget_within(limit) if limit else self.budget
                present[address] = Capacity(worker["nthreads"], min(safe, self.memory or safe))
            elif address in self._present:  # Dask cannot spill a shard: a pause would never end
                self._tell([address], self._job, for_good=False)
        self._present, self._polled = present, now
        return present

    def _tell(self, workers: list[str], job: str, for_good: bool) -> concurrent.futures.Future[Any]:
        options = {"workers": workers, "on_error": "ignore", "for_good": for_good}
        return self._start(lambda: self.client.run(remote.release, job, **options))

    def _start(self, call: Callable[[], Awaitable[Any]]) -> concurrent.futures.Future[Any]:
        """Run on the client's event loop. Its blocking calls could hang, out of our reach."""

        async def run() -> Any:
            return await call()

        return asyncio.run_coroutine_threadsafe(run(), self.client.loop.asyncio_loop)

    def _require_scheduler(self) -> None:
        if self.client.status != "running":
            raise _lost_scheduler()


def _lost_scheduler() -> ClusterError:
    return ClusterError(
        "The connection to the Dask scheduler is lost. Start the cluster and run this again: "
        "with a checkpoint, the fit goes on where it stopped."
    )
