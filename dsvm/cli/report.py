"""`dsvm report`: a model as one HTML file."""

from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_json, printable


def report(
    model: Annotated[str, typer.Argument(help="The model's store.")],
    output: Annotated[str, typer.Argument(help="The HTML file to write.")],
    memory: options.Memory = None,
    storage_option: options.StorageOption = None,
    json: options.Json = False,
) -> None:
    """Describe a model in one self-contained HTML file.

    It shows the parameters, the convergence, and the rows outside, inside and across the margin.
    """
    from dsvm.storage.location import Location
    from dsvm.storage.models import load_model
    from dsvm.workflows.report import report

    storage = options.storage_options(storage_option)
    source, target = Location(model, storage), Location(output, storage)
    title = str(source).rstrip("/").rpartition("/")[2]
    target.write(report(load_model(source, memory), title).encode(errors="replace"))
    if json:
        print_json({"report": str(target)})
    else:
        print(printable(f"{target}: the report on {source}"))
