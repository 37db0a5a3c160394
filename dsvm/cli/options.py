"""The options that several commands share. A command declares `workers: Workers = None`."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

if TYPE_CHECKING:
    from dsvm.storage.readers.options import ReadOptions, Roles


def _size(text: str) -> int:
    from dask.utils import parse_bytes

    with suppress(ValueError, OverflowError):
        if (size := parse_bytes(text)) > 0:
            return int(size)
    raise typer.BadParameter(f"{text!r} is not a size, such as 500MB or 2GB.")


Workers = Annotated[
    int | None,
    Option(
        "--workers",
        min=0,
        metavar="N",
        help="Local worker processes: by default one for each core; 0 works in this process.",
    ),
]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Use this running Dask cluster.")
]
SchedulerFile = Annotated[
    str | None,
    Option("--scheduler-file", metavar="PATH", help="Use the Dask cluster that wrote this file."),
]
Memory = Annotated[
    int | None,
    Option("--memory", parser=_size, metavar="SIZE", help="Budget of each worker, such as 2GB."),
]
StorageOption = Annotated[
    list[str] | None,
    Option("--storage-option", metavar="KEY=VALUE", help="An fsspec option for URLs; repeatable."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]

# How raw files are written: the fields of ReadOptions. Each defaults to None.
Format = Annotated[
    str | None, Option("--format", metavar="NAME", help="csv, parquet or libsvm, if not detected.")
]
Separator = Annotated[
    str | None, Option("--separator", metavar="CHAR", help="Between cells: , ; | tab space.")
]
Decimal = Annotated[str | None, Option("--decimal", metavar="CHAR", help="Decimal mark: . or ,")]
SkipRows = Annotated[
    int | None, Option("--skip-rows", min=0, metavar="N", help="Lines above the header.")
]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="Of text that is not UTF-8: cp1252.")
]
DateFormat = Annotated[
    str | None, Option("--date-format", metavar="FORMAT", help="Of dates, such as %d/%m/%Y.")
]
IndexBase = Annotated[
    int | None,
    Option("--index-base", min=0, max=1, metavar="N", help="The first index of LIBSVM text."),
]

# What a table's columns are for: the fields of Roles. Each defaults to None.
Target = Annotated[str | None, Option("--target", metavar="NAME", help="The column to predict.")]
Weight = Annotated[str | None, Option("--weight", metavar="NAME", help="The rows' weights.")]
Drop = Annotated[
    list[str] | None, Option("--drop", metavar="NAME", help="A column to leave out; repeatable.")
]
Aside = Annotated[
    list[str] | None,
    Option("--aside", metavar="NAME", help="A column to keep, but not as a feature; repeatable."),
]
Categorical = Annotated[
    list[str] | None,
    Option("--categorical", metavar="NAME", help="A column to read as categories; repeatable."),
]


def storage_options(pairs: list[str] | None) -> dict[str, Any]:
    """Values such as true, 5 and {"a": 1} are read as JSON; all else stays text."""
    options = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not (key and equals):  # not quoted, since it may be a secret
            raise typer.BadParameter("Write it as KEY=VALUE.", param_hint="--storage-option")
        options[key] = value
        if key not in ("key", "secret", "token", "username", "password"):
            with suppress(ValueError):
                options[key] = json.loads(value.lower() if value in ("True", "False") else value)
    return options


def read_options(context: typer.Context) -> "ReadOptions":
    """From the reader options that the command declares, by their fields' names."""
    from dataclasses import fields

    from dsvm.storage.readers.options import ReadOptions

    given = {field.name: context.params.get(field.name) for field in fields(ReadOptions)}
    given["storage_options"] = storage_options(context.params.get("storage_option"))
    return ReadOptions(**{name: value for name, value in given.items() if value is not None})


def roles(context: typer.Context) -> "Roles":
    """From the command's `target`, `weight`, `drop`, `aside` and `categorical`."""
    from dsvm.storage.readers.options import Roles

    given = context.params
    lists = (tuple(given.get(name) or ()) for name in ("drop", "aside", "categorical"))
    return Roles(given.get("target"), given.get("weight"), *lists)
