"""SVR and NuSVR."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from dsvm.arrays import Array
from dsvm.estimators.base import SupportVectorMachine, one_or_each
from dsvm.model import outputs


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(RegressorMixin, SupportVectorMachine):
    scale_target: bool = False

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, feature_dim: str | None = None
    ) -> float:
        """R^2, on any data that `fit` takes. With several targets, its mean."""
        return self._score(_r2, outputs.predictions, X, y, sample_weight, feature_dim)

    @property
    def estimators_(self) -> list[Self]:
        """The model of each target."""
        return self._of_each_target() if self._fitted().targets else [self]


def _r2(true: Array, predicted: Array, known: Array, weight: Array) -> float:
    each = zip(true.T, predicted.T, known.T, strict=True)
    return float(np.mean([r2_score(y[at], f[at], sample_weight=weight[at]) for y, f, at in each]))


@dataclass(kw_only=True, eq=False, repr=False)
class SVR(Regressor):
    """Regression that ignores errors up to `epsilon`.

    It takes the parameters of `sklearn.svm.SVR`, and more: see docs/python.md.
    """

    _task = "regress"

    C: float = 1.0
    epsilon: float = 0.1


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVR(Regressor):
    """Regression with the narrowest tube that leaves at most the share `nu` of the rows outside.

    It takes the parameters of `sklearn.svm.NuSVR`, and more: see docs/python.md.
    """

    _task = "nu-regress"

    C: float = 1.0
    nu: float = 0.5

    @property
    def epsilon_(self) -> float | Array:
        """The half-width of the tube that was found."""
        return one_or_each(self._fitted().solution.epsilon / self.model_.divisors)
