"""Sums over rows that merge in any order, and the metrics that follow from them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.model.classes import UNKNOWN
from dsvm.workflows.curves import Curve

CURVE_POINTS = 2**20  # over all classes: 24 MB
_FEWEST_POINTS = 1024  # of one class


@dataclass(frozen=True)
class Confusion:
    """Of a classifier. With two classes there is one curve, for the second."""

    rows: int
    counts: Array  # true x predicted classes, weighted; a last row for labels that are no class
    curves: tuple[Curve, ...]

    @classmethod
    def of(
        cls,
        classes: int,
        true: Array,
        predicted: Array,
        weight: Array,
        scores: Array | None,
        points: int = CURVE_POINTS,
    ) -> "Confusion":
        """`true` and `predicted` are codes. Without `scores` there are no curves."""
        cells = np.where(true == UNKNOWN, classes, true) * classes + predicted
        counts = np.bincount(cells, weight, (classes + 1) * classes).reshape(-1, classes)
        if scores is None:
            return cls(len(true), counts, ())
        columns = {1: scores} if scores.ndim == 1 else dict(enumerate(scores.T))
        most = max(_FEWEST_POINTS, points // len(columns))
        curves = (Curve.of(column, true == code, weight, most) for code, column in columns.items())
        return cls(len(true), counts, tuple(curves))

    def merge(self, other: "Confusion") -> "Confusion":
        curves = tuple(map(Curve.merge, self.curves, other.curves))
        return Confusion(self.rows + other.rows, self.counts + other.counts, curves)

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
            "accuracy": float(np.trace(self.counts) / self.counts.sum()),
            "balanced_accuracy": _mean(each["recall"]),
            "f1": _mean(each["f1"][1:] if len(each["f1"]) == 2 else each["f1"]),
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
            "rmse": math.sqrt(self.squared / self.weight),
            "mae": float(self.absolute / self.weight),
            "r2": float(1 - self.squared / self.spread) if self.spread else math.nan,
        }


def _mean(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan
