"""What a fit's workers are doing just now, by their own news: slow, or stuck?"""

import time
from dataclasses import dataclass

from distributed import Scheduler

from dsvm.cluster.dashboard.fits import Fit
from dsvm.solver.records import WorkerRecord

QUIET_SECONDS = 60.0  # tasks over chunks take a few seconds
_SILENT_SECONDS = 20.0  # workers' heartbeats come at least every 5 s, as do clients'
_COMPUTING_PERCENT = 20


@dataclass(frozen=True)
class Station:
    """One worker. A fit that has ended keeps only the record."""

    name: str
    record: WorkerRecord | None  # of the last round
    memory: int
    doing: str = ""  # a task's name, or "idle", "paused", "silent", "gone"
    task_seconds: float | None = None
    cpu: float | None = None  # percent


@dataclass(frozen=True)
class Diagnosis:
    text: str
    worrying: bool = False


def stations(scheduler: Scheduler, fit: Fit) -> list[Station]:
    records = {record.name: record for record in fit.last.workers} if fit.last else {}
    if not fit.running:
        return [Station(name, record, record.memory) for name, record in records.items()]
    found = []
    for name, worker in scheduler.workers.items():
        doing, seconds = "idle", None
        if name in fit.doing:
            doing, seconds = fit.doing[name][0], max(0.0, time.time() - fit.doing[name][1])
        if worker.status.name != "running":
            doing = worker.status.name.replace("_", " ")
        elif time.time() - worker.last_seen > _SILENT_SECONDS:
            doing = "silent"
        memory, cpu = worker.metrics.get("memory", 0), worker.metrics.get("cpu", 0)
        found.append(Station(name, records.pop(name, None), memory, doing, seconds, cpu))
    return found + [Station(name, record, 0, "gone") for name, record in records.items()]


def diagnose(scheduler: Scheduler, fit: Fit, workers: list[Station]) -> Diagnosis:
    client = scheduler.clients.get(fit.heading.client)
    if client is not None and time.time() - client.last_seen > QUIET_SECONDS:
        return Diagnosis("The coordinator is silent: it is suspended or cut off.", True)
    if all(it.doing in ("paused", "silent", "gone") for it in workers):
        return Diagnosis("Waiting for a worker: the cluster has none that can take a task.", True)
    if fit.idle_seconds < QUIET_SECONDS:
        return Diagnosis("Working.")
    busy = [it for it in workers if it.task_seconds is not None]
    if any((it.cpu or 0) > _COMPUTING_PERCENT for it in busy):
        return Diagnosis("Slow, not stuck: a long task is computing.")
    if busy:
        return Diagnosis("It may be stuck: its tasks use no CPU. Look at the storage.", True)
    return Diagnosis("It may be stuck: the coordinator sends no tasks. Look at its log.", True)
