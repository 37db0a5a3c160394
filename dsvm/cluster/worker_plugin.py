"""What runs on a Dask worker. As in Dask's own shuffle, a plugin holds the state and one handler,
peers talk over Dask's connections, and all computing happens in tasks.

A job has one **round** task on each of its workers, which computes the short calls until its
successor starts. A long call has a task of its own. The job's state is dropped when Dask releases
its round task, as it does when the task is cancelled or its client dies.

These tasks give their place in the thread pool back. So no job holds some workers while it waits
for others, and Dask can compute a lost block that a scan waits for.
"""

import asyncio
import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from distributed import WorkerPlugin, secede
from distributed.metrics import context_meter

import dsvm
from dsvm import dask_internals as internals
from dsvm.cluster import allocator
from dsvm.cluster.blas import one_blas_thread
from dsvm.kernels.threads import Cancelled, Threads, usable_cores
from dsvm.runtime import relay
from dsvm.runtime.messages import Call, Reply, dumps
from dsvm.runtime.worker.state import Worker

NAME, ROUND = "dsvm", "dsvm-round"
HANDLER, PULSE = "dsvm_call", "dsvm_pulse"
BUSY_SECONDS = 2.0  # that a job's first task may wait for a thread, before the fit goes on without
_TURN_SECONDS = 0.1  # that a long call's task may, before the round task does its work
_ARRIVAL_SECONDS = 60.0  # for a task to come from the scheduler
_CONNECT_SECONDS = 5.0  # to a peer, before the call goes by way of the scheduler
_LOOK_SECONDS = 0.05

Inbox = SimpleQueue[Callable[[], None] | None]  # of a running task, which ends at None


class TaskKey(NamedTuple):
    """Dask gets it as a plain tuple."""

    group: str  # "dsvm-", the kind, and a token
    job: str
    serial: int  # of the call that it was submitted with
    worker: str

    @property
    def is_round(self) -> bool:
        return self.group.startswith(ROUND)


@dataclass
class _HostedJob:
    worker: Worker
    round: TaskKey
    handed_out: int = -1  # the last call whose share went to a task
    detours: set[str] = field(default_factory=set)  # peers that only the scheduler reaches
    lock: threading.Lock = field(default_factory=threading.Lock)


class Plugin(WorkerPlugin):
    """Its state is changed on the worker's event loop alone."""

    name = NAME
    _instances: "set[Plugin]" = set()  # noqa: RUF012  (workers may share a process)

    def setup(self, worker: Any) -> None:
        self.host = worker
        self.jobs: dict[str, _HostedJob] = {}
        self._arrived: dict[TaskKey, float] = {}  # the tasks that Dask still wants, and since when
        self._inboxes: dict[TaskKey, Inbox] = {}  # of those that have started
        self._started = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._instances.add(self)
        internals.handle(worker, HANDLER, self._hear)
        internals.handle(worker, PULSE, self._pulse)

    def teardown(self, worker: Any) -> None:
        internals.handle(worker, HANDLER, None)
        internals.handle(worker, PULSE, None)
        self._arrived.clear()
        for job in {key.job for key in self._inboxes}:
            self.end(job)
        self._instances.discard(self)

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if not (isinstance(key, tuple) and len(key) == 4 and str(key[0]).startswith("dsvm-")):
            return
        key = TaskKey(*key)
        if finish in ("waiting", "ready", "executing", "long-running"):
            self._arrived.setdefault(key, time.monotonic())
            return
        self._arrived.pop(key, None)
        self._dismiss(key)
        if key.job in self.jobs and self.jobs[key.job].round == key:
            self.end(key.job)

    def serve(self, key: tuple[Any, ...]) -> None:
        """The body of every task."""
        secede()
        inbox = Inbox()
        self._loop.call_soon_threadsafe(self._begin, TaskKey(*key), inbox)
        while (piece := inbox.get()) is not None:
            piece()
            del piece  # and the message in it

    def end(self, name: str) -> None:
        """A paused or a busy worker does this too."""
        if (job := self.jobs.pop(name, None)) is not None:
            job.worker.threads.cancelled.set()
            if job.lock.acquire(blocking=False):  # else the running piece closes it
                job.worker.close()
                job.lock.release()
            allocator.adjust(has_jobs=any(it.jobs for it in self._instances))
        for key in [key for key in self._inboxes if key.job == name]:
            self._dismiss(key)

    async def await_start(self, name: str) -> None:
        """Until the job's round task runs here, or is no longer wanted."""
        while name not in self.jobs and any(key.job == name for key in self._arrived):
            await self._next_start()

    def _begin(self, key: TaskKey, inbox: Inbox) -> None:
        self._inboxes[key], job = inbox, self.jobs.get(key.job)
        if key not in self._arrived:
            self._dismiss(key)
        elif not key.is_round:
            if job is not None and key.serial <= job.handed_out:
                self._dismiss(key)
        elif job is None:
            threads = Threads(min(internals.threads(self.host), usable_cores()))
            self.jobs[key.job] = _HostedJob(Worker(threads, self.host.local_directory), key)
            allocator.adjust(has_jobs=True)
        else:
            older, job.round = sorted([job.round, key], key=lambda it: it.serial)
            self._dismiss(older)
        self._started.set()
        self._started = asyncio.Event()

    def _dismiss(self, key: TaskKey) -> None:
        if key in self._inboxes:
            self._inboxes.pop(key).put(None)

    async def _next_start(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                await self._started.wait()

    async def _task(self, wanted: Callable[[TaskKey], bool], patience: float) -> TaskKey | None:
        """Such a task, once it runs; None if it has waited so long for a thread."""
        deadline = time.monotonic() + _ARRIVAL_SECONDS
        while (key := next(filter(wanted, self._inboxes), None)) is None:
            now = time.monotonic()
            if any(wanted(it) and now - since > patience for it, since in self._arrived.items()):
                return None
            if now > deadline or self not in self._instances:
                raise Cancelled
            await self._next_start()
        return key

    def _pulse(self, job: str, serial: int) -> tuple[int, int]:
        """A count that rises while the job computes here, and the call's kernel values so far."""
        if (hosted := self.jobs.get(job)) is None or hosted.handed_out != serial:
            return 0, 0
        return hosted.worker.threads.checks, hosted.worker.threads.kernel_values

    async def _hear(self, job: str, message: bytes) -> Any:
        call: Call = pickle.loads(message)
        reply = await self._reply(job, call)
        try:
            return internals.as_frame(dumps(reply))
        except Exception as error:
            return internals.as_frame(dumps(Reply.of_error(error, call.shares[0].worker)))

    async def _reply(self, name: str, call: Call) -> Reply:
        share = call.shares[0]
        if name not in self.jobs and share.state is None:
            with suppress(Cancelled):
                if not await self._task(lambda it: it.job == name and it.is_round, BUSY_SECONDS):
                    return Reply(busy=(share.worker,))
        if (job := self.jobs.get(name)) is None:
            return Reply(lost=(share.worker,))
        compute, send = partial(self._compute, job, call), partial(self._pass_on, job)
        return await relay.answer(job.worker, call, compute, send)

    async def _compute(
        self, job: _HostedJob, call: Call, function: Callable[[], Any], own: bool
    ) -> Any:
        def is_for_call(key: TaskKey) -> bool:
            job.worker.threads.check()
            return key.job == job.round.job and key.serial == call.serial and not key.is_round

        task, result = None, Future[Any]()
        if own and call.long and call.shares[0].work is not None and call.serial > job.handed_out:
            task = await self._task(is_for_call, _TURN_SECONDS)
        job.worker.threads.check()
        self._inboxes[task or job.round].put(partial(_run, job, function, result, own))
        if own:
            job.handed_out = max(job.handed_out, call.serial)
        if task is not None:
            self._dismiss(task)
        return await asyncio.wrap_future(result)

    async def _pass_on(self, job: _HostedJob, call: Call) -> Reply:
        """Straight to the peer if that works. Any error means only that it has not."""
        peer, message, answer = call.shares[0].worker, dumps(call), None
        content = {"job": job.round.job, "message": internals.as_frame(message)}
        if direct := peer not in job.detours:
            with suppress(Exception):
                answer = await internals.ask_peer(
                    self.host, peer, HANDLER, _CONNECT_SECONDS, **content
                )
        if detour := answer is None:
            with suppress(Exception):
                answer = await internals.ask_through_scheduler(self.host, peer, HANDLER, **content)
        if answer is None:  # if it is this worker that is closing, its parent finds out
            job.worker.threads.check()
            return Reply(lost=(peer,))
        reply: Reply = pickle.loads(answer)
        reply.peer_bytes += len(message) + len(answer)
        if direct and detour and peer not in reply.lost:
            job.detours.add(peer)
            reply.detours += ((self.host.address, peer),)
        return reply


def _run(job: _HostedJob, function: Callable[[], Any], result: Future[Any], metered: bool) -> None:
    if not result.set_running_or_notify_cancel():
        return
    try:
        with job.lock, one_blas_thread():
            result.set_result(function())
            for activity, seconds in job.worker.meter.seconds.items() if metered else ():
                context_meter.digest_metric(activity, seconds, "seconds")
    except BaseException as error:  # whatever a user's function raises, the call must end
        travels = isinstance(error, Exception) and not isinstance(error, StopIteration)
        result.set_exception(error if travels else RuntimeError(f"The task raised {error!r}."))
    finally:
        if job.worker.threads.cancelled.is_set():
            with job.lock:
                job.worker.close()


# For `Client.run`


async def install(dask_worker: Any) -> str:
    """Returns this worker's version."""
    await internals.plugin_of(dask_worker, Plugin)
    return dsvm.__version__


async def await_start(job: str, dask_worker: Any) -> None:
    await dask_worker.plugins[NAME].await_start(job)


def end(job: str, dask_worker: Any) -> None:
    dask_worker.plugins[NAME].end(job)
