"""`dsvm tune`: from data to the best model of a search."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from dsvm.cli import model_options, options
from dsvm.cli.console import NOT_CONVERGED, say
from dsvm.cli.fitting import conclude, fitting, save
from dsvm.cli.plan import Planning, print_plan

if TYPE_CHECKING:
    from dsvm.tuning.search import SearchResult

_LINE_SECONDS = 5
# Of --max-time: for Python to start, to save the model, and to stop the cluster.
_ENDING_SECONDS = 3
_Metric = Literal[
    "balanced_accuracy", "accuracy", "f1", "roc_auc", "average_precision", "rmse", "mae", "r2"
]
_RANGES = {
    name: Annotated[
        list[str] | None,
        Option(*flags, metavar="A,B,...", help="The values to try."),
    ]
    for name, flags in (
        ("C", ["-C", "--cost"]),
        ("gamma", ["--gamma"]),
        ("epsilon", ["--epsilon"]),
        ("nu", ["--nu"]),
    )
}
_WEIGHTS = Annotated[
    list[str] | None,
    Option(
        "--class-weight",
        metavar="none,balanced|LABEL=A,B,...",
        help="Scales C; repeatable. Several values are searched.",
    ),
]


@options.taking(
    model_options.MODEL,
    _RANGES,
    {"class_weight": _WEIGHTS},
    model_options.LIMITS,
    options.CLUSTER,
    options.ROLES,
    options.READING,
    options.ARRAYS,
)
def tune(
    context: typer.Context,
    data: options.DataPaths,
    model: options.ModelPath,
    metric: Annotated[
        _Metric | None, Option("--metric", help="By default balanced_accuracy, or rmse.")
    ] = None,
    folds: Annotated[
        int | None, Option("--folds", min=2, max=100, metavar="N", help="By default up to 3.")
    ] = None,
    group: Annotated[
        str | None, Option("--group", metavar="NAME", help="Keep each group within one fold.")
    ] = None,
    time: Annotated[
        str | None, Option("--time", metavar="NAME", help="Score on rows later than training's.")
    ] = None,
    gap: Annotated[
        str | None,
        Option("--gap", metavar="PERIOD", help="Between training and scored times, such as 7d."),
    ] = None,
    outlier: options.Outlier = None,
    positive: options.Positive = None,
    exhaustive: Annotated[
        bool, Option("--exhaustive", help="Score every candidate on all rows.")
    ] = False,
    plan: Planning = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Search the parameters by cross-validation, and train the best.

    With --max-time it ends in that time, with a converged model of as many rows as fit into it.
    If it is interrupted, run the same command again: finished fits are kept.
    """
    began = monotonic()
    from dsvm.stores.whole import beside
    from dsvm.tuning import search

    if gap and not time:
        raise typer.BadParameter("Pass --time too.", param_hint="--gap")
    values: dict[str, list[Any]] = {name: _values(context, name) for name in _RANGES}
    weights, fixed = _class_weights(context), dict[str, Any].fromkeys([*_RANGES, "class_weight"])
    if len(values["nu"]) == 1 or not (values["nu"] or context.params["task"] == "one-class"):
        fixed["nu"] = next(iter(values.pop("nu")), None)
    if weights == [None]:  # the user's choice, which the search must not take for none
        values["class_weight"] = [None]
    if context.params["scale"] is None:
        values["scale"] = []
    if len(weights) == 1:
        fixed["class_weight"] = weights[0]
    chosen = model_options.parameters(context, **fixed)
    if outlier is not None and chosen.task != "one-class":
        raise typer.BadParameter("It is for --task one-class.", param_hint="--outlier")
    search.metric_for(chosen, metric)
    output, folder = options.location(context, model), context.params["checkpoint"]
    ledger = options.location(context, folder) if folder else beside(output, "search")
    given = options.data(context, data).with_aside(group).with_aside(time)
    with fitting(context, given, output, chosen) as (source, chosen, run):
        for choice in weights if len(weights) > 1 else ():
            named = model_options.parameters(context, **fixed | {"class_weight": choice})
            typed = model_options.with_typed_labels(named, source)
            values.setdefault("class_weight", []).append(typed.class_weight)
        wanted = search.Search(values, metric, folds, group, time, exhaustive, ledger, _progress())
        wanted = replace(wanted, gap=gap, outlier=outlier, positive=positive)
        if plan:
            from dsvm.tuning.cost.estimate import plan_search

            print_plan(*plan_search(source, chosen, run, wanted), json)
            return
        if (limit := run.max_seconds) is not None:
            spent = monotonic() - began + min(_ENDING_SECONDS, limit / 10)
            run = replace(run, max_seconds=max(0.0, limit - spent))
        findings, fitted = search.tune(source, chosen, run, wanted)
        fitted = save(context, fitted, output, run)
    if findings.shortfall:
        say(f"Warning: {findings.shortfall} Run the same command to go on.")
    elif not folder and fitted.solution.reason != "max_time":
        ledger.remove()
    conclude(fitted, output, json, **_report(findings, json))
    if findings.shortfall:
        raise typer.Exit(NOT_CONVERGED)


def _values(context: typer.Context, name: str) -> list[float]:
    texts = ",".join(context.params[name] or ()).split(",")
    try:
        values = [float(text) for text in texts if text]
    except ValueError:
        flag = "-C" if name == "C" else f"--{name}"
        raise typer.BadParameter("Write numbers, as in 0.1,1,10.", param_hint=flag) from None
    for value in values:
        model_options.parameters(
            context, **dict.fromkeys([*_RANGES, "class_weight"]) | {name: value}
        )
    return values


def _class_weights(context: typer.Context) -> list[list[str] | None]:
    """Each choice, as `train` would be given it. The weights of several labels are crossed."""
    choices: list[list[str] | None] = []
    labelled = []
    for given in context.params["class_weight"] or ():
        label, equals, weights = given.rpartition("=")
        if equals:
            labelled.append([f"{label}={weight}" for weight in weights.split(",")])
        else:
            choices += [None if it == "none" else [it] for it in weights.split(",")]
    choices += map(list, product(*labelled)) if labelled else []
    for choice in choices:
        model_options.parameters(context, **dict.fromkeys(_RANGES), class_weight=choice)
    return choices


def _progress() -> Callable[[int, int, int], None]:
    """A line at the start of each stage, and then now and again."""
    last, stage = monotonic(), 0

    def show(rows: int, done: int, total: int) -> None:
        nonlocal last, stage
        if rows != stage or monotonic() > last + _LINE_SECONDS:
            say(f"search on {rows:,} rows: {done} of {total} fits")
            last, stage = monotonic(), rows

    return show


def _report(findings: "SearchResult", as_json: bool) -> dict[str, Any]:
    """Prints the table and the heat map, or returns the table for JSON."""
    from dsvm.cli.heat_map import print_heat_map, print_trials

    best = findings.trials[0]
    facts = {"metric": findings.metric, "score": best.score, "best": best.candidate.values}
    if not as_json:
        print_trials(findings)
        print_heat_map(findings)
        return facts
    figures = ("rows", "score", "deviation", "folds", "converged")
    table = [
        {**trial.candidate.values, **{name: getattr(trial, name) for name in figures}}
        for trial in findings.trials
    ]
    undone = {"untried": findings.untried, "unfinished": findings.unfinished}
    listed = {name: [it.values for it in some] for name, some in undone.items()}
    return {**facts, "candidates": table, **listed}
