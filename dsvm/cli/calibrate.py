"""`dsvm calibrate`: probabilities and a threshold from held-out rows."""

from functools import partial
from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_facts, say


@options.taking(options.CLUSTER, {"target": options.Target}, options.READING, options.ARRAYS)
def calibrate(
    context: typer.Context,
    model: options.ModelPath,
    data: options.DataPaths,
    output: Annotated[str, typer.Argument(help="The store to write; it may be MODEL.")],
    threshold: Annotated[
        str | None,
        typer.Option(
            "--threshold",
            metavar="RULE",
            help="Choose one, by f1, balanced_accuracy, accuracy, precision=P or recall=R.",
        ),
    ] = None,
    outlier: options.Outlier = None,
    positive: options.Positive = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Fit a model's probabilities to labelled rows that it was not trained on, in one pass.

    Unless a cluster is asked for, it works on threads, in this process.
    """
    from dsvm.report.facts import in_words, of_model
    from dsvm.stores.overwriting import check_model, save_over
    from dsvm.training.recalibration import recalibrate, with_positive

    target = options.location(context, output)
    with options.cluster(context) as client:
        fitted = options.model(context, model, client)
        check_model(target, data, overwrite, compressed=fitted.compression is not None)
        given = options.data(context, data).read_by(fitted, labelled=True)
        one_pass = partial(given.map, client=client, labelled=True)
        fitted = with_positive(fitted, positive, partial(one_pass, warn=False))
        fitted = recalibrate(fitted, one_pass, threshold, outlier, lambda it: say(f"Warning: {it}"))
    saved = save_over(fitted, target, data, overwrite)
    facts = {"model": str(target), **of_model(saved)}
    print_facts(facts, json, in_words(facts))
