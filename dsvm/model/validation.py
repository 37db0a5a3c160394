"""What a model keeps of the search that chose its parameters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Validation:
    """The winner's score on rows that its folds' models were not trained on."""

    metric: str
    score: float  # the mean over the folds
    deviation: float
    trivial: float  # what one answer for every row scores
    folds: int
    rows: int  # fewer than the model's if the search stopped on a subsample
    candidates: int  # those with a score
    untried: int
    of_first: bool = False  # the first of two classes counted as the positive one
    shortfall: str | None = None  # what its time limit left undone
