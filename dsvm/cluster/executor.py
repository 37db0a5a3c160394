"""The executor on Dask: the coordinator's side of `worker_plugin`."""

import logging
import math
import pickle
import time
import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from distributed import Client, span

import dsvm
from dsvm import dask_internals as internals
from dsvm.cluster import tasks, worker_plugin
from dsvm.cluster.dashboard.watched import Activity
from dsvm.cluster.job_tasks import JobTasks
from dsvm.cluster.monitor import SEARCH, watching
from dsvm.cluster.pulse import Pulse
from dsvm.cluster.roster import POLL_SECONDS, Roster, begin, wait_for
from dsvm.errors import ClusterError, Stopped
from dsvm.runtime.executor import Capacity, Function, UnderWay, Watch, WorkersLost, checked
from dsvm.runtime.messages import Call, Reply, dumps
from dsvm.runtime.standing import Announce, Subject
from dsvm.solver.records import Round

T = TypeVar("T")

log = logging.getLogger("dsvm")

_PATIENCE_SECONDS = 1.0  # before a fit says that it has no worker
_RELEASE_SECONDS = 2.0


class DaskExecutor:
    in_process = False

    def __init__(self, client: Client, memory: int | None, patience: float | None = None) -> None:
        self.client: Any = client
        self._give_up = math.inf if patience is None else time.monotonic() + patience
        self._roster, self._tasks = Roster(client, memory), JobTasks(client)
        self.budget = self._roster.budget
        self.traffic: Counter[str] = Counter()
        self._equipped: set[str] = set()  # with the plugin
        self._busy: dict[str, Future[Any]] = {}  # each is done once the round task has started
        self._detours: set[tuple[str, str]] = set()
        self._news = _News(SEARCH.get())

    def workers(self, watch: Watch) -> dict[str, Capacity]:
        say_at, demand = time.monotonic() + _PATIENCE_SECONDS, None
        while not (ready := self._ready(watch)):
            if time.monotonic() > say_at:
                say_at += 60
                if self._busy:
                    log.warning("Waiting for %s: other tasks have every thread.", _some(self._busy))
                elif self._roster.resources:
                    log.warning(
                        "Waiting for a worker with the resources %s.", self._roster.resources
                    )
                else:
                    log.warning("Waiting for a worker: the cluster has none that can take a task.")
            # An adaptive cluster starts a worker only for a task that waits.
            if demand is None and not self._busy:
                demand = self.client.submit(int, key=f"dsvm-wait-{uuid.uuid4().hex}")
            watch()
            self._check_patience()
            time.sleep(POLL_SECONDS / 2)
        return ready

    def call(self, call: Call, watch: Watch, under_way: UnderWay) -> Reply:
        names, began = [share.worker for share in call.shares], time.monotonic()
        pulse = Pulse(self.client, self._tasks.job, call)

        def look() -> None:
            """A peer that is dead or frozen would be waited for much longer than Dask does."""
            watch()
            if lost := set(names) - self._ready(watch).keys():
                raise WorkersLost(lost)

        def look_at_call() -> None:
            look()
            if lost := set(names) - self._tasks.workers():
                raise WorkersLost(lost)
            if moved := pulse.has_moved():
                under_way(pulse.kernel_values)
            self._news.waiting(
                call, self._tasks.has_finished(call), time.monotonic() - began, moved
            )

        reply = Reply()
        try:
            self._equip([name for name in names if name not in self._equipped], look)
            self._tasks.check()
            self._tasks.submit(call)
            reply = self._send(call, look_at_call)
            return checked(reply)
        except WorkersLost as error:
            self._equipped -= error.workers
            self._roster.outdate()
            for name in error.busy:
                self._set_aside(name)
            raise
        except ImportError as error:
            raise _cannot_import("A worker", error) from error
        finally:
            self._news.ended(call, reply)

    def map(
        self, function: Function[T], items: Iterable[Any], shared: Any = None
    ) -> Generator[T, None, None]:
        return tasks.mapped(self.client, function, items, shared, self._check_patience)

    def release(self) -> None:
        ending, self._tasks = self._tasks, JobTasks(self.client)
        workers, ended = list(ending.workers() - self._busy.keys()), False
        if workers:
            with suppress(Exception):  # a worker that misses this frees it with its tasks
                telling = partial(self._run, worker_plugin.end, ending.job, workers=workers)
                begin(self.client, telling).result(_RELEASE_SECONDS)
                ended = not self._busy
        ending.close(ended)
        self._busy.clear()

    @contextmanager
    def fit(self, subject: Subject) -> Iterator[Announce]:
        with span("dsvm fit") as name, watching(self.client, name, subject) as tell:

            def announce(news: Any) -> None:
                if isinstance(news, Round):  # it begins a new count of tasks
                    self._news.send()
                tell(news)

            self._tasks.regroup()
            self._news = _News(tell)
            try:
                yield announce
            finally:
                self._news = _News(SEARCH.get())
                log.debug("Traffic so far: %s", self.traffic)

    def _ready(self, watch: Watch) -> dict[str, Capacity]:
        well = self._roster.well(watch)
        self._tasks.check()
        # Dask cannot spill a shard, so a paused worker would stay so unless it lets go of it.
        self._tasks.keep(well)
        self._equipped &= well.keys()
        self._busy = {name: it for name, it in self._busy.items() if name in well and not it.done()}
        return {name: it for name, it in well.items() if name not in self._busy}

    def _check_patience(self) -> None:
        if time.monotonic() > self._give_up and not self._ready(lambda: None):
            raise Stopped(
                "The time limit has passed, and the cluster has no worker that can take a task. "
                "Start one, or allow more time."
            )

    def _run(self, function: Callable[..., Any], *arguments: Any, workers: list[str]) -> Any:
        return self.client.run(function, *arguments, workers=workers, on_error="return")

    def _equip(self, workers: list[str], look: Watch) -> None:
        if not workers:
            return
        installing = partial(self._run, worker_plugin.install, workers=workers)
        for worker, version in wait_for(self.client, installing, look).items():
            if version == dsvm.__version__:
                self._equipped.add(worker)
            elif isinstance(version, str):
                raise ClusterError(
                    f"The worker {worker} has dsvm {version}, and this process has "
                    f"{dsvm.__version__}. Install the same version everywhere."
                )
            elif not isinstance(version, OSError | RuntimeError | None):  # as from a closing one
                raise _cannot_import(f"The worker {worker}", version)
        if lost := set(workers) - self._equipped:
            raise WorkersLost(lost)

    def _set_aside(self, worker: str) -> None:
        log.warning("The worker %s is busy with other tasks. It joins when one has ended.", worker)
        starting = partial(self._run, worker_plugin.await_start, self._tasks.job, workers=[worker])
        self._busy[worker] = begin(self.client, starting)

    def _send(self, call: Call, look: Watch) -> Reply:
        """By way of the scheduler: a client often cannot reach the workers."""
        root, message = call.shares[0].worker, dumps(call)
        content = {"job": self._tasks.job, "message": internals.as_frame(message)}
        ask = partial(internals.ask_through_scheduler, self.client, root, worker_plugin.HANDLER)
        if (answer := wait_for(self.client, partial(ask, **content), look)) is None:
            return Reply(lost=(root,))
        reply: Reply = pickle.loads(answer)
        self.traffic.update(coordinator=len(message) + len(answer), peers=reply.peer_bytes, calls=1)
        for pair in set(reply.detours) - self._detours:
            log.warning("The worker %s cannot reach %s. The scheduler passes its calls on.", *pair)
            self._detours.add(pair)
        return reply


class _News:
    """Tells the dashboard of the calls, which are too many to tell of each."""

    def __init__(self, tell: Callable[[Activity], None]) -> None:
        self._tell, self._work, self._told = tell, Activity(), -math.inf

    def waiting(self, call: Call, finished: set[str], seconds: float, moved: bool) -> None:
        self._work.moved = moved
        at_work = {it.worker for it in call.shares if it.work is not None} - finished
        self._work.doing = dict.fromkeys(at_work, (call.name, seconds))
        self._add_crew(call)
        self.send()
        self._told = -math.inf  # the call's end is news at once

    def ended(self, call: Call, reply: Reply) -> None:
        self._work.finished += len(reply.meters)
        self._work.seconds += sum(meter.wall for meter in reply.meters.values())
        self._add_crew(call)
        if time.monotonic() > self._told + POLL_SECONDS:
            self._work.recent = dict.fromkeys(reply.meters, call.name)
            self.send()

    def send(self) -> None:
        self._tell(self._work)
        self._work, self._told = Activity(), time.monotonic()

    def _add_crew(self, call: Call) -> None:
        self._work.crew = [*{*self._work.crew, *(share.worker for share in call.shares)}]


def _some(workers: Iterable[str]) -> str:
    first, *others = workers
    return f"the worker {first}" + (f" and {len(others):,} more" if others else "")


def _cannot_import(who: str, error: BaseException) -> ClusterError:
    return ClusterError(
        f"{who} cannot import what this fit needs ({error}). "
        "Install the same packages on the workers as here."
    )
