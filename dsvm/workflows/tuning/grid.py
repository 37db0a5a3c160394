"""The candidates of a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

from dsvm.estimators.setup import Setup
from dsvm.model.parameters import Parameters
from dsvm.workflows.facts import parameters_in_use

# Default values are powers of four: scores change little within such a step.
_C_POWERS = {"linear": range(-4, 3), "poly": range(-2, 4), "other": range(-1, 6)}
_REGRESSION_C_POWERS = range(-2, 4)  # times the deviation of the targets
_GAMMA_POWERS = {"poly": range(-2, 1), "sigmoid": range(-3, 1), "other": range(-3, 4)}  # of "scale"
_EPSILON_POWERS = range(-3, 0)  # times the deviation of the targets


class Candidate(NamedTuple):
    """None stands for a parameter that the task or the kernel does not have."""

    C: float | None
    gamma: float | None
    epsilon: float | None

    @property
    def values(self) -> dict[str, float]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def __str__(self) -> str:
        return ", ".join(f"{name} = {value:g}" for name, value in self.values.items())

    def within(self, parameters: Parameters) -> Parameters:
        return replace(parameters, sigma=None, **self.values)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Grid:
    axes: tuple[tuple[float | None, ...], ...]  # sorted, in the order of a candidate's fields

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
        given = {name: [named.get(it, it) for it in values] for name, values in given.items()}
        used = parameters_in_use(parameters)
        return cls(
            tuple(
                tuple(sorted({*(given.get(name) or defaults[name])})) if name in used else (None,)
                for name in Candidate._fields
            )
        )

    @property
    def candidates(self) -> list[Candidate]:
        """The smoothest first: among equals, the first one wins."""
        return [Candidate(*values) for values in product(*self.axes)]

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
    return [float(f"{unit * 4.0**power:.4g}") for power in powers]
