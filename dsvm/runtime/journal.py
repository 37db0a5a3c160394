"""What a fit leaves behind as it goes: a record of each round, and checkpoints."""

import logging
import time
from collections.abc import Callable

from dsvm.runtime import snapshots
from dsvm.runtime.crew import Crew
from dsvm.runtime.snapshots import State
from dsvm.solver.pool import union
from dsvm.solver.records import Round, Settings

log = logging.getLogger("dsvm")


class Journal:
    def __init__(self, crew: Crew, settings: Settings, problems: int) -> None:
        self.crew, self.settings = crew, settings
        self.announce: Callable[[Round], None] = lambda record: None
        snapshot = settings.keeper.load() if settings.keeper else None
        self.state = State([None] * problems)
        if snapshot is not None:
            self.state = snapshots.unpack(snapshot, problems)
            log.info("Resuming from the checkpoint of round %d.", len(self.state.history))
        self._began = time.monotonic() - self.state.seconds
        self._saved = self.state.history[-1].checkpoints if self.state.history else 0

    def record(self, swapped: int, working_set: int, deals: int) -> None:
        crew, state = self.crew, self.state
        started = [it for it in state.problems if it is not None]
        free = sum(it.free for it in started)
        record = Round(
            number=len(state.history) + 1,
            seconds=time.monotonic() - self._began,
            gap=max(it.gap for it in started),
            objective=sum(it.assured for it in started),
            certified=all(it is not None and it.certified for it in state.problems),
            support=len(union(it.ids for it in started)),
            free=free,
            bound=sum(len(it.ids) for it in started) - free,
            violators=sum(it.violators for it in started),
            swapped=swapped,
            working_set=working_set,
            deals=deals,
            gaps=tuple(None if it is None else it.gap for it in state.problems),
            tasks=crew.spent["tasks"],
            entries=int(crew.spent["entries"]),
            bytes_read=int(crew.spent["bytes_read"]),
            bytes_sent=crew.spent["bytes_sent"],
            worker_seconds=crew.spent["worker_seconds"],
            workers=crew.workers(),
            lost_workers=crew.lost,
            checkpoints=self._saved,
        )
        crew.spent.clear()
        state.history.append(record)
        self.announce(record)
        if self.settings.callback is not None:
            self.settings.callback(record)

    def save_if_due(self) -> None:
        if self.settings.keeper is not None and self.settings.keeper.due():
            self.save()

    def save(self) -> None:
        if self.settings.keeper is not None and any(self.state.problems):
            self.state.seconds = time.monotonic() - self._began
            self.settings.keeper.save(snapshots.pack(self.state))
            self._saved += 1
