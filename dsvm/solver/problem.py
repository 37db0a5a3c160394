"""The one problem that every model is.

    maximise  L = y.beta - epsilon |beta|_1 - beta' K beta / 2,  low <= beta <= high,  sum(beta) = s

A fit is a batch of such problems over the same rows: classes, pairs of classes, folds, values of C.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.rows import Rows


@dataclass(frozen=True)
class Batch:
    """Problems as tables of problems x kinds. In problem p, a row of kind c has

        y = target[p, c] + value,    low = low[p, c] weight,    high = high[p, c] weight,

    with low <= 0 <= high. A box of zero width masks the row. Without `fill`, s is 0.
    """

    target: Array
    low: Array
    high: Array
    epsilon: Array  # one for each problem

    # Problems x 2: the start puts this share of the sum of `high` into positive multipliers, and
    # this share of the sum of `low` into negative ones. That sets s (one-class: nu and 0).
    fill: Array | None = None
    # The positive and the negative multipliers each keep their own sum (NuSVC). Then epsilon is
    # found, not given, and comes out as minus rho: free rows have K beta + w0 = +-rho.
    sided: bool = False
    # One for each problem: |beta|_1 may not pass it (NuSVR). Epsilon is found, not given.
    budget: Array | None = None
    # One for each problem, where rows have several labels: the line of `Labels` that it reads.
    line: Array | None = None
    # One for each problem, where their units differ: its share of `tol`.
    strictness: Array | None = None

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, problems: Any) -> "Batch":
        tables = {field.name: getattr(self, field.name) for field in fields(self)}
        cut = {name: it[problems] for name, it in tables.items() if isinstance(it, np.ndarray)}
        return replace(self, **cut)

    def table(self, problem: int) -> Array:
        """target, low and high of one problem: 3 x kinds."""
        return np.array([self.target[problem], self.low[problem], self.high[problem]], np.float64)

    def tolerances(self, tol: float) -> list[float]:
        return [tol] * len(self) if self.strictness is None else (tol * self.strictness).tolist()

    @property
    def finds_epsilon(self) -> bool:
        return self.sided or self.budget is not None

    @property
    def share(self) -> float:
        """Of the rows, that take part in a problem if all kinds have as many."""
        return float(np.mean(self.low < self.high))

    @property
    def hard(self) -> bool:
        return bool(np.isinf(self.high).any())


class Labels(NamedTuple):
    """What `Batch` needs to know of each row. With several labels, arrays are lines x rows."""

    kind: Array
    value: Array
    weight: Array

    def take(self, which: Array) -> "Labels":
        return Labels(*(it.take(which, axis=-1) for it in self))

    def cut(self, run: slice) -> "Labels":
        return Labels(*(it[..., run] for it in self))

    def of(self, batch: Batch, problem: int) -> "Labels":
        return self if batch.line is None else Labels(*(it[batch.line[problem]] for it in self))

    @property
    def any_kind(self) -> Array:
        """One kind for each row. A row's kinds all take part in the same problems."""
        return np.atleast_2d(self.kind)[0]


@dataclass
class LabelledRows:
    """Rows with their labels. `first` and `within` are for consecutive ones."""

    rows: Rows
    labels: Labels

    @property
    def first(self) -> int:
        return int(self.rows.ids[0])

    def within(self, ids: Array) -> slice:
        """The stretch of the sorted `ids` that lies here."""
        return slice(*np.searchsorted(ids, [self.first, self.first + len(self.rows)]))

    def boxes(self, batch: Batch, problem: int, places: Array) -> tuple[Array, Array]:
        """`low` and `high` of the rows at these places."""
        kind, _, weight = self.labels.of(batch, problem).take(places)
        low, high = (np.where(weight > 0, it[problem, kind], 0) for it in (batch.low, batch.high))
        return low * weight, high * weight
