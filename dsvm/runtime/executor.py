"""The executor: one way to broadcast a request, map it over workers and reduce their results.

The coordinator speaks to one worker, the root. Each worker passes the call on to a few others and
merges their replies into its own, so what any process sends does not grow with the workers.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from threading import Event
from typing import Any, NamedTuple, Protocol, TypeVar

from dsvm.errors import DsvmError
from dsvm.kernels.threads import Threads
from dsvm.runtime.settings import Settings
from dsvm.runtime.standing import Announce
from dsvm.runtime.task import Task
from dsvm.runtime.worker import Envelope, Post, Reply, Worker

T = TypeVar("T")
Watch = Callable[[], None]  # raises once the caller has lost interest
Function = Callable[[Any, Any, Watch], T]  # of what all items share, an item, and a watch

FAN_OUT = 4  # each peer costs its parent about 2 ms, and each level about 5
_THIS_PROCESS = "this process"


class Capacity(NamedTuple):
    threads: int
    budget: int


class WorkersLost(Exception):
    """These workers are gone, with all that they held. The others may have done their part."""

    def __init__(self, workers: Iterable[str]) -> None:
        self.workers = set(workers)


class MapEnded(DsvmError):
    """The map has ended without this item."""


class Executor(Protocol):
    in_process: bool
    budget: int  # the coordinator's
    # Bytes of the "coordinator" and between "peers"; "calls"; and on the critical path, "hops"
    # there and back, and bytes "in a row".
    traffic: Counter[str]

    def workers(self, watch: Watch) -> dict[str, Capacity]:
        """The workers that can take a call. Waits for one."""

    def call(self, envelope: Envelope, posts: Sequence[Post], watch: Watch) -> Reply:
        """The envelope for each post's worker, by way of the first. May raise `WorkersLost`."""

    def map(
        self, function: Function[T], items: Iterable[Any], shared: Any = None
    ) -> Generator[T, None, None]:
        """Results of independent items, in order. `shared` travels once to each worker.

        An item may be a `dask.delayed` value, and runs again if its worker is lost. The error
        raised is that of the first item that fails, and by then none runs any more.
        """

    def release(self) -> None:
        """Stop all calls, and free all that the workers hold for them."""

    def fit(self, task: Task, settings: Settings) -> AbstractContextManager[Announce]:
        """Marks one fit for those who watch, and gives the way to tell them how far it is."""


def branches(posts: Sequence[T]) -> list[Sequence[T]]:
    """The posts after the first, in even parts. The first of each part passes it on."""
    others = posts[1:]
    return [others[at::FAN_OUT] for at in range(min(FAN_OUT, len(others)))]


def computed(item: Any) -> Any:
    return item.compute() if hasattr(item, "dask") else item


def stop_if(ended: Any) -> None:
    if ended.is_set():
        raise MapEnded


class ThreadExecutor:
    """One worker, on threads in the caller's own process."""

    in_process = True

    def __init__(self, threads: int, budget: int) -> None:
        self.budget, self._threads = budget, threads
        self.traffic: Counter[str] = Counter()
        self._worker = Worker(Threads(threads))

    def workers(self, watch: Watch) -> dict[str, Capacity]:
        return {_THIS_PROCESS: Capacity(self._threads, self.budget)}

    def call(self, envelope: Envelope, posts: Sequence[Post], watch: Watch) -> Reply:
        worker = self._worker
        worker.threads.watch = watch
        worker.open(envelope, posts[0])
        return worker.merge(envelope, [worker.work(envelope, posts[0], None)], root=True)

    def map(
        self, function: Function[T], items: Iterable[Any], shared: Any = None
    ) -> Generator[T, None, None]:
        ended = Event()

        def run(item: Any) -> T:
            return function(shared, computed(item), partial(stop_if, ended))

        if self._threads == 1:
            yield from map(run, items)
            return
        pool = ThreadPoolExecutor(self._threads, "dsvm")
        try:
            yield from pool.map(run, items)
        finally:
            ended.set()
            pool.shutdown(cancel_futures=True)

    def release(self) -> None:
        self._worker.threads.cancelled.set()
        self._worker.close()
        self._worker = Worker(Threads(self._threads))

    def fit(self, task: Task, settings: Settings) -> AbstractContextManager[Announce]:
        return nullcontext(lambda record: None)
