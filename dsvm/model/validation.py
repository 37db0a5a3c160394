"""What a model keeps of its search, of the sample that it is of, and of its calibration."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Validation:
    """The winner's score on rows that its folds' models were not trained on."""

    metric: str
    score: float  # the mean over the folds
    deviation: float
    trivial: float  # what one answer for every row scores
    folds: int
    rows: int  # of the subsample, or of the whole set
    candidates: int  # those with a score
    untried: int
    shortfall: str | None = None  # what its time limit left undone


@dataclass(frozen=True)
class Whole:
    of_rows: int
    seconds: float | None = None  # that all of them would take, roughly; if a time limit chose it


@dataclass(frozen=True)
class Recalibration:
    """Of `calibrate`. A few of its rows tell whether a report is on the same ones."""

    rule: str | None  # that chose the thresholds
    rows: Sequence[int]  # sorted
    hashes: Sequence[int]  # of each: the lowest, so that a row's twins are here too
