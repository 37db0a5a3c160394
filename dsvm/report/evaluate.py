"""How well a model predicts labelled data, in one streamed pass."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.ingestion.data import Data
from dsvm.model import anomalies, outputs
from dsvm.model.curves import curve_points
from dsvm.model.fitted import Model
from dsvm.report.facts import one_or_each
from dsvm.report.metrics import Confusion, Targets, measured
from dsvm.source import Chunk
from dsvm.training.held_out import beside_truth
from dsvm.training.recalibration import with_positive

if TYPE_CHECKING:
    from distributed import Client


def evaluate(
    model: Model,
    data: Data,
    client: "Client | None" = None,
    outlier: Any = None,
) -> dict[str, Any]:
    """Rows count by their weights. "unscored_rows" have no label, or the weight zero."""
    data, outlier = labelled_for(model, data, outlier, client)
    if model.parameters.task == "one-class" and outlier is None:
        return outliers_in(model, data, client)
    measure = partial(_measure, curve_points(model.budget), outlier)
    rows, total = 0, None
    for count, sums in data.map(measure, model, client, labelled=True):
        rows, total = rows + count, sums if total is None else total.merge(sums)
    return summary(model, rows, total, outlier)


def positive_in(model: Model, data: Data, label: Any, client: "Client | None") -> Model:
    one_pass = partial(data.read_by(model, True).map, client=client, labelled=True, warn=False)
    return with_positive(model, label, one_pass)


def labelled_for(
    model: Model, data: Data, outlier: Any, client: "Client | None"
) -> tuple[Data, str | None]:
    """The data with the model's labels. For one class also the outliers' label, if there is one.

    A store's own labels may be of something else, and count only if they mark outliers clearly.
    """
    if model.parameters.task != "one-class":
        if outlier is not None:
            raise InputError("--outlier names a label for a one-class model. Leave it out.")
        return data.read_by(model, labelled=True), None
    data = data.read_by(model, labelled=outlier is not None)
    asked = outlier is not None or data.roles.target or data.labels or data.y_name
    if not (asked or (data.store and data.store.has_labels and len(data.store.schema.targets) < 2)):
        return data, None
    reader = replace(model, vectors=None)
    counts = [*data.map(anomalies.counted, reader, client, labelled=True, warn=False)]
    try:
        return data, anomalies.outlier_label(counts, outlier)
    except InputError:
        if asked:
            raise
        return data, None


def summary(model: Model, rows: int, total: Any, outlier: str | None = None) -> dict[str, Any]:
    """The figures that follow from the sums over so many rows."""
    if total is None or not total.rows:
        raise InputError("No row has a label and a positive weight. Check the data and --target.")
    result = {"rows": rows, "unscored_rows": rows - total.rows, **total.metrics()}
    if model.thresholds is not None:
        result["threshold"] = one_or_each(model.thresholds)
    if model.positive_label is not None:
        result = {"positive": model.positive_label, **result}
    if model.targets:
        return {**result, **_by_target(total, model)}
    if outlier is not None:
        return {**result, **_of_outliers(total, outlier), **_best_thresholds(total, model)}
    if model.classes is None:
        return result
    _check_known(total.counts, model.classes)
    return {**result, **_by_class(total, model.classes), **_best_thresholds(total, model)}


def _measure(points: int, outlier: str | None, model: Model, chunk: Chunk) -> tuple[int, Any]:
    rows = beside_truth(model, model.decide(chunk), chunk.y, chunk.weight, outlier)
    return len(rows.true), measured(model, rows, points)


def _check_known(counts: Array, classes: Array) -> None:
    if not counts[:-1].any():
        raise InputError(
            f"No label of the data is one of the model's classes, such as {classes.tolist()[0]!r}. "
            "Check --target, and that the labels are spelt as they were in training."
        )


def _best_thresholds(total: Confusion, model: Model) -> dict[str, Any]:
    """Of two classes. A curve would take a label that is neither for the negative one."""
    if len(total.curves) > 1 or total.counts[-1].any():
        return {}
    best = total.curves[0].best_thresholds().items()
    signed = {name: it | {"threshold": model.positive_sign * it["threshold"]} for name, it in best}
    return {"best_thresholds": signed}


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
            name: tables["per_class"][sums.positive][name]
            for name in ("precision", "recall", "support")
        }
        figures |= {"confusion_matrix": tables["confusion_matrix"], **_best_thresholds(sums, model)}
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


def _of_outliers(total: Confusion, label: str) -> dict[str, Any]:
    figures = _by_class(total, anomalies.CLASSES)
    flagged = figures["confusion_matrix"][:, 1].sum()
    return {
        "outliers": flagged,
        "outlier_share": flagged / total.counts.sum(),
        "outlier_label": label,
        **figures,
    }


def outliers_in(model: Model, data: Data, client: "Client | None") -> dict[str, Any]:
    """A one-class model's figures on rows without labels."""
    counts = sum(data.map(_count_outliers, model, client), np.zeros(2, int))
    rows, outliers = counts.tolist()
    if not rows:
        raise InputError("The data has no rows. Check the input.")
    return {"rows": rows, "outliers": outliers, "outlier_share": outliers / rows}


def _count_outliers(model: Model, chunk: Chunk) -> Array:
    predicted = outputs.predictions(model, model.decide(chunk))
    return np.array([len(predicted), np.count_nonzero(predicted < 0)])
