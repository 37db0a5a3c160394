"""`Executor.map` on Dask: independent items as ordinary tasks, which Dask places and repeats."""

import logging
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from dask import delayed
from distributed import Client, Event, KilledWorker, get_client, get_worker

from dsvm.errors import ClusterError, DsvmError, Stopped, StorageError
from dsvm.runtime.executor import Function, Watch, stop_if

T = TypeVar("T")

log = logging.getLogger("dsvm")

_TASKS_A_THREAD = 3  # submitted ahead, so that no worker waits for a round trip
_WATCH_SECONDS = 1


@dataclass
class _Shared:
    value: Any


class _Unequipped:
    """The answer of a worker that lacks what is shared: it came late, or was restarted."""


_KEPT: WeakValueDictionary[str, _Shared] = WeakValueDictionary()  # on a worker, by job


def mapped(
    client: Client, function: Function[T], items: Iterable[Any], shared: Any, watch: Watch
) -> Generator[T, None, None]:
    if not client.nthreads():
        log.warning("The cluster has no workers yet. Waiting for one.")
    job = _Map(client, function, shared, watch)
    try:
        if isinstance(items, list) and any(hasattr(item, "dask") for item in items):
            job.submit_graph(items)
        else:
            for item in items:
                job.submit(item)
                while len(job.pending) > job.window:
                    yield job.oldest()
        while job.pending:
            yield job.oldest()
    except (KilledWorker, CancelledError) as error:
        raise ClusterError(
            f"The cluster could not finish a task ({error}). Check that it is up, and that its "
            "workers have memory enough; then run the same command again."
        ) from error
    except (KeyboardInterrupt, GeneratorExit, Stopped):
        if job.pending and client.status == "running":
            job.ended.set()
        raise
    except Exception:
        job.ended.set()
        client.gather([future for _, future in job.pending], errors="skip")
        job.ended.clear()
        raise
    finally:
        job.release()


class _Map:
    """Dask drops a worker's copy of a shared input whenever that worker falls idle, and sends it
    again. So each worker keeps it under a key of its own, and tasks find it in `_KEPT`.
    """

    def __init__(self, client: Client, function: Function[Any], shared: Any, watch: Watch) -> None:
        self._watch = watch
        self._client, self._name = client, f"dsvm-{uuid.uuid4().hex}"
        self._run = partial(_run, function, self._name)
        self._kind = getattr(function, "func", function).__name__.strip("_")
        self._kept: dict[str, Any] = {}
        self._submitted = 0
        self.pending: deque[tuple[Any, Any]] = deque()
        self.ended = Event(self._name, client)
        # Scattered data would be lost with its workers. A task's result is made again.
        self._shared = self._call("shared", partial(_Shared, shared))
        self._count_workers()

    def submit(self, item: Any) -> None:
        self._submitted += 1
        early = self._submitted <= self.window  # these may overtake `_keep`
        self.pending.append((item, self._task(item, self._shared if early else None)))

    def submit_graph(self, items: list[Any]) -> None:
        """All at once, since they may have tasks in common."""
        task = delayed(self._run, name=f"dsvm-{self._kind}")
        calls = [task(item, self._shared) for item in items]
        self.pending.extend(zip(items, self._client.compute(calls), strict=True))

    def oldest(self) -> Any:
        item, future = self.pending[0]
        if isinstance(result := self._result(future), _Unequipped):
            self._count_workers()
            self.pending[0] = item, self._task(item, self._shared)
            result = self._result(self.pending[0][1])
        self.pending.popleft()
        if isinstance(result, DsvmError):
            raise result
        return result

    def _result(self, future: Any) -> Any:
        """A time-out in `result` could break off the fetch. `distributed.wait` needs a default
        client.
        """
        if not future.done():
            done = threading.Event()
            future.add_done_callback(lambda _: done.set())
            while not (done.wait(_WATCH_SECONDS) or future.done()):
                self._watch()
        return future.result()

    def release(self) -> None:
        for future in (self._shared, *self._kept.values(), *(each for _, each in self.pending)):
            future.release()

    def _count_workers(self) -> None:
        threads = self._client.nthreads()
        self.window = _TASKS_A_THREAD * max(1, sum(threads.values()))
        # Pinned strictly, or an idle worker steals it. No task waits for one whose worker is gone.
        for address in threads.keys() - self._kept.keys():
            where = {"workers": [address], "allow_other_workers": False}
            self._kept[address] = self._call("shared", _keep, self._name, self._shared, **where)

    def _task(self, item: Any, shared: Any) -> Any:
        # Inside a partial, Dask neither searches an item for collections nor hashes it.
        return self._call(self._kind, partial(self._run, item), shared)

    def _call(self, kind: str, function: Callable[..., Any], *inputs: Any, **where: Any) -> Any:
        key = f"dsvm-{kind}-{uuid.uuid4().hex}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # In the order given: against a deadline, a search's likeliest candidate comes first.
            return self._client.submit(function, *inputs, key=key, fifo_timeout=0, **where)


def _keep(job: str, shared: _Shared) -> _Shared:
    return _KEPT.setdefault(job, shared)


def _run(function: Function[T], job: str, item: Any, shared: _Shared | None) -> Any:
    shared = _KEPT.get(job) if shared is None else _keep(job, shared)
    if shared is None:
        return _Unequipped()
    watch = partial(stop_if, Event(job, get_client()))
    try:
        watch()
        return function(shared.value, item, watch)
    except StorageError as error:
        return StorageError(f"On the worker {get_worker().address}: {error}")
    except DsvmError as error:
        return error  # raising it would print a traceback in the worker's log
