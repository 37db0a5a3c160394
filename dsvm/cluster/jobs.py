"""Where a job runs: on a Dask client's workers, or on threads in this process."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dsvm import dask_internals as internals
from dsvm.budget import budget_within, default_memory
from dsvm.cluster.blas import one_blas_thread
from dsvm.errors import InputError
from dsvm.kernels.threads import usable_cores
from dsvm.runtime.coordinator.job import Job
from dsvm.runtime.executor import Executor, ThreadExecutor
from dsvm.signals import terminable
from dsvm.source import Source


def choose_client(client: Any, lazy: bool) -> Any:
    """The client to run on, or None. Inside a task, waiting for others could deadlock."""
    if own_worker() is not None:
        return None
    if client is None and lazy and "distributed" in sys.modules:
        with suppress(ValueError):
            client = sys.modules["distributed"].default_client()
    _refuse_event_loop(client)
    return client


def _refuse_event_loop(client: Any) -> None:
    if client is not None and client.asynchronous:
        raise InputError(
            "This runs on the event loop of an asynchronous Dask client, which could not send "
            "anything while dsvm waits. Use a thread: await asyncio.to_thread(model.fit, X, y)."
        )


def budget_on(client: Any, memory: int | None) -> int | None:
    """`memory`, cut to what the client's smallest worker allows. None if neither says."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else ()
    budgets = [budget_within(it["memory_limit"]) for it in workers if it["memory_limit"]]
    return min([*budgets, memory] if memory else budgets, default=None)


def executor_on(
    client: Any,
    memory: int | None = None,
    threads: int | None = None,
    patience: float | None = None,
) -> Executor:
    """After `patience` seconds from now, a cluster without workers is no longer waited for."""
    if client is not None:
        from dsvm.cluster.executor import DaskExecutor

        _refuse_event_loop(client)
        return DaskExecutor(client, memory, patience)
    if (worker := own_worker()) is not None:  # a task has one thread, and its share of memory
        limit = internals.memory_limit(worker)
        share = budget_within(limit) if limit else default_memory()
        return ThreadExecutor(threads or 1, memory or share // internals.threads(worker))
    return ThreadExecutor(threads or usable_cores(), memory or default_memory())


@contextmanager
def open_job(
    source: Source,
    client: Any = None,
    memory: int | None = None,
    patience: float | None = None,
    threads: int | None = None,
) -> Iterator[Job]:
    executor = executor_on(client, memory, threads, patience)
    try:
        with terminable(), one_blas_thread():
            yield Job(source, executor)
    finally:
        executor.release()


def own_worker() -> Any:
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_worker()
    return None
