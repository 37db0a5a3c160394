"""Probabilities and a threshold for a fitted model, from one pass over held-out rows."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.labels import label_text
from dsvm.errors import InputError
from dsvm.model.anomalies import counted, outlier_label
from dsvm.model.classes import UNKNOWN
from dsvm.model.curves import Curve, curve_points
from dsvm.model.fitted import Model
from dsvm.model.overlap import Overlap, hashes_of
from dsvm.source import Chunk
from dsvm.training.calibration import binned, sigmoids_of
from dsvm.training.held_out import Decided, beside_truth

_RULE = re.compile(
    r"f1|accuracy|balanced_accuracy|(?:precision|recall)=(1(?:\.0*)?|0?\.0*[1-9]\d*)"
)

# Applies a function to the model and each labelled chunk of the data, as `map_chunks` does.
Pass = Callable[[Callable[[Model, Chunk], Any], Model], Iterable[Any]]


@dataclass(frozen=True)
class _CalibrationSums:
    rows: int
    weights: Array  # of the rows of each [target and] class
    histogram: Any  # see `binned`
    curves: tuple[Curve, ...]

    def merge(self, other: "_CalibrationSums") -> "_CalibrationSums":
        curves = tuple(map(Curve.merge, self.curves, other.curves))
        histogram = self.histogram + other.histogram
        return _CalibrationSums(
            self.rows + other.rows, self.weights + other.weights, histogram, curves
        )


def recalibrate(
    model: Model, data: Pass, rule: str | None, outlier: Any, warn: Callable[[str], object]
) -> Model:
    """A one-class model gets only the threshold; `outlier` may name its outliers' label."""
    _check(model, rule, outlier)
    if model.classes is None:
        outlier = outlier_label([*data(counted, replace(model, vectors=None))], outlier)
    total, overlap = None, Overlap.of(model)
    points = curve_points(model.budget) // model.problems * (rule is not None)
    for sums, hashes in data(partial(_measure, points, outlier), model):
        total = sums if total is None else total.merge(sums)
        overlap.add(hashes)
    if total is None or not total.weights.all():
        raise InputError(f"{_lacking(model, total)} Give labelled rows of every class.")
    if overlap.shared:
        warn(
            f"{overlap.shared:,} support vectors are among these rows, so they overlap the "
            "training data, and the probabilities will be too sure. Calibrate on other rows."
        )
    sign = -1 if model.classes is None else 1
    thresholds = None if rule is None else sign * np.array([it.cut(rule) for it in total.curves])
    if model.classes is None:
        return replace(model, thresholds=thresholds)
    sigmoids = sigmoids_of(total.histogram * total.rows / total.weights.sum(axis=-1).max())
    parameters = replace(model.parameters, probability=True)
    return replace(model, parameters=parameters, sigmoids=sigmoids, thresholds=thresholds)


def _check(model: Model, rule: Any, outlier: Any) -> None:
    if model.parameters.regresses:
        raise InputError("A regression has no probabilities or threshold. Use it as it is.")
    if rule is None and model.classes is None:
        raise InputError("A one-class model has no probabilities. Ask for a threshold, such as f1.")
    if outlier is not None and model.classes is not None:
        raise InputError("The outliers' label is for a one-class model. Leave it out.")
    if rule is not None:
        model.require_two_sides("A threshold")
        if not (isinstance(rule, str) and _RULE.fullmatch(rule)):
            raise InputError(
                "The threshold is chosen by f1, accuracy, balanced_accuracy, precision=P or "
                f"recall=R, with a share above 0 and up to 1; not by {rule!r}."
            )


def _measure(
    points: int, outlier: str | None, model: Model, chunk: Chunk
) -> tuple[_CalibrationSums, Array]:
    decisions, true, weight = beside_truth(
        model, model.decide(chunk), chunk.y, chunk.weight, outlier
    )
    if (strays := (true == UNKNOWN) & (weight > 0)).any():
        label = np.asarray(chunk.y)[strays].tolist()[0]
        raise InputError(f"The label {label!r} is none of the model's classes. Leave its rows out.")
    rows = Decided(decisions, true.clip(0), weight)
    lines = [*zip(*(it.reshape(len(it), -1).T for it in (rows.true, weight)), strict=True)]
    classes = 2 if model.classes is None else len(model.classes)
    scores = decisions.T if outlier is None else -decisions.T
    curves = tuple(
        Curve.of(f[w > 0], y[w > 0] == 1, w[w > 0], points)
        for f, (y, w) in zip(scores, lines * bool(points), strict=False)
    )
    sums = _CalibrationSums(
        int(np.count_nonzero(weight.reshape(len(weight), -1).any(axis=1))),
        np.array([np.bincount(y, w, classes) for y, w in lines]),
        0 if model.classes is None else binned(model, rows),
        curves,
    )
    return sums, hashes_of(model, chunk)


def _lacking(model: Model, total: _CalibrationSums | None) -> str:
    if total is None or model.classes is None:
        return "The data lacks rows of one kind, or has none."
    target, code = np.argwhere(total.weights == 0)[0]
    where = f' for "{model.targets[target]}"' if model.targets else ""
    return f'No row has the label "{label_text(model.classes.tolist()[code])}"{where}.'
