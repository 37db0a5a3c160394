"""What runs on a Dask worker.

A job's state lives in this module, not in a future or an actor: Dask would try to spill, copy or
recompute those. When it is gone, the coordinator rebuilds it.
"""

import asyncio
import pickle
import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
from distributed import get_worker
from distributed.metrics import context_meter

import dsvm
from dsvm.cluster.blas import one_blas_thread
from dsvm.errors import ClusterError, StorageError
from dsvm.kernels.threads import Cancelled, Threads, usable_cores
from dsvm.runtime.worker import Envelope, Worker

_ORPHAN_SECONDS = 3  # between two looks at whether a job's client is still there


class Sealed:
    """Bytes that no log or dashboard page prints: they may hold storage credentials."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    def __repr__(self) -> str:
        return f"<{len(self.content)} bytes>"


@dataclass
class _Job:
    member: int
    worker: Worker
    lock: threading.Lock = field(default_factory=threading.Lock)


_jobs: dict[tuple[str, str], _Job] = {}  # by job and address: workers may share a process
_ended: deque[str] = deque(maxlen=1000)  # a task may arrive after its job's release
_watchers: set[Any] = set()


def run(version: str, job: str, client: str, message: Sealed) -> bytes | None:
    """Handle a pickled envelope. None says that this worker no longer has what it builds on."""
    host: Any = get_worker()
    if version != dsvm.__version__:
        raise ClusterError(
            f"The worker {host.address} has dsvm {dsvm.__version__}, and this process has "
            f"{version}. Install the same version everywhere."
        )
    envelope: Envelope = pickle.loads(message.content)
    key = job, host.address
    state = _jobs.get(key)
    if envelope.first and (state is None or state.member < envelope.member):
        _drop(key)
        threads = Threads(min(host.state.nthreads, usable_cores()))
        state = _jobs[key] = _Job(envelope.member, Worker(threads, host.local_directory))
        _watchers.add(
            asyncio.run_coroutine_threadsafe(_watch(host, key, client), host.loop.asyncio_loop)
        )
        _watchers.difference_update([it for it in list(_watchers) if it.done()])
    if job in _ended:  # asked last, as the release may come at any moment
        _drop(key)
        return None
    if state is None or state.member != envelope.member:
        return None
    try:
        with state.lock, one_blas_thread():
            reply = state.worker.handle(envelope)
            pickled = cloudpickle.dumps(reply, protocol=5)
    except Cancelled:
        return None
    except StorageError as error:
        raise StorageError(f"On the worker {host.address}: {error}") from None
    finally:
        if state.worker.threads.cancelled.is_set():
            state.worker.close()
    for activity, seconds in reply.meter.seconds.items():  # Dask hears only this thread
        context_meter.digest_metric(activity, seconds, "seconds")
    return pickled


def release(job: str, dask_worker: Any, for_good: bool = True) -> None:
    """Runs on the worker's event loop, which a paused or a busy worker still serves."""
    if for_good:
        _ended.append(job)
    _drop((job, dask_worker.address))


def held_jobs() -> int:
    return len(_jobs)


def _drop(key: tuple[str, str]) -> None:
    if (state := _jobs.pop(key, None)) is not None:
        state.worker.threads.cancelled.set()
        if state.lock.acquire(blocking=False):  # else the running task does it
            state.worker.close()
            state.lock.release()


async def _watch(host: Any, key: tuple[str, str], client: str) -> None:
    """A coordinator that is killed releases nothing, and its successor needs the memory."""
    while key in _jobs:
        await asyncio.sleep(_ORPHAN_SECONDS)
        events = await host.scheduler.events(topic=client) if key in _jobs else ()
        actions = [event.get("action") for _, event in events]
        if actions.count("remove-client") >= max(1, actions.count("add-client")):
            _drop(key)
