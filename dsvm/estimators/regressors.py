"""SVR and NuSVR."""

from dataclasses import dataclass
from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from dsvm.estimators.base import SupportVectorMachine
from dsvm.model import outputs


class Regressor(RegressorMixin, SupportVectorMachine):
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R^2, on any data that `fit` takes."""
        return self._score(r2_score, outputs.predictions, X, y, sample_weight)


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
    def epsilon_(self) -> float:
        """The half-width of the tube that was found."""
        return float(self._fitted().solution.epsilon[0])
