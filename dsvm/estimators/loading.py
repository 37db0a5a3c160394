"""From a model store to a fitted estimator."""

from collections.abc import Mapping
from typing import Any

from dsvm.cluster.jobs import budget_on
from dsvm.estimators.arguments import bytes_of
from dsvm.estimators.base import Path, SupportVectorMachine
from dsvm.estimators.classifiers import SVC, NuSVC
from dsvm.estimators.outliers import OneClassSVM
from dsvm.estimators.regressors import SVR, NuSVR
from dsvm.model.parameters import KernelFunction
from dsvm.stores.location import Location
from dsvm.stores.models import load_model

_CLASSES: tuple[type[SupportVectorMachine], ...] = (SVC, NuSVC, SVR, NuSVR, OneClassSVM)


def load(
    path: Path,
    *,
    client: Any = None,
    memory: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    kernel: KernelFunction | None = None,
) -> Any:
    """The estimator that was saved at `path`, of its own class, ready to predict.

    A store holds no code, so a model whose kernel is a Python function needs it again as `kernel`.
    """
    model = load_model(Location(path, storage_options), budget_on(client, bytes_of(memory)), kernel)
    (estimator,) = (each for each in _CLASSES if each._task == model.parameters.task)
    return estimator.from_model(
        model, client=client, memory=memory, storage_options=storage_options
    )
