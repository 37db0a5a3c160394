"""Tells the scheduler about a fit, for those who watch. Training never depends on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distributed import Client, span

from dsvm.solver.problem import Task
from dsvm.solver.records import Round, Settings


@contextmanager
def watching(client: Client, task: Task, settings: Settings) -> Iterator[Callable[[Round], None]]:
    with span("dsvm fit"):
        yield lambda record: None
