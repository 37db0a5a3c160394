"""`dsvm predict`: from a model and data to a table of predictions."""

from dataclasses import replace
from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_json, printable, progress_bar


@options.taking(
    options.THRESHOLDS, options.CLUSTER, {"target": options.Target}, options.READING, options.ARRAYS
)
def predict(
    context: typer.Context,
    model: options.ModelPath,
    data: options.DataPaths,
    output: Annotated[str, typer.Argument(help="Ends in .csv, .tsv, .parquet or .zarr.")],
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="NAME", help="A column to carry through; repeatable."),
    ] = None,
    decision: Annotated[bool, typer.Option("--decision", help="Add decision values.")] = False,
    probability: Annotated[bool, typer.Option("--probability", help="Add probabilities.")] = False,
    top: Annotated[
        int | None,
        typer.Option(
            "--top", min=1, metavar="K", help="Add the K best classes, with their scores."
        ),
    ] = None,
    slack: Annotated[
        bool, typer.Option("--slack", help="Add how far each labelled row lies beyond its margin.")
    ] = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Predict every row of a store or of raw files, in their order.

    Unless a cluster is asked for, it works on threads, in this process.
    """
    from dsvm.report.predictions import Columns, predict

    given, target = options.data(context, data), options.location(context, output)
    columns = Columns(tuple(ids or ()), decision, probability, top, slack)
    with options.cluster(context) as client, progress_bar("Predicting") as show:
        fitted = options.cut(context, options.model(context, model, client))
        given = replace(given.read_by(fitted, labelled=slack), beside=columns.ids)
        total = None if given.store is None else given.store.shape.rows
        rows = predict(fitted, given, target, columns, client, lambda n: show(n, total), overwrite)
    if json:
        print_json({"output": str(target), "rows": rows})
    else:
        print(printable(f"{target}: {rows:,} predictions"))
