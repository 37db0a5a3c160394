"""How well a model predicts labelled data, in one streamed pass."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.estimators.labeller import targets_of, unlabelled
from dsvm.model import outputs
from dsvm.model.classes import codes_of
from dsvm.model.fitted import Model
from dsvm.runtime.source import Chunk
from dsvm.workflows.data import Data
from dsvm.workflows.metrics import CURVE_POINTS, Confusion, Errors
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
    measure = partial(_measure, threshold, min(CURVE_POINTS, model.budget // _POINT_BYTES))
    rows, total = 0, None
    for count, sums in data.map(measure, model, client, labelled=True):
        rows, total = rows + count, sums if total is None else total.merge(sums)
    if total is None or not total.rows:
        raise InputError("No row has a label and a positive weight. Check the data and --target.")
    result = {"rows": rows, "unscored_rows": rows - total.rows, **total.metrics()}
    return result if model.classes is None else {**result, **_by_class(total, model.classes)}


def _measure(threshold: float | None, points: int, model: Model, chunk: Chunk) -> tuple[int, Any]:
    decisions = model.decide(chunk)
    y = targets_of(chunk) if model.classes is None else chunk.y
    assert y is not None
    weight = np.ones(len(y)) if chunk.weight is None else chunk.weight
    used = ~unlabelled(y) & (weight > 0)
    y, weight, decisions = y[used], weight[used], decisions[used]
    if model.classes is None:
        return len(used), Errors.of(y, decisions[:, 0], weight)
    true, predicted = (
        codes_of(it, model.classes) for it in (y, predictions_at(model, decisions, threshold))
    )
    scores = outputs.scores(model, decisions)
    return len(used), Confusion.of(len(model.classes), true, predicted, weight, scores, points)


def _by_class(total: Confusion, classes: Array) -> dict[str, Any]:
    counts = total.counts if (total.counts % 1).any() else total.counts.astype(np.int64)
    if not counts[:-1].any():
        raise InputError(
            f"No label of the data is one of the model's classes, such as {classes.tolist()[0]!r}. "
            "Check --target, and that the labels are spelt as they were in training."
        )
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
