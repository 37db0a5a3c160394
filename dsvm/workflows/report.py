"""A finished model as one self-contained HTML page."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.cluster.dashboard.charts import convergence
from dsvm.cluster.dashboard.markup import environment
from dsvm.errors import InputError
from dsvm.estimators.training import shortfall
from dsvm.model.fitted import Model

_OF_TASK = {
    "classify": ("C",),
    "regress": ("C", "epsilon"),
    "nu-classify": ("nu",),
    "nu-regress": ("C", "nu"),
    "one-class": ("nu",),
}
_OF_KERNEL = {
    "rbf": ("gamma",),
    "laplacian": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "poly": ("gamma", "coef0", "degree"),
}


@dataclass(frozen=True)
class Zone:
    name: str
    ink: str  # a class of the style sheet
    rows: Array  # how many lie there, in each problem


def report(model: Model, title: str) -> str:
    if model.compression:
        raise InputError(
            "The model is compressed: it is an approximation, and has no fit to report on. "
            "Report on the exact model; `dsvm inspect` shows what this one loses."
        )
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    content = {
        "title": title,
        "model": model,
        "shortfall": shortfall(model),
        "charts": convergence(model.solution.history, model.parameters.tol),
        "zones": zones(model),
        "names": model.names or [_only_name(model)],
        "parameters": _parameters(model),
    }
    return environment().from_string(template).render(content)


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


def _only_name(model: Model) -> str:
    if model.classes is None:
        return model.parameters.task
    return f"{model.classes[1]} vs {model.classes[0]}"


def _parameters(model: Model) -> dict[str, Any]:
    """Those that bear on this model."""
    given = model.parameters
    names = ["task", "kernel", *_OF_KERNEL.get(given.kernel_name, ()), *_OF_TASK[given.task]]
    names += ["tol", "scale", "missing"]
    if given.classifies:
        many = model.scheme != "binary" and not model.targets
        names += ["multiclass"] * many + ["class_weight", "probability"]
    values = {**vars(given), "kernel": given.kernel_name, "gamma": f"{model.kernel.gamma:.6g}"}
    return {name: "none" if values[name] is None else values[name] for name in names}
