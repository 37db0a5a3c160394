"""Where the training rows lie against the margin, from the model alone."""

from dataclasses import dataclass

import numpy as np

from dsvm.arrays import Array
from dsvm.model.fitted import Model


@dataclass(frozen=True)
class Zone:
    name: str
    ink: str  # a class of the style sheet
    rows: Array  # how many lie there, in each problem


def zones(model: Model) -> list[Zone]:
    """Where the training rows lie. That needs no data: all but the support vectors are outside."""
    solution = model.solution
    rest = model.rows - solution.free - solution.bound
    if model.classes is None:
        what = "tube" if model.parameters.regresses else "boundary"
        return [
            Zone(f"inside the {what}", "rest", rest),
            Zone("on it", "c0", solution.free),
            Zone("outside", "bad", solution.bound),
        ]
    # Under one-vs-one, the model does not know how many rows a pair has.
    found = [] if model.scheme == "ovo" else [Zone("outside the margin", "rest", rest)]
    if model.vectors is None:
        bound = Zone("inside or across", "c1", solution.bound)
        return [*found, Zone("on the margin", "c0", solution.free), bound]
    on, inside, across = _support_by_side(model)
    return [
        *found,
        Zone("on the margin", "c0", on),
        Zone("inside", "c1", inside),
        Zone("across", "bad", across),
    ]


def _support_by_side(model: Model) -> Array:
    """3 x problems: support vectors with t f(x) at 1 to within tol, between 0 and 1, and below."""
    assert model.vectors is not None
    counts, beta = np.zeros((3, model.problems), np.int64), model.solution.beta.tocsc()
    edge = 1 - model.parameters.tol / model.divisors
    for which, block in model.vectors.segments():
        here = beta[:, which].tocoo()
        heights = np.sign(here.data) * model.decide_prepared(block)[here.col, here.row]
        sides = np.where(heights <= 0, 2, heights < edge[here.row])
        np.add.at(counts, (sides, here.row), 1)
    return counts
