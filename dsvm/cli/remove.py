"""`dsvm remove`: drop batches from a data store."""

from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_json, printable


@options.taking({"storage_option": options.StorageOption})
def remove(
    context: typer.Context,
    store: Annotated[str, typer.Argument(help="The data store.")],
    names: Annotated[list[str], typer.Argument(help="Its batches, as `dsvm inspect` lists them.")],
    json: options.Json = False,
) -> None:
    """Drop batches from a data store, without rewriting the others."""
    from dsvm.ingestion.destination import remove

    location = options.location(context, store)
    rows = remove(location, names)
    if json:
        print_json({"store": str(location), "rows": rows})
    else:
        print(printable(f"{location}: {rows:,} rows"))
