"""How many workers an adaptive cluster should have while fits run.

Dask keeps a fit's workers by itself. But it asks for more only while tasks wait, and a fit cuts its
work for the workers that it has.
"""

import time
from collections.abc import Callable

import dask
from dask.utils import parse_timedelta
from distributed import Scheduler

from dsvm.cluster.dashboard.board import Board

_BUSY_SHARE = 0.6  # below it, workers mostly wait for the coordinator, and more would not help


class Demand:
    """Doubles the workers for as long as the fits keep them busy."""

    def __init__(self, scheduler: Scheduler, board: Board) -> None:
        self._scheduler, self._board = scheduler, board
        self._dask_target: Callable[..., int] = scheduler.adaptive_target
        self._wanted = 0
        self._looked = time.monotonic()
        self._busy: dict[str, float] = {}  # each fit's seconds, at the last look

    def target(self, target_duration: float | str | None = None) -> int:
        now, workers = time.monotonic(), len(self._scheduler.workers)
        busy = {fit.id: fit.busy_seconds for fit in self._board.fits.values() if fit.running}
        window = target_duration or dask.config.get("distributed.adaptive.target-duration")
        if not busy:
            self._wanted, self._looked = 0, now
        else:
            # Never less than before: that would cancel the jobs that wait in a batch queue.
            self._wanted = max(self._wanted, workers, 1)
            if now - self._looked >= parse_timedelta(window):
                spent = sum(seconds - self._busy.get(fit, 0) for fit, seconds in busy.items())
                if spent > _BUSY_SHARE * workers * (now - self._looked):
                    self._wanted = max(self._wanted, 2 * workers)
                self._looked, self._busy = now, busy
        return max(self._wanted, self._dask_target(target_duration=target_duration))
