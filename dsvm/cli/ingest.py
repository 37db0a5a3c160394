"""`dsvm ingest`: from raw files to a data store."""

from dataclasses import asdict
from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_json, print_table, printable, progress_bar, say

MOST_LISTED = 100  # columns; --json has them all


def ingest(
    context: typer.Context,
    files: Annotated[list[str], typer.Argument(help="Files, folders or quoted globs.")],
    store: Annotated[str, typer.Argument(help="The Zarr store to write.")],
    target: options.Target = None,
    weight: options.Weight = None,
    drop: options.Drop = None,
    aside: options.Aside = None,
    categorical: options.Categorical = None,
    append: Annotated[bool, typer.Option("--append", help="Add rows to the store.")] = False,
    format: options.Format = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    skip_rows: options.SkipRows = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    date_format: options.DateFormat = None,
    index_base: options.IndexBase = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    scheduler_file: options.SchedulerFile = None,
    memory: options.Memory = None,
    storage_option: options.StorageOption = None,
    json: options.Json = False,
) -> None:
    """Turn CSV, TSV, Parquet or LIBSVM files into a data store.

    Unless a cluster is asked for, tables are read on threads, in this process.
    If it is interrupted, run the same command again: finished parts are kept.
    """
    from dsvm.cluster.connect import connect
    from dsvm.workflows.ingest import Ingest

    job = Ingest(
        files, store, options.roles(context), options.read_options(context), append, memory
    )
    if workers is None and not (scheduler or scheduler_file) and not job.gains_from_workers:
        workers = 0
    with (
        connect(workers, scheduler, scheduler_file, memory, dashboard=False) as client,
        progress_bar("Ingesting") as show,
    ):
        summary = job.run(client, show)
    if json:
        print_json(asdict(summary))
        return
    if summary.columns:
        rows = [(c.name, c.became, c.gaps or "", c.detail) for c in summary.columns]
        print_table(["column", "became", "gaps", "values"], rows[:MOST_LISTED])
        if len(rows) > MOST_LISTED:
            print(f"... and {len(rows) - MOST_LISTED:,} more columns; --json lists them all.")
    for note in summary.notes:
        say(note)
    added = f" ({summary.added_rows:,} new)" if append else ""
    print(printable(f"{store}: {summary.rows:,} rows{added}, {summary.features:,} features"))
