"""Find the best candidate by cross-validation, dropping the poor ones on subsamples first."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.cluster.jobs import open_job
from dsvm.errors import InputError, Stopped
from dsvm.inputs.sources import DataSource
from dsvm.model.anomalies import counted, outlier_label
from dsvm.model.fitted import Model
from dsvm.model.parameters import Parameters, check_choice
from dsvm.model.validation import Validation
from dsvm.report.metrics import ERRORS, Errors, Targets, of_classes, trivial_scores
from dsvm.source import Chunk, Fold
from dsvm.stores.location import Location
from dsvm.training.labeller import Labeller
from dsvm.training.setup import Setup, check_source, set_up
from dsvm.training.splits import SplitColumn, Splitting
from dsvm.training.train import Run, checkpoint_key, train
from dsvm.tuning.grid import Candidate, Grid
from dsvm.tuning.ledger import Ledger
from dsvm.tuning.news import SearchNews, announced
from dsvm.tuning.paths import Rules
from dsvm.tuning.stages import Stage, subsample
from dsvm.tuning.trials import Progress, Trial, Trials

log = logging.getLogger("dsvm")

# The first of each is the default. Under balanced accuracy, "always no" scores 0.5.
CLASS_METRICS = ("balanced_accuracy", "accuracy", "f1", "roc_auc", "average_precision")
TARGET_METRICS = ("rmse", "mae", "r2")

GROWTH = 3  # each stage has this many times the rows of the last, and that share of its candidates
FEWEST_ROWS = 2000  # of a subsample: on fewer, chance decides the ranking
FINALISTS = 3
# Of a time limit; the final fit has the rest. It costs about as much as one candidate's folds on
# all rows, so it ends in time if the search could have scored two.
_SEARCH_SHARE = 2 / 3
_LEAST_NU = 1e-9
_MOST_NAMED = 5  # candidates in a message


@dataclass(frozen=True)
class Search:
    """`values` are those to try. No values stand for a default range; but nu and class_weight are
    searched only if they are named.
    """

    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    metric: str | None = None
    folds: int = 3
    group: str | None = None
    time: str | None = None
    exhaustive: bool = False
    ledger: Location | None = None  # the folder that keeps the scores
    progress: Progress | None = None
    splitting: Splitting | None = None  # the folds themselves, instead of a way to draw them
    positive: Any = None  # a first class with this label is the one that f1 and precision are of
    gap: float | str | None = None  # between the times that a fold trains and is scored on
    outlier: Any = None  # the label that a one-class model should call outliers

    def base(self, parameters: Parameters) -> Parameters:
        """What candidates are made from. A value that is searched must not refuse or weigh rows."""
        neutral: dict[str, Any] = {"nu": _LEAST_NU, "class_weight": None}
        return replace(
            parameters, **{it: neutral[it] for it in neutral.keys() & self.values.keys()}
        )


@dataclass(frozen=True)
class SearchResult:
    metric: str
    grid: Grid
    trials: list[Trial]  # each candidate's last one, the best first
    trivial: float  # the score of one answer for every row
    unfinished: list[Candidate]  # still in the running when the time ran out
    folds: Splitting | None = None  # unless they were drawn by chance alone
    of_first: bool = False
    outlier: str | None = None

    @property
    def untried(self) -> list[Candidate]:
        scored = {trial.candidate for trial in self.trials}
        return [candidate for candidate in self.grid.candidates if candidate not in scored]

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
            self.of_first,
            self.shortfall,
        )

    @property
    def shortfall(self) -> str | None:
        """What the time limit left undone; None if the search ended."""
        if not self.unfinished:
            return None
        best, untried = self.trials[0], self.untried
        words = f"The search reached its time limit. The best so far, on {best.rows:,} rows, is "
        words += f"{best.candidate}."
        if untried:
            words += f" Not tried, of {len(self.grid.candidates)} candidates: {_named(untried)}."
        if waiting := [it for it in self.unfinished if it not in untried]:
            words += f" Not yet scored on all rows: {_named(waiting)}."
        return words


def _named(candidates: Sequence[Candidate]) -> str:
    more = len(candidates) - _MOST_NAMED
    return "; ".join([*map(str, candidates[:_MOST_NAMED]), *[f"and {more} more"] * (more > 0)])


def tune(
    source: DataSource, parameters: Parameters, run: Run, search: Search
) -> tuple[SearchResult, Model]:
    """The search, and its best candidate fitted to all rows. `run.max_seconds` is for both."""
    limit, started = run.max_seconds, time.monotonic()
    share = limit and limit * _SEARCH_SHARE
    with announced(run) as news:
        findings = _explore(source, parameters, replace(run, max_seconds=share), search, news)
        best = findings.trials[0].candidate
        log.info("Fitting %s to all rows.", best)
        news.update(best=str(best))
        left = limit and max(0.0, started + limit - time.monotonic())
        run = replace(run, max_seconds=left, advise=None)
        model = train(source, best.within(parameters), run, folds=findings.folds)
    return findings, replace(model, validation=findings.validation)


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
    with run.job(source) as job:
        unnamed = source.identity is None
        setup = set_up(
            source, job.fold, search.base(parameters), fingerprint=unnamed, advise=run.advise
        )
        if parameters.task == "one-class":
            setup = _with_outliers(setup, job.fold, search.outlier)
        whole = Stage.of(setup, _splitting(setup, job.fold, search, seed), job.fold)
        whole.splitting.check(whole.totals)
        of_first = counts_first(setup.labeller.classes, setup.task().names, metric, search.positive)
        deviation, trivial = _unaided(whole, job.fold, metric, of_first)
        listed = [whole.splitting.digest(job.fold)] if search.splitting else []
        resources = job.resources()
    grid = Grid.of(setup, search.values, deviation)
    # Comparing candidates needs no more digits where the targets are large.
    tol = setup.tol * max(1.0, min([deviation, *setup.survey.deviations]))
    rules = Rules(metric, tol, run.max_rounds, deadline, of_first)
    extras = [it for it in (search.gap, setup.labeller.outlier) if it is not None]
    key = {
        **checkpoint_key(setup),
        "search": [
            metric,
            search.folds,
            search.group,
            search.time,
            seed,
            *listed,
            *["first"] * of_first,
            *extras,
        ],
        "limits": [setup.tol, run.max_rounds],
    }
    ledger = Ledger(search.ledger, key)
    if len(ledger):
        log.info("Resuming the search: %d fits are done.", len(ledger))
    trials = Trials(run, resources, rules, key, ledger, search.progress, news)

    shares = [] if search.exhaustive else _shares(whole, trials, len(grid.candidates))
    sizes = [*(round(share * whole.rows) for share in shares), whole.rows]
    counts = accumulate(shares, lambda count, _: _kept(count), initial=len(grid.candidates))
    news.update(
        metric=metric,
        less_is_better=metric in ERRORS,
        stages=[*zip(sizes, counts, strict=True)],
        kept=search.ledger is not None,
        resumed=len(ledger),
    )
    ranked, unfinished = _race(grid, _subsamples(whole, run, shares, seed), whole, trials)
    if not ranked:
        raise Stopped(
            "The search reached its time limit before any candidate had a score. Allow more time, "
            "or run it again to go on."
        )
    _advise(ranked[0], grid, metric, trivial)
    folds = whole.splitting if search.splitting or search.group or search.time else None
    result = SearchResult(
        metric, grid, ranked, trivial, unfinished, folds, of_first, setup.labeller.outlier
    )
    news.update(shortfall=result.shortfall or "")
    return result


def _with_outliers(setup: Setup, fold: Fold, given: Any) -> Setup:
    if not setup.source.has_labels:
        raise InputError(
            "A one-class model is tuned against labelled outliers, and the data has no labels. "
            "Give some (--target, or y), or fit it without a search."
        )
    outlier = outlier_label([fold(partial(counted, None), add)], given)
    return replace(setup, labeller=replace(setup.labeller, outlier=outlier))


def counts_first(classes: Array | None, names: Sequence[str], metric: str, positive: Any) -> bool:
    """Whether the metric is to be that of the first class. Several problems have `names`."""
    one_sided = metric in ("f1", "average_precision") and len(names) < 2
    return one_sided and classes is not None and classes.tolist()[0] == positive


def _race(
    grid: Grid, subsamples: Iterable[Stage], whole: Stage, trials: Trials
) -> tuple[list[Trial], list[Candidate]]:
    """Each candidate's last trial, the best first; and those that the deadline left unfinished."""
    metric, candidates, last = trials.rules.metric, grid.outwards, dict[Candidate, Trial]()

    def run_off(stage: Stage) -> list[Trial]:
        ranked = _ranked(trials(stage, candidates), metric)
        found = {trial.candidate: trial for trial in ranked}
        # More rows rank higher, so a stage that ended without the leader would unseat it unfairly.
        leaders = _ranked(last.values(), metric)[:1]
        if all(it.candidate in found or it.rows == stage.rows for it in leaders):
            last.update(found)
        return ranked

    for stage in subsamples:
        ranked = run_off(stage)
        if len(ranked) < len(candidates):
            return _ranked(last.values(), metric), candidates
        if len({trial.folds for trial in ranked}) > 1:  # else the subsample was too small to tell
            candidates = [trial.candidate for trial in ranked[: _kept(len(ranked))]]
    while candidates:
        complete = len(run_off(whole)) == len(candidates)
        ranked = _ranked(last.values(), metric)
        final = {trial.candidate for trial in ranked if trial.rows == whole.rows}
        if not complete:
            return ranked, [it for it in candidates if it not in final]
        candidates = [it for it in grid.bolder(ranked[0].candidate) if it not in final]
    return ranked, []


def _kept(candidates: int) -> int:
    return min(candidates, max(FINALISTS, math.ceil(candidates / GROWTH)))


def _splitting(setup: Setup, fold: Fold, search: Search, seed: int) -> Splitting:
    if search.splitting is not None:
        return search.splitting
    if search.gap is not None and search.time is None:
        raise InputError("A gap lies between times. Name their column with --time (time=).")
    ways = []
    if search.time is not None:
        column = SplitColumn.find(setup.source, search.time)
        ways.append(Splitting.by_time(fold, column, search.folds, search.gap))
    if search.group is not None:
        column = SplitColumn.find(setup.source, search.group)
        ways.append(Splitting.by_group(fold, column, search.folds, seed))
    if not ways:
        return Splitting.stratified(fold, setup.labeller, search.folds, seed)
    return reduce(Splitting.crossed, ways)


def _unaided(whole: Stage, fold: Fold, metric: str, of_first: bool) -> tuple[float, float]:
    """The unit of C and epsilon, which is the targets' mean deviation; and the trivial score."""
    setup = whole.setup
    if not setup.parameters.regresses:
        totals = whole.totals.sum(axis=0) if setup.labeller.outlier else setup.survey.totals
        return 1.0, of_classes(totals[:: -1 if of_first else 1])[metric]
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


def _shares(whole: Stage, trials: Trials, candidates: int) -> list[float]:
    """Of growing subsamples: enough to leave the finalists, and as large as memory allows."""
    setup = whole.setup
    shares = [float(GROWTH) ** -power for power in range(1, 40)]
    shares = [
        share
        for share in shares
        if share * setup.survey.rows >= FEWEST_ROWS
        and trials.holds(share * setup.survey.rows * setup.source.shape.row_bytes)
    ]
    needed = 0 if setup.kernel.name == "precomputed" else math.log(candidates / FINALISTS, GROWTH)
    return shares[: max(0, math.ceil(needed))][::-1]


def _subsamples(whole: Stage, run: Run, shares: Sequence[float], seed: int) -> Iterator[Stage]:
    setup = whole.setup
    for share in shares:
        with run.job(setup.source) as job:
            sample, splitting = subsample(setup, whole.splitting, job.fold, share, seed)
        with open_job(sample.source, None, run.memory) as job:
            stage = Stage.of(sample, splitting, job.fold)
        yield stage


def _ranked(trials: Iterable[Trial], metric: str) -> list[Trial]:
    """More rows first, then better scores, then the smoother model."""

    def rank(trial: Trial) -> tuple[int, float, Candidate]:
        loss = trial.score if metric in ERRORS else -trial.score
        return -trial.rows, math.inf if math.isnan(loss) else round(loss, 12), trial.candidate

    return sorted(trials, key=rank)


def _advise(best: Trial, grid: Grid, metric: str, trivial: float) -> None:
    if math.isnan(best.score):
        raise InputError(f"No fold has the rows to define {metric}. Choose another --metric.")
    if metric == "balanced_accuracy" and best.score <= trivial + 1e-12:
        log.warning(
            "No candidate beats giving every row the same class. If one class is rare, pass "
            "--class-weight balanced."
        )
    for name in grid.edges(best.candidate):
        log.warning("The best %s is at an end of its range. A wider range may do better.", name)
    if not best.converged:
        log.warning("Some fits of the best candidate stopped before converging.")
