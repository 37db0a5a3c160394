"""The scheduler plugin. The first fit of a client installs it."""

import json
import logging
import uuid
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.diagnostics.task_stream import TaskStreamPlugin

from dsvm.cluster.dashboard.audience import Audience
from dsvm.cluster.dashboard.fits import Board
from dsvm.cluster.dashboard.scaling import Demand

log = logging.getLogger("dsvm")

TOPIC = "dsvm-work"  # of the events in which workers say what they do


class Monitor(SchedulerPlugin):
    name = "dsvm"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        # Not a coroutine, so that two clients cannot both find it missing and install it twice.
        self.scheduler, self.board, self.audience = scheduler, Board(), Audience()
        self.demand = Demand(scheduler, self.board)
        scheduler.handlers["dsvm_news"] = self.hear
        # Dask's clusters ask the handler. Dask Gateway calls the method, and so does the HTTP
        # route that the Kubernetes operator asks.
        scheduler.handlers["adaptive_target"] = self.demand.target
        scheduler.adaptive_target = self.demand.target  # type: ignore[method-assign]
        try:
            from dsvm.cluster.dashboard import metrics, routes

            metrics.publish(self.board)
            routes.add_page(scheduler, self.board, self.audience)
        except Exception:
            log.warning("Cannot add the dsvm page to this dashboard.", exc_info=True)

    async def before_close(self) -> None:
        await self.audience.dismiss()

    async def close(self) -> None:
        self.board.fits.clear()  # the metrics' registry outlives a scheduler

    def hear(self, message: str) -> None:
        content = json.loads(message)
        match content.pop("kind"):
            case "begin":
                self.board.begin(**content)
                if content["heading"]["client"] not in self.scheduler.clients:
                    self.board.abandon(content["heading"]["client"])
            case "round":
                self.board.add(**content)
            case "standing":
                self.board.stand(**content)
            case "search":
                self.board.tabulate(**content)
                if content["client"] not in self.scheduler.clients:
                    self.board.abandon(content["client"])
            case "end":
                self.board.end(**content)
            case "want":
                self.demand.want_one()

    def log_event(self, topic: str, msg: Any) -> None:
        """Workers tell of their calls, which are no tasks to the scheduler."""
        if topic != TOPIC:
            return
        worker, stream = msg["worker"], self.scheduler.plugins.get(TaskStreamPlugin.name)
        for name, start, stop in msg["done"] if stream else ():
            startstops = [{"action": "compute", "start": start, "stop": stop}]
            details = {"worker": worker, "thread": 0, "status": "OK", "startstops": startstops}
            stream.transition(f"{name}-{uuid.uuid4().hex}", "processing", "memory", **details)  # type: ignore[union-attr]
        for fit in self.board.running():
            if fit.heading.job == msg["job"].partition(".")[0]:
                fit.crew.add(worker)
                fit.doing.pop(worker, None)
                if msg["doing"]:
                    fit.doing[worker] = msg["doing"]
                for _, start, stop in msg["done"]:
                    fit.count_task(stop - start)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self.board.abandon(client)

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        for fit in self.board.running():
            fit.lose(worker)

    def valid_workers_downscaling(self, scheduler: Scheduler, workers: list[Any]) -> list[Any]:
        """A fit gives every worker a shard, and to Dask they all look idle between two tasks."""
        return [] if self.board.running() else workers
