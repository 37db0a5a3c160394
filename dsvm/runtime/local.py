"""The transport of a fit that runs on threads in the caller's own process."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from dsvm.kernels.threads import Threads
from dsvm.runtime.crew import Capacity, Ending
from dsvm.runtime.task import Task
from dsvm.runtime.worker import Envelope, Worker
from dsvm.solver.records import Round, Settings

_NAME = "this process"


class Local:
    in_process = True

    def __init__(self, threads: int, budget: int) -> None:
        self.budget = budget
        self._worker = Worker(Threads(threads))
        self._envelopes: list[Envelope] = []

    def workers(self, watch: Callable[[], None]) -> dict[str, Capacity]:
        return {_NAME: Capacity(self._worker.threads.count, self.budget)}

    def submit(self, worker: str, envelope: Envelope) -> None:
        self._envelopes.append(envelope)

    def wait(self, watch: Callable[[], None]) -> list[Ending]:
        self._worker.threads.watch = watch
        return [Ending(_NAME, self._worker.handle(self._envelopes.pop()))]

    def release(self) -> None:
        self._worker.threads.cancelled.set()
        self._worker.close()
        self._worker = Worker(Threads(self._worker.threads.count))
        self._envelopes.clear()

    def fit(
        self, task: Task, settings: Settings
    ) -> AbstractContextManager[Callable[[Round], None]]:
        return nullcontext(lambda record: None)
