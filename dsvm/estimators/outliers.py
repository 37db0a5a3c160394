"""OneClassSVM."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import OutlierMixin

from dsvm.arrays import Array
from dsvm.estimators.base import SupportVectorMachine
from dsvm.model import outputs


@dataclass(kw_only=True, eq=False, repr=False)
class OneClassSVM(OutlierMixin, SupportVectorMachine):
    """A boundary that leaves at most the share `nu` of the rows outside. Inliers are +1.

    It takes the parameters of `sklearn.svm.OneClassSVM`, and more: see docs/python.md.
    """

    _task = "one-class"

    nu: float = 0.5

    def decision_function(self, X: Any, *, feature_dim: str | None = None) -> Any:
        """Negative outside the boundary."""
        return self._map(outputs.scores, X, feature_dim)

    def score_samples(self, X: Any, *, feature_dim: str | None = None) -> Any:
        """The decision values without their intercept."""
        return self.decision_function(X, feature_dim=feature_dim) + self.offset_[0]

    def calibrate(
        self,
        X: Any,
        y: Any = None,
        threshold: str | None = None,
        *,
        outlier: Any = None,
        sample_weight: Any = None,
        feature_dim: str | None = None,
    ) -> Self:
        """A new estimator with a threshold for these labelled rows: see `SVC.calibrate`."""
        return self._calibrated(
            self._labelled(X, y, sample_weight, feature_dim), threshold, outlier
        )

    @property
    def offset_(self) -> Array:
        return -self.intercept_
