"""`dsvm remove`: drop batches from a data store."""

from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_json, printable


@options.taking({"storage_option": options.StorageOption})
def remove(
    context: typer.Context,
    store: Annotated[str, typer.Argument(help="The data store.")],
    names: Annotated[
        list[str] | None, typer.Argument(help="Its batches, as `dsvm inspect` lists them.")
    ] = None,
    keep_last: Annotated[
        int | None,
        typer.Option("--keep-last", metavar="N", min=1, help="Drop all but the last N batches."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Drop batches from a data store, without rewriting the others."""
    if bool(names) == (keep_last is not None):
        context.fail("Name the batches to remove, or pass --keep-last.")
    from dsvm.columns.names import quoted
    from dsvm.ingestion.removal import drop

    location = options.location(context, store)
    rows, gone = drop(location, names or (), keep_last)
    removed, count = [it.name for it in gone], sum(it.rows for it in gone)
    if json:
        facts = {"store": str(location), "rows": rows}
        print_json({**facts, "removed_rows": count, "removed_batches": removed})
        return
    print(
        printable(
            f"Removed {count:,} rows: batch {quoted(removed)}." if gone else "Removed nothing."
        )
    )
    print(printable(f"{location}: {rows:,} rows"))
