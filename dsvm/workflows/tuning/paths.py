"""The unit of work: some folds of one gamma and epsilon, solved along rising values of C."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.errors import DsvmError
from dsvm.estimators.calibration import over_rows
from dsvm.estimators.formulations import formulate
from dsvm.estimators.labeller import Labeller
from dsvm.model import outputs
from dsvm.model.classes import codes_of
from dsvm.model.fitted import Model
from dsvm.model.vectors import batch_rows
from dsvm.runtime.fit import solve
from dsvm.runtime.job import Job
from dsvm.runtime.settings import Checkpointer, Settings
from dsvm.runtime.source import Chunk
from dsvm.solver.records import Round
from dsvm.workflows.metrics import CURVE_POINTS, Confusion, Errors
from dsvm.workflows.tuning.grid import Candidate
from dsvm.workflows.tuning.stages import Stage

_RANKING_METRICS = ("roc_auc", "average_precision")
_PAIR_BYTES = 64  # of the temporary arrays, for each row and problem


class SearchStopped(DsvmError):
    """The time ran out. What was finished is in the ledger."""


class Score(NamedTuple):
    candidate: Candidate
    fold: int
    value: float  # NaN where the fold's rows leave the metric undefined
    converged: bool


@dataclass(frozen=True)
class Rules:
    metric: str
    tol: float
    max_rounds: int | None
    deadline: float | None  # on the clock of time.time, which other machines share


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
        """The scores of one candidate after another."""
        labeller, previous = stage.labeller(self.folds[0]), None
        for candidate in self.candidates:
            parameters = candidate.within(stage.setup.parameters)
            kernel = replace(stage.setup.kernel, gamma=candidate.gamma or 0.0)
            setup = replace(stage.setup, parameters=parameters, kernel=kernel, labeller=labeller)
            batch = formulate(parameters, stage.totals, stage.splitting.train[[*self.folds]])
            deadline = rules.deadline and rules.deadline - time.time() + time.monotonic()
            kept = checkpointer(candidate) if checkpointer else None
            settings = Settings(rules.tol, rules.max_rounds, deadline, callback, kept)
            start = previous and _start(previous, parameters.C)
            solution = solve(job, setup.task(batch), settings, start)
            if solution.reason == "max_time":
                raise SearchStopped("The search reached --max-time.")
            previous = setup.model(solution, job.resources().budget // len(self.folds))
            values = self._score(stage, job, labeller, previous, rules.metric)
            yield [Score(candidate, *each, previous.converged) for each in values.items()]

    def _score(
        self, stage: Stage, job: Job, labeller: Labeller, model: Model, metric: str
    ) -> dict[int, float]:
        model = model.using(model.budget, 1)
        own = np.arange(model.problems).reshape(len(self.folds), -1)
        lots = stage.splitting.test[[*self.folds]]
        held_out = _HeldOutScores(
            labeller, lots, [*map(model.only, own)], metric in _RANKING_METRICS
        )
        sums = job.fold(held_out, _merge)
        return {fold: it.metrics()[metric] for fold, it in zip(self.folds, sums, strict=True)}


def _start(previous: Model, C: float) -> Any:
    """Multipliers grow with C where most are at the bound, and stay where most are free."""
    solution, ratio = previous.solution, C / previous.parameters.C
    grows = (solution.bound > solution.free) & math.isfinite(ratio)
    return sparse.diags_array(np.where(grows, ratio, 1.0)) @ over_rows(previous, previous.rows)


@dataclass(frozen=True)
class _HeldOutScores:
    """The sums of each fold's model over the rows that it was not trained on."""

    labeller: Labeller
    lots: Array
    models: list[Model]
    curves: bool

    def __call__(self, chunk: Chunk) -> list[Any]:
        rows, class_weight = self.labeller(chunk), self.labeller.class_weight
        lots, codes = np.divmod(rows.kind, self.labeller.class_count)
        sums: list[Any] = []
        for lot, model in zip(self.lots, self.models, strict=True):
            held = np.flatnonzero((lots == lot) & (rows.weight > 0))
            step = batch_rows(_PAIR_BYTES * model.problems, model.budget)
            pieces = (rows.X[held[at : at + step]] for at in range(0, len(held), step))
            if model.classes is None or class_weight is None:
                predicted = [np.empty(0), *(model.decide_prepared(X)[:, 0] for X in pieces)]
                sums.append(Errors.of(rows.value[held], np.hstack(predicted), rows.weight[held]))
                continue
            none = _classified(model, np.empty((0, model.problems)))
            found = [none, *(_classified(model, model.decide_prepared(X)) for X in pieces)]
            labels, scores = (np.concatenate(each) for each in zip(*found, strict=True))
            sums.append(
                Confusion.of(
                    len(class_weight),
                    codes[held],
                    codes_of(labels, model.classes),
                    rows.weight[held] / class_weight[codes[held]],
                    scores if self.curves else None,
                    CURVE_POINTS // len(self.models),
                )
            )
        return sums


def _classified(model: Model, decisions: Array) -> tuple[Array, Array]:
    return outputs.predictions(model, decisions), outputs.scores(model, decisions)


def _merge(some: list[Any], others: list[Any]) -> list[Any]:
    return [one.merge(other) for one, other in zip(some, others, strict=True)]
