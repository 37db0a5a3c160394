"""`dsvm ingest`: from raw files to a data store."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_json, print_table, printable, progress_bar, say

MOST_LISTED = 100  # columns; --json has them all


@options.taking(options.ROLES, options.READING, options.ARRAYS, options.CLUSTER)
def ingest(
    context: typer.Context,
    files: Annotated[list[str], typer.Argument(help="Files, folders or quoted globs.")],
    store: Annotated[str, typer.Argument(help="The Zarr store to write.")],
    append: Annotated[bool, typer.Option("--append", help="Add rows to the store.")] = False,
    batch: Annotated[
        str | None,
        typer.Option("--batch", metavar="NAME", help="Of these rows. It replaces one so named."),
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Turn CSV, TSV, Parquet, LIBSVM or NumPy files, or a foreign Zarr store, into a data store.

    Unless a cluster is asked for, tables are read on threads, in this process.
    If it is interrupted, run the same command again: finished parts are kept.
    """
    from dsvm.columns.names import quoted
    from dsvm.ingestion.destination import Destination
    from dsvm.ingestion.job import Ingest, ingest_array, ingest_copy
    from dsvm.inputs.sources import is_store
    from dsvm.stores.manifest import kind_at

    data, memory = options.data(context, files), context.params["memory"]
    to = Destination(options.location(context, store), append, batch, overwrite)
    first, roles = options.location(context, files[0]), data.roles
    if len(files) == 1 and (roles.drop or roles.categorical) and is_store(first) and kind_at(first):
        with progress_bar("Copying") as show:
            summary = ingest_copy(first, to, roles, show)
    else:
        if data.store is None:
            job = Ingest(files, to, roles, data.options, memory)
            run, with_workers = job.run, job.gains_from_workers
        else:
            run = partial(ingest_array, data.store, to, data.options.within(memory))
            with_workers = False
        to.make_way(files)
        with (
            options.cluster(context, by_default=with_workers) as client,
            progress_bar("Ingesting") as show,
        ):
            summary = run(client, show)
    if json:
        print_json(asdict(summary))
        return
    if summary.columns:
        rows = [
            (
                c.name,
                c.became,
                c.gaps or "",
                f"{c.new_categories:,} new; " * bool(c.new_categories) + c.detail,
            )
            for c in summary.columns
        ]
        print_table(["column", "became", "gaps", "values"], rows[:MOST_LISTED])
        if len(rows) > MOST_LISTED:
            print(f"... and {len(rows) - MOST_LISTED:,} more columns; --json lists them all.")
    for note in summary.notes:
        say(note)
    if summary.replaced_batches:
        names = quoted(summary.replaced_batches)
        print(printable(f"Replaced {summary.replaced_rows:,} rows: batch {names}."))
    if summary.batch is not None:
        print(printable(f'Added {summary.added_rows:,} rows: batch "{summary.batch}".'))
    elif not summary.added_rows:
        print("Added nothing.")
    added = f" ({summary.added_rows:,} new)" if append else ""
    print(printable(f"{store}: {summary.rows:,} rows{added}, {summary.features:,} features"))
