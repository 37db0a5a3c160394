"""Gathers what the page shows, quality first, and fills the templates."""

from collections.abc import Mapping
from typing import Any

from jinja2 import PackageLoader

from dsvm.columns.labels import label_text
from dsvm.display.charts import Chart, convergence
from dsvm.display.markup import environment
from dsvm.errors import InputError
from dsvm.model.fitted import Model
from dsvm.model.parameters import parameters_in_use
from dsvm.report import pictures, quality
from dsvm.report.held_out import HeldOut
from dsvm.report.signs import signs
from dsvm.report.words import METRICS, class_names, number, problem_labels
from dsvm.report.zones import zones


def check_reportable(model: Model) -> None:
    if model.compression:
        raise InputError(
            "The model is compressed: it is an approximation, and has no fit to report on. "
            "Report on the exact model; `dsvm inspect` shows what this one loses, and "
            "`dsvm evaluate` scores it."
        )


def is_report(_: object, head: bytes) -> bool:
    return b": dsvm report</title>" in head


def report(model: Model, title: str, held: HeldOut | None = None) -> str:
    check_reportable(model)
    templates = environment(PackageLoader(__package__))
    return templates.get_template("report.html").render(
        title=title,
        model=model,
        held=held,
        number=number,
        metric_names=METRICS,
        classes=class_names(model),
        verdict=quality.verdict(model, held),
        cut=quality.cut(model),
        scored=held and quality.scored(model, held),
        figures=quality.figures(model, held),
        weakest=held and quality.weakest_first(held),
        signs=signs(model, held),
        plots=pictures.plots(model, held) if held else [],
        matrix=held and pictures.matrix(model, held),
        charts=_charts(model),
        weights=pictures.largest_weights(model),
        zones=zones(model),
        names=problem_labels(model),
        parameters=_parameters(model),
    )


def _charts(model: Model) -> list[Chart]:
    """Those with a curve to show: more than one round, and not zeros alone."""
    return [
        chart
        for chart in convergence(model.solution.history, model.tol)
        if any(len(line) > 1 and any(it.value for it in line) for line in chart.curves.values())
    ]


def _parameters(model: Model) -> dict[str, str]:
    """Those that bear on this model."""
    given = model.parameters
    values = {**vars(given), "kernel": given.kernel_name, "gamma": model.kernel.gamma}
    idle = {"sigma", *["multiclass"] * (model.scheme == "binary" or bool(model.targets))}
    shown = {name: _shown(values[name]) for name in parameters_in_use(given) if name not in idle}
    if model.thresholds is not None:
        cuts = {"decision value": model.thresholds, "probability": model.threshold_probabilities}
        for name, each in cuts.items():
            if each is not None:
                shown[f"threshold, as {name}"] = ", ".join(map(_shown, each.tolist()))
    return shown


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{label_text(label)}: {_shown(it)}" for label, it in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or isinstance(value, str):
        return value or "none"
    return number(value, 6)
