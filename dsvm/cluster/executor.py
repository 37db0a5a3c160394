"""The executor on Dask. Every trap of reaching particular workers is met here and in `remote`."""

import asyncio
import concurrent.futures
import logging
import math
import pickle
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from distributed import Client, span

import dsvm
from dsvm.cluster import remote, tasks
from dsvm.cluster.monitor import ask_for_worker, introduce, watching
from dsvm.errors import ClusterError, Stopped
from dsvm.runtime.budget import budget_within, default_memory
from dsvm.runtime.executor import Capacity, Function, Watch, WorkersLost
from dsvm.runtime.settings import Settings
from dsvm.runtime.standing import Announce
from dsvm.runtime.task import Task
from dsvm.runtime.worker import Envelope, Post, Reply

T = TypeVar("T")

log = logging.getLogger("dsvm")

POLL_SECONDS = 0.5
SILENCE_SECONDS = 30.0  # without a heartbeat, or an answer from the scheduler; Dask waits 300
_PATIENCE_SECONDS = 1.0  # before a fit says that it has no worker
_RELEASE_SECONDS = 2.0
_SIGN_SECONDS = 5.0


class DaskExecutor:
    in_process = False

    def __init__(self, client: Client, memory: int | None, patience: float | None = None) -> None:
        self.client: Any = client  # its loop and scheduler are typed as optional
        self.memory = memory
        self._give_up = math.inf if patience is None else time.monotonic() + patience
        self.budget = memory or default_memory()
        self.traffic: Counter[str] = Counter()
        self._name = uuid.uuid4().hex  # a job's name adds how many were released before it
        self._releases = self._serial = 0
        self._joined: set[str] = set()
        self._touched: set[str] = set()
        self._present: dict[str, Capacity] = {}
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the last one, and when we saw it
        self._polled = -POLL_SECONDS
        self._span: str | None = None
        self._span_exists = False
        self._sign: Any = None
        self._signed = -_SIGN_SECONDS

    @property
    def _job(self) -> str:
        return f"{self._name}.{self._releases}"

    def workers(self, watch: Watch) -> dict[str, Capacity]:
        say_at = time.monotonic() + _PATIENCE_SECONDS
        while not self._poll(watch):
            if time.monotonic() > say_at:
                say_at += 60
                log.warning("Waiting for a worker: the cluster has none that can take a task.")
            ask_for_worker(self.client)
            watch()
            self._check_patience()
            time.sleep(POLL_SECONDS / 2)
        return self._present

    def call(self, envelope: Envelope, posts: Sequence[Post], watch: Watch) -> Reply:
        names = [post.worker for post in posts]
        try:
            self._join([name for name in names if name not in self._joined], watch)
            answer = self._send(envelope, posts, watch)
            if answer.error is not None:
                raise answer.error
            if answer.reply is None:
                raise WorkersLost(answer.lost)
            return answer.reply
        except WorkersLost as error:
            self._joined -= error.workers
            self._polled = -POLL_SECONDS
            raise
        except ImportError as error:
            raise _cannot_import("A worker", error) from error

    def map(
        self, function: Function[T], items: Iterable[Any], shared: Any = None
    ) -> Generator[T, None, None]:
        return tasks.mapped(self.client, function, items, shared, self._check_patience)

    def _check_patience(self) -> None:
        if time.monotonic() > self._give_up and not self._poll(lambda: None):
            raise Stopped(
                "The time limit has passed, and the cluster has no worker that can take a task. "
                "Start one, or allow more time."
            )

    def release(self) -> None:
        workers, job = self._touched & self._heartbeats.keys(), self._job
        self._releases, self._joined, self._touched = self._releases + 1, set(), set()
        if self._sign is not None:
            self._sign.release()
            self._sign = None
        if workers and self.client.status == "running":
            with suppress(Exception):  # a worker that misses this frees it when the client goes
                self._tell(list(workers), job, for_good=True).result(_RELEASE_SECONDS)

    @contextmanager
    def fit(self, task: Task, settings: Settings) -> Iterator[Announce]:
        with (
            span("dsvm fit") as name,
            watching(self.client, name, self._name, task, settings) as it,
        ):
            self._span, self._span_exists, self._sign, self._signed = (
                name,
                False,
                None,
                -_SIGN_SECONDS,
            )
            try:
                yield it
            finally:
                self._span = None
                log.debug("Traffic so far: %s", self.traffic)

    def _join(self, workers: list[str], watch: Watch) -> None:
        if not workers:
            return
        introduce(self.client)
        self._serial += 1
        self._touched.update(workers)
        arguments = remote.join, self._job, self._serial, self.client.id
        versions = self._wait(
            lambda: self.client.run(*arguments, workers=workers, on_error="return"), workers, watch
        )
        for worker, version in versions.items():
            if version == dsvm.__version__:
                self._joined.add(worker)
            elif isinstance(version, str):
                raise ClusterError(
                    f"The worker {worker} has dsvm {version}, and this process has "
                    f"{dsvm.__version__}. Install the same version everywhere."
                )
            elif not isinstance(version, OSError):
                raise _cannot_import(f"The worker {worker}", version)
        if lost := set(workers) - self._joined:
            raise WorkersLost(lost)

    def _send(self, envelope: Envelope, posts: Sequence[Post], watch: Watch) -> remote.Answer:
        """By way of the scheduler: a client often cannot reach the workers."""
        self._serial += 1
        self._give_sign()
        call = remote.Call(
            self._job,
            self._serial,
            envelope.request.name,
            self._span if self._span_exists else None,
            remote.dumps(envelope),
            [(post.worker, remote.dumps(post)) for post in posts],
        )
        message, root = remote.dumps(tuple(call)), posts[0].worker
        order = {"op": remote.HANDLER, "call": message}
        answers = self._wait(
            lambda: self.client.scheduler.broadcast(msg=order, workers=[root], on_error="ignore"),
            [post.worker for post in posts],
            watch,
        )
        if root not in answers:
            return remote.Answer(lost=(root,))
        answer: remote.Answer = pickle.loads(answers[root])
        size = len(message) + len(answers[root])
        self.traffic.update(answer.traffic)
        self.traffic.update({"coordinator": size, "calls": 1, "hops": 2, "in a row": 2 * size})
        return answer

    def _give_sign(self) -> None:
        """An empty task now and then. Else the scheduler would take the cluster for idle, and
        would not know the span that workers book their time to.
        """
        if self._sign is not None and self._sign.status == "finished":
            self._span_exists, self._sign = self._span is not None, None
        if self._sign is None and time.monotonic() > self._signed + _SIGN_SECONDS:
            self._require_scheduler()
            self._signed = time.monotonic()
            # A group of its own: a span is known only by its groups, and a worker that books time
            # to an unknown one is shut down.
            self._sign = self.client.submit(int, key=(f"dsvm-{uuid.uuid4().hex}", 0))

    def _wait(self, call: Callable[[], Awaitable[T]], workers: list[str], watch: Watch) -> T:
        """A peer that is dead or frozen would be waited for much longer than the scheduler does."""
        self._require_scheduler()
        result = self._start(call)
        try:
            while not concurrent.futures.wait([result], POLL_SECONDS).done:
                watch()
                if lost := set(workers) - self._poll(watch).keys():
                    raise WorkersLost(lost)
                self._give_sign()
        finally:
            result.cancel()
        if result.cancelled() or isinstance(result.exception(), OSError | RuntimeError):
            raise _lost_scheduler()
        return result.result()

    def _poll(self, watch: Watch) -> dict[str, Capacity]:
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
        self._joined &= present.keys()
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


def _cannot_import(who: str, error: BaseException) -> ClusterError:
    return ClusterError(
        f"{who} cannot import what this fit needs ({error}). "
        "Install the same packages on the workers as here."
    )
