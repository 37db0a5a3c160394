"""`dsvm train`: from data to a model."""

from typing import Annotated

import typer

from dsvm.cli import model_options, options
from dsvm.cli.console import say
from dsvm.cli.fitting import conclude, fitting, save
from dsvm.cli.plan import Planning, print_plan


@options.taking(
    model_options.SEARCHED,
    model_options.MODEL,
    model_options.LIMITS,
    options.CLUSTER,
    options.ROLES,
    options.READING,
    options.ARRAYS,
)
def train(
    context: typer.Context,
    data: options.DataPaths,
    model: options.ModelPath,
    warm_start: Annotated[
        str | None,
        typer.Option("--warm-start", metavar="MODEL", help="Start from this model's multipliers."),
    ] = None,
    plan: Planning = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train a model on a store, or on raw files.

    Unless told otherwise, it starts a local cluster that uses every core.
    """
    chosen, output = model_options.parameters(context), options.location(context, model)
    from dsvm.report.facts import unloaded
    from dsvm.stores.manifest import is_written

    previous = None
    if warm_start is not None:
        earlier = options.location(context, warm_start)
        if is_written(earlier):
            previous = unloaded(earlier)
        else:
            say(f"There is no model at {earlier} yet, so the fit starts afresh.")
    with fitting(context, options.data(context, data), output, chosen) as (source, chosen, run):
        from dsvm.training.samples import over_sample, over_whole
        from dsvm.training.train import train

        if plan:
            from dsvm.tuning.cost.estimate import plan_fit

            print_plan(*plan_fit(source, chosen, run), json)
            return
        fitted = train(source, chosen, run, previous and over_sample(previous, source))
        fitted = save(context, over_whole(fitted, source), output, run)
    conclude(fitted, output, json)
