"""What those who watch a fit are told, beside the rounds' records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dsvm.solver.records import Round

LEAST_LEFT = 0.2  # of the time waited: what is late seldom ends the next moment


def still_left(left: float, waited: float) -> float:
    """Of an estimate of the seconds left, so many seconds later."""
    return max(left - waited, LEAST_LEFT * waited)


@dataclass(frozen=True)
class Subject:
    """What is known of a fit before its data is read."""

    title: str = ""  # its data and model; in a search, the candidate
    kernel: str = ""
    rows: int = 0
    features: int = 0
    calibrates: bool = False


@dataclass(frozen=True)
class RoundsBegin:
    """The rounds begin: those of the model, or of folds that calibrate its probabilities."""

    tol: float
    width: int  # once categories are coded
    names: Sequence[str] = ()  # of the problems, if there are several
    calibrates: bool = False
    earlier: Sequence[Round] = ()  # from a checkpoint


@dataclass(frozen=True)
class Loss:
    worker: str


@dataclass(frozen=True)
class FitStatus:
    seconds: float = 0.0  # since the fit began, earlier runs of a resumed one included
    left: float | None = None  # seconds; see `time_left`
    checkpoints: int = 0  # so far
    saved: int | None = None  # the rounds in the newest checkpoint
    resumed: int | None = None  # the rounds in the checkpoint that this run went on from
    tol: float = 0.0
    reason: str = ""  # why the rounds have ended: see `records.Reason`

    def left_after(self, waited: float) -> float | None:
        """The time left so many seconds later, if no news has come."""
        return None if self.left is None else still_left(self.left, waited)


Announce = Callable[[RoundsBegin | Round | FitStatus | Loss], None]
