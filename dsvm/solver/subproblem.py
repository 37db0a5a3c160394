"""Some rows of one problem, which may move while all others are held fixed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.solver.kkt import Rule, Standing, find_extremes, is_free, raise_violations, standing


@dataclass(frozen=True)
class SubProblem:
    """Arrays have one value for each row. The rows' own values are behind the operator."""

    ids: Array
    beta: Array
    residual: Array
    low: Array
    high: Array
    rule: Rule

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: Any) -> "SubProblem":
        ids, beta, residual = self.ids[which], self.beta[which], self.residual[which]
        return SubProblem(ids, beta, residual, self.low[which], self.high[which], self.rule)

    @property
    def free(self) -> Array:
        return is_free(self.beta, self.low, self.high)

    def standing(self) -> Standing:
        extremes = np.empty(4)
        find_extremes(self.beta, self.low, self.high, self.residual, extremes)
        return standing(extremes, self.rule)

    def wants(self, w0: float, epsilon: float) -> Array:
        """2 x rows: by how much each row wants to rise, and to fall."""
        wants = np.full((2, len(self)), -np.inf)
        raise_violations(self.beta, self.low, self.high, self.residual, w0, epsilon, wants)
        return wants

    def moved(self, beta: Array, residual: Array) -> "SubProblem":
        rule = self.rule
        if rule.budgeted:
            size = np.abs(self.beta).sum()
            spare = rule.spare + size - np.abs(beta).sum()
            rule = rule._replace(spare=float(spare) if spare > 1e-11 * size else 0.0)
        return SubProblem(self.ids, beta, residual, self.low, self.high, rule)

    def gain(self, after: "SubProblem") -> float:
        """The rise of L from here to `after`. L is quadratic, so the trapezoid rule is exact."""
        slope = (self.residual + after.residual) / 2 - after.standing().w0
        spent = np.abs(after.beta) - np.abs(self.beta)
        return float(((after.beta - self.beta) * slope - self.rule.epsilon * spent).sum())


@dataclass(frozen=True)
class Subtask:
    """Optimise `rows` to the gap `target`."""

    rows: SubProblem
    target: float
    seed: int
    by_descent: bool = False  # in place of SMO


class SubSolution(NamedTuple):
    """Where a subtask ended."""

    beta: Array
    residual: Array
    steps: int  # of SMO
