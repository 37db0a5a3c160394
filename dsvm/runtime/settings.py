"""How a caller steers a fit: its limits, its callback and its checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from dsvm.runtime.standing import FitStatus
from dsvm.solver.records import Round, Snapshot


class Checkpointer(Protocol):
    """Where the snapshots of one fit are kept."""

    def load(self) -> Snapshot | None: ...

    def due(self) -> bool: ...

    def save(self, snapshot: Snapshot) -> bool:
        """Returns whether it was written."""


@dataclass(frozen=True)
class Settings:
    tol: float = 1e-3
    max_rounds: int | None = None
    deadline: float | None = None  # on the clock of time.monotonic
    callback: Callable[[Round], object] | None = None
    checkpointer: Checkpointer | None = None
    watcher: Callable[[FitStatus], object] | None = None  # is told before each callback, too
    title: str = ""  # for the dashboard: the candidate, in a search
    multipliers: bool = True  # the caller wants them, even if a linear kernel can do without
    near: bool = False  # the start is near the optimum
    calibrates: bool = False  # its problems are folds, for probabilities
    # For the time left: the work that follows this, as a multiple of it; and a first guess.
    afterwards: float = 0.0
    expected: float | None = None
