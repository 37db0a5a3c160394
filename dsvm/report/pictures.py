"""Lays out the pictures of the held-out data, for a template to draw."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.display.charts import axis_width, round_numbers, scale
from dsvm.display.markup import brief
from dsvm.model.curves import Curve
from dsvm.model.fitted import Model
from dsvm.report.held_out import HeldOut
from dsvm.report.quality import weakest_first
from dsvm.report.words import class_names, number, problem_labels

RIGHT, TOP, BOTTOM = 322, 10, 240  # the plot's edges, in a picture of 340 x 280
_STEPS = 200  # along a curve
_NAMED = 4  # curves have a colour and a key: the weakest
_MOST_CURVES = 50
_MOST_SCATTERS = 12
_MOST_WEIGHTS = 15
_MOST_CLASSES = 30  # of a confusion matrix
_LONGEST_HEADING = 8  # characters; beyond that, the matrix's columns are numbered


@dataclass(frozen=True)
class Line:
    label: str  # empty for one without a key
    ink: str  # a class of the style sheet
    points: Sequence[Sequence[float]] | Array  # of x and y
    joined: bool = True
    dot: float = 0  # the radius


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    axes: tuple[str, str]
    lines: list[Line]
    x_ticks: dict[float, str]  # by their place in the picture
    y_ticks: dict[float, str]
    note: str
    left: float

    right, top, bottom = RIGHT, TOP, BOTTOM


@dataclass(frozen=True)
class Matrix:
    """True x predicted classes."""

    labels: list[str]
    numbered: bool
    counts: Array
    shares: Array  # of each true class's rows
    left_out: int  # classes


def matrix(model: Model, held: HeldOut) -> Matrix | None:
    """Of many classes, it has those that take part in the most mistakes."""
    if model.parameters.regresses or not held.sums:
        return None
    counts, names = held.sums.counts[:-1], class_names(model)
    totals = counts.sum(axis=1, keepdims=True)
    mistakes = totals[:, 0] + counts.sum(axis=0) - 2 * np.diag(counts)
    kept = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    labels, shown = [names[at] for at in kept], counts[np.ix_(kept, kept)]
    shares = shown / np.where(totals > 0, totals, 1)[kept]
    numbered = max(map(len, labels)) > _LONGEST_HEADING
    return Matrix(labels, numbered, shown, shares, len(names) - len(kept))


def largest_weights(model: Model) -> dict[str, list[tuple[str, float]]]:
    """Of a linear model's first problems: columns and their weights, by falling size."""
    if (normals := model.solution.normals) is None:
        return {}
    names, found = model.preparation.names, {}
    first = model.preparation.schema.index_base or 0
    for at, label in enumerate(problem_labels(model)[:_MOST_SCATTERS]):
        w = sparse.csr_array(normals[[at]] / model.divisors[at])
        largest = np.argsort(-np.abs(w.data), kind="stable")[:_MOST_WEIGHTS]
        pairs = zip(w.indices[largest].tolist(), w.data[largest].tolist(), strict=True)
        found[label] = [
            (names[it] if names else f"column {it + first}", size) for it, size in pairs
        ]
    return found


def plots(model: Model, held: HeldOut) -> list[Plot]:
    if held.dots is not None:
        return _scatters(model, held, held.dots)
    if not held.sums:
        return []
    return [
        *_rankings(model, held),
        *([] if held.bins is None else [_calibration(model, held.bins)]),
    ]


def roc(curve: Curve) -> Array:
    """Points x (false, true positive rate), as the threshold falls."""
    sides = (curve.negative, curve.positive)
    return np.column_stack([np.r_[0, np.cumsum(it[::-1])] / it.sum() for it in sides])


def precision_recall(curve: Curve) -> Array:
    """Points x (recall, precision), as the threshold falls."""
    found, false = (np.cumsum(it[::-1]) for it in (curve.positive, curve.negative))
    points = np.column_stack([found / found[-1], found / (found + false)])
    return np.vstack([[0, points[0, 1]], points])


def _thinned(points: Array) -> Array:
    """Evenly along its length, so that steep parts keep their shape."""
    along = np.r_[0, np.cumsum(np.abs(np.diff(points, axis=0)).sum(axis=1))]
    after = np.searchsorted(along, np.linspace(0, along[-1], _STEPS))
    return points[np.unique(np.r_[after, after - 1].clip(0, len(points) - 1))]


def _rankings(model: Model, held: HeldOut) -> list[Plot]:
    if model.targets:
        names, curves = [*model.targets], [it.curves[0] for it in held.sums.each]
    else:
        curves = held.sums.curves
        names = class_names(model)
        names = names if len(curves) > 1 else [names[model.positive_code]]
    both = [it for it in zip(names, curves, strict=True) if not math.isnan(it[1].roc_auc)]
    if not both:
        return []
    note = f"The {_NAMED} weakest of {len(both)} are named." * (len(both) > _NAMED)

    def lines(metric: str, points: Callable[[Curve], Array]) -> list[Line]:
        weakest = sorted(both, key=lambda it: getattr(it[1], metric))[:_MOST_CURVES]
        return [
            Line(
                f"{name}: {number(getattr(curve, metric))}" * (at < _NAMED),
                f"c{at}" if at < _NAMED else "rest",
                _thinned(points(curve)),
            )
            for at, (name, curve) in enumerate(weakest)
        ]

    chance = Line("trivial model", "guide", [(0, 0), (1, 1)])
    share = both[0][1].positive.sum() / (both[0][1].positive.sum() + both[0][1].negative.sum())
    level = [Line("trivial model", "guide", [(0, share), (1, share)])] * (len(both) == 1)
    rates = "false positive rate", "true positive rate"
    on_roc, on_precision = _thresholds(model, held)
    precise = [*on_precision, *lines("average_precision", precision_recall), *level]
    return [
        _plot("roc", "ROC", rates, [*on_roc, *lines("roc_auc", roc), chance], note),
        _plot("precision-recall", "Precision and recall", ("recall", "precision"), precise, note),
    ]


def _thresholds(model: Model, held: HeldOut) -> tuple[list[Line], list[Line]]:
    """Marks where the model cuts: for the ROC curves, and for those of precision and recall."""
    if model.thresholds is None:
        return [], []
    at, tables = model.positive_code, held.sums.each if model.targets else [held.sums]
    counts = np.array([it.counts for it in tables], float)  # true x predicted
    flagged, found = counts[:, :, at].sum(axis=1), counts[:, at, at]
    positives, rows = counts[:, at].sum(axis=1), counts.sum(axis=(1, 2))
    with np.errstate(invalid="ignore"):
        recall = found / positives
        marks = (
            np.c_[(flagged - found) / (rows - positives), recall],
            np.c_[recall, found / flagged],
        )
    on_roc, on_precision = (
        [Line("the model's threshold", "bad", it[np.isfinite(it).all(axis=1)], False, dot=4.5)]
        for it in marks
    )
    return on_roc, on_precision


def _calibration(model: Model, bins: Array) -> Plot:
    weight, expected, found = bins[:, bins[0] > 0]
    names = class_names(model)
    label = names[model.positive_code] if len(names) == 2 else "the likeliest class"
    lines = [
        Line(label, "c0", np.column_stack([expected / weight, found / weight]), dot=3),
        Line("calibrated", "guide", [(0, 0), (1, 1)]),
    ]
    return _plot("calibration", "Calibration", ("stated probability", "observed share"), lines)


def _scatters(model: Model, held: HeldOut, dots: Array) -> list[Plot]:
    """One for each target, the weakest first."""
    names = model.preparation.schema.targets or ("",)
    found = []
    for at in weakest_first(held)[:_MOST_SCATTERS]:
        points = dots[~np.isnan(dots[:, 0, at]), :, at]
        if not len(points):
            continue
        ticks = round_numbers([points.min(), points.max()], whole=False)
        lines = [
            Line("", "c0 cloud", points, joined=False, dot=2),
            Line("perfect", "guide", [(ticks[0],) * 2, (ticks[-1],) * 2]),
        ]
        title = "Predicted against true" + f": {names[at]}" * bool(names[at])
        note = f"{len(points):,} rows, drawn by chance." * (len(dots) < held.sums.rows)
        found.append(_plot(f"scatter-{at}", title, ("true", "predicted"), lines, note, ticks))
    return found


def _plot(
    name: str,
    title: str,
    axes: tuple[str, str],
    lines: list[Line],
    note: str = "",
    ticks: Sequence[float] = (0, 0.25, 0.5, 0.75, 1),
) -> Plot:
    left = 14 + axis_width([brief(tick, 6) for tick in ticks])  # beside the axis's name
    x, y = scale(ticks[0], ticks[-1], left, RIGHT), scale(ticks[0], ticks[-1], BOTTOM, TOP)
    placed = [replace(it, points=[(x(a), y(b)) for a, b in it.points]) for it in lines]
    marks = ({place(tick): brief(tick, 6) for tick in ticks} for place in (x, y))
    return Plot(name, title, axes, placed, next(marks), next(marks), note, left)
