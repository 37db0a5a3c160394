"""`dsvm export`: from a model to a file that needs no dsvm."""

from typing import Annotated, Literal

import typer

from dsvm.cli import options
from dsvm.cli.console import print_json, printable

_BY_SUFFIX = {"onnx": "onnx", "pkl": "sklearn", "pickle": "sklearn", "joblib": "sklearn"}


@options.taking({"storage_option": options.StorageOption})
def export(
    context: typer.Context,
    model: options.ModelPath,
    output: Annotated[str, typer.Argument(help="The file to write.")],
    format: Annotated[
        Literal["libsvm", "onnx", "sklearn"] | None,
        typer.Option(
            "--format", help="By default by the suffix: .onnx, .pkl, .joblib; else libsvm."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write a model as ONNX, as a LIBSVM model file, or as a pickled scikit-learn estimator."""
    from dsvm.export.files import export

    fitted, target = options.model(context, model, None), options.location(context, output)
    chosen = format or _BY_SUFFIX.get(str(target).lower().rpartition(".")[2], "libsvm")
    written = export(fitted, target, chosen, overwrite)
    if json:
        print_json({"format": chosen, "files": [str(file) for file in written]})
    else:
        print(printable(f"{chosen}: {', '.join(map(str, written))}"))
