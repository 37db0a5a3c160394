"""Where a fit stands, for those who watch. It is told between the rounds' records too."""

from collections.abc import Callable
from dataclasses import dataclass

from dsvm.solver.records import Round

LEAST_LEFT = 0.2  # of the time waited: what is late seldom ends the next moment


@dataclass(frozen=True)
class Standing:
    seconds: float = 0.0  # since the fit began, earlier runs of a resumed one included
    left: float | None = None  # seconds; see `time_left`
    checkpoints: int = 0  # so far
    saved: int | None = None  # the rounds in the newest checkpoint
    resumed: int | None = None  # the rounds in the checkpoint that this run went on from
    tol: float = 0.0

    def left_after(self, waited: float) -> float | None:
        """The time left so many seconds later, if no news has come."""
        return None if self.left is None else max(self.left - waited, LEAST_LEFT * waited)


Announce = Callable[[Round | Standing], None]


def kept(rounds: int) -> str:
    """What a checkpoint of so many rounds holds."""
    return f"the work up to round {rounds}" if rounds else "the start of round 1"
