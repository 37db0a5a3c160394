"""`dsvm export`: from a model to a file that needs no dsvm."""

from typing import Annotated, Literal

import typer

from dsvm.cli import options
from dsvm.cli.console import print_json, printable

_PICKLES = (".pkl", ".pickle", ".joblib")


@options.taking({"storage_option": options.StorageOption})
def export(
    context: typer.Context,
    model: options.ModelPath,
    output: Annotated[str, typer.Argument(help="The file to write.")],
    format: Annotated[
        Literal["libsvm", "sklearn"] | None,
        typer.Option("--format", help="By default sklearn for .pkl and .joblib, else libsvm."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Write a model as a LIBSVM model file, or as a pickled scikit-learn estimator."""
    from dsvm.storage.models import load_model
    from dsvm.workflows.export import libsvm_file, scikit_learn

    fitted, target = load_model(options.location(context, model)), options.location(context, output)
    format = format or ("sklearn" if str(target).lower().endswith(_PICKLES) else "libsvm")
    written = (scikit_learn if format == "sklearn" else libsvm_file).write(fitted, target)
    if json:
        print_json({"format": format, "files": [str(file) for file in written]})
    else:
        print(printable(f"{format}: {', '.join(map(str, written))}"))
