"""`dsvm report`: a model as one HTML file."""

from dataclasses import replace
from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_json, printable, say


@options.taking(options.CLUSTER, {"target": options.Target}, options.READING, options.ARRAYS)
def report(
    context: typer.Context,
    model: options.ModelPath,
    output: Annotated[str, typer.Argument(help="The HTML file to write.")],
    data: Annotated[
        list[str] | None,
        typer.Option("--data", metavar="PATH", help="Held-out rows to score on; repeatable."),
    ] = None,
    outlier: options.Outlier = None,
    positive: options.Positive = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Describe a model in one self-contained HTML file.

    It leads with how well the model predicts, set against a trivial one: the score that `tune`
    left in it, and with --data the held-out scores and their pictures. The fit follows.
    """
    from dsvm.report.evaluate import positive_in
    from dsvm.report.held_out import held_out
    from dsvm.report.metrics import ONE_SIDED
    from dsvm.report.page import check_reportable, is_report, report
    from dsvm.report.quality import overlap, verdict
    from dsvm.stores.overwriting import check_file
    from dsvm.stores.whole import whole_file

    for name in ("target", "labels", "weights", "outlier", "positive"):
        if context.params[name] and not data:
            raise typer.BadParameter("Pass --data too.", param_hint=f"--{name}")
    source, target = options.location(context, model), options.location(context, output)
    check_file(target, "a report", is_report, overwrite)
    with options.cluster(context) as client:
        fitted, held = options.model(context, model, client), None
        check_reportable(fitted)
        if data:
            names = ", ".join(_name(options.location(context, path)) for path in data)
            given, own = options.data(context, data), fitted.positive_code
            fitted = positive_in(fitted, given, positive, client)
            if (
                fitted.positive_code != own
                and getattr(fitted.validation, "metric", "") in ONE_SIDED
            ):
                fitted = replace(fitted, validation=None)  # its score is of the other class
            held = held_out(fitted, given, names, client, outlier)
    with whole_file(target) as file:
        file.write(report(fitted, _name(source), held).encode(errors="replace"))
    found = verdict(fitted, held)
    if held and held.shared and found.grade != "unknown":  # else that is the verdict
        say(f"Warning: {overlap(fitted, held)}")
    if json:
        print_json(
            {"report": str(target), "quality": found.grade, "overlap": bool(held and held.shared)}
        )
    else:
        print(printable(f"{target}: the report on {source}\n{found.headline}. {found.reason}"))


def _name(location: object) -> str:
    return str(location).rstrip("/").rpartition("/")[2]
