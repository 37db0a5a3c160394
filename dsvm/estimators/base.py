"""What the five scikit-learn estimators share: options, fitting, prediction and attributes."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from dsvm.arrays import Array, Block
from dsvm.budget import default_memory, format_bytes
from dsvm.cluster.jobs import choose_client
from dsvm.cluster.pixels import map_pixels
from dsvm.cluster.prediction import (
    counting,
    map_blocks,
    map_chunks,
    of_decisions,
    threads_here,
    warning_by_partition,
)
from dsvm.columns.labels import check_targets, joined_labels, unlabelled
from dsvm.columns.unseen import warning_at_end
from dsvm.errors import InputError
from dsvm.estimators import arguments
from dsvm.estimators.credentials import SECRET, Private, bare_url, hidden
from dsvm.inputs import cubes
from dsvm.inputs.sources import DataSource, open_source
from dsvm.model import outputs
from dsvm.model.compression.record import Compression
from dsvm.model.fitted import Model
from dsvm.model.layout import layout_of
from dsvm.model.parameters import KernelFunction, Parameters
from dsvm.model.stored import check_version, from_stored, to_stored
from dsvm.solver.records import Round
from dsvm.source import Chunk
from dsvm.stores.location import Location
from dsvm.stores.models import save_model
from dsvm.training.compression import compress_on
from dsvm.training.recalibration import recalibrate, with_positive
from dsvm.training.train import CHECKPOINT_SECONDS, caution, shortfall, title_of, train

T = TypeVar("T")
Path = str | os.PathLike[str]

_PICKLE_COPIES = 3  # of the support vectors: as they are read, joined, and pickled


# scikit-learn reads an estimator's parameters from the signature that `dataclass` generates.
@dataclass(kw_only=True, eq=False, repr=False)
class SupportVectorMachine(Private):
    """docs/python.md describes the parameters and the attributes."""

    _task: ClassVar[str]

    kernel: str | KernelFunction = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    sigma: float | None = None
    coef0: float = 0.0
    tol: float = 1e-3
    scale: str | None = None
    missing: str | None = None
    client: Any = None
    memory: int | str | None = None
    max_iter: int = -1
    max_time: float | str | None = None
    checkpoint: Path | None = None
    checkpoint_every: float | str = CHECKPOINT_SECONDS
    warm_start: bool = False
    callback: Callable[[Round], object] | None = None
    storage_options: Mapping[str, Any] | None = None
    x_name: str = "X"
    y_name: str = "y"
    verbose: bool | int = False
    shrinking: bool = True
    cache_size: float = 200

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, feature_dim: str | None = None
    ) -> Self:
        """Train on arrays, a data frame, a Dask or Zarr array, a cube, or the path of a store."""
        parameters, run = self._parameters(), arguments.run_of(self)
        y = None if self._task == "one-class" else y
        source = self._training_source(X, y, sample_weight, feature_dim)
        run = replace(run, client=choose_client(self.client, source.lazy), title=title_of(X, self))
        previous = vars(self).get("model_") if self.warm_start else None
        self._keep(train(source, parameters, run, previous))
        if message := shortfall(self.model_):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any, *, feature_dim: str | None = None) -> Any:
        """One prediction for each row or pixel. It is lazy for Dask input."""
        return self._map(outputs.predictions, X, feature_dim)

    def slack(self, X: Any, y: Any = None) -> Array:
        """How far each row lies beyond its margin, or outside the tube.

        For a classifier, 0 is on or outside the margin, up to 1 inside it, and more misclassified.
        With more than two classes there is a column for each problem.
        """
        return np.concatenate(self._collect(_slack, self._to_predict(), self._open(X, y)))

    def compress(self, X: Any, vectors: int = 1000, *, feature_dim: str | None = None) -> Self:
        """A new estimator with at most so many vectors, which imitates this one on rows like X.

        X is any input that `fit` takes, and needs no labels. `compression_` says what was lost.
        """
        model = self._to_export().using(arguments.bytes_of(self.memory), threads_here())
        source = self._new_rows(X, None, None, feature_dim, labelled=False)
        small = copy(self)
        small.model_ = compress_on(model, vectors, source, self.client)
        return small

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """A name for each column of `coef_` and `support_vectors_`: `colour=red` for a category."""
        return self._fitted().preparation.names_out(input_features)

    def save(self, path: Path, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write the model as a Zarr store, whole or not at all. `dsvm.load` reads it."""
        location = Location(path, storage_options or self.storage_options)
        self.model_ = save_model(self._to_save(), location)

    @classmethod
    def from_model(cls, model: Model, **options: Any) -> Self:
        """A fitted estimator with the model's parameters, and these others."""
        shared = {name: getattr(model.parameters, name) for name in cls._model_parameters()}
        x_name, y_name = model.preparation.schema.arrays or ("X", "y")
        estimator = cls(**shared, x_name=x_name, y_name=y_name, **options)
        estimator.model_ = model
        return estimator

    @classmethod
    def _model_parameters(cls) -> set[str]:
        return {field.name for field in fields(cls)} & {field.name for field in fields(Parameters)}

    def _parameters(self) -> Parameters:
        values = {name: getattr(self, name) for name in self._model_parameters()}
        if "random_state" in values:
            values["random_state"] = arguments.seed_of(values["random_state"])
        return Parameters(self._task, **values)

    def _training_source(
        self, X: Any, y: Any, weight: Any, feature_dim: str | None, aside: Sequence[str] = ()
    ) -> DataSource:
        if cubes.is_cube(X, feature_dim):
            return cubes.pixels(X, y, weight, feature_dim, self.missing == "median")
        arguments.check_training_input(X, y)
        names: dict[str, Any] = {"x_name": self.x_name, "y_name": self.y_name, "aside": aside}
        return open_source(
            X, y, weight, storage_options=self.storage_options, training=True, **names
        )

    def _keep(self, model: Model) -> None:
        self.model_, self._arrays_at_fit = model, (self.x_name, self.y_name)
        self.__dict__.pop("feature_names_in_", None)

    def _to_predict(self) -> Model:
        return _cautioned(self._fitted()).using(arguments.bytes_of(self.memory), threads_here())

    def _to_export(self) -> Model:
        return _cautioned(self._to_save())

    def _to_save(self) -> Model:
        return self._fitted()

    def _open(self, X: Any, y: Any = None, weight: Any = None, labelled: bool = True) -> DataSource:
        """New data. A store that was ingested from other arrays than X and y hands them on."""
        arrays = self.x_name, self.y_name
        if arrays == vars(self).get("_arrays_at_fit"):
            arrays = self.model_.preparation.schema.arrays or arrays
        names: dict[str, Any] = {"x_name": arrays[0], "y_name": arrays[1] if labelled else "y"}
        return open_source(X, y, weight, storage_options=self.storage_options, **names)

    def _fitted(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    def _map(
        self, function: Callable[[Model, Array], Array], X: Any, feature_dim: str | None
    ) -> Any:
        """`function(model, decision values)` over the rows of X."""
        model = self._to_predict()
        if cubes.is_cube(X, feature_dim):
            return map_pixels(function, model, X, feature_dim)
        arguments.check_width(X, model, type(self).__name__)
        if hasattr(X, "to_delayed") and X.ndim == 2:
            return map_blocks(function, model, warning_by_partition(X, model))
        source = self._open(X, labelled=False)
        return np.concatenate(self._collect(partial(of_decisions, function), model, source))

    def _score(
        self,
        metric: Callable[[Array, Array, Array, Array], float],
        predictions: Callable[[Model, Array], Array],
        X: Any,
        y: Any,
        weight: Any,
        feature_dim: str | None,
    ) -> float:
        """Labels and weights are read beside their rows, as for a fit.

        `metric` gets the labels, the predictions and which labels are known, as rows x targets.
        """
        model = self._to_predict()
        source = self._labelled(X, y, weight, feature_dim)
        scored = self._collect(partial(_beside_labels, predictions), model, source)
        predicted, true, weights = map(joined_labels, zip(*scored, strict=True))
        check_targets(true, model.targets)
        if y is not None and weight is None:  # a store's weights go with its own labels
            weights = np.ones(len(true))
        true, predicted = (it.reshape(len(it), -1) for it in (true, predicted))
        known = ~unlabelled(true)
        if not known.any(axis=0).all():
            raise InputError("A score is measured against labels, and a target has only gaps.")
        return float(metric(np.ma.getdata(true), predicted, known, weights))

    def _new_rows(
        self, X: Any, y: Any, weight: Any, feature_dim: str | None, labelled: bool
    ) -> DataSource:
        model = self._fitted()
        if cubes.is_cube(X, feature_dim):
            return cubes.pixels(X, y, weight, feature_dim, bool(model.parameters.missing), model)
        arguments.check_width(X, model, type(self).__name__)
        return self._open(X, y, weight, labelled=labelled)

    def _labelled(self, X: Any, y: Any, weight: Any, feature_dim: str | None) -> DataSource:
        source = self._new_rows(X, y, weight, feature_dim, labelled=True)
        if not source.has_labels:
            raise InputError("This is measured against labels, and the data has none. Pass y.")
        return source

    def _calibrated(
        self, source: DataSource, threshold: str | None, outlier: Any = None, positive: Any = None
    ) -> Self:
        client = choose_client(self.client, source.lazy) if source.lazy else None
        model = self._to_export().using(arguments.bytes_of(self.memory), threads_here())
        data = partial(map_chunks, source=source, client=client)
        warn = partial(warnings.warn, stacklevel=4)
        twin = copy(self)
        twin.model_ = recalibrate(
            with_positive(model, positive, data), data, threshold, outlier, warn
        )
        return twin

    def _collect(
        self, function: Callable[[Model, Chunk], T], model: Model, source: DataSource
    ) -> list[T]:
        client = choose_client(self.client, source.lazy) if source.lazy else None
        results = map_chunks(partial(counting, function), model, source, client)
        return list(warning_at_end(results, model.parameters.task, _warn))

    def _as_trained(self, block: Block) -> Block:
        """As scikit-learn gives it: a sparse matrix if the training data was sparse."""
        if self._fitted().sparse:
            return sparse.csr_matrix(block)
        return block.toarray() if sparse.issparse(block) else block

    def _of_each_target(self) -> list[Self]:
        model, options = self._fitted(), {"client": self.client, "memory": self.memory}
        return [self.from_model(model.of_target(at), **options) for at in range(model.problems)]

    @property
    def target_names_(self) -> Array:
        if not self._fitted().targets:
            raise AttributeError("Only a model with several targets has target_names_.")
        return np.array(self.model_.targets, object)

    def _with_multipliers(self, attribute: str) -> Model:
        model = self._fitted()
        if not model.solution.has_multipliers:
            count = int((model.solution.free + model.solution.bound).sum())
            late = model.solution.reason == "max_time"
            why = "were not gathered within max_time" if late else "are too many to keep"
            raise AttributeError(
                f"This model has no {attribute}: its {count:,} multipliers {why}. Use coef_ and "
                "intercept_. The support vectors are the rows on the margin, and those with slack."
            )
        return model

    @property
    def support_(self) -> Array:
        return self._with_multipliers("support_").solution.support[layout_of(self.model_).order]

    @property
    def support_vectors_(self) -> Block:
        """Prepared, and read whole even where they are streamed for prediction."""
        vectors = self._with_multipliers("support_vectors_").vectors
        if vectors is None:
            return np.empty((0, 0))
        return self._as_trained(vectors.whole()[layout_of(self.model_).order])

    @property
    def n_support_(self) -> Array:
        return layout_of(self._with_multipliers("n_support_")).counts.astype(np.int32)

    @property
    def dual_coef_(self) -> Block:
        return self._as_trained(layout_of(self._with_multipliers("dual_coef_")).coefficients)

    @property
    def intercept_(self) -> Array:
        return self._fitted().intercepts

    @property
    def coef_(self) -> Block:
        """w of a linear kernel, over the prepared columns."""
        normals = self._fitted().solution.normals
        if normals is None:
            raise AttributeError("Only a model with the linear kernel has coef_.")
        coef = self._as_trained(sparse.diags_array(1 / self.model_.divisors) @ normals)
        (coef.data if sparse.issparse(coef) else coef).flags.writeable = False
        return coef

    @property
    def threshold_(self) -> float | Array:
        if (thresholds := self._fitted().thresholds) is None:
            raise AttributeError("Only a model that was calibrated with a threshold has one.")
        return one_or_each(thresholds)

    @property
    def gamma_(self) -> float:
        return self._fitted().kernel.gamma

    @property
    def objective_(self) -> float | Array:
        return one_or_each(self._fitted().solution.objective)

    @property
    def margin_(self) -> float | Array:
        return one_or_each(self._fitted().margins)

    @property
    def kkt_gap_(self) -> float:
        return float(self._fitted().solution.gap.max())

    @property
    def converged_(self) -> bool:
        return self._fitted().converged

    @property
    def certified_(self) -> bool:
        return bool(self._fitted().solution.certified)

    @property
    def compression_(self) -> Compression | None:
        return self._fitted().compression

    @property
    def fit_status_(self) -> int:
        return int(not self.converged_)

    @property
    def history_(self) -> list[Round]:
        return list(self._fitted().solution.history)

    @property
    def n_iter_(self) -> int:
        return self.history_[-1].number if self.history_ else 0

    @property
    def seconds_for_all_rows_(self) -> float | None:
        """Roughly, if a search's time limit left it fewer."""
        sampled = self._fitted().sampled
        return sampled.seconds if sampled else None

    @property
    def n_features_in_(self) -> int:
        return self._fitted().preparation.schema.width

    @property
    def shape_fit_(self) -> tuple[int, int]:
        return self._fitted().rows, self.n_features_in_

    @property
    def feature_names_in_(self) -> Array | None:
        names = self._fitted().preparation.schema.names
        if "feature_names_in_" in vars(self):
            return None
        if names is None:
            raise AttributeError("The training data had no column names.")
        return np.array(names, object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: Any) -> None:
        """Names rename the model's columns. None, which SHAP sets, only hides them."""
        model = self._fitted()
        if names is None:
            self.__dict__["feature_names_in_"] = None
            return
        schema = arguments.renamed(model.preparation.schema, names)
        self.model_ = replace(model, preparation=replace(model.preparation, schema=schema))
        self.__dict__.pop("feature_names_in_", None)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """As in scikit-learn, but the `repr` of the values shows no credentials."""
        params = super().get_params(deep)
        return params | {name: hidden(params[name]) for name in params.keys() & SECRET}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        tags.input_tags.allow_nan = self.missing is not None
        tags.target_tags.multi_output = self._task != "one-class"
        return tags

    def _without_credentials(self) -> dict[str, Any]:
        return {"storage_options": None, "checkpoint": bare_url(self.checkpoint)}

    def __getstate__(self) -> dict[str, Any]:
        """Only an estimator that is yet to be fitted, in another process, takes credentials."""
        state = super().__getstate__()
        if "model_" in state:
            state |= {"model_": _stored(self.model_), **self._without_credentials()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(stored := state.get("model_"), tuple):  # 00c232d pickled the model itself
            check_version(stored[0], "The pickle")
            state = state | {"model_": from_stored(*stored)}
        super().__setstate__(state)


def read_only(values: Any) -> Array:
    """A copy for an attribute: to write to it is an error, and cannot change the model."""
    copied = np.array(values)
    copied.flags.writeable = False
    return copied


def _cautioned(model: Model) -> Model:
    if message := caution(model):
        warnings.warn(message, ConvergenceWarning, stacklevel=5)  # the caller of `predict`
    return model


def _stored(model: Model) -> tuple[Any, ...]:
    """The arguments of `from_stored`, with the support vectors that it would read from a store."""
    vectors = model.vectors
    size = vectors.count * vectors.row_bytes if vectors and vectors.streamed else 0
    if size and size > default_memory() / _PICKLE_COPIES:
        raise InputError(
            f"The model's support vectors take {format_bytes(size)}, too much for a pickle. "
            "Write it with save(path), and open it with dsvm.load(path)."
        )
    return *to_stored(model), None if vectors is None else vectors.whole(), model.kernel.function


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=6)  # the caller of `predict`


def _beside_labels(
    predictions: Callable[[Model, Array], Array], model: Model, chunk: Chunk
) -> tuple[Array, Array | None, Array]:
    weight = np.ones(chunk.X.shape[0]) if chunk.weight is None else chunk.weight
    return predictions(model, model.decide(chunk)), chunk.y, weight


def _slack(model: Model, chunk: Chunk) -> Array:
    return outputs.slack(model, model.decide(chunk), chunk.y)


def one_or_each(values: Array) -> float | Array:
    return float(values[0]) if len(values) == 1 else read_only(values)
