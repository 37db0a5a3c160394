"""The scheduler plugin. The first fit of a client installs it."""

import json
import logging
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from tornado.ioloop import PeriodicCallback

from dsvm import dask_internals as internals
from dsvm.cluster.dashboard.activity import sample_cpu
from dsvm.cluster.dashboard.audience import Audience
from dsvm.cluster.dashboard.board import Board
from dsvm.cluster.dashboard.scaling import Demand
from dsvm.cluster.dashboard.searches import TOPIC

log = logging.getLogger("dsvm")

NEWS = "dsvm_news"  # the handler


class Monitor(SchedulerPlugin):
    name = "dsvm"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        # Not a coroutine, so that two clients cannot both find it missing and install it twice.
        self.scheduler, self.board, self.audience = scheduler, Board(), Audience()
        self.demand = Demand(scheduler, self.board)
        internals.handle(scheduler, NEWS, self.hear)
        internals.set_adaptive_target(scheduler, self.demand.target)
        self._sampling = PeriodicCallback(self._sample, 1000)
        self._sampling.start()
        try:
            from dsvm.cluster.dashboard import metrics, routes

            metrics.publish(self)
            routes.add_page(scheduler, self.board, self.audience)
        except Exception:
            log.warning("Cannot add the dsvm page to this dashboard.", exc_info=True)

    async def before_close(self) -> None:
        await self.audience.dismiss()

    async def close(self) -> None:
        self._sampling.stop()
        self.board = Board()  # the metrics' registry outlives a scheduler

    def _sample(self) -> None:
        for job in self.board.running():
            sample_cpu(self.scheduler, job)

    def hear(self, message: str) -> None:
        content = json.loads(message)
        self.board.hear(**content)
        if content["client"] not in self.scheduler.clients:
            self.board.abandon(content["client"])

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == TOPIC:
            self.board.hear("Attempt", msg["search"], "", msg)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self.board.abandon(client)

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        for job in self.board.running():
            job.lose(worker)
