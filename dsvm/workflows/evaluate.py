"""How well a model predicts labelled data, in one streamed pass."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.estimators.held_out import Decided
from dsvm.model.classes import codes_of
from dsvm.model.fitted import Model
from dsvm.model.labels import as_numbers, check_targets, unlabelled
from dsvm.runtime.source import Chunk
from dsvm.workflows.data import Data
from dsvm.workflows.metrics import CURVE_POINTS, Confusion, Targets, measured
from dsvm.workflows.predict import check_threshold, predictions_at

if TYPE_CHECKING:
    from distributed import Client

_POINT_BYTES = 1000  # of the budget for each point of a curve: merging makes several copies


def evaluate(
    model: Model, data: Data, threshold: float | None = None, client: "Client | None" = None
) -> dict[str, Any]:
    """Rows count by their weights. "unscored_rows" have no label, or the weight zero."""
    check_threshold(model, threshold)
    if model.parameters.task == "one-class":
        return _outliers(model, data, threshold, client)
    measure = partial(_measure, threshold, curve_points(model))
    rows, total = 0, None
    for count, sums in data.map(measure, model, client, labelled=True):
        rows, total = rows + count, sums if total is None else total.merge(sums)
    return summary(model, rows, total)


def curve_points(model: Model) -> int:
    return min(CURVE_POINTS, model.budget // _POINT_BYTES)


def summary(model: Model, rows: int, total: Any) -> dict[str, Any]:
    """The figures that follow from the sums over so many rows."""
    if total is None or not total.rows:
        raise InputError("No row has a label and a positive weight. Check the data and --target.")
    result = {"rows": rows, "unscored_rows": rows - total.rows, **total.metrics()}
    if model.targets:
        return {**result, **_by_target(total, model)}
    if model.classes is None:
        return result
    _check_known(total.counts, model.classes)
    return {**result, **_by_class(total, model.classes), **_best_thresholds(total)}


def _measure(threshold: float | None, points: int, model: Model, chunk: Chunk) -> tuple[int, Any]:
    rows = beside_truth(model, model.decide(chunk), chunk.y, chunk.weight)
    return len(rows.true), measured(model, rows, points, threshold or 0.0)


def beside_truth(model: Model, decisions: Array, y: Array | None, weight: Array | None) -> Decided:
    assert y is not None
    check_targets(y, model.targets)
    true = as_numbers(y) if model.classes is None else codes_of(y, model.classes)
    return Decided(decisions, true, (~unlabelled(y).T * (1.0 if weight is None else weight)).T)


def _check_known(counts: Array, classes: Array) -> None:
    if not counts[:-1].any():
        raise InputError(
            f"No label of the data is one of the model's classes, such as {classes.tolist()[0]!r}. "
            "Check --target, and that the labels are spelt as they were in training."
        )


def _best_thresholds(total: Confusion) -> dict[str, Any]:
    """Of two classes. A curve would take a label that is neither for the first."""
    if len(total.curves) > 1 or total.counts[-1].any():
        return {}
    return {"best_thresholds": total.curves[0].best_thresholds()}


def _by_target(total: Targets, model: Model) -> dict[str, Any]:
    each = [
        {"target": name, "rows": sums.rows, **sums.metrics()}
        for name, sums in zip(model.targets, total.each, strict=True)
    ]
    if model.classes is None:
        return {"per_target": each}
    _check_known(total.counts, model.classes)
    for figures, sums in zip(each, total.each, strict=True):
        tables = _by_class(sums, model.classes)
        figures |= {
            name: tables["per_class"][1][name] for name in ("precision", "recall", "support")
        }
        figures |= {"confusion_matrix": tables["confusion_matrix"], **_best_thresholds(sums)}
    unknown = total.counts[-1].sum()
    return {"classes": model.classes, "per_target": each, "unknown_labels": unknown}


def _by_class(total: Confusion, classes: Array) -> dict[str, Any]:
    counts = total.counts if (total.counts % 1).any() else total.counts.astype(np.int64)
    each = {**total.per_class(), "support": counts[:-1].sum(axis=1)}
    return {
        "classes": classes,
        "per_class": [
            {"class": label, **{name: values[code] for name, values in each.items()}}
            for code, label in enumerate(classes.tolist())
        ],
        "confusion_matrix": counts[:-1],
        "unknown_labels": counts[-1].sum(),
    }


def _outliers(
    model: Model, data: Data, threshold: float | None, client: "Client | None"
) -> dict[str, Any]:
    counts = sum(data.map(partial(_count_outliers, threshold), model, client), np.zeros(2, int))
    rows, outliers = counts.tolist()
    if not rows:
        raise InputError("The data has no rows. Check the input.")
    return {"rows": rows, "outliers": outliers, "outlier_share": outliers / rows}


def _count_outliers(threshold: float | None, model: Model, chunk: Chunk) -> Array:
    predicted = predictions_at(model, model.decide(chunk), threshold)
    return np.array([len(predicted), np.count_nonzero(predicted < 0)])
