"""The work of a search: which fits it will make, as far as that is known before any score."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from statistics import fmean

from dsvm.runtime.plan import Resources, useful_workers
from dsvm.tuning.cost.laws import Lean, Work
from dsvm.tuning.grid import Candidate, Grid
from dsvm.tuning.search import FEWEST_ROWS, FINALISTS, GROWTH, Search
from dsvm.tuning.trials import ALONE_ROWS

# Places along C, gamma and epsilon: each fifth of each axis is met once.
_PLACES = (0.5, 0.5, 0.5), (0.1, 0.7, 0.3), (0.3, 0.1, 0.7), (0.7, 0.9, 0.9), (0.9, 0.3, 0.1)
_BOLDER = 2  # neighbours of the best finalist that are scored too


def probed(grid: Grid) -> list[Candidate]:
    """A few candidates that stand for all."""
    if len(grid.candidates) <= len(_PLACES):
        return grid.candidates
    return [
        Candidate(*(axis[int(at * len(axis))] for axis, at in zip(grid.axes, cycle(place))))
        for place in _PLACES
    ]


@dataclass(frozen=True)
class Schedule:
    stages: list[tuple[float, int]]  # the rows and the candidates of each
    folds: int
    trained: float  # the mean share of a stage's rows that a fold trains on

    @classmethod
    def of(cls, rows: int, candidates: int, search: Search) -> "Schedule":
        needed = 0 if search.exhaustive else math.ceil(math.log(candidates / FINALISTS, GROWTH))
        stages, left = [], candidates
        for power in range(needed, 0, -1):
            if (size := rows / GROWTH**power) >= FEWEST_ROWS:
                stages.append((size, left))
                left = max(FINALISTS, math.ceil(left / GROWTH))
        stages.append((rows, min(candidates, left + _BOLDER)))
        return cls(stages, search.folds, 1 / 2 if search.time else 1 - 1 / search.folds)

    @property
    def most_fits(self) -> int:
        return self.stages[0][1] * self.folds

    def seconds(
        self, laws: Sequence[Callable[[float, Lean], Work]], lean: Lean, resources: Resources
    ) -> float:
        """`laws` give each probed candidate's work. Only the first stage is sure to meet all."""
        total = 0.0
        for number, (rows, candidates) in enumerate(self.stages):
            works = [law(rows * self.trained, lean).in_folds(self.folds) for law in laws]
            if rows <= ALONE_ROWS and not resources.in_process:
                cores = min(resources.workers * resources.threads, candidates * self.folds)
                each = [(it.scan_seconds + it.solve_seconds) / cores for it in works]
            else:
                workers = min(resources.workers, useful_workers(int(rows), works[0].kind.problems))
                each = [it.seconds(resources._replace(workers=workers)) for it in works]
            total += candidates * (lean.pick if number else fmean)(each)
        return total
