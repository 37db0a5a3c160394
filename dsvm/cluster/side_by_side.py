"""Independent tasks that write something, run on a cluster or in this process."""

import logging
import uuid
from collections.abc import Callable, Sequence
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
    task: Task[T], items: Sequence[Any], client: "Client | None", done: Callable[[T], None]
) -> None:
    """`done(task(item, check))` for each item, in order. An item may be a `dask.delayed` value.

    A task calls `check()` now and then, which raises once the job has ended. The error raised is
    that of the first item that fails, and by then no task runs any more, so none writes later.
    """
    if client is not None:
        _on_workers(task, items, client, done)
        return
    for item in items:
        done(task(computed(item), lambda: None))


def computed(item: Any) -> Any:
    return item.compute() if hasattr(item, "dask") else item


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
    futures = client.compute(calls)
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
    except Exception:
        ended = Event(job, client)
        ended.set()
        wait(futures)
        ended.clear()
        raise
    finally:
        for future in futures:
            future.release()


def _run(task: Task[T], job: str, item: Any) -> T | DsvmError:
    from distributed import Event, get_client

    ended = Event(job, get_client())

    def check() -> None:
        if ended.is_set():
            raise _Stopped

    try:
        check()
        return task(item, check)
    except DsvmError as error:
        return error  # raising it would print a traceback in the worker's log
