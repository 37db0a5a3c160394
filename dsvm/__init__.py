"""Exact support vector machines for data that does not fit in memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dsvm import old_pickles
from dsvm.errors import ClusterError, DsvmError, InputError, StorageError

if TYPE_CHECKING:
    from dsvm.estimators.classifiers import SVC, NuSVC
    from dsvm.estimators.loading import load
    from dsvm.estimators.outliers import OneClassSVM
    from dsvm.estimators.regressors import SVR, NuSVR
    from dsvm.export import to_libsvm, to_onnx, to_sklearn
    from dsvm.ingestion.job import ingest
    from dsvm.ingestion.removal import remove
    from dsvm.tuning.estimator import SearchCV

__version__ = "0.4.0"
__all__ = [
    "SVC",
    "SVR",
    "ClusterError",
    "DsvmError",
    "InputError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "SearchCV",
    "StorageError",
    "ingest",
    "load",
    "remove",
    "to_libsvm",
    "to_onnx",
    "to_sklearn",
]

# Imported on first use, so that workers and `dsvm --help` do not pay for scikit-learn.
_HOMES = {
    "SVC": "estimators.classifiers",
    "NuSVC": "estimators.classifiers",
    "SVR": "estimators.regressors",
    "NuSVR": "estimators.regressors",
    "OneClassSVM": "estimators.outliers",
    "SearchCV": "tuning.estimator",
    "load": "estimators.loading",
    "ingest": "ingestion.job",
    "remove": "ingestion.removal",
    "to_libsvm": "export",
    "to_onnx": "export",
    "to_sklearn": "export",
}

old_pickles.find_moved_modules()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dsvm' has no attribute {name!r}")
    return getattr(import_module(f"dsvm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
