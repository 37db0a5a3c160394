"""The candidates of a search."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

from dsvm.columns.labels import label_text
from dsvm.errors import InputError
from dsvm.model.parameters import Parameters, parameters_in_use
from dsvm.stores.metadata import to_json
from dsvm.training.setup import Setup

# Default values are powers of four: scores change little within such a step.
_C_POWERS = {"linear": range(-4, 3), "poly": range(-2, 4), "other": range(-1, 6)}
_REGRESSION_C_POWERS = range(-2, 4)  # times the deviation of the targets
_GAMMA_POWERS = {"poly": range(-2, 1), "sigmoid": range(-3, 1), "other": range(-3, 4)}  # of "scale"
_EPSILON_POWERS = range(-3, 0)  # times the deviation of the targets


_NUS = 0.01, 0.03, 0.1, 0.3
UNSCALED = "none"


class Candidate(NamedTuple):
    """None stands for a parameter that the task or the kernel does not have, or that is fixed."""

    C: float | None
    gamma: float | None
    epsilon: float | None
    nu: float | None = None
    class_weight: str | None = None  # see `_as_text`
    scale: str | None = None  # UNSCALED is a choice

    @property
    def values(self) -> dict[str, Any]:
        values = {name: value for name, value in self._asdict().items() if value is not None}
        if self.class_weight is not None:
            weights = json.loads(self.class_weight)
            values["class_weight"] = dict(weights) if isinstance(weights, list) else weights
        return values | {"scale": None} if self.scale == UNSCALED else values

    def __str__(self) -> str:
        return ", ".join(f"{name} = {shown(value)}" for name, value in self.values.items())

    def within(self, parameters: Parameters) -> Parameters:
        return replace(parameters, sigma=None, **self.values)


def scale_of(choice: str | None, otherwise: str | None = None) -> str | None:
    return otherwise if choice is None else None if choice == UNSCALED else choice


def shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return " ".join(f"{label_text(label)}={weight:g}" for label, weight in value.items())
    return f"{value:g}" if isinstance(value, Real) else str(value).lower()


def _as_text(weights: Any) -> str:
    """A class_weight as JSON, so that candidates can be sorted, hashed and stored."""
    if not isinstance(weights, Mapping):
        return json.dumps(weights)
    if not all(weights.values()):
        raise InputError("A search cannot vary the classes. Give each a weight above zero.")
    try:
        return to_json([[label, float(weight)] for label, weight in weights.items()]).decode()
    except TypeError:
        raise InputError("To search class_weight, make the labels numbers or text.") from None


@dataclass(frozen=True)
class Grid:
    axes: tuple[tuple[Any, ...], ...]  # in the order of a candidate's fields
    free: frozenset[str]  # the parameters that have their default range

    @classmethod
    def of(cls, setup: Setup, given: Mapping[str, Sequence[Any]], deviation: float) -> "Grid":
        """Defaults follow the data: its gamma="scale", and the deviation of its targets."""
        parameters, kernel = setup.parameters, setup.kernel
        costs = _C_POWERS.get(kernel.name, _C_POWERS["other"])
        gammas = _GAMMA_POWERS.get(kernel.name, _GAMMA_POWERS["other"])
        defaults = {
            "C": _powers(deviation, _REGRESSION_C_POWERS if parameters.regresses else costs),
            "gamma": [kernel.gamma] if parameters.sigma else _powers(kernel.gamma, gammas),
            "epsilon": _powers(deviation, _EPSILON_POWERS),
        }
        named = {"scale": kernel.gamma, "auto": 1 / setup.labeller.preparation.width}
        given = {**given, "gamma": [named.get(it, it) for it in given.get("gamma", ())]}
        axes: dict[str, Any] = {name: given.get(name) or it for name, it in defaults.items()}
        if "nu" in given:
            axes["nu"] = given["nu"] or _NUS
        axes = {name: sorted(set(values)) for name, values in axes.items()}
        if "class_weight" in given:  # in the order given, which settles ties
            weights = given["class_weight"] or (None, "balanced")
            axes["class_weight"] = dict.fromkeys(map(_as_text, weights))
        if given.get("scale"):
            axes["scale"] = dict.fromkeys(it or UNSCALED for it in given["scale"])
        used = {*parameters_in_use(parameters)} & axes.keys()
        free = frozenset(it for it in used if len(axes[it]) > 1 and not given.get(it))
        grid = cls(tuple((*axes[it],) if it in used else (None,) for it in Candidate._fields), free)
        for nu, weights in product(*grid.axes[3:5]):
            setup.varied(Candidate(None, None, None, nu, weights).within(parameters)).check_nu()
        return grid

    @property
    def candidates(self) -> list[Candidate]:
        """The smoothest first: among equals, the first one wins."""
        return [Candidate(*values) for values in product(*self.axes)]

    @property
    def has_lists(self) -> bool:
        """Whether it has several values of a parameter that a climb cannot vary."""
        climbed = self.free - {"class_weight"}
        named = zip(Candidate._fields, self.axes, strict=True)
        return any(len(axis) > 1 and name not in climbed for name, axis in named)

    @property
    def start(self) -> Candidate:
        """Of a climb: the middle of each range; but C below it, where fits are quick."""
        middle = Candidate(*(axis[len(axis) // 2] for axis in self.axes))
        return middle._replace(C=self.axes[0][len(self.axes[0]) // 3])

    @property
    def outwards(self) -> list[Candidate]:
        """The middle of the ranges first, where the best is likeliest."""

        def distance(candidate: Candidate) -> float:
            places = zip(self.axes, candidate, strict=True)
            return sum(abs(axis.index(value) - (len(axis) - 1) / 2) for axis, value in places)

        return sorted(self.candidates, key=distance)

    def bolder(self, candidate: Candidate) -> list[Candidate]:
        """Its neighbours with the next C and the next gamma, which a subsample underrates."""
        return [
            candidate._replace(**{name: axis[axis.index(value) + 1]})
            for name, axis, value in zip(("C", "gamma"), self.axes, candidate, strict=False)
            if value != axis[-1]
        ]

    def edges(self, candidate: Candidate) -> list[str]:
        """The parameters of which it has the least or the greatest of several values."""
        return [
            name
            for name, axis, value in zip(("C", "gamma"), self.axes, candidate, strict=False)
            if len(axis) > 2 and value in (axis[0], axis[-1])
        ]


def _powers(unit: float, powers: range) -> list[float]:
    return [rounded(unit * 4.0**power) for power in powers]


def rounded(value: float) -> float:
    return float(f"{value:.4g}")
