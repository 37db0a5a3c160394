"""What runs on a Dask worker.

Calls arrive at a handler of the worker's own server, over Dask's connections, and are computed on
its own thread pool. A task would cost the scheduler 10 ms for each worker and call. An actor would
keep its worker from retiring, and compute on a thread beside the pool's.

A job's state lives in this module, not in a future: Dask would try to spill, copy or recompute
that. When it is gone, the coordinator rebuilds it.
"""

import asyncio
import pickle
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
from distributed.utils import set_thread_state

import dsvm
from dsvm.cluster import allocator
from dsvm.cluster.blas import one_blas_thread
from dsvm.cluster.dashboard.plugin import TOPIC
from dsvm.errors import DsvmError, StorageError
from dsvm.kernels.threads import Cancelled, Threads, usable_cores
from dsvm.runtime.executor import branches
from dsvm.runtime.worker import Envelope, Post, Reply, Worker

HANDLER = "dsvm_call"
_NEWS_SECONDS = 0.5
_ORPHAN_SECONDS = 3  # between two looks at whether a job's client is still there


class Call(NamedTuple):
    """Payloads are pickled, so that no relay need open them and no log shows what they hold."""

    job: str
    serial: int  # a call that was given up may still arrive after a later one
    name: str
    span: str | None
    envelope: bytes
    posts: Sequence[tuple[str, bytes]]
    rows: bytes | None = None
    root: bool = True


class Answer(NamedTuple):
    """Of a worker and all below it. Unless some were lost or one failed, there is a reply."""

    reply: Reply | None = None
    lost: tuple[str, ...] = ()
    error: BaseException | None = None
    traffic: Counter[str] | None = None  # see `Executor.traffic`


def dumps(value: Any) -> bytes:
    return cloudpickle.dumps(value, protocol=5)


@dataclass
class _Job:
    serial: int
    worker: Worker
    lock: threading.Lock = field(default_factory=threading.Lock)
    span: str | None = None
    doing: tuple[str, float] | None = None  # and since when
    done: list[tuple[str, float, float]] = field(default_factory=list)  # not yet told
    unbooked: Counter[tuple[str, str]] = field(default_factory=Counter)  # until there is a span


_jobs: dict[tuple[str, str], _Job] = {}  # by job and address: workers may share a process
_ended: deque[str] = deque(maxlen=1000)  # a join may arrive after its job's release
_watchers: set[Any] = set()


def join(job: str, serial: int, client: str, dask_worker: Any) -> str:
    """Begin the job afresh. Returns this worker's version. It runs on the event loop."""
    host, key = dask_worker, (job, dask_worker.address)

    async def hear(call: bytes) -> bytes:
        return dumps(await _hear(host, Call(*pickle.loads(call))))

    host.handlers[HANDLER] = hear
    if job not in _ended and (key not in _jobs or _jobs[key].serial < serial):
        _drop(host, key)
        threads = Threads(min(host.state.nthreads, usable_cores()))
        state = _jobs[key] = _Job(serial, Worker(threads, host.local_directory))
        allocator.adjust(has_jobs=True)
        _watchers.add(watcher := asyncio.ensure_future(_watch(host, key, state, client)))
        watcher.add_done_callback(_watchers.discard)
    return dsvm.__version__


def release(job: str, dask_worker: Any, for_good: bool = True) -> None:
    """Runs on the worker's event loop, which a paused or a busy worker still serves."""
    if for_good:
        _ended.append(job)
    _drop(dask_worker, (job, dask_worker.address))


def held_jobs() -> int:
    return len(_jobs)


async def _hear(host: Any, call: Call) -> Answer:
    """An error goes back as an answer: raising it would print a traceback in the worker's log."""
    try:
        return await _answer(host, call)
    except Cancelled:
        return Answer(lost=(host.address,))
    except StorageError as error:
        return Answer(error=StorageError(f"On the worker {host.address}: {error}"))
    except Exception as error:
        if not isinstance(error, DsvmError):
            error.add_note(f"On the worker {host.address}:\n{traceback.format_exc()}")
        return Answer(error=error)


async def _answer(host: Any, call: Call) -> Answer:
    state = _jobs.get((call.job, host.address))
    if state is None or call.serial < state.serial:
        raise Cancelled
    state.serial, state.span, worker = call.serial, call.span, state.worker

    def compute(function: Callable[[], Any]) -> Any:
        return host.loop.run_in_executor(host.executor, _locked, host, state, call, function)

    def opened() -> tuple[Envelope, Post]:
        return pickle.loads(call.envelope), pickle.loads(call.posts[0][1])

    def publish() -> bytes | None:
        rows = worker.open(*opened())
        return None if rows is None else dumps(rows)

    def work() -> tuple[Envelope, Reply]:
        envelope, post = opened()
        if not (call.root and parts):
            worker.open(envelope, post, call.root)
        rows = None if call.rows is None else pickle.loads(call.rows)
        with _shown(host, state, call.name if post.share is not None else None):
            reply = worker.work(envelope, post, rows)
        return envelope, reply if parts else worker.merge(envelope, [reply], call.root)

    parts = branches(call.posts)
    onward = call._replace(root=False)
    if call.root and parts:
        onward = onward._replace(rows=await compute(publish))
    passed = [asyncio.ensure_future(_pass_on(host, onward._replace(posts=it))) for it in parts]
    try:
        if passed:  # let the peers' messages out, before this worker's own work takes the GIL
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        envelope, reply = await compute(work)
        answers = await asyncio.gather(*passed)
    finally:
        for each in passed:
            each.cancel()
    if not answers:
        return Answer(reply, traffic=Counter())
    errors = [it.error for it in answers if it.error is not None]
    if (lost := tuple(name for it in answers for name in it.lost)) or errors:
        return Answer(lost=lost, error=errors[0] if errors else None)
    replies = [reply, *(it.reply for it in answers if it.reply)]
    merged = await compute(partial(worker.merge, envelope, replies, call.root))
    return Answer(merged, traffic=_through([it.traffic for it in answers]))


async def _pass_on(host: Any, call: Call) -> Answer:
    address, message = call.posts[0][0], dumps(tuple(call))
    try:
        pickled = await getattr(host.rpc(address), HANDLER)(call=message)
    except OSError:
        return Answer(lost=(address,))
    answer: Answer = pickle.loads(pickled)
    if answer.traffic is not None:
        answer.traffic["link"] = len(message) + len(pickled)
    return answer


def _through(below: list[Any]) -> Counter[str]:
    """A worker's links to its peers share its own network card."""
    links = sum(it["link"] for it in below)
    return Counter(
        {
            "peers": links + sum(it["peers"] for it in below),
            "in a row": links + max(it["in a row"] for it in below),
            "hops": 1 + max(it["hops"] for it in below),
        }
    )


def _locked(host: Any, state: _Job, call: Call, function: Callable[[], Any]) -> Any:
    """As in a task, `get_worker` and `get_client` work here."""
    key = f"{call.name}-{call.job}"
    try:
        with state.lock, set_thread_state(execution_state=host.execution_state, key=key):
            if call.serial < state.serial:
                raise Cancelled
            with one_blas_thread():
                return function()
    finally:
        if state.worker.threads.cancelled.is_set():
            state.worker.close()


@contextmanager
def _shown(host: Any, state: _Job, name: str | None) -> Iterator[None]:
    """Work on a share appears on Dask's pages as a task's would."""
    if name is None:
        yield
        return
    thread, start = threading.get_ident(), time.time()
    state.doing = name, start
    with host.active_threads_lock:
        host.active_threads[thread] = name
    try:
        yield
    finally:
        with host.active_threads_lock:
            del host.active_threads[thread]
        state.doing = None
    state.done.append((name, start + host.scheduler_delay, time.time() + host.scheduler_delay))
    state.unbooked.update({(name, it): spent for it, spent in state.worker.meter.seconds.items()})
    while state.span and state.unbooked:
        (task, activity), seconds = state.unbooked.popitem()
        metric = "execute", state.span, task, activity, "seconds"
        host.loop.add_callback(host.digest_metric, metric, seconds)


def _tell(host: Any, key: tuple[str, str], state: _Job) -> None:
    done, state.done = state.done, []
    doing = state.doing and (state.doing[0], state.doing[1] + host.scheduler_delay)
    host.log_event(TOPIC, {"job": key[0], "worker": key[1], "done": done, "doing": doing})


def _drop(host: Any, key: tuple[str, str]) -> None:
    if (state := _jobs.pop(key, None)) is not None:
        _tell(host, key, state)
        state.worker.threads.cancelled.set()
        if state.lock.acquire(blocking=False):  # else the running call does it
            state.worker.close()
            state.lock.release()
        allocator.adjust(has_jobs=bool(_jobs))


async def _watch(host: Any, key: tuple[str, str], state: _Job, client: str) -> None:
    """A coordinator that is killed releases nothing, and its successor needs the memory."""
    look_at = time.monotonic() + _ORPHAN_SECONDS
    while await asyncio.sleep(_NEWS_SECONDS, True) and _jobs.get(key) is state:
        if state.done or state.doing:
            _tell(host, key, state)
        if time.monotonic() > look_at:
            look_at = time.monotonic() + _ORPHAN_SECONDS
            try:
                events = await host.scheduler.events(topic=client)
            except (OSError, RuntimeError):  # the worker is closing, or the scheduler is busy
                continue
            actions = [event.get("action") for _, event in events]
            if actions.count("remove-client") >= max(1, actions.count("add-client")):
                _drop(host, key)
