"""`dsvm inspect`: what lies at a path."""

from typing import Annotated

import typer

from dsvm.cli import options
from dsvm.cli.console import print_facts, print_json, print_table, shown
from dsvm.cli.ingest import MOST_LISTED


@options.taking(options.ARRAYS, {"storage_option": options.StorageOption})
def inspect(
    context: typer.Context,
    path: Annotated[str, typer.Argument(help="A data store, a model, or a checkpoint folder.")],
    json: options.Json = False,
) -> None:
    """Describe a data store, a model or a folder of checkpoints."""
    from dsvm.report.facts import in_words, of_path

    facts = of_path(options.data(context, [path]))
    if json:
        print_json(facts)
        return
    columns, fits = facts.pop("columns", ()), facts.pop("fits", ())
    batches = facts.pop("batches", ())
    print_facts(facts, words=in_words(facts))
    if batches:
        print()
        print_table(["batch", "rows"], ((it["name"], shown(it["rows"])) for it in batches))
    for fit in fits:
        print()
        print_facts(fit)
    if columns:
        print()
        rows = [(each["name"], each["kind"], shown(each["categories"])) for each in columns]
        print_table(["column", "kind", "categories"], rows[:MOST_LISTED])
        if len(rows) > MOST_LISTED:
            print(f"... and {len(rows) - MOST_LISTED:,} more columns; --json lists them all.")
