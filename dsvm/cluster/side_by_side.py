"""Independent tasks that write something, run on a cluster or in this process."""

import logging
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from dsvm.errors import ClusterError, DsvmError

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
Task = Callable[[Any, Callable[[], None]], T]

logger = logging.getLogger(__name__)


class _Stopped(DsvmError):
    """The job has ended without this task."""


def side_by_side(
    task: Task[T], items: Sequence[Any], where: "Client | int", done: Callable[[T], None]
) -> None:
    """`done(task(item, check))` for each item, in order, on a cluster or on this many threads.

    An item may be a `dask.delayed` value. A task calls `check()` now and then, which raises once
    the job has ended. The error raised is that of the first item that fails, and by then no task
    runs any more, so none writes later.
    """
    if isinstance(where, int):
        _on_threads(task, items, where, done)
    else:
        _on_workers(task, items, where, done)


def computed(item: Any) -> Any:
    return item.compute() if hasattr(item, "dask") else item


def _on_threads(task: Task[T], items: Sequence[Any], count: int, done: Callable[[T], None]) -> None:
    ended = threading.Event()
    pool = ThreadPoolExecutor(count, "dsvm")
    try:
        for result in pool.map(lambda item: task(computed(item), partial(_check, ended)), items):
            done(result)
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)


def _on_workers(
    task: Task[T], items: Sequence[Any], client: "Client", done: Callable[[T], None]
) -> None:
    from dask import delayed
    from distributed import Event, KilledWorker, wait
    from distributed.client import FutureCancelledError

    if not client.nthreads():
        logger.warning("The cluster has no workers yet. Waiting for one.")
    job = f"dsvm-{uuid.uuid4().hex}"
    run = partial(_run, task, job)
    # Inside a partial, Dask neither searches an item for collections nor hashes it.
    calls = [
        delayed(run)(item) if hasattr(item, "dask") else delayed(partial(run, item))()
        for item in items
    ]
    ended, futures = Event(job, client), client.compute(calls)
    try:
        for future in futures:
            if isinstance(result := future.result(), DsvmError):
                raise result
            done(result)
    except (KilledWorker, FutureCancelledError) as error:
        raise ClusterError(
            f"The cluster could not finish a task ({error}). Check that it is up, and that its "
            "workers have memory enough; then run the same command again."
        ) from error
    except KeyboardInterrupt:
        ended.set()
        raise
    except Exception:
        ended.set()
        wait(futures)
        ended.clear()
        raise
    finally:
        for future in futures:
            future.release()


def _run(task: Task[T], job: str, item: Any) -> T | DsvmError:
    from distributed import Event, get_client

    check = partial(_check, Event(job, get_client()))
    try:
        check()
        return task(item, check)
    except DsvmError as error:
        return error  # raising it would print a traceback in the worker's log


def _check(ended: Any) -> None:
    if ended.is_set():
        raise _Stopped
