"""`dsvm train`: from data to a model."""

from typing import TYPE_CHECKING, Annotated

import typer

from dsvm.cli import model_options, options
from dsvm.cli.console import print_json, print_table
from dsvm.cli.fitting import conclude, fitting

if TYPE_CHECKING:
    from dsvm.runtime.plan import Plan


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
    plan: Annotated[bool, typer.Option("--plan", help="Only print the memory plan.")] = False,
    json: options.Json = False,
) -> None:
    """Train a model on a store, or on raw files.

    Unless told otherwise, it starts a local cluster with a worker for each core.
    """
    chosen, output = model_options.parameters(context), options.location(context, model)
    from dsvm.workflows.facts import unloaded

    previous = None if warm_start is None else unloaded(options.location(context, warm_start))
    with fitting(context, options.data(context, data), output, chosen) as (source, chosen, run):
        from dsvm.estimators import training
        from dsvm.estimators.samples import over_sample, over_whole
        from dsvm.storage.models import save_model

        if plan:
            _print_plan(training.plan(source, chosen, run), json)
            return
        fitted = training.train(source, chosen, run, previous and over_sample(previous, source))
        fitted = save_model(over_whole(fitted, source), output)
    conclude(fitted, output, json)


def _print_plan(plan: "Plan", as_json: bool) -> None:
    if not as_json:
        print_table(["memory", "size", "holds"], plan.lines())
        return
    sizes = {name: value for name, value in vars(plan).items() if isinstance(value, int | float)}
    sizes |= {"resident_share": plan.resident_share, "column_bytes": 0}  # a released key
    print_json({**plan.resources._asdict(), **sizes})
