"""Models in other programs' formats, so that serving them needs neither dsvm nor Dask."""

import os
from collections.abc import Mapping
from typing import Any

from dsvm.estimators.base import SupportVectorMachine
from dsvm.export import scikit_learn
from dsvm.export.files import export
from dsvm.stores.location import Location


def to_sklearn(estimator: SupportVectorMachine) -> Any:
    """A fitted scikit-learn estimator that predicts the same; a pipeline if rows are prepared."""
    return scikit_learn.convert(estimator._to_export())


def to_onnx(
    estimator: SupportVectorMachine,
    path: str | os.PathLike[str],
    storage_options: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write an ONNX model, from raw columns to labels and probabilities. It needs dsvm[onnx]."""
    location = Location(path, storage_options or estimator.storage_options)
    export(estimator._to_export(), location, "onnx", overwrite)


def to_libsvm(
    estimator: SupportVectorMachine,
    path: str | os.PathLike[str],
    storage_options: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write a model file for `svm-predict`, and any scaling to `path.range` for `svm-scale -r`."""
    location = Location(path, storage_options or estimator.storage_options)
    export(estimator._to_export(), location, "libsvm", overwrite)
