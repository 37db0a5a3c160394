"""Find the best candidate by cross-validation, and fit it."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from operator import add
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.cluster.jobs import open_job
from dsvm.errors import InputError, Stopped
from dsvm.inputs.sources import DataSource
from dsvm.model.anomalies import counted, outlier_label
from dsvm.model.classes import place_of_positive
from dsvm.model.fitted import Model
from dsvm.model.parameters import Parameters, check_choice
from dsvm.model.validation import Validation
from dsvm.report.metrics import ERRORS, ONE_SIDED, Errors, Targets, of_classes, trivial_scores
from dsvm.runtime.plan import Resources
from dsvm.source import Chunk, Fold
from dsvm.stores.location import Location
from dsvm.training.calibration import afterwards
from dsvm.training.labeller import Labeller
from dsvm.training.samples import over_whole
from dsvm.training.setup import Setup, check_source, set_up
from dsvm.training.splits import SplitColumn, Splitting
from dsvm.training.train import Run, checkpoint_key, train
from dsvm.tuning import schedule
from dsvm.tuning.climb import Lattice, climb
from dsvm.tuning.final import fit_in_time
from dsvm.tuning.grid import UNSCALED, Candidate, Grid
from dsvm.tuning.ledger import Ledger
from dsvm.tuning.news import SearchNews, announced
from dsvm.tuning.paths import Rules, Trial
from dsvm.tuning.race import race
from dsvm.tuning.schedule import FEWEST_ROWS, FOLDS, Leg
from dsvm.tuning.stages import Stage, cell_counts, in_subsets, subsample
from dsvm.tuning.trials import Progress, Trials, holds

log = logging.getLogger("dsvm")

# The first of each is the default. Under balanced accuracy, "always no" scores 0.5.
CLASS_METRICS = ("balanced_accuracy", "accuracy", "f1", "roc_auc", "average_precision")
TARGET_METRICS = ("rmse", "mae", "r2")

_SEARCH_SHARE = 0.5  # of a time limit, at most; the final fit has the rest
AMPLE = 0.05  # of a time limit: if a search on all rows took less, their fit needs no trial
_ALIKE = math.log(1.7)  # scalings whose columns' factors are in proportion to within this are one
_CLIMB_TOL = 30  # times tol: that changes a score by less than chance does, and halves the time
_LEAST_NU = 1e-9
_MOST_NAMED = 5  # candidates in a message


@dataclass(frozen=True)
class Search:
    """`values` are those to try. No values leave a parameter to the search; but nu, class_weight
    and scale are searched only if they are named.
    """

    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    metric: str | None = None
    folds: int | None = None
    group: str | None = None
    time: str | None = None
    exhaustive: bool = False
    ledger: Location | None = None  # the folder that keeps the scores
    progress: Progress | None = None
    splitting: Splitting | None = None  # the folds themselves, instead of a way to draw them
    positive: Any = None  # the label of the class that f1 and precision are of
    gap: float | str | None = None  # between the times that a fold trains and is scored on
    outlier: Any = None  # the label that a one-class model should call outliers

    def weighed(self, parameters: Parameters) -> Parameters:
        """Balanced accuracy counts every class alike, and so should the fits, unless told how."""
        told = parameters.class_weight is not None or "class_weight" in self.values
        balanced = parameters.classifies and metric_for(parameters, self.metric) == CLASS_METRICS[0]
        return replace(parameters, class_weight="balanced") if balanced and not told else parameters

    def base(self, parameters: Parameters) -> Parameters:
        """What candidates are made from. A value that is searched must not refuse or weigh rows."""
        neutral: dict[str, Any] = {"nu": _LEAST_NU, "class_weight": None, "scale": None}
        searched = {it: neutral[it] for it in neutral.keys() & self.values.keys()}
        return replace(self.weighed(parameters), **searched)

    def climbs(self, grid: Grid) -> bool:
        return not (self.exhaustive or grid.has_lists)

    def scales(self, setup: Setup, grid: Grid, budget: int) -> tuple[str | None, ...]:
        """The candidates'. A climb chooses one, unless gamma or the kernel has a unit already."""
        given = setup.parameters
        fixed = given.of_counts or not setup.kernel.compiled
        fixed |= grid.axes[1] != (None,) and "gamma" not in grid.free
        if self.values.get("scale", [None]) or fixed or not self.climbs(grid):
            return grid.axes[-1]
        choices = [UNSCALED, "unit"] if setup.source.shape.sparse else [UNSCALED, "standard"]
        with suppress(InputError):  # the columns are too many to learn a scaling
            check_source(setup.source, replace(given, scale="minmax"), budget)
            choices.append("minmax")
        return tuple(choices)

    def legs(self, setup: Setup, grid: Grid, resources: Resources) -> list[Leg]:
        shape, totals = setup.source.shape, setup.survey.totals
        folds = len(self.splitting.test) if self.splitting else self.folds or FOLDS

        def held(rows: float) -> bool:
            sampled = not self.exhaustive and setup.kernel.name != "precomputed"
            return sampled and holds(resources, rows * shape.row_bytes)

        if not self.climbs(grid):
            return schedule.of_race(setup.survey.rows, len(grid.candidates), folds, held)
        rare = None
        if not (self.folds or self.splitting or self.group or self.time or setup.labeller.outlier):
            rare = (
                float((totals / totals.sum(axis=-1, keepdims=True)).min())
                if setup.positive is not None
                else 1.0
            )
        starts = len(self.scales(setup, grid, resources.budget))
        return schedule.of_climb(setup.survey.rows, starts, folds, rare, held)


@dataclass(frozen=True)
class SearchResult:
    metric: str
    candidates: list[Candidate]  # sorted: those of the lists, or those that a climb met
    trials: list[Trial]  # each candidate's last one, the best first
    trivial: float  # the score of one answer for every row
    unfinished: list[Candidate]  # of lists: still in the running when the time ran out
    folds: Splitting | None = None  # unless they were drawn by chance alone
    positive: int | None = None
    outlier: str | None = None
    exhaustive: bool = False

    @property
    def untried(self) -> list[Candidate]:
        scored = {trial.candidate for trial in self.trials}
        return [candidate for candidate in self.candidates if candidate not in scored]

    @property
    def validation(self) -> Validation:
        best = self.trials[0]
        counts = len(best.folds), best.rows, len(self.trials), len(self.untried)
        return Validation(
            self.metric,
            best.score,
            best.deviation,
            self.trivial,
            *counts,
            self.shortfall,
        )

    @property
    def shortfall(self) -> str | None:
        """What the time limit left undone of what the user had asked for."""
        if not (self.untried or (self.exhaustive and self.unfinished)):
            return None
        best, untried = self.trials[0], self.untried
        words = f"The search reached its time limit. The best so far, on {best.rows:,} rows, is "
        words += f"{best.candidate}."
        if untried:
            words += f" Not tried, of {len(self.candidates)} candidates: {_named(untried)}."
        if waiting := [it for it in self.unfinished if it not in untried]:
            words += f" Not yet scored on all rows: {_named(waiting)}."
        return words


def _named(candidates: Sequence[Candidate]) -> str:
    more = len(candidates) - _MOST_NAMED
    return "; ".join([*map(str, candidates[:_MOST_NAMED]), *[f"and {more} more"] * (more > 0)])


def tune(
    source: DataSource, parameters: Parameters, run: Run, search: Search
) -> tuple[SearchResult, Model]:
    """The search, and its best candidate fitted. `run.max_seconds` is for both.

    Support vectors are numbered as rows of the whole set, also if `source` is a sample.
    """
    limit, started = run.max_seconds, time.monotonic()
    share = limit and limit * _SEARCH_SHARE
    with announced(run) as news:
        findings = _explore(source, parameters, replace(run, max_seconds=share), search, news)
        best, run = findings.trials[0], replace(run, advise=None)
        log.info("The best is %s.", best.candidate)
        news.update(best=str(best.candidate))
        chosen = best.candidate.within(search.weighed(parameters))
        if limit is None:
            model = over_whole(train(source, chosen, run, folds=findings.folds), source)
        else:
            spent = time.monotonic() - started
            ample = best.rows > source.shape.rows / 2 and spent < AMPLE * limit
            first = source.shape.rows if ample else max(best.rows // 2, FEWEST_ROWS // 2)
            run = replace(run, max_seconds=max(0.0, limit - spent))
            model = fit_in_time(source, chosen, run, findings.folds, first)
    return findings, replace(model, validation=findings.validation, positive=findings.positive)


def metric_for(parameters: Parameters, metric: str | None) -> str:
    choices = TARGET_METRICS if parameters.regresses else CLASS_METRICS
    check_choice(f"With the task {parameters.task}, the metric", metric or choices[0], choices)
    return metric or choices[0]


def explore(source: DataSource, parameters: Parameters, run: Run, search: Search) -> SearchResult:
    """The search alone."""
    with announced(run) as news:
        return _explore(source, parameters, run, search, news)


def _explore(
    source: DataSource, parameters: Parameters, run: Run, search: Search, news: SearchNews
) -> SearchResult:
    deadline = None if run.max_seconds is None else time.time() + run.max_seconds
    metric, seed = metric_for(parameters, search.metric), parameters.random_state or 0
    check_source(source, parameters, run.budget)
    advice: list[str] = []
    with run.job(source) as job:
        unnamed = source.identity is None
        setup = set_up(
            source, job.fold, search.base(parameters), fingerprint=unnamed, advise=advice.append
        )
        if parameters.task == "one-class":
            setup = _with_outliers(setup, job.fold, search.outlier)
        if search.positive is not None:
            setup = replace(
                setup, positive=place_of_positive(setup.labeller.classes, search.positive)
            )
        splitting = _splitting(setup, job.fold, search, seed)
        splitting.check(totals := in_subsets(setup, splitting).totals(job.fold))
        deviation, trivial = _unaided(setup, totals, job.fold, metric)
        listed = [splitting.digest(job.fold)] if search.splitting else []
        resources = job.resources()
    grid = Grid.of(setup, search.values, deviation)
    climbs, scales = search.climbs(grid), search.scales(setup, grid, resources.budget)
    if run.advise and advice and scales == (None,):
        run.advise(*advice)
    # Comparing candidates needs no more digits where the targets are large.
    tol = setup.tol * max(1.0, min([deviation, *setup.survey.deviations]))
    tol *= _CLIMB_TOL if climbs and parameters.tol <= Parameters.tol else 1
    extras = [
        *["first"] * (setup.positive == 0 and metric in ONE_SIDED),
        *(it for it in (search.gap, setup.labeller.outlier) if it is not None),
        *["climb", search.folds] * climbs,
    ]
    key = {
        **checkpoint_key(setup),
        "search": [
            metric,
            search.folds or FOLDS,
            search.group,
            search.time,
            seed,
            *listed,
            *extras,
        ],
        "limits": [setup.tol, run.max_rounds],
    }
    ledger = Ledger(search.ledger, key)
    if len(ledger):
        log.info("Resuming the search: %d fits are done.", len(ledger))
    rules = Rules(metric, tol, run.max_rounds, deadline)
    trials = Trials(run, resources, rules, key, ledger, search.progress, news)
    legs = search.legs(setup, grid, resources)
    own_folds = search.splitting or search.group or search.time
    news.update(
        metric=metric,
        less_is_better=metric in ERRORS,
        stages=[(leg.rows, leg.candidates) for leg in legs],
        kept=search.ledger is not None,
        resumed=len(ledger),
        afterwards=afterwards(parameters, splitting if own_folds else None),
    )
    stages = _stages(setup, splitting.first(legs[0].folds), totals, scales, legs, run, seed)
    if climbs:
        lattice = Lattice.of(grid, _gammas(first := next(stages), setup, run))
        ranked = climb(lattice, legs, chain([first], stages), trials, trivial)
        unfinished = list[Candidate]()
    else:
        ranked, unfinished = race(grid, legs, stages, trials)
    if not ranked:
        raise Stopped(
            "The search reached its time limit before any candidate had a score. Allow more time, "
            "or run it again to go on."
        )
    _advise(ranked[0], [] if climbs else grid.edges(ranked[0].candidate), metric, trivial)
    result = SearchResult(
        metric,
        sorted(it.candidate for it in ranked) if climbs else grid.candidates,
        ranked,
        trivial,
        unfinished,
        splitting if own_folds else None,
        setup.positive,
        setup.labeller.outlier,
        search.exhaustive,
    )
    news.update(shortfall=result.shortfall or "")
    return result


def _stages(
    setup: Setup,
    splitting: Splitting,
    totals: Array,
    scales: Sequence[str | None],
    legs: Sequence[Leg],
    run: Run,
    seed: int,
) -> Iterator[Stage]:
    """Each is made only when its turn comes, since that takes passes over all rows."""
    counts = None
    for leg in legs[:-1]:
        with run.job(setup.source) as job:
            counts = cell_counts(setup, splitting, job.fold) if counts is None else counts
            sample, own = subsample(setup, splitting, job.fold, counts, leg, seed)
        rows = sample.source.shape.rows if leg.scored == leg.share else leg.rows
        with open_job(sample.source, None, run.memory) as job:
            weights = in_subsets(sample, own).totals(job.fold)
            stage = Stage.of(sample, own, weights, job.fold, scales, rows)
        yield stage
    with run.job(setup.source) as job:
        stage = Stage.of(setup, splitting, totals, job.fold, scales, setup.source.shape.rows)
    yield stage


def _gammas(stage: Stage, whole: Setup, run: Run) -> dict[str | None, float]:
    """gamma="scale" under each of the stage's scalings, but for those that repeat another."""
    gammas, shapes = dict[str | None, float](), list[Array]()
    client = run.client if stage.setup is whole else None
    with open_job(stage.setup.source, client, run.memory) as job:
        for scale in stage.preparations:
            preparation = stage.labeller(0, scale).preparation
            if scale != "unit":
                factor = preparation.factor
                shape = np.log(np.ones(preparation.schema.width) if factor is None else factor)
                if whole.kernel.radial and any(np.ptp(shape - it) < _ALIKE for it in shapes):
                    continue
                shapes.append(shape)
            own = scale in (None, UNSCALED)
            gammas[scale] = whole.kernel.gamma if own else whole.scale_gamma(preparation, job.fold)
    return gammas


def _with_outliers(setup: Setup, fold: Fold, given: Any) -> Setup:
    if not setup.source.has_labels:
        raise InputError(
            "A one-class model is tuned against labelled outliers, and the data has no labels. "
            "Give some (--target, or y), or fit it without a search."
        )
    outlier = outlier_label([fold(partial(counted, None), add)], given)
    return replace(setup, labeller=replace(setup.labeller, outlier=outlier))


def _splitting(setup: Setup, fold: Fold, search: Search, seed: int) -> Splitting:
    if search.splitting is not None:
        return search.splitting
    if search.gap is not None and search.time is None:
        raise InputError("A gap lies between times. Name their column with --time (time=).")
    ways, folds = [], search.folds or FOLDS
    if search.time is not None:
        column = SplitColumn.find(setup.source, search.time)
        ways.append(Splitting.by_time(fold, column, folds, search.gap))
    if search.group is not None:
        column = SplitColumn.find(setup.source, search.group)
        ways.append(Splitting.by_group(fold, column, folds, seed))
    if not ways:
        return Splitting.stratified(fold, setup.labeller, folds, seed)
    return reduce(Splitting.crossed, ways)


def _unaided(setup: Setup, totals: Array, fold: Fold, metric: str) -> tuple[float, float]:
    """The unit of C and epsilon, which is the targets' mean deviation; and the trivial score."""
    if not setup.parameters.regresses:
        totals = totals.sum(axis=0) if setup.labeller.outlier else setup.survey.totals
        return 1.0, of_classes(totals, int(setup.positive != 0))[metric]
    labeller = replace(setup.labeller, target_scale=None)
    total = fold(partial(_target_sums, labeller, np.zeros(1)), Targets.merge)
    deviation = math.sqrt(sum(it.spread / it.weight for it in total.each) / len(total.each)) or 1.0
    deviation = 1.0 if setup.parameters.scale_target else deviation
    if metric != "mae":
        return deviation, trivial_scores(total)[metric]
    means = np.array([sums.mean for sums in total.each])
    return deviation, fold(partial(_target_sums, labeller, means), Targets.merge).metrics()[metric]


def _target_sums(labeller: Labeller, answers: Array, chunk: Chunk) -> Targets:
    rows = labeller(chunk)
    values, weights = np.atleast_2d(rows.value, rows.weight)
    answers = np.broadcast_to(answers[:, None], values.shape)
    return Targets(len(rows.kind.T), tuple(map(Errors.of, values, answers, weights)))


def _advise(best: Trial, edges: Sequence[str], metric: str, trivial: float) -> None:
    if math.isnan(best.score):
        raise InputError(f"No fold has the rows to define {metric}. Choose another --metric.")
    if metric == "balanced_accuracy" and best.score <= trivial + 1e-12:
        log.warning("No candidate beats giving every row the same class.")
    for name in edges:
        log.warning("The best %s is at an end of its range. A wider range may do better.", name)
    if not best.converged:
        log.warning("Some fits of the best candidate stopped before converging.")
