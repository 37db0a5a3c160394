"""SVC and NuSVC."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.estimators.base import SupportVectorMachine, read_only
from dsvm.model import outputs
from dsvm.model.fitted import Model


def _gives_probabilities(estimator: "Classifier") -> bool:
    if not estimator.probability:
        raise AttributeError("Probabilities need probability=True, at the time of the fit.")
    if "model_" in vars(estimator) and estimator.model_.lacks_calibration:
        raise AttributeError(
            "The fit reached max_time before its probabilities were calibrated. Fit again with "
            "more time, or go on from a checkpoint."
        )
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, SupportVectorMachine):
    multiclass: str = "ovr"
    class_weight: Mapping[Any, float] | str | None = None
    probability: bool = False
    random_state: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False

    def predict(self, X: Any, *, feature_dim: str | None = None) -> Any:
        """The label of each row or pixel. It is lazy for Dask input."""
        return self._map(self._predictions(), X, feature_dim)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, feature_dim: str | None = None
    ) -> float:
        """The accuracy, on any data that `fit` takes. A row is right if all its labels are."""
        return self._score(_accuracy, self._predictions(), X, y, sample_weight, feature_dim)

    def calibrate(
        self,
        X: Any,
        y: Any = None,
        threshold: str | None = None,
        *,
        positive: Any = None,
        sample_weight: Any = None,
        feature_dim: str | None = None,
    ) -> Self:
        """A new estimator whose probabilities fit these rows, which it was not trained on.

        `threshold` is "f1", "balanced_accuracy", "accuracy", "precision=P" or "recall=R". It is
        chosen for the class `positive`, or else for `positive_`.
        """
        source = self._labelled(X, y, sample_weight, feature_dim)
        twin = self._calibrated(source, threshold, positive=positive)
        twin.probability = True
        return twin

    def _predictions(self) -> Callable[[Model, Array], Array]:
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError(
                "break_ties must be False when decision_function_shape is 'ovo': ties are broken "
                "by the values of shape 'ovr'."
            )
        return partial(outputs.predictions, break_ties=bool(self.break_ties))

    def decision_function(self, X: Any, *, feature_dim: str | None = None) -> Any:
        """One value a row for two classes, positive for the second; else one a class or pair."""
        scheme = self._fitted().scheme
        if self.decision_function_shape == "ovr" or scheme == "binary" or self.model_.targets:
            return self._map(outputs.scores, X, feature_dim)
        if scheme == "ovr":
            raise InputError(
                "decision_function_shape='ovo' needs a model for each pair of classes. "
                "Fit again with multiclass='ovo'."
            )
        return self._map(outputs.pairwise, X, feature_dim)

    def claims(self, X: Any, *, feature_dim: str | None = None) -> Any:
        """Rows x classes: which classes claim each row. It may be none, one or several."""
        return self._map(outputs.claims, X, feature_dim)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any, *, feature_dim: str | None = None) -> Any:
        """Rows x classes. Near a boundary, the largest need not be the class of `predict`."""
        if self._fitted().sigmoids is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False. Fit again."
            )
        return self._map(outputs.probabilities, X, feature_dim)

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any, *, feature_dim: str | None = None) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, feature_dim=feature_dim))

    @property
    def classes_(self) -> Array:
        """With several labels, their column numbers, as in `OneVsRestClassifier`."""
        model = self._fitted()
        return read_only(np.arange(model.problems) if model.targets else model.classes)

    @property
    def positive_(self) -> Any:
        if (label := self._fitted().positive_label) is None:
            raise AttributeError("Only a model of two classes has a positive one.")
        return label

    @property
    def class_weight_(self) -> Array:
        return read_only(self._fitted().class_weight)

    @property
    def estimators_(self) -> list[Self]:
        """Each problem as a two-class estimator, whose class 1 is the problem's positive side."""
        model = self._fitted()
        if model.scheme == "binary":
            return [self]
        if model.targets:
            return self._of_each_target()
        binary = replace(
            model,
            parameters=replace(model.parameters, class_weight=None),
            classes=np.arange(2),
            class_weight=np.ones(2),
        )
        return [
            self.from_model(binary.only([problem]), client=self.client, memory=self.memory)
            for problem in range(model.problems)
        ]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _to_save(self) -> Model:
        """These two may be changed after the fit."""
        model = self._fitted()
        shape, break_ties = self.decision_function_shape, self.break_ties
        parameters = replace(model.parameters, decision_function_shape=shape, break_ties=break_ties)
        return replace(model, parameters=parameters)


def _accuracy(true: Array, predicted: Array, known: Array, weight: Array) -> float:
    rows = known.any(axis=1)
    if true.shape[1] == 1:  # it refuses labels of another type than the classes
        labels = true[rows, 0]
        labels = np.array(labels.tolist()) if labels.dtype == object else labels
        return accuracy_score(labels, predicted[rows, 0].tolist(), sample_weight=weight[rows])
    right = (np.where(known, true, predicted) == predicted).all(axis=1)
    return float(np.average(right[rows], weights=weight[rows]))


@dataclass(kw_only=True, eq=False, repr=False)
class SVC(Classifier):
    """Support vector classification. `C=inf` asks for a hard margin.

    It takes the parameters of `sklearn.svm.SVC`, and more: see docs/python.md. With more than two
    classes it trains each against the rest, unless `multiclass="ovo"`.
    """

    _task = "classify"

    C: float = 1.0


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVC(Classifier):
    """Classification in which at most the share `nu` of the rows lies beyond the margin.

    It takes the parameters of `sklearn.svm.NuSVC`, and more: see docs/python.md. With more than two
    classes it trains each against the rest, unless `multiclass="ovo"`.
    """

    _task = "nu-classify"

    nu: float = 0.5
