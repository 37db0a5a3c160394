"""Numbers, metrics and labels as people read them."""

import math

import numpy as np

from dsvm.columns.labels import label_text
from dsvm.model.anomalies import CLASSES
from dsvm.model.classes import problem_names
from dsvm.model.fitted import Model

METRICS = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}


def number(value: float, digits: int = 3) -> str:
    """118,204 and 0.0000312, not 1.18e+05 and 3.12e-05. A dash stands for NaN."""
    if not math.isfinite(value):
        return "\N{EN DASH}" if math.isnan(value) else f"{value}".replace("inf", "∞")
    if value and not 1e-6 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    places = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    text = f"{value + 0.0:,.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


def class_names(model: Model) -> list[str]:
    if model.parameters.task == "one-class":
        return [*CLASSES]
    return [] if model.classes is None else [label_text(it) for it in model.classes.tolist()]


def problem_labels(model: Model) -> list[str]:
    classes = class_names(model)
    if model.targets or model.classes is None:
        return [*model.preparation.schema.targets] or ["all rows"]
    if model.scheme == "binary":
        return [f"{classes[1]} vs {classes[0]}"]
    return [*problem_names(np.array(classes, object), model.parameters.multiclass)]
