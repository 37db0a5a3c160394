"""`dsvm compress`: from an exact model to a small one that imitates it."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_facts
from dsvm.errors import InputError


@options.taking(options.CLUSTER, options.READING, {"x_name": options.XName})
def compress(
    context: typer.Context,
    model: options.ModelPath,
    data: options.DataPaths,
    output: Annotated[str, typer.Argument(help="The store to write the small model to.")],
    vectors: Annotated[
        int, typer.Option("--vectors", min=1, metavar="N", help="The most vectors to keep.")
    ] = 1000,
    json: options.Json = False,
) -> None:
    """Approximate a model with few vectors, and say what that loses.

    DATA is rows like those to be predicted, such as the training data. It needs no labels.
    Unless a cluster is asked for, it works on threads, in this process.
    """
    from dsvm.estimators import compression
    from dsvm.storage.manifest import check_writable
    from dsvm.storage.models import KIND, save_model

    target = options.location(context, output)
    if target.url == options.location(context, model).url:
        raise InputError("OUTPUT is the exact model, which would be lost. Give another path.")
    check_writable(target, KIND)
    with options.cluster(context) as client:
        fitted, given = options.model(context, model, client), options.data(context, data)
        rows = given.store.shape.rows if given.store else None
        one_pass = partial(given.map, client=client)
        small = compression.compress(fitted, vectors, one_pass, rows, client)
    save_model(small, target)
    assert small.compression
    print_facts(asdict(small.compression), json)
