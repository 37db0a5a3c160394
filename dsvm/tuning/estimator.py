"""`SearchCV`: the search of `dsvm tune` as a scikit-learn estimator."""

import logging
import warnings
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral, Real
from operator import add, itemgetter
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from dsvm.arrays import Array
from dsvm.cluster.jobs import choose_client
from dsvm.columns.labels import joined_labels
from dsvm.errors import InputError
from dsvm.estimators import arguments
from dsvm.estimators.base import SupportVectorMachine
from dsvm.estimators.credentials import Private, hidden_grid
from dsvm.inputs.sources import DataSource
from dsvm.model import outputs
from dsvm.model.curves import CURVE_POINTS
from dsvm.model.fitted import Model
from dsvm.model.parameters import Parameters, check_choice, parameters_in_use
from dsvm.report.metrics import ERRORS, measured
from dsvm.source import Chunk
from dsvm.training.held_out import beside_truth
from dsvm.training.setup import check_source
from dsvm.training.splits import Splitting
from dsvm.training.train import Run, on_sample, shortfall, title_of
from dsvm.tuning import search
from dsvm.tuning.grid import Candidate
from dsvm.tuning.schedule import FOLDS

log = logging.getLogger("dsvm")

_MOST_FOLDS = 100
_CLASS_SCORINGS = {name: name for name in search.CLASS_METRICS}
_TARGET_SCORINGS = {
    "r2": "r2",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_absolute_error": "mae",
    **{name: name for name in ERRORS},
}


def _delegated(name: str) -> Any:
    """The best estimator's method, which the search has only if that has it."""

    def exists(self: "SearchCV") -> bool:
        self._require_refit(name)
        return bool(getattr(vars(self).get("best_estimator_", self.estimator), name))

    def method(self: "SearchCV", X: Any, **options: Any) -> Any:
        return getattr(self._best(name), name)(X, **options)

    method.__name__, method.__doc__ = name, f"`{name}` of the best estimator."
    return available_if(exists)(method)


@dataclass(eq=False, repr=False)
class SearchCV(Private, MetaEstimatorMixin, BaseEstimator):
    """Search the parameters by cross-validation, and fit the best.

    It takes any data that the estimator takes. docs/python.md has the parameters and attributes.
    """

    estimator: Any
    param_grid: Mapping[str, Any] | None = None
    scoring: str | None = None
    cv: Any = None
    _: KW_ONLY
    refit: bool = True
    exhaustive: bool = False
    group: str | None = None
    time: str | None = None
    gap: Any = None
    outlier: Any = None
    positive: Any = None
    client: Any = None
    verbose: bool | int = False

    predict = _delegated("predict")
    decision_function = _delegated("decision_function")
    predict_proba = _delegated("predict_proba")
    predict_log_proba = _delegated("predict_log_proba")

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        feature_dim: str | None = None,
    ) -> Self:
        """`groups` has a value for each row; rows with the same value stay in one fold."""
        if not isinstance(self.estimator, SupportVectorMachine):
            raise InputError(
                f"SearchCV tunes dsvm's own estimators, not {self.estimator!r}. Make "
                "the search the last step of a pipeline, or use scikit-learn's GridSearchCV."
            )
        for name in ("refit", "exhaustive"):
            check_choice(name, getattr(self, name), (True, False))
        best = clone(self.estimator)
        best.client = self.estimator.client if self.client is None else self.client
        parameters, run = best._parameters(), arguments.run_of(best)
        metric = _metric(parameters, self.scoring)
        parameters, values, named = _grid(parameters, self.param_grid)
        aside = [name for name in (self.group, self.time) if name is not None]
        source = best._training_source(X, y, sample_weight, feature_dim, aside)
        check_source(source, parameters)
        run = replace(run, client=choose_client(best.client, source.lazy), title=title_of(X, best))
        wanted = search.Search(
            values,
            metric,
            exhaustive=self.exhaustive,
            ledger=run.checkpoint,
            progress=_print_progress if self.verbose else None,
            positive=self.positive,
            gap=self.gap,
            outlier=self.outlier,
            **self._folds(source, run, groups),
        )
        if self.refit:
            findings, model = search.tune(source, parameters, run, wanted)
        else:
            findings, model = search.explore(source, parameters, run, wanted), None
        self._keep(findings, named, source, best, model)
        if model and (sample := on_sample(model)):
            log.info(sample)
        for message in filter(None, (findings.shortfall, shortfall(model) if model else None)):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, feature_dim: str | None = None
    ) -> float:
        """The best estimator's score under `scoring`. Greater is better."""
        best = self._best("score")
        name, outlier = _metric(best.model_.parameters, self.scoring), vars(self).get("outlier_")
        metric = partial(_score, best.model_, name, outlier)
        return best._score(metric, outputs.pairwise, X, y, sample_weight, feature_dim)

    def _folds(self, source: DataSource, run: Run, groups: Any) -> dict[str, Any]:
        """The fields of a `Search` that say how the rows are split."""
        cv = FOLDS if self.cv is None else self.cv
        counted = isinstance(cv, Integral)
        if counted and 2 <= cv <= _MOST_FOLDS:
            if groups is not None and (self.group, self.time) != (None, None):
                raise InputError("Pass only one of fit's groups= and the columns group= and time=.")
            if groups is None:
                return {"folds": self.cv and int(cv), "group": self.group, "time": self.time}
            cv = GroupKFold(int(cv))
        elif isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
            raise InputError(
                f"cv must be a number of folds from 2 to {_MOST_FOLDS}, a splitter such as KFold, "
                f"or pairs of training and test rows, not {cv!r}."
            )
        if (self.group, self.time, self.gap) != (None, None, None):
            raise InputError("group=, time= and gap= draw their own folds. Give cv as a number.")
        with run.job(source) as job:
            pieces = sorted(job.fold(_labels, add), key=itemgetter(0))
        labels = joined_labels([piece for _, piece in pieces])
        splits = check_cv(cv).split(np.empty((len(labels), 0)), labels, groups)
        return {"splitting": Splitting.listed(splits, len(labels), _MOST_FOLDS)}

    def _keep(
        self,
        findings: search.SearchResult,
        named: list[str],
        source: DataSource,
        best: SupportVectorMachine,
        model: Model | None,
    ) -> None:
        winner = findings.trials[0]
        named = [name for name in named if name in winner.candidate.values]
        self.cv_results_ = _results(findings, named)
        self.best_index_ = findings.candidates.index(winner.candidate)
        self.best_params_ = self.cv_results_["params"][self.best_index_]
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        if findings.outlier is not None:
            self.outlier_ = findings.outlier
        self.untried_ = [_params(candidate, named) for candidate in findings.untried]
        self.n_splits_, self.n_features_in_ = len(winner.folds), source.schema.width
        for stale in ("best_estimator_", "refit_time_"):
            self.__dict__.pop(stale, None)
        if model is not None:
            best.set_params(**self.best_params_, **({"sigma": None} if "gamma" in named else {}))
            if model.parameters.classifies:
                best.set_params(class_weight=model.parameters.class_weight)
            best._keep(model)
            history = model.solution.history
            self.best_estimator_ = best
            self.refit_time_ = history[-1].seconds if history else 0.0

    def _require_refit(self, name: str) -> None:
        if not self.refit:
            raise AttributeError(f"{name} needs the best estimator. Search with refit=True.")

    def _best(self, name: str) -> Any:
        self._require_refit(name)
        if "best_estimator_" not in vars(self):
            raise NotFittedError("This SearchCV is not fitted yet. Call fit first.")
        return self.best_estimator_

    @property
    def classes_(self) -> Array:
        return self._best("classes_").classes_

    @property
    def feature_names_in_(self) -> Array:
        return self._best("feature_names_in_").feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {"param_grid": hidden_grid(self.param_grid)}

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "cv_results_" in state:
            state["estimator"] = copy(self.estimator)
            vars(state["estimator"]).update(self.estimator._without_credentials())
        return state


def _metric(parameters: Parameters, scoring: Any) -> str:
    if scoring is None:
        return "r2" if parameters.regresses else search.CLASS_METRICS[0]
    scorings = _TARGET_SCORINGS if parameters.regresses else _CLASS_SCORINGS
    if not isinstance(scoring, str) or scoring not in scorings:
        raise InputError(
            f"scoring must be one of {', '.join(scorings)}, not {scoring!r}. scikit-learn's "
            "GridSearchCV takes any other scorer."
        )
    return scorings[scoring]


def _grid(parameters: Parameters, grid: Any) -> tuple[Parameters, dict[str, list[Any]], list[str]]:
    """The parameters to start from, the values to try, and the names of those searched.

    No values stand for the default range. What the grid leaves out stays as the estimator has it.
    """
    free = [name for name in Candidate._fields if name in parameters_in_use(parameters)]
    fixed = ["gamma"] * (parameters.sigma is not None)
    fixed += ["class_weight", "scale", *["nu"] * (parameters.task != "one-class")]
    if grid is None:
        grid = dict.fromkeys(name for name in free if name not in fixed)
        grid |= {"scale": None} if parameters.scale is None else {}
    if isinstance(grid, list | tuple) and len(grid) == 1:
        grid = grid[0]
    if not isinstance(grid, Mapping) or grid.keys() - free:
        raise InputError(
            f"param_grid must be one dictionary, whose keys for this estimator are among {free}, "
            f"not {hidden_grid(grid)!r}. Set the others on the estimator, or use "
            "scikit-learn's GridSearchCV."
        )
    values = {name: [getattr(parameters, name)] for name in free if name not in fixed}
    if "gamma" in free and ("gamma" in grid or "gamma" not in fixed):
        parameters = replace(parameters, gamma="scale", sigma=None)
    for name, given in grid.items():
        values[name] = [] if given is None else _listed(name, given)
        for value in values[name]:
            replace(parameters, **{name: value})  # refuses what is out of range
    return parameters, values, [name for name in free if name in grid]


def _listed(name: str, given: Any) -> list[Any]:
    values = (
        [] if isinstance(given, str | Mapping) or not isinstance(given, Iterable) else list(given)
    )
    if not values:
        raise InputError(
            f"param_grid[{name!r}] must be a list of values, or None for the default range, not "
            f"{given!r}."
        )
    return [float(value) if isinstance(value, Real) else value for value in values]


def _params(candidate: Candidate, named: list[str]) -> dict[str, Any]:
    return {name: candidate.values[name] for name in named}


def _results(findings: search.SearchResult, named: list[str]) -> dict[str, Any]:
    """A row for each candidate of the grid. Those not tried have no scores, and rank last."""
    candidates, sign = findings.candidates, _sign(findings.metric)
    places = {candidate: place for place, candidate in enumerate(candidates)}
    folds = np.full((len(findings.trials[0].folds), len(places)), np.nan)
    mean, deviation = np.full((2, len(places)), np.nan)
    rows = np.zeros(len(places), np.int64)
    ranks = np.full(len(places), len(findings.trials) + 1, np.int32)
    first: dict[tuple[int, str], int] = {}  # equals share the better rank
    for rank, trial in enumerate(findings.trials, 1):
        at = places[trial.candidate]
        folds[:, at], mean[at], deviation[at] = trial.folds, trial.score, trial.deviation
        rows[at] = trial.rows
        ranks[at] = first.setdefault((trial.rows, f"{trial.score:.12f}"), rank)
    return {
        "params": [_params(candidate, named) for candidate in candidates],
        **{
            f"param_{name}": np.ma.array(
                [it.values[name] for it in places],
                object if name in ("class_weight", "scale") else None,
            )
            for name in named
        },
        **{f"split{fold}_test_score": sign * scores for fold, scores in enumerate(folds)},
        "mean_test_score": sign * mean,
        "std_test_score": deviation,
        "rank_test_score": ranks,
        "n_resources": rows,
    }


def _sign(metric: str) -> int:
    return -1 if metric in ERRORS else 1


def _score(
    model: Model,
    metric: str,
    outlier: str | None,
    true: Array,
    decisions: Array,
    known: Array,
    weight: Array,
) -> float:
    y = np.ma.array(true, mask=~known)
    rows = beside_truth(model, decisions, y if model.targets else y[:, 0], weight, outlier)
    return _sign(metric) * measured(model, rows, CURVE_POINTS).metrics()[metric]


def _labels(chunk: Chunk) -> list[tuple[int, Any]]:
    return [(chunk.start, chunk.y)]


def _print_progress(rows: int, done: int, total: int) -> None:
    print(f"search on {rows:,} rows: {done} of {total} fits")
