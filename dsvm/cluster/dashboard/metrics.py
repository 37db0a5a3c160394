"""The fits as Prometheus metrics, on the scheduler's /metrics."""

from collections.abc import Iterator
from functools import cache
from weakref import WeakSet

from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dsvm.cluster.dashboard.fits import Board, Fit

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

_boards: WeakSet[Board] = WeakSet()  # the registry is the process's, which may hold two schedulers


def publish(board: Board) -> None:
    _boards.add(board)
    _register()


@cache
def _register() -> None:
    REGISTRY.register(_Fits())


class _Fits(Collector):
    def collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        for fit in [fit for board in list(_boards) for fit in list(board.fits.values())]:
            for metric in _metrics(fit):
                if families.setdefault(metric.name, metric) is not metric:
                    families[metric.name].samples += metric.samples
        return list(families.values())


def _metrics(fit: Fit) -> Iterator[Metric]:
    def gauge(name: str, text: str, value: float, **labels: str) -> Metric:
        metric = GaugeMetricFamily(f"dsvm_{name}", text, labels=["fit", *labels])
        metric.add_metric([fit.name, *labels.values()], float(value))
        return metric

    yield gauge("state", "1 for the state that the fit is in", 1, state=fit.state)
    yield gauge("tol", "The gap at which the fit has converged", fit.heading.tol)
    yield gauge("elapsed_seconds", "Time since the fit began", fit.seconds)
    yield gauge("lost_workers", "Workers lost so far", fit.lost_workers)
    yield gauge("checkpoints", "Checkpoints written so far", fit.standing.checkpoints)
    if fit.running:
        yield gauge("idle_seconds", "Time since a task last finished", fit.idle_seconds)
    if (left := fit.seconds_left()) is not None:
        yield gauge("remaining_seconds", "An estimate of the time left", left)
    if fit.last is None:
        return
    for name, field, text in _OF_ROUND:
        yield gauge(name, text, getattr(fit.last, field))
    for name, field, text in _SUMMED:
        counter = CounterMetricFamily(f"dsvm_{name}", text, labels=["fit"])
        counter.add_metric([fit.name], fit.totals[field])
        yield counter
    if len(fit.heading.names) <= MOST_PROBLEMS:
        # A batch of folds repeats its names, so the place is a label too.
        for at, (name, gap) in enumerate(zip(fit.heading.names, fit.last.gaps, strict=False)):
            if gap is not None:
                yield gauge("problem_gap", "The gap of one problem", gap, at=str(at), problem=name)
    for worker in fit.last.workers:
        for name, field, text in _OF_WORKER:
            yield gauge(name, text, getattr(worker, field), worker=worker.name)
