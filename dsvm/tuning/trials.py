"""Scoring candidates on a stage: small fits side by side, large ones with all workers on each."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dsvm.budget import usable
from dsvm.cluster.dashboard.searches import TOPIC, Attempt
from dsvm.cluster.jobs import executor_on, open_job, own_worker
from dsvm.runtime.executor import Watch
from dsvm.runtime.plan import Resources
from dsvm.stores.checkpoints import Checkpoints
from dsvm.training.calibration import TABLE_CELLS
from dsvm.training.train import Run
from dsvm.tuning.grid import Candidate
from dsvm.tuning.ledger import Ledger
from dsvm.tuning.news import SearchNews, told
from dsvm.tuning.paths import Path, Rules, Score, Trial
from dsvm.tuning.stages import Stage

log = logging.getLogger("dsvm")

ALONE_ROWS = 50_000  # a fit of more takes minutes on one core, which a kill would waste

Progress = Callable[[int, int, int], object]  # the stage's rows, fits done, and fits in all


def holds(resources: Resources, stage_bytes: float) -> bool:
    """Whether one thread's share of the budget has room for that many rows, and for a fit."""
    return stage_bytes <= usable(resources.budget) / (8 * resources.threads)


@dataclass(frozen=True)
class Trials:
    run: Run
    resources: Resources
    rules: Rules
    key: Mapping[str, Any]  # names the data, and all but the candidate that a score depends on
    ledger: Ledger
    progress: Progress | None
    news: SearchNews

    def abreast(self, stage: Stage) -> int:
        """How many candidates it takes to keep all threads busy."""
        threads = self.resources.workers * self.resources.threads
        return math.ceil(threads / len(stage.splitting.test)) if self._is_small(stage) else 1

    def _is_small(self, stage: Stage) -> bool:
        shape = stage.setup.labeller.preparation.shape(stage.setup.source.shape)
        return shape.rows <= ALONE_ROWS and holds(self.resources, shape.rows * shape.row_bytes)

    def __call__(self, stage: Stage, candidates: Sequence[Candidate]) -> list[Trial]:
        """Those of the candidates, given the likeliest first, that were scored in time."""
        small = self._is_small(stage)
        apart = small and (self.run.client is not None or self.resources.threads > 1)
        folds = range(len(stage.splitting.test))
        paths = self._paths(stage, candidates, apart)

        def record(scores: list[Score]) -> None:
            if not scores:  # the time ran out
                return
            self.ledger.add(stage.rows, scores)
            self.news.scored(stage.rows, candidates, folds, self.ledger)
            if self.progress:
                self.progress(stage.rows, self.news.table.done, self.news.table.fits)

        self.news.scored(stage.rows, candidates, folds, self.ledger)
        if paths and apart:
            self._side_by_side(stage, paths, record)
        elif paths:
            self._in_turn(stage, paths, record, small)
        trials = (self._trial(stage.rows, candidate, folds) for candidate in candidates)
        return [trial for trial in trials if len(trial.folds) == len(folds)]

    def _trial(self, rows: int, candidate: Candidate, folds: range) -> Trial:
        scores = [score for fold in folds if (score := self.ledger.get(rows, candidate, fold))]
        converged = all(score.converged for score in scores)
        return Trial(candidate, rows, tuple(score.value for score in scores), converged)

    def _paths(self, stage: Stage, candidates: Sequence[Candidate], apart: bool) -> list[Path]:
        """What the ledger lacks. The largest gamma comes first, since it tends to take longest.

        Against a deadline, the candidates' own order holds instead, and the likeliest goes alone,
        so that it has a score as early as can be.
        """
        lines: dict[Candidate, list[Candidate]] = {}
        for candidate in candidates:
            alone = self.rules.deadline and candidate == candidates[0]
            lines.setdefault(candidate if alone else candidate._replace(C=None), []).append(
                candidate
            )
        folds = tuple(range(len(stage.splitting.test)))
        cells = len(stage.setup.task().batch) * stage.totals.size * len(folds)
        idle = apart and len(lines) < 2 * self.resources.workers * self.resources.threads
        paths = []
        for line in lines if self.rules.deadline else sorted(lines, reverse=True):
            shared = not (stage.preparations[line.scale] or idle or cells > TABLE_CELLS)
            for some in [folds] if shared else [(fold,) for fold in folds]:
                left = (
                    candidate
                    for candidate in sorted(lines[line])
                    if not all(self.ledger.get(stage.rows, candidate, fold) for fold in some)
                )
                paths.append(Path(tuple(left), some))
        return [path for path in paths if path.candidates]

    def _in_turn(
        self, stage: Stage, paths: list[Path], record: Callable[[list[Score]], None], small: bool
    ) -> None:
        def tell(attempt: Attempt) -> None:
            if attempt.values is None and not small:
                log.info("Scoring %s on %s rows.", attempt.title, f"{stage.rows:,}")
            self.news.tell(attempt)

        with self.run.job(stage.setup.source) as job:
            for path in paths:
                keeps = self.run.checkpoint is not None and not small
                checkpointer = partial(self._checkpointer, stage, path) if keeps else None
                steps = path.walk(stage, job, self.rules, checkpointer=checkpointer)
                for scores in told(steps, path, self._attempt(stage), tell):
                    record(scores)
                    if checkpointer:
                        checkpointer(scores[0].candidate).location.remove()

    def _attempt(self, stage: Stage) -> Attempt:
        return Attempt(self.news.table.id, "", stage.rows, ())

    def _checkpointer(self, stage: Stage, path: Path, candidate: Candidate) -> Checkpoints:
        assert self.run.checkpoint is not None
        key = {**self.key, **candidate.values, "rows": stage.rows, "stage": path.folds}
        return Checkpoints(self.run.checkpoint / "search", key, self.run.checkpoint_seconds)

    def _side_by_side(
        self, stage: Stage, paths: list[Path], record: Callable[[list[Score]], None]
    ) -> None:
        """One task for each path, which solves on its thread alone: no round trips to speak of."""
        memory = self.resources.budget if self.resources.in_process else self.run.memory
        memory = memory and memory // self.resources.threads
        walk = partial(_walk, self.run.client is not None, self.rules, memory, self._attempt(stage))
        for scores in executor_on(self.run.client, patience=self.run.max_seconds).map(
            walk, paths, stage
        ):
            record(scores)


def _walk(
    on_cluster: bool,
    rules: Rules,
    memory: int | None,
    like: Attempt,
    stage: Stage,
    path: Path,
    check: Watch,
) -> list[Score]:
    worker = own_worker()

    def tell(attempt: Attempt) -> None:
        if on_cluster:
            worker.log_event(TOPIC, vars(attempt) | {"worker": worker.address})

    with open_job(stage.setup.source, None, memory, threads=1) as job:
        steps = path.walk(stage, job, rules, lambda _: check())
        return [score for scores in told(steps, path, like, tell) for score in scores]
