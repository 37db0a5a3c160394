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
from dsvm.model.anomalies import CLASSES, counted, outlier_label
from dsvm.model.classes import UNKNOWN, codes_of, place_of_positive, positive_of
from dsvm.model.curves import Curve, curve_points
from dsvm.model.fitted import Model
from dsvm.model.histograms import Histograms
from dsvm.model.overlap import Overlap, Witnesses, hashes_of
from dsvm.model.validation import Recalibration
from dsvm.source import Chunk
from dsvm.training.calibration import binned
from dsvm.training.held_out import Decided, beside_truth

_RULE = re.compile(
    r"f1|accuracy|balanced_accuracy|(?:precision|recall)=(1(?:\.0*)?|0?\.0*[1-9]\d*)"
)

_FEWEST_ROWS, _FEWEST_FOR_A_CUT = 5, 10  # of each class

# Applies a function to the model and each labelled chunk of the data, as `map_chunks` does.
Pass = Callable[[Callable[[Model, Chunk], Any], Model], Iterable[Any]]


@dataclass(frozen=True)
class _CalibrationSums:
    rows: int
    counts: Array  # of the rows of each [target and] class
    weights: Array
    histograms: Histograms | None
    curves: tuple[Curve, ...]

    def merge(self, other: "_CalibrationSums") -> "_CalibrationSums":
        curves = tuple(map(Curve.merge, self.curves, other.curves))
        both = self.histograms and other.histograms and self.histograms.merge(other.histograms)
        sums = self.counts + other.counts, self.weights + other.weights
        return _CalibrationSums(self.rows + other.rows, *sums, both, curves)


def with_positive(model: Model, label: Any, data: Pass) -> Model:
    """With the positive class that was named, or else its own.

    A model of an earlier dsvm keeps none, so the rarer class is then found in a pass over `data`.
    """
    if label is not None:
        return replace(model, positive=place_of_positive(model.classes, label))
    if model.positive is not None or model.classes is None or len(model.classes) != 2:
        return model
    if (positive := positive_of(model.classes)) is None:
        counts = sum(data(_class_counts, replace(model, vectors=None)), np.zeros(2))
        positive = positive_of(model.classes, counts)
    return replace(model, positive=positive)


def _class_counts(model: Model, chunk: Chunk) -> Array:
    assert chunk.y is not None
    assert model.classes is not None
    return np.bincount(codes_of(chunk.y, model.classes).ravel() - UNKNOWN, minlength=3)[1:]


def recalibrate(
    model: Model, data: Pass, rule: str | None, outlier: Any, warn: Callable[[str], object]
) -> Model:
    """A one-class model gets only the threshold; `outlier` may name its outliers' label."""
    _check(model, rule, outlier)
    if model.classes is None:
        outlier = outlier_label([*data(counted, replace(model, vectors=None))], outlier)
    total, overlap, drawn = None, Overlap.of(model), Witnesses()
    points = curve_points(model.budget) // model.problems * (rule is not None)
    for sums, hashes in data(partial(_measure, points, outlier), model):
        total = sums if total is None else total.merge(sums)
        overlap.add(hashes)
        drawn.add(hashes)
    least = _FEWEST_ROWS if rule is None else _FEWEST_FOR_A_CUT
    if total is None or total.counts.min() < least:
        raise InputError(
            f"{_lacking(model, total)} Give at least {least} labelled rows of every class, or "
            f"chance decides the {'probabilities' if rule is None else 'threshold'}."
        )
    if overlap.shared:
        warn(
            f"{overlap.shared:,} support vectors are among these rows, so they overlap the "
            "training data, and the probabilities will be too sure. Calibrate on other rows."
        )
    kept = Recalibration(rule, drawn.rows.tolist(), drawn.hashes.tolist())
    model, sign = replace(model, recalibration=kept), model.positive_sign
    thresholds = None if rule is None else sign * np.array([it.cut(rule) for it in total.curves])
    if total.histograms is None:
        return replace(model, thresholds=thresholds)
    sigmoids = total.histograms.sigmoids(total.rows / total.weights.sum(axis=-1).max())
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
    scores = model.positive_sign * decisions.T
    curves = tuple(
        Curve.of(f[w > 0], y[w > 0] == model.positive_code, w[w > 0], points)
        for f, (y, w) in zip(scores, lines * bool(points), strict=False)
    )
    sums = _CalibrationSums(
        int(np.count_nonzero(weight.reshape(len(weight), -1).any(axis=1))),
        np.array([np.bincount(y[w > 0], minlength=classes) for y, w in lines]),
        np.array([np.bincount(y, w, classes) for y, w in lines]),
        None if model.classes is None else binned(model, rows),
        curves,
    )
    return sums, hashes_of(model, chunk)


def _lacking(model: Model, total: _CalibrationSums | None) -> str:
    if total is None:
        return "The data has no rows."
    target, code = np.unravel_index(total.counts.argmin(), total.counts.shape)
    count = int(total.counts.min())
    rows = {0: "No row has", 1: "Only 1 row has"}.get(count, f"Only {count} rows have")
    if model.classes is None:
        return f"{rows} the label of an {CLASSES[code]}."
    where = f' for "{model.targets[target]}"' if model.targets else ""
    return f'{rows} the label "{label_text(model.classes.tolist()[code])}"{where}.'
