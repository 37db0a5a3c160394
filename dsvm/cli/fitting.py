"""What `train` and `tune` share: the checks before a fit, its progress, and its end."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from dsvm.cli import model_options, options
from dsvm.cli.console import NOT_CONVERGED, print_facts, say
from dsvm.errors import Stopped

if TYPE_CHECKING:
    from dsvm.ingestion.data import Data
    from dsvm.inputs.sources import DataSource
    from dsvm.model.fitted import Model
    from dsvm.model.parameters import Parameters
    from dsvm.stores.location import Location
    from dsvm.training.train import Run


@contextmanager
def fitting(
    context: typer.Context, data: "Data", output: "Location", chosen: "Parameters"
) -> Iterator[tuple["DataSource", "Parameters", "Run"]]:
    """The data and the cluster. What can be refused is refused before the cluster starts."""
    given = context.params
    if given["checkpoint_every"] is not None and not given["checkpoint"]:
        raise typer.BadParameter("Pass --checkpoint too.", param_hint="--checkpoint-every")
    from dsvm.cli.progress import RoundPrinter

    printer = RoundPrinter()
    try:
        from dsvm.stores.overwriting import check_model
        from dsvm.stores.whole import beside
        from dsvm.training.samples import sampled
        from dsvm.training.setup import check_source
        from dsvm.training.train import CHECKPOINT_SECONDS, Run, title_of

        check_model(output, data.paths, given["overwrite"])
        # Beside the model, raw files' rows are on storage that is large and that workers can see.
        with data.stored(beside(output, "data"), given["memory"]) as source:
            check_source(source, chosen)
            with options.cluster(context, by_default=True, dashboard=True) as client:
                if client is not None:
                    from dsvm.cluster.monitor import page_link

                    say(f"Dashboard: {page_link(client)}")
                every, folder = given["checkpoint_every"], given["checkpoint"]
                run = Run(
                    client=client,
                    memory=given["memory"],
                    max_rounds=given["max_iter"],
                    max_seconds=given["max_time"],
                    checkpoint=options.location(context, folder) if folder else None,
                    checkpoint_seconds=CHECKPOINT_SECONDS if every is None else every,
                    callback=printer,
                    watcher=printer.watch,
                    title=title_of(given["data"][0], given["model"]),
                    advise=lambda advice: say(f"Warning: {advice}"),
                )
                chosen = model_options.with_typed_labels(chosen, source)
                yield sampled(source, given["sample"], chosen, run), chosen, run
    except KeyboardInterrupt:
        advice = printer.way_on(given["checkpoint"], search=context.info_name == "tune")
        say(f"Stopped before converging. No model was written. {advice}")
        raise typer.Exit(NOT_CONVERGED) from None
    except Stopped as stop:
        say(f"{stop} No model was written.")
        raise typer.Exit(NOT_CONVERGED) from None


def save(context: typer.Context, model: "Model", output: "Location", run: "Run") -> "Model":
    from dsvm.stores.overwriting import save_over
    from dsvm.training.train import public_name

    given = context.params
    saved = save_over(model, output, given["data"], given["overwrite"])
    if run.client is not None:
        from dsvm.cluster.monitor import tell_written

        tell_written(run.client, public_name(given["model"]))
    return saved


def conclude(model: "Model", output: "Location", as_json: bool, **more: Any) -> None:
    """Print the saved model's facts, and end with the status that it has earned."""
    from dsvm.report.facts import in_words, of_model
    from dsvm.training.train import on_sample, shortfall

    facts = {"model": str(output), **of_model(model), **more}
    print_facts(facts, as_json, in_words(facts))
    if sample := on_sample(model):
        say(sample)
    if message := shortfall(model):
        say(f"Warning: {message}")
    if not model.converged:
        raise typer.Exit(NOT_CONVERGED)
