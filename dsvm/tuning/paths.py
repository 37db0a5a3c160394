"""The unit of work: some folds of one gamma and epsilon, solved along rising values of C."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dsvm.model.curves import CURVE_POINTS
from dsvm.model.fitted import Model
from dsvm.report.metrics import ERRORS, measured, merged
from dsvm.runtime.coordinator.fit import Start, solve
from dsvm.runtime.coordinator.job import Job
from dsvm.runtime.settings import Checkpointer, Settings
from dsvm.solver.records import Round
from dsvm.training.formulations import formulate
from dsvm.training.held_out import held_out
from dsvm.training.labeller import Labeller
from dsvm.training.warm_starts import start_from
from dsvm.tuning.grid import Candidate
from dsvm.tuning.stages import Stage

_RANKING_METRICS = ("roc_auc", "average_precision")


class Score(NamedTuple):
    candidate: Candidate
    fold: int
    value: float  # NaN where the fold's rows leave the metric undefined
    converged: bool


@dataclass(frozen=True)
class Trial:
    """A candidate's scores on one stage."""

    candidate: Candidate
    rows: int
    folds: tuple[float, ...]
    converged: bool

    @property
    def score(self) -> float:
        """The mean over the folds in which the metric is defined."""
        return float(np.mean(self._defined)) if self._defined else math.nan

    @property
    def deviation(self) -> float:
        return float(np.std(self._defined)) if self._defined else math.nan

    @property
    def _defined(self) -> list[float]:
        return [value for value in self.folds if not math.isnan(value)]


@dataclass(frozen=True)
class Rules:
    metric: str
    tol: float
    max_rounds: int | None
    deadline: float | None  # on the clock of time.time, which other machines share

    def error(self, score: float) -> float:
        """Its distance from a perfect score."""
        error = score if self.metric in ERRORS else 1 - score
        return math.inf if math.isnan(error) else float(error)

    def ranked(self, trials: Iterable[Trial]) -> list[Trial]:
        """More rows first, then better scores, then the smoother model."""
        return sorted(
            trials, key=lambda it: (-it.rows, round(self.error(it.score), 12), it.candidate)
        )

    @property
    def expired(self) -> bool:
        return self.deadline is not None and time.time() >= self.deadline


@dataclass(frozen=True)
class Path:
    candidates: tuple[Candidate, ...]  # alike but for C, which rises
    folds: tuple[int, ...]  # they share a preparation, and so they can share each kernel tile

    def walk(
        self,
        stage: Stage,
        job: Job,
        rules: Rules,
        callback: Callable[[Round], object] | None = None,
        checkpointer: Callable[[Candidate], Checkpointer] | None = None,
    ) -> Iterator[list[Score]]:
        """The scores of one candidate after another, until the time runs out."""
        labeller, previous = stage.labeller(self.folds[0], self.candidates[0].scale), None
        for candidate in self.candidates:
            if rules.expired:
                return
            parameters = candidate.within(stage.setup.parameters)
            setup, totals = replace(stage.setup, labeller=labeller).varied(parameters), stage.totals
            if candidate.class_weight is not None:  # the stage's rows have none
                totals = totals * np.asarray(setup.labeller.class_weight)[..., None, :]
            batch = formulate(parameters, totals, stage.splitting.train[[*self.folds]])
            deadline = rules.deadline and rules.deadline - time.time() + time.monotonic()
            kept = checkpointer(candidate) if checkpointer else None
            settings = Settings(rules.tol, rules.max_rounds, deadline, callback, kept)
            settings = replace(settings, title=str(candidate), multipliers=False)
            start = None if previous is None else _start(previous, parameters.C)
            solution = solve(job, setup.task(batch), settings, start)
            if solution.reason == "max_time":
                return
            previous = setup.model(solution, job.resources().budget // len(self.folds))
            values = self._score(stage, job, setup.labeller, previous, rules)
            yield [Score(candidate, *each, previous.converged) for each in values.items()]

    def _score(
        self, stage: Stage, job: Job, labeller: Labeller, model: Model, rules: Rules
    ) -> dict[int, float]:
        metric = rules.metric
        points = CURVE_POINTS // len(self.folds) if metric in _RANKING_METRICS else 0
        measure = partial(measured, points=points)
        sums = held_out(
            job.fold, labeller, model, stage.splitting.test[[*self.folds]], measure, merged
        )
        return {fold: it.metrics()[metric] for fold, it in zip(self.folds, sums, strict=True)}


def _start(previous: Model, C: float) -> Start:
    """Multipliers grow with C where most are at the bound, and stay where most are free."""
    solution, ratio = previous.solution, C / previous.parameters.C
    grows = (solution.bound > solution.free) & math.isfinite(ratio)
    return start_from(previous, previous.rows, np.where(grows, ratio, 1.0))
