"""The fits and searches as Prometheus metrics, on the scheduler's /metrics."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Protocol
from weakref import WeakSet

from distributed import Scheduler
from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dsvm.cluster.dashboard import activity
from dsvm.cluster.dashboard.board import Board
from dsvm.cluster.dashboard.fits import Fit
from dsvm.cluster.dashboard.searches import WatchedSearch

MOST_PROBLEMS = 100  # with more, only the worst gap is exported: each is a time series

# A metric's name, the field of a record, and its help.
_OF_ROUND = (
    ("round", "number", "Rounds finished"),
    ("gap", "gap", "The worst gap of all problems"),
    ("objective", "objective", "The objective, summed over problems"),
    ("certified", "certified", "1 if the gap was computed in float64 over all rows"),
    ("support_vectors", "support", "Rows with a multiplier"),
    ("free_multipliers", "free", "Multipliers on the margin"),
    ("bound_multipliers", "bound", "Multipliers at the bound"),
    ("violators", "violators", "Rows that violate the optimality conditions"),
    ("working_set_rows", "working_set", "Rows in the working sets"),
)
_SUMMED = (
    ("swapped_rows", "swapped", "Rows that entered the working sets"),
    ("tasks", "tasks", "Tasks"),
    ("kernel_entries", "entries", "Kernel values computed"),
    ("read_bytes", "bytes_read", "Bytes of rows read"),
    ("sent_bytes", "bytes_sent", "Bytes sent between coordinator and workers"),
    ("cpu_seconds", "worker_seconds", "CPU time of the workers"),
)
_OF_WORKER = (
    ("worker_rows", "rows", "Rows in the worker's shard"),
    ("worker_entries_per_second", "entries_per_second", "Kernel values a second, while busy"),
    ("worker_memory_bytes", "memory", "Resident memory of the worker's process"),
    ("worker_budget_bytes", "budget", "The worker's memory budget"),
)


class Showing(Protocol):
    scheduler: Scheduler
    board: Board


_shown: WeakSet[Showing] = WeakSet()  # the registry is the process's, which may hold two schedulers


def publish(monitor: Showing) -> None:
    _shown.add(monitor)
    _register()


@cache
def _register() -> None:
    REGISTRY.register(_Fits())


class _Fits(Collector):
    def collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        for metric in _all_metrics():
            if families.setdefault(metric.name, metric) is not metric:
                families[metric.name].samples += metric.samples
        return list(families.values())


def _all_metrics() -> Iterator[Metric]:
    for monitor in list(_shown):
        for fit in list(monitor.board.fits.values()):
            yield from _of_fit(monitor.scheduler, fit)
        for search in list(monitor.board.searches.values()):
            yield from _of_search(monitor.scheduler, search, monitor.board.fit_of(search))


def _gauge(name: str, text: str, value: float, **labels: str) -> Metric:
    metric = GaugeMetricFamily(f"dsvm_{name}", text, labels=[*labels])
    metric.add_metric([*labels.values()], float(value))
    return metric


def _of_search(scheduler: Scheduler, search: WatchedSearch, fit: Fit | None) -> Iterator[Metric]:
    gauge = partial(_gauge, search=search.name)
    yield gauge("search_state", "1 for the state that the search is in", 1, state=search.state)
    yield gauge("search_elapsed_seconds", "Time since the search began", search.seconds)
    yield gauge("search_stage", "The stage that it is in, from 1", search.table.stage)
    yield gauge("search_fits", "Fits of this stage", search.table.fits)
    yield gauge("search_fits_done", "Those that have a score", search.done)
    yield gauge("search_lost_workers", "Workers lost so far", len(search.losses))
    if search.running:
        idle = min(it.still_seconds for it in (search, fit) if it)
        yield gauge("search_idle_seconds", "Time since the last sign of progress", idle)
    if (left := activity.search_left(scheduler, search, fit)) is not None:
        yield gauge("search_remaining_seconds", "An estimate of the time left", left)


def _of_fit(scheduler: Scheduler, fit: Fit) -> Iterator[Metric]:
    gauge = partial(_gauge, fit=fit.name)
    yield gauge("state", "1 for the state that the fit is in", 1, state=fit.state)
    yield gauge("elapsed_seconds", "Time since the fit began", fit.seconds)
    yield gauge("lost_workers", "Workers lost so far", fit.lost_workers)
    yield gauge("checkpoints", "Checkpoints written so far", fit.checkpoints)
    if fit.running:
        yield gauge("idle_seconds", "Time since the last sign of progress", fit.still_seconds)
    if (left := activity.seconds_left(scheduler, fit)) is not None:
        yield gauge("remaining_seconds", "An estimate of the time left", left)
    if fit.stage is None:
        return
    yield gauge("tol", "The gap at which the fit has converged", fit.tol)
    if fit.last is None:
        return
    for name, field, text in _OF_ROUND:
        yield gauge(name, text, getattr(fit.last, field))
    for name, field, text in _SUMMED:
        counter = CounterMetricFamily(f"dsvm_{name}", text, labels=["fit"])
        counter.add_metric([fit.name], fit.totals[field])
        yield counter
    if len(fit.stage.names) <= MOST_PROBLEMS:
        # A batch of folds repeats its names, so the place is a label too.
        for at, (name, gap) in enumerate(zip(fit.stage.names, fit.last.gaps, strict=False)):
            if gap is not None:
                yield gauge("problem_gap", "The gap of one problem", gap, at=str(at), problem=name)
    for worker in fit.last.workers:
        for name, field, text in _OF_WORKER:
            yield gauge(name, text, getattr(worker, field), worker=worker.name)
