"""Sums over rows that merge in any order, and the metrics that follow from them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.model import outputs
from dsvm.model.classes import UNKNOWN, codes_of
from dsvm.model.curves import CURVE_POINTS, Curve
from dsvm.model.fitted import Model
from dsvm.training.held_out import Decided

_FEWEST_POINTS = 1024  # of one class
ERRORS = ("rmse", "mae")  # the metrics of which less is better
ONE_SIDED = ("f1", "average_precision")  # they depend on which class is the positive one


@dataclass(frozen=True)
class Confusion:
    """Of a classifier. With two classes there is one curve, for the positive one."""

    rows: int
    counts: Array  # true x predicted classes, weighted; a last row for labels that are no class
    curves: tuple[Curve, ...]
    positive: int = 1

    @classmethod
    def of(
        cls,
        classes: int,
        true: Array,
        predicted: Array,
        weight: Array,
        scores: Array | None,
        points: int = CURVE_POINTS,
        positive: int = 1,
    ) -> "Confusion":
        """`true` and `predicted` are codes. Without `scores` there are no curves."""
        cells = np.where(true == UNKNOWN, classes, true) * classes + predicted
        counts = np.bincount(cells, weight, (classes + 1) * classes).reshape(-1, classes)
        if scores is None:
            return cls(len(true), counts, (), positive)
        columns = {positive: scores} if scores.ndim == 1 else dict(enumerate(scores.T))
        most = max(_FEWEST_POINTS, points // len(columns))
        curves = (Curve.of(column, true == code, weight, most) for code, column in columns.items())
        return cls(len(true), counts, tuple(curves), positive)

    def merge(self, other: "Confusion") -> "Confusion":
        curves = tuple(map(Curve.merge, self.curves, other.curves))
        return Confusion(self.rows + other.rows, self.counts + other.counts, curves, self.positive)

    def per_class(self) -> dict[str, Array]:
        """NaN where a figure is undefined, as is the precision of a class never predicted."""
        right = np.diag(self.counts)
        true, predicted = self.counts[:-1].sum(axis=1), self.counts.sum(axis=0)
        with np.errstate(invalid="ignore"):
            return {
                "precision": right / predicted,
                "recall": right / true,
                "f1": 2 * right / (true + predicted),
                "support": true,
            }

    def metrics(self) -> dict[str, Any]:
        """With more than two classes, all but accuracy are plain means over the classes."""
        each = self.per_class()
        return {
            "accuracy": _share(np.trace(self.counts), self.counts.sum()),
            "balanced_accuracy": _mean(each["recall"]),
            "f1": _mean(each["f1"][[self.positive]] if len(each["f1"]) == 2 else each["f1"]),
            **{
                name: _mean(np.array([getattr(curve, name) for curve in self.curves]))
                for name in ("roc_auc", "roc_auc_error", "average_precision")
            },
        }


@dataclass(frozen=True)
class Errors:
    """Of a regression. All sums are weighted."""

    rows: int
    weight: float
    absolute: float
    squared: float
    mean: float  # of the targets
    spread: float  # sum((target - mean)^2)

    @classmethod
    def of(cls, true: Array, predicted: Array, weight: Array) -> "Errors":
        total, error = float(weight.sum()), np.abs(true - predicted)
        mean = weight @ true / total if total else 0.0
        spread = float(weight @ (true - mean) ** 2)
        return cls(len(true), total, weight @ error, weight @ error**2, mean, spread)

    def merge(self, other: "Errors") -> "Errors":
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        return Errors(
            self.rows + other.rows,
            weight,
            self.absolute + other.absolute,
            self.squared + other.squared,
            self.mean + step * share,
            self.spread + other.spread + step**2 * self.weight * share,
        )

    def metrics(self) -> dict[str, Any]:
        return {
            "rmse": math.sqrt(_share(self.squared, self.weight)),
            "mae": _share(self.absolute, self.weight),
            "r2": float(1 - self.squared / self.spread) if self.spread else math.nan,
        }


@dataclass(frozen=True)
class Targets:
    """Of several targets. The weights are of the rows with any label, and with none wrong."""

    rows: int
    each: tuple[Any, ...]  # all `Confusion`, or all `Errors`
    weight: float = 0.0
    right: float = 0.0

    def merge(self, other: "Targets") -> "Targets":
        each = tuple(map(merged, self.each, other.each))
        return Targets(
            self.rows + other.rows, each, self.weight + other.weight, self.right + other.right
        )

    @property
    def counts(self) -> Array:
        """The confusion matrix of all labels together."""
        return np.sum([sums.counts for sums in self.each], axis=0)

    def metrics(self) -> dict[str, Any]:
        """Plain means over the targets for which they are defined."""
        each = [sums.metrics() for sums in self.each]
        means = {name: _mean(np.array([it[name] for it in each])) for name in each[0]}
        if isinstance(self.each[0], Errors):
            return means
        pooled = Confusion(self.rows, self.counts, (), self.each[0].positive).metrics()
        return {
            **means,
            "micro_f1": pooled["f1"],
            "subset_accuracy": _share(self.right, self.weight),
        }


def measured(model: Model, rows: Decided, points: int = 0) -> Any:
    """The sums that suit the model, over the rows with a weight. `points` are for all curves."""
    decisions, true, weight = rows
    threshold = np.zeros(model.problems) if model.thresholds is None else model.thresholds
    sign, positive = model.positive_sign, model.positive_code
    if not model.targets:
        decisions, true, weight = (it[weight > 0] for it in rows)
        if model.parameters.regresses:
            return Errors.of(true, decisions[:, 0], weight)
        if model.classes is None:  # an outlier has the code 1
            below = decisions[:, 0] < threshold[0]
            return Confusion.of(
                2, true, below, weight, -decisions[:, 0] if points else None, points
            )
        predicted = codes_of(outputs.predictions(model, decisions), model.classes)
        scores = sign * outputs.scores(model, decisions) if points else None
        return Confusion.of(len(model.classes), true, predicted, weight, scores, points, positive)
    each: list[Any] = []
    for *columns, cut in zip(decisions.T, true.T, weight.T, threshold, strict=True):
        f, y, w = (it[columns[2] > 0] for it in columns)
        if model.classes is None:
            each.append(Errors.of(y, f, w))
        else:
            share = points // model.problems
            each.append(
                Confusion.of(2, y, f > cut, w, sign * f if points else None, share, positive)
            )
    right = ((true == (decisions > threshold)) | (weight == 0)).all(axis=1)
    weight = weight.max(axis=1)
    return Targets(int(np.count_nonzero(weight)), tuple(each), weight.sum(), weight @ right)


def merged(some: Any, others: Any) -> Any:
    return some.merge(others)


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def _mean(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan


def trivial_scores(sums: Any) -> dict[str, float]:
    """Of the model that gives every row the same answer, on the rows of these sums.

    A regression answers the mean, whose MAE they cannot tell.
    """
    if isinstance(sums, Targets):
        return _means([trivial_scores(each) for each in sums.each])
    if isinstance(sums, Errors):
        rmse = math.sqrt(sums.spread / sums.weight) if sums.weight else math.nan
        return {"rmse": rmse, "r2": 0.0}
    assert isinstance(sums, Confusion)
    return of_classes(sums.counts[:-1].sum(axis=1), sums.positive, sums.counts[-1].sum())


def of_classes(weights: Array, positive: int, unknown: float = 0.0) -> dict[str, float]:
    """For each metric, that of the class that suits it best. `weights` are [targets x] classes."""
    if weights.ndim > 1:
        return _means([of_classes(each, positive) for each in weights])
    if not weights.any():
        return {}
    shares, present = weights / (weights.sum() + unknown), np.count_nonzero(weights)
    f1, binary = 2 * shares / (1 + shares), len(shares) == 2
    return {
        "accuracy": float(shares.max()),
        "balanced_accuracy": 1 / present,
        "f1": float(f1[positive] if binary else f1.max() / present),
        "roc_auc": 0.5,
        "average_precision": float(shares[positive] if binary else shares.sum() / present),
    }


def _means(each: list[dict[str, float]]) -> dict[str, float]:
    known = [it for it in each if it and not any(map(math.isnan, it.values()))]
    return {name: float(np.mean([it[name] for it in known])) for name in next(iter(known), ())}
