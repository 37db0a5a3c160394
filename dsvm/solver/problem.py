"""The one problem that every model is.

    maximise  L = y.beta - epsilon |beta|_1 - beta' K beta / 2,  low <= beta <= high,  sum(beta) = s

A fit is a batch of such problems over the same rows: classes, pairs of classes, folds, values of C.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from dsvm.arrays import Array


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

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, problems: slice) -> "Batch":
        tables = {field.name: getattr(self, field.name) for field in fields(self)}
        cut = {name: it[problems] for name, it in tables.items() if isinstance(it, np.ndarray)}
        return replace(self, **cut)  # type: ignore[arg-type]

    def table(self, problem: int) -> Array:
        """target, low and high of one problem: 3 x kinds."""
        return np.array([self.target[problem], self.low[problem], self.high[problem]], np.float64)

    @property
    def finds_epsilon(self) -> bool:
        return self.sided or self.budget is not None

    @property
    def hard(self) -> bool:
        return bool(np.isinf(self.high).any())
