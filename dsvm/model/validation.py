"""What a model keeps of the search that chose its parameters, and of the sample that it is of."""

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
