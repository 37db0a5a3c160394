"""SVR and NuSVR."""

from dataclasses import dataclass

from sklearn.base import RegressorMixin

from dsvm.estimators.base import SupportVectorMachine


@dataclass(kw_only=True, eq=False, repr=False)
class SVR(RegressorMixin, SupportVectorMachine):
    """Regression that ignores errors up to `epsilon`.

    It takes the parameters of `sklearn.svm.SVR`, and more: see docs/python.md.
    """

    _task = "regress"

    C: float = 1.0
    epsilon: float = 0.1


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVR(RegressorMixin, SupportVectorMachine):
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
