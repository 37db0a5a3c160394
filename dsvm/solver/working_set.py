"""The rows of one problem that may move in a round."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.solver.optimality import Rule, Standing, find_extremes, is_free, standing


@dataclass(frozen=True)
class WorkingSet:
    """Arrays have one value for each row. The rows' own values are in the pool, by `ids`."""

    ids: Array
    beta: Array
    residual: Array
    low: Array
    high: Array
    rule: Rule

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: Any) -> "WorkingSet":
        columns = self.ids, self.beta, self.residual, self.low, self.high
        return WorkingSet(*(column[which] for column in columns), rule=self.rule)  # type: ignore[misc]

    @property
    def free(self) -> Array:
        return is_free(self.beta, self.low, self.high)

    def standing(self) -> Standing:
        extremes = np.empty(4)
        find_extremes(self.beta, self.low, self.high, self.residual, extremes)
        return standing(extremes, self.rule)

    def moved(self, beta: Array, residual: Array) -> "WorkingSet":
        rule = self.rule
        if rule.budgeted:
            size = np.abs(self.beta).sum()
            spare = rule.spare + size - np.abs(beta).sum()
            rule = rule._replace(spare=float(spare) if spare > 1e-11 * size else 0.0)
        return replace(self, beta=beta, residual=residual, rule=rule)

    def gain(self, after: "WorkingSet") -> float:
        """The rise of L from here to `after`. L is quadratic, so the trapezoid rule is exact."""
        slope = (self.residual + after.residual) / 2 - after.standing().w0
        spent = np.abs(after.beta) - np.abs(self.beta)
        return float(np.sum((after.beta - self.beta) * slope - self.rule.epsilon * spent))
