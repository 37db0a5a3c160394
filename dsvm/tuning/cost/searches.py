"""The work of a search: which fits it will make, as far as that is known before any score."""

from collections.abc import Callable, Sequence
from itertools import cycle
from statistics import fmean

from dsvm.runtime.plan import Resources, useful_workers
from dsvm.tuning.cost.laws import Lean, Work
from dsvm.tuning.grid import Candidate, Grid
from dsvm.tuning.schedule import Leg
from dsvm.tuning.trials import ALONE_ROWS

# Places along C, gamma and epsilon: each fifth of each axis is met once.
_PLACES = (0.5, 0.5, 0.5), (0.1, 0.7, 0.3), (0.3, 0.1, 0.7), (0.7, 0.9, 0.9), (0.9, 0.3, 0.1)


def probed(grid: Grid, climbs: bool) -> list[Candidate]:
    """A few candidates that stand for all. A climb seldom meets the ends of the ranges."""
    if len(grid.candidates) <= len(_PLACES):
        return grid.candidates
    return [
        Candidate(
            *(
                axis[int((0.5 + (at - 0.5) / (1 + climbs)) * len(axis))]
                for axis, at in zip(grid.axes, cycle(place))
            )
        )
        for place in _PLACES
    ]


def search_seconds(
    legs: Sequence[Leg],
    trained: float,
    laws: Sequence[Callable[[float, Lean], Work]],
    lean: Lean,
    resources: Resources,
) -> float:
    """A fold has the share `trained` of its stage's rows. `laws` give each probed candidate's work.

    Only the first stage is sure to meet all of those.
    """
    total = 0.0
    for number, leg in enumerate(legs):
        works = [law(leg.rows * trained, lean).in_folds(leg.folds) for law in laws]
        if leg.rows <= ALONE_ROWS and not resources.in_process:
            cores = min(resources.workers * resources.threads, leg.candidates * leg.folds)
            each = [(it.scan_seconds + it.solve_seconds) / cores for it in works]
        else:
            workers = min(resources.workers, useful_workers(leg.rows, works[0].kind.problems))
            each = [it.seconds(resources._replace(workers=workers)) for it in works]
        total += leg.candidates * (lean.pick if number else fmean)(each)
    return total
