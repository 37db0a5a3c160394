"""Find the best candidate by cross-validation, dropping the poor ones on subsamples first."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dsvm.cluster.jobs import open_job
from dsvm.errors import InputError
from dsvm.estimators.labeller import Labeller
from dsvm.estimators.setup import Setup, check_source, set_up
from dsvm.estimators.training import Run, checkpoint_key, train
from dsvm.model.fitted import Model
from dsvm.model.parameters import Parameters, check_choice
from dsvm.runtime.source import Chunk, Fold
from dsvm.storage.location import Location
from dsvm.storage.sources import DataSource
from dsvm.workflows.metrics import Errors, Targets
from dsvm.workflows.tuning.grid import Candidate, Grid
from dsvm.workflows.tuning.ledger import Ledger
from dsvm.workflows.tuning.paths import Rules
from dsvm.workflows.tuning.splits import SplitColumn, Splitting
from dsvm.workflows.tuning.stages import Stage, subsample
from dsvm.workflows.tuning.trials import Progress, Trial, Trials

log = logging.getLogger("dsvm")

# The first of each is the default. Under balanced accuracy, "always no" scores 0.5.
CLASS_METRICS = ("balanced_accuracy", "accuracy", "f1", "roc_auc", "average_precision")
TARGET_METRICS = ("rmse", "mae", "r2")
ERRORS = ("rmse", "mae")  # the metrics of which less is better

_GROWTH = 3  # each stage has this many times the rows of the last, and that share of its candidates
_FEWEST_ROWS = 2000  # of a subsample: on fewer, chance decides the ranking
_FINALISTS = 3


@dataclass(frozen=True)
class Search:
    """`values` are those to try of C, gamma and epsilon; the others get default ranges."""

    values: Mapping[str, Sequence[float]] = field(default_factory=dict)
    metric: str | None = None
    folds: int = 3
    group: str | None = None
    time: str | None = None
    exhaustive: bool = False
    ledger: Location | None = None  # the folder that keeps the scores
    progress: Progress | None = None


@dataclass(frozen=True)
class SearchResult:
    metric: str
    grid: Grid
    trials: list[Trial]  # each candidate's last one, the best first


def tune(
    source: DataSource, parameters: Parameters, run: Run, search: Search
) -> tuple[SearchResult, Model]:
    """The search, and its best candidate fitted to all rows. `run.max_seconds` is for both."""
    deadline = None if run.max_seconds is None else time.time() + run.max_seconds
    findings = _search(source, parameters, run, search, deadline)
    best = findings.trials[0].candidate
    log.info("Fitting %s to all rows.", ", ".join(f"{k} = {v:g}" for k, v in best.values.items()))
    left = deadline and max(0.0, deadline - time.time())
    return findings, train(
        source, best.within(parameters), replace(run, max_seconds=left, advise=None)
    )


def metric_for(parameters: Parameters, metric: str | None) -> str:
    if parameters.task == "one-class":
        raise InputError("One-class models have no labels to be scored on. Use `dsvm train`.")
    choices = TARGET_METRICS if parameters.regresses else CLASS_METRICS
    check_choice(f"With the task {parameters.task}, the metric", metric or choices[0], choices)
    return metric or choices[0]


def _search(
    source: DataSource, parameters: Parameters, run: Run, search: Search, deadline: float | None
) -> SearchResult:
    metric, seed = metric_for(parameters, search.metric), parameters.random_state or 0
    check_source(source, parameters, run.budget)
    with open_job(source, run.client, run.memory) as job:
        unnamed = source.identity is None
        setup = set_up(source, job.fold, parameters, fingerprint=unnamed, advise=run.advise)
        whole = Stage.of(setup, _splitting(setup, job.fold, search, seed), job.fold)
        whole.splitting.check(whole.totals)
        deviation = _deviation(setup.labeller, job.fold) if parameters.regresses else 1.0
        resources = job.resources()
    grid = Grid.of(setup, search.values, deviation)
    # Comparing candidates needs no more digits where the targets are large.
    rules = Rules(metric, parameters.tol * max(1.0, deviation), run.max_rounds, deadline)
    key = {
        **checkpoint_key(setup),
        "search": [metric, search.folds, search.group, search.time, seed],
        "limits": [parameters.tol, run.max_rounds],
    }
    ledger = Ledger(search.ledger, key)
    if len(ledger):
        log.info("Resuming the search: %d fits are done.", len(ledger))
    trials = Trials(run, resources, rules, key, ledger, search.progress)

    candidates, last = grid.candidates, dict[Candidate, Trial]()
    for stage in () if search.exhaustive else _subsamples(whole, trials, len(candidates), seed):
        ranked = _ranked(trials(stage, candidates), metric)
        last |= {trial.candidate: trial for trial in ranked}
        if len({trial.folds for trial in ranked}) > 1:  # else the subsample was too small to tell
            kept = max(_FINALISTS, math.ceil(len(ranked) / _GROWTH))
            candidates = [trial.candidate for trial in ranked[:kept]]
    final: dict[Candidate, Trial] = {}
    while candidates:
        final |= {trial.candidate: trial for trial in trials(whole, candidates)}
        best = _ranked(final.values(), metric)[0].candidate
        candidates = [other for other in grid.bolder(best) if other not in final]
    ranked = _ranked((last | final).values(), metric)
    _advise(ranked[0], grid, setup, metric)
    return SearchResult(metric, grid, ranked)


def _splitting(setup: Setup, fold: Fold, search: Search, seed: int) -> Splitting:
    if search.group is not None:
        return Splitting.by_group(
            fold, SplitColumn.find(setup.source, search.group), search.folds, seed
        )
    if search.time is not None:
        return Splitting.by_time(fold, SplitColumn.find(setup.source, search.time), search.folds)
    return Splitting.stratified(fold, setup.labeller, search.folds, seed)


def _deviation(labeller: Labeller, fold: Fold) -> float:
    """With several targets, the root of their mean variance."""
    each = fold(partial(_target_sums, labeller), Targets.merge).each
    return math.sqrt(sum(sums.spread / sums.weight for sums in each) / len(each)) or 1.0


def _target_sums(labeller: Labeller, chunk: Chunk) -> Targets:
    rows = labeller(chunk)
    values, weights = np.atleast_2d(rows.value, rows.weight)
    return Targets(len(rows.kind.T), tuple(map(Errors.of, values, values, weights)))


def _subsamples(whole: Stage, trials: Trials, candidates: int, seed: int) -> Iterator[Stage]:
    """Growing ones: as many as it takes to leave the finalists, and as large as memory allows."""
    setup, run = whole.setup, trials.run
    shares = [float(_GROWTH) ** -power for power in range(1, 40)]
    shares = [
        share
        for share in shares
        if share * setup.survey.rows >= _FEWEST_ROWS
        and trials.holds(share * setup.survey.rows * setup.source.shape.row_bytes)
    ]
    needed = 0 if setup.kernel.name == "precomputed" else math.log(candidates / _FINALISTS, _GROWTH)
    for share in reversed(shares[: max(0, math.ceil(needed))]):
        with open_job(setup.source, run.client, run.memory) as job:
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


def _advise(best: Trial, grid: Grid, setup: Setup, metric: str) -> None:
    if math.isnan(best.score):
        raise InputError(f"No fold has the rows to define {metric}. Choose another --metric.")
    classes = setup.labeller.class_count
    if metric == "balanced_accuracy" and best.score <= 1 / classes + 1e-12:
        log.warning(
            "No candidate beats giving every row the same class. If one class is rare, pass "
            "--class-weight balanced."
        )
    for name in grid.edges(best.candidate):
        log.warning("The best %s is at an end of its range. A wider range may do better.", name)
    if not best.converged:
        log.warning("Some fits of the best candidate stopped before converging.")
