"""`dsvm evaluate`: a model's scores on labelled data."""

from typing import Any

import typer

from dsvm.cli import options
from dsvm.cli.console import MOST_SHOWN, print_facts, print_json, print_table, say, shown

_TABLES = ("classes", "per_class", "confusion_matrix")
_WORTH_SAYING = ("unscored_rows", "unknown_labels", "roc_auc_error")  # only if they are not zero


@options.taking(
    options.THRESHOLDS, options.CLUSTER, {"target": options.Target}, options.READING, options.ARRAYS
)
def evaluate(
    context: typer.Context,
    model: options.ModelPath,
    data: options.DataPaths,
    outlier: options.Outlier = None,
    positive: options.Positive = None,
    json: options.Json = False,
) -> None:
    """Score a model on labelled data, in one streamed pass.

    Unless a cluster is asked for, it works on threads, in this process.
    """
    from dsvm.report.evaluate import evaluate, positive_in
    from dsvm.report.facts import in_words

    with options.cluster(context) as client:
        given = options.data(context, data)
        fitted = positive_in(options.model(context, model, client), given, positive, client)
        result = evaluate(options.cut(context, fitted), given, client, outlier)
    if result.get("unknown_labels"):
        say("Warning: Some labels are none of the model's classes. Their rows count as errors.")
    if json:
        print_json(result)
        return
    hidden = {*_TABLES, "per_target", "best_thresholds"}
    hidden |= {name for name in _WORTH_SAYING if not result.get(name)}
    facts = {name: value for name, value in result.items() if name not in hidden}
    print_facts(facts, words=in_words(facts))
    if "per_target" in result:
        _print_targets(result["per_target"])
    elif "classes" in result:
        _print_classes(*(result[name] for name in _TABLES))
    if best := result.get("best_thresholds"):
        print()
        rows = ([name, shown(it["score"]), shown(it["threshold"])] for name, it in best.items())
        print_table(["metric", "at best", "with --threshold"], rows)


def _print_targets(per_target: list[dict[str, Any]]) -> None:
    hidden = (*_TABLES, *_WORTH_SAYING, "best_thresholds")
    headings = [name for name in per_target[0] if name not in hidden]
    rows = [[shown(each[name]) for name in headings] for each in per_target]
    if any("best_thresholds" in each for each in per_target):
        headings.append("best threshold for f1")
        for row, each in zip(rows, per_target, strict=True):
            row.append(shown(each.get("best_thresholds", {}).get("f1", {}).get("threshold")))
    print()
    print_table(headings, rows)


def _print_classes(classes: Any, per_class: list[dict[str, Any]], confusion: Any) -> None:
    from dsvm.columns.labels import label_text

    labels = [label_text(label) for label in classes.tolist()]
    figures = [[*map(shown, each.values())][1:] for each in per_class]
    print()
    print_table(
        [*per_class[0]], ([label, *row] for label, row in zip(labels, figures, strict=True))
    )
    print()
    if len(labels) > MOST_SHOWN:
        print("The confusion matrix is too wide to print; --json has it.")
        return
    rows = ([label, *map(shown, row)] for label, row in zip(labels, confusion, strict=True))
    print_table(["true \\ predicted", *labels], rows)
