"""`dsvm verify`: a model's certificate, computed again from its training data."""

from dataclasses import replace
from typing import Annotated

import typer

from dsvm.cli import model_options, options
from dsvm.cli.console import FAILED, NOT_CONVERGED, print_facts, say


@options.taking(
    {"sample": model_options.Sample},
    options.CLUSTER,
    options.ROLES,
    options.READING,
    options.ARRAYS,
)
def verify(
    context: typer.Context,
    model: options.ModelPath,
    data: options.DataPaths,
    tol: Annotated[
        float | None, typer.Option("--tol", min=0, help="The gap to accept: the model's own.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Recompute a model's objective and gap in float64, from its training data.

    Status 3 means that the gap is above tol; 1, that the model does not belong to this data.
    Unless a cluster is asked for, it works on threads, in this process.
    """
    from tempfile import TemporaryDirectory

    from dsvm.ingestion.data import in_order
    from dsvm.report.facts import one_or_each
    from dsvm.stores.location import Location
    from dsvm.training import verification
    from dsvm.training.samples import over_sample, sampled
    from dsvm.training.train import Run

    memory = context.params["memory"]
    with options.cluster(context) as client, TemporaryDirectory(prefix="dsvm-") as scratch:
        fitted = options.model(context, model, client)
        given, schema = options.data(context, data).read_by(fitted, True), fitted.preparation.schema
        if given.store is None:
            target = in_order(given.roles.target, schema)
            weight = given.roles.weight or schema.weight
            given = replace(given, roles=replace(given.roles, target=target, weight=weight))
        with given.stored(Location(scratch) / "data", memory) as source:
            size = context.params["sample"] or (fitted.rows if fitted.sampled else None)
            source = sampled(source, size, fitted.parameters, Run(client, memory))
            verdict = verification.verify(over_sample(fitted, source), source, client, memory, tol)
    facts = {
        "objective": one_or_each(verdict.objective),
        "kkt_gap": float(verdict.gap.max()),
        "tol": verdict.tol,
        "converged": verdict.converged,
        "faults": verdict.faults,
    }
    print_facts(facts, json)
    if verdict.faults and fitted.converged:  # one that was stopped has a provisional w0
        say("Error: The model is not what this data implies. Check that it was trained on it.")
        raise typer.Exit(FAILED)
    if not verdict.converged:
        say(
            "The gap is above tol: the fit stopped early, or the data has changed since. "
            "An earlier dsvm's model of a sample needs the same --sample here."
        )
        raise typer.Exit(NOT_CONVERGED)
