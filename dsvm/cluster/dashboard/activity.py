"""What a job's workers are doing just now: slow, or stuck?"""

import time
from dataclasses import dataclass

from distributed import Scheduler

from dsvm import dask_internals as internals
from dsvm.cluster.dashboard.fits import Fit
from dsvm.cluster.dashboard.searches import WatchedSearch
from dsvm.cluster.dashboard.watched import Watched
from dsvm.display.markup import span
from dsvm.solver.records import WorkerRecord

QUIET_SECONDS = 60.0  # tasks over chunks take a few seconds
WAITING = "Waiting for a worker: the cluster has none that can take a task."
UNWELL = ("paused", "silent", "gone")
_MISSED_BEATS = 6  # make a worker silent: 3 s in a cluster of up to ten
_LOSS_SECONDS = 30.0  # for which a loss stays in the headline; and until its round ends
_RECENT_SECONDS = 1.5  # for which a short call stands for those that follow it
_COMPUTING_PERCENT = 10  # an idle worker takes 4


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
    halted: bool = False  # for nobody knows how long


def sample_cpu(scheduler: Scheduler, job: Watched) -> None:
    """The plugin does this every second, so that a verdict does not depend on who has looked."""
    busy = (scheduler.workers[name] for name in job.doing.keys() & scheduler.workers.keys())
    if any(it.metrics.get("cpu", 0) > _COMPUTING_PERCENT for it in busy):
        job.cpu_used = time.time()


def stations(scheduler: Scheduler, job: Fit | WatchedSearch) -> list[Station]:
    last = job.newest if isinstance(job, Fit) else None
    records = {record.name: record for record in last.workers} if last else {}
    if not job.running:
        return [Station(name, record, record.memory) for name, record in records.items()]
    found, patience = [], _MISSED_BEATS * internals.heartbeat_seconds(scheduler)
    for name, worker in scheduler.workers.items():
        doing, seconds = (
            job.recent.get(name, "idle") if job.idle_seconds < _RECENT_SECONDS else "idle",
            None,
        )
        if name in job.doing:
            doing, seconds = job.doing[name][0], max(0.0, time.time() - job.doing[name][1])
        memory, cpu = worker.metrics.get("memory", 0), worker.metrics.get("cpu", 0)
        if worker.status.name != "running":
            doing = worker.status.name.replace("_", " ")
        elif time.time() - worker.last_seen > patience:
            doing, seconds, cpu = "silent", time.time() - worker.last_seen, None
        found.append(Station(name, records.pop(name, None), memory, doing, seconds, cpu))
    gone = sorted(records.keys() | job.losses.keys() - scheduler.workers.keys())
    return found + [Station(name, records.get(name), 0, "gone") for name in gone]


def diagnose(scheduler: Scheduler, job: Fit | WatchedSearch, workers: list[Station]) -> Diagnosis:
    client = scheduler.clients.get(job.client)
    if client is not None and time.time() - client.last_seen > QUIET_SECONDS:
        return Diagnosis("The coordinator is silent: it is suspended or cut off.", True, True)
    troubles = _troubles(job, workers)
    if all(it.doing in UNWELL for it in workers):
        return Diagnosis(" ".join([*troubles, WAITING]), True, True)
    pace = _pace(job, [it for it in workers if it.doing not in UNWELL])
    if any(it.doing == "silent" and it.name in job.crew for it in workers):
        waits = "The fit waits, then goes on without it."
        waits = waits if isinstance(job, Fit) else "Its fits wait until Dask gives it up."
        return Diagnosis(" ".join([*troubles, waits]), True, True)
    return Diagnosis(" ".join([*troubles, pace.text]), pace.worrying or bool(troubles), pace.halted)


def seconds_left(scheduler: Scheduler, job: Fit | WatchedSearch) -> float | None:
    """None if there is no estimate, or if the job does not move."""
    moves = job.running and not diagnose(scheduler, job, stations(scheduler, job)).halted
    return job.seconds_left() if moves else None


def search_left(scheduler: Scheduler, search: WatchedSearch, fit: Fit | None) -> float | None:
    """While one of its fits runs, that fit knows whether it moves."""
    if fit is None or not fit.running:
        return seconds_left(scheduler, search)
    if search.table.best:
        return seconds_left(scheduler, fit)
    halted = diagnose(scheduler, fit, stations(scheduler, fit)).halted
    return None if halted else search.seconds_left()


def _troubles(job: Watched, workers: list[Station]) -> list[str]:
    """What has happened to the job's own workers."""

    def who(names: list[str]) -> str:
        return f"the worker {names[0]}" if len(names) == 1 else f"{len(names):,} workers"

    troubles, since = [], min(job.round_began, time.time() - _LOSS_SECONDS)
    if lost := [name for name, when in job.losses.items() if when > since]:
        troubles.append(f"Lost {who(lost)} {span(time.time() - job.losses[lost[-1]])} ago.")
    own = [it for it in workers if it.name in job.crew]
    if silent := {it.name: it.task_seconds or 0 for it in own if it.doing == "silent"}:
        troubles.append(f"No sign of {who([*silent])} for {span(min(silent.values()))}.")
    if paused := [it.name for it in own if it.doing == "paused"]:
        troubles.append(f"Dask has paused {who(paused)}, for lack of memory.")
    return troubles


def _pace(job: Watched, workers: list[Station]) -> Diagnosis:
    if job.idle_seconds < QUIET_SECONDS:
        return Diagnosis("Working.")
    if min(job.still_seconds, time.time() - job.cpu_used) < QUIET_SECONDS:
        return Diagnosis("Slow, not stuck: a long task is computing.")
    if any(it.task_seconds is not None for it in workers):
        return Diagnosis("It may be stuck: its tasks use no CPU. Look at the storage.", True, True)
    return Diagnosis(
        "It may be stuck: the coordinator sends no tasks. Look at its log.", True, True
    )
