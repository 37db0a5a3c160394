"""The executor: one way to broadcast a request, map it over workers and reduce their results."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from threading import Event
from typing import Any, NamedTuple, Protocol, TypeVar

from dsvm.errors import DsvmError
from dsvm.kernels.threads import Threads
from dsvm.runtime.messages import Call, Reply
from dsvm.runtime.standing import Announce, Subject
from dsvm.runtime.worker.state import Worker

T = TypeVar("T")
Watch = Callable[[], None]  # raises once the caller has lost interest
UnderWay = Callable[[int], None]  # may be told the kernel values so far of a call that takes long
Function = Callable[[Any, Any, Watch], T]  # of what all items share, an item, and a watch

_THIS_PROCESS = "this process"


class Capacity(NamedTuple):
    threads: int
    budget: int


class WorkersLost(Exception):
    """These workers are gone, with all that they held. The others may have done their part.

    The `busy` ones have yet to begin, and are not offered again until they can.
    """

    def __init__(self, workers: Iterable[str], busy: Iterable[str] = ()) -> None:
        self.workers, self.busy = set(workers), set(busy)


class MapEnded(DsvmError):
    """The map has ended without this item."""


class Executor(Protocol):
    in_process: bool
    budget: int  # the coordinator's
    traffic: Counter[str]  # bytes of the "coordinator" and between "peers"; and "calls"

    def workers(self, watch: Watch) -> dict[str, Capacity]:
        """The workers that can take a call. Waits for one."""

    def call(self, call: Call, watch: Watch, under_way: UnderWay) -> Reply:
        """A reply that has not failed. May raise `WorkersLost`."""

    def map(
        self, function: Function[T], items: Iterable[Any], shared: Any = None
    ) -> Generator[T, None, None]:
        """Results of independent items, in order. `shared` travels once to each worker.

        An item may be a `dask.delayed` value, and runs again if its worker is lost. The error
        raised is that of the first item that fails, and by then none runs any more.
        """

    def release(self) -> None:
        """Stop all calls, and free all that the workers hold for them."""

    def fit(self, subject: Subject) -> AbstractContextManager[Announce]:
        """Marks one fit for those who watch, and gives the way to tell them how far it is."""


def checked(reply: Reply) -> Reply:
    if (error := reply.exception()) is not None:
        raise error
    if reply.failed:
        raise WorkersLost(reply.lost, reply.busy)
    return reply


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

    def call(self, call: Call, watch: Watch, under_way: UnderWay) -> Reply:
        self._worker.threads.watch = watch
        return self._worker.answer(call)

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

    def fit(self, subject: Subject) -> AbstractContextManager[Announce]:
        return nullcontext(lambda record: None)
