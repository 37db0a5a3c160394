"""`dsvm compress`: from an exact model to a small one that imitates it."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_facts


@options.taking(options.CLUSTER, options.READING, {"x_name": options.XName})
def compress(
    context: typer.Context,
    model: options.ModelPath,
    data: options.DataPaths,
    output: Annotated[str, typer.Argument(help="The store to write the small model to.")],
    vectors: Annotated[
        int, typer.Option("--vectors", min=1, metavar="N", help="The most vectors to keep.")
    ] = 1000,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Approximate a model with few vectors, and say what that loses.

    DATA is rows like those to be predicted, such as the training data. It needs no labels.
    Unless a cluster is asked for, it works on threads, in this process.
    """
    from dsvm.stores.overwriting import check_model, save_over
    from dsvm.training import compression

    target = options.location(context, output)
    check_model(target, data, overwrite, compressed=True)
    with options.cluster(context) as client:
        fitted = options.model(context, model, client)
        given = options.data(context, data).read_by(fitted)
        rows = given.store.shape.rows if given.store else None
        one_pass = partial(given.map, client=client)
        small = compression.compress(fitted, vectors, one_pass, rows, client)
    save_over(small, target, data, overwrite)
    assert small.compression
    print_facts(asdict(small.compression), json)
