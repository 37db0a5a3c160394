"""The options that several commands share, in groups that a command takes with `taking`."""

import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from dsvm.cli.console import say
from dsvm.errors import InputError
from dsvm.sizes import parse_bytes

if TYPE_CHECKING:
    from distributed import Client

    from dsvm.ingestion.data import Data
    from dsvm.ingestion.readers.options import ReadOptions, Roles
    from dsvm.model.fitted import Model
    from dsvm.stores.location import Location

Command = Callable[..., None]


def taking(*groups: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Adds options to a command. They default to None, and reach it in `context.params`."""
    added = {name: option for group in groups for name, option in group.items()}

    def extend(command: Command) -> Command:
        own = inspect.signature(command).parameters

        @wraps(command)
        def run(**given: Any) -> None:
            command(**{name: given[name] for name in own})

        more = (
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
            for name, option in added.items()
        )
        run.__signature__ = inspect.Signature([*own.values(), *more])  # type: ignore[attr-defined]
        run.__annotations__ = {**command.__annotations__, **added}
        return run

    return extend


def _size(text: str) -> int:
    with suppress(InputError):
        return parse_bytes(text)
    raise typer.BadParameter(f"{text!r} is not a size, such as 500MB or 2GB.")


StorageOption = Annotated[
    list[str] | None,
    Option("--storage-option", metavar="KEY=VALUE", help="An fsspec option for URLs; repeatable."),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace whatever file or store is at the output's path.")
]
Outlier = Annotated[
    str | None,
    Option("--outlier", metavar="LABEL", help="For a one-class model: the label of the outliers."),
]
Positive = Annotated[
    str | None,
    Option(
        "--positive", metavar="LABEL", help="Of two classes: the one that F1 and recall are of."
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


Target = Annotated[
    list[str] | None, Option("--target", metavar="NAME", help="A column to predict; repeatable.")
]

XName = Annotated[
    str | None, Option("--x-name", metavar="NAME", help="The features in a Zarr group: X.")
]

ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="The model's store.")]
DataPaths = Annotated[
    list[str], typer.Argument(metavar="DATA...", help="A Zarr store, a NumPy file, or raw files.")
]

THRESHOLDS = {
    "threshold": Annotated[
        float | None,
        Option("--threshold", help="Predict the second class above this decision value."),
    ],
    "probability_threshold": Annotated[
        float | None,
        Option("--probability-threshold", metavar="P", help="Predict the positive class above P."),
    ],
}
CLUSTER = {
    "workers": Annotated[
        int | None,
        Option(
            "--workers",
            min=0,
            metavar="N",
            help="Start this many local worker processes; 0 works on threads in this process.",
        ),
    ],
    "scheduler": Annotated[
        str | None, Option("--scheduler", metavar="ADDRESS", help="Use this running Dask cluster.")
    ],
    "scheduler_file": Annotated[
        str | None,
        Option(
            "--scheduler-file", metavar="PATH", help="Use the Dask cluster that wrote this file."
        ),
    ],
    "memory": Annotated[
        int | None,
        Option(
            "--memory", parser=_size, metavar="SIZE", help="Budget of each worker, such as 2GB."
        ),
    ],
    "storage_option": StorageOption,
}
# How raw files are written: the fields of ReadOptions.
READING = {
    "format": Annotated[
        str | None,
        Option("--format", metavar="NAME", help="csv, parquet or libsvm, if not detected."),
    ],
    "separator": Annotated[
        str | None, Option("--separator", metavar="CHAR", help="Between cells: , ; | tab space.")
    ],
    "decimal": Annotated[
        str | None, Option("--decimal", metavar="CHAR", help="Decimal mark: . or ,")
    ],
    "skip_rows": Annotated[
        int | None, Option("--skip-rows", min=0, metavar="N", help="Lines above the header.")
    ],
    "header": Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
    ],
    "encoding": Annotated[
        str | None, Option("--encoding", metavar="NAME", help="Of text that is not UTF-8: cp1252.")
    ],
    "date_format": Annotated[
        str | None, Option("--date-format", metavar="FORMAT", help="Of dates, such as %d/%m/%Y.")
    ],
    "na_values": Annotated[
        list[str] | None,
        Option(
            "--na-values",
            metavar="TEXT",
            help="What marks a gap, in place of NA, ?, null and the like; repeatable. "
            "With '', only an empty cell is one.",
        ),
    ],
    "index_base": Annotated[
        int | None,
        Option("--index-base", min=0, max=1, metavar="N", help="The first index of LIBSVM text."),
    ],
    "precomputed": Annotated[
        bool | None,
        Option(
            "--precomputed/--no-precomputed",
            help="Whether LIBSVM text is a kernel matrix, with the row's number at index 0.",
        ),
    ],
    "folder_columns": Annotated[
        bool | None, Option("--folder-columns", help="Read folders such as year=2024/ as columns.")
    ],
}
# What a table's columns are for: the fields of Roles.
ROLES = {
    "target": Target,
    "weight": Annotated[str | None, Option("--weight", metavar="NAME", help="The rows' weights.")],
    "drop": Annotated[
        list[str] | None,
        Option("--drop", metavar="NAME", help="A column to leave out; repeatable."),
    ],
    "aside": Annotated[
        list[str] | None,
        Option(
            "--aside", metavar="NAME", help="A column to keep, but not as a feature; repeatable."
        ),
    ],
    "categorical": Annotated[
        list[str] | None,
        Option("--categorical", metavar="NAME", help="A column to read as categories; repeatable."),
    ],
}
# Where the arrays of a foreign Zarr store, or beside a NumPy file, are.
ARRAYS = {
    "x_name": XName,
    "y_name": Annotated[
        str | None, Option("--y-name", metavar="NAME", help="The labels in a Zarr group: y.")
    ],
    "labels": Annotated[
        str | None,
        Option("--labels", metavar="PATH", help="The labels: a .npy file or a Zarr array."),
    ],
    "weights": Annotated[
        str | None, Option("--weights", metavar="PATH", help="Weights, likewise; also for LIBSVM.")
    ],
}


def storage_options(pairs: list[str] | None) -> dict[str, Any]:
    """Values such as true, 5 and {"a": 1} are read as JSON; all else stays text."""
    options: dict[str, Any] = {}
    for pair in dict.fromkeys(pairs or ()):
        key, equals, value = pair.partition("=")
        if not (key and equals):  # not quoted, since it may be a secret
            raise typer.BadParameter("Write it as KEY=VALUE.", param_hint="--storage-option")
        if key in options:
            raise typer.BadParameter(f"Give {key} one value.", param_hint="--storage-option")
        options[key] = value
        if key not in ("key", "secret", "token", "username", "password"):
            with suppress(ValueError):
                options[key] = json.loads(value.lower() if value in ("True", "False") else value)
    return options


def read_options(context: typer.Context) -> "ReadOptions":
    """From the reader options that the command declares, by their fields' names."""
    from dataclasses import fields

    from dsvm.ingestion.readers.options import ReadOptions

    given = {field.name: context.params.get(field.name) for field in fields(ReadOptions)}
    given["storage_options"] = storage_options(context.params.get("storage_option"))
    given["na_values"] = given["na_values"] or None
    if given["precomputed"] is None and context.params.get("kernel") == "precomputed":
        given["precomputed"] = True
    return ReadOptions(**{name: value for name, value in given.items() if value is not None})


def roles(context: typer.Context) -> "Roles":
    """From the command's `target`, `weight`, `drop`, `aside` and `categorical`."""
    from dsvm.columns.schema import one_or_several
    from dsvm.ingestion.readers.options import Roles

    given = context.params
    lists = (tuple(given.get(name) or ()) for name in ("drop", "aside", "categorical"))
    target = one_or_several([*dict.fromkeys(given.get("target") or ())])
    return Roles(target, given.get("weight"), *lists)


def location(context: typer.Context, path: str) -> "Location":
    from dsvm.stores.location import Location

    return Location(path, storage_options(context.params.get("storage_option")))


def data(context: typer.Context, paths: list[str]) -> "Data":
    from dsvm.ingestion.data import Data

    x_name, y_name, labels = map(context.params.get, ("x_name", "y_name", "labels"))
    return Data(tuple(paths), read_options(context), roles(context), x_name, y_name, labels)


def cluster(
    context: typer.Context, *, by_default: bool = False, dashboard: bool = False
) -> AbstractContextManager["Client | None"]:
    """The cluster that was asked for. Without one, a local one on all cores if `by_default`."""
    from dsvm.cluster.connect import connect

    given = context.params
    workers, scheduler, scheduler_file = (
        given[name] for name in ("workers", "scheduler", "scheduler_file")
    )
    if sum(choice is not None for choice in (workers, scheduler, scheduler_file)) > 1:
        raise typer.BadParameter("Pass only one of --workers, --scheduler and --scheduler-file.")
    if not by_default and workers is scheduler is scheduler_file is None:
        workers = 0
    choices = workers, scheduler, scheduler_file, given["memory"]
    return connect(*choices, dashboard=dashboard, one_fit=context.info_name == "train")


def model(context: typer.Context, path: str, client: "Client | None") -> "Model":
    """Loaded within the budget, which on a cluster is also its workers'."""
    from dsvm.cluster.jobs import budget_on
    from dsvm.stores.models import load_model
    from dsvm.training.train import caution

    loaded = load_model(location(context, path), budget_on(client, context.params.get("memory")))
    if message := caution(loaded):
        say(f"Warning: {message}")
    return loaded


def cut(context: typer.Context, loaded: "Model") -> "Model":
    """With the threshold that the options give in place of its own."""
    value, probability = (context.params[name] for name in THRESHOLDS)
    if value is not None and probability is not None:
        raise typer.BadParameter("Pass only one of --threshold and --probability-threshold.")
    if context.params.get("probability") and 0 < (value or 0) < 1:
        say(
            f"Warning: --threshold {value:g} cuts the decision value. To cut the probability, pass "
            f"--probability-threshold {value:g} instead."
        )
    return loaded.cut_at(value, probability)
