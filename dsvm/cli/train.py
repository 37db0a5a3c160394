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
    plan: Annotated[bool, typer.Option("--plan", help="Only print the memory plan.")] = False,
    json: options.Json = False,
) -> None:
    """Train a model on a store, or on raw files.

    Unless told otherwise, it starts a local cluster with a worker for each core.
    """
    chosen, output = model_options.parameters(context), options.location(context, model)
    with fitting(context, options.data(context, data), output, chosen) as (source, chosen, run):
        from dsvm.estimators import training
        from dsvm.storage.models import save_model

        if plan:
            _print_plan(training.plan(source, chosen, run), json)
            return
        fitted = save_model(training.train(source, chosen, run), output)
    conclude(fitted, output, json)


def _print_plan(plan: "Plan", as_json: bool) -> None:
    if not as_json:
        print_table(["memory", "size", "holds"], plan.lines())
        return
    sizes = {name: value for name, value in vars(plan).items() if isinstance(value, int | float)}
    sizes |= {"resident_share": plan.resident_share, "column_bytes": 0}  # a released key
    print_json({**plan.resources._asdict(), **sizes})
