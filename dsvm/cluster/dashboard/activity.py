"""What a fit's workers are doing just now, by the scheduler's own books: slow, or stuck?"""

import time
from dataclasses import dataclass

from distributed import Scheduler

from dsvm.cluster.dashboard.fits import Fit
from dsvm.solver.records import WorkerRecord

QUIET_SECONDS = 60.0  # tasks over chunks take a few seconds
_SILENT_SECONDS = 20.0  # workers' heartbeats come at least every 5 s, as do clients'
_COMPUTING_PERCENT = 20


@dataclass(frozen=True)
class Post:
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


def posts(scheduler: Scheduler, fit: Fit) -> list[Post]:
    records = {record.name: record for record in fit.last.workers} if fit.last else {}
    if not fit.running:
        return [Post(name, record, record.memory) for name, record in records.items()]
    found = []
    for name, worker in scheduler.workers.items():
        doing, seconds = "idle", None
        for task in worker.processing:
            if task.group.span_id == fit.heading.id:
                started = task in worker.executing or len(worker.processing) == 1
                doing = task.prefix.name if started else "queued"
                seconds = worker.executing.get(task, 0.0)
        if worker.status.name != "running":
            doing = worker.status.name.replace("_", " ")
        elif time.time() - worker.last_seen > _SILENT_SECONDS:
            doing = "silent"
        memory, cpu = worker.metrics.get("memory", 0), worker.metrics.get("cpu", 0)
        found.append(Post(name, records.pop(name, None), memory, doing, seconds, cpu))
    return found + [Post(name, record, 0, "gone") for name, record in records.items()]


def diagnose(scheduler: Scheduler, fit: Fit, workers: list[Post]) -> Diagnosis:
    client = scheduler.clients.get(fit.heading.client)
    if client is not None and time.time() - client.last_seen > QUIET_SECONDS:
        return Diagnosis("The coordinator is silent: it is suspended or cut off.", True)
    if all(post.doing in ("paused", "silent", "gone") for post in workers):
        return Diagnosis("Waiting for a worker: the cluster has none that can take a task.", True)
    if fit.idle_seconds < QUIET_SECONDS:
        return Diagnosis("Working.")
    busy = [post for post in workers if post.task_seconds is not None]
    if any((post.cpu or 0) > _COMPUTING_PERCENT for post in busy):
        return Diagnosis("Slow, not stuck: a long task is computing.")
    if busy:
        return Diagnosis("It may be stuck: its tasks use no CPU. Look at the storage.", True)
    return Diagnosis("It may be stuck: the coordinator sends no tasks. Look at its log.", True)
