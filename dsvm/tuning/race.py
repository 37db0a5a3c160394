"""The search over lists: every candidate starts, and subsamples drop the poor ones."""

from collections.abc import Iterator, Sequence

from dsvm.tuning.grid import Candidate, Grid
from dsvm.tuning.paths import Trial
from dsvm.tuning.schedule import Leg, kept
from dsvm.tuning.stages import Stage
from dsvm.tuning.trials import Trials


def race(
    grid: Grid, legs: Sequence[Leg], stages: Iterator[Stage], trials: Trials
) -> tuple[list[Trial], list[Candidate]]:
    """Each candidate's last trial, the best first; and those that the deadline left unfinished."""
    in_order, candidates, last = trials.rules.ranked, grid.outwards, dict[Candidate, Trial]()

    def run_off(stage: Stage) -> list[Trial]:
        ranked = in_order(trials(stage, candidates))
        found = {trial.candidate: trial for trial in ranked}
        # More rows rank higher, so a stage that ended without the leader would unseat it unfairly.
        if all(
            it.candidate in found or it.rows == stage.rows for it in in_order(last.values())[:1]
        ):
            last.update(found)
        return ranked

    for _ in legs[:-1]:
        ranked = run_off(next(stages))
        if len(ranked) < len(candidates):
            return in_order(last.values()), candidates
        if len({trial.folds for trial in ranked}) > 1:  # else the subsample was too small to tell
            candidates = [trial.candidate for trial in ranked[: kept(len(ranked))]]
    whole = next(stages)
    while candidates:
        complete = len(run_off(whole)) == len(candidates)
        ranked = in_order(last.values())
        final = {trial.candidate for trial in ranked if trial.rows == whole.rows}
        if not complete:
            return ranked, [it for it in candidates if it not in final]
        candidates = [it for it in grid.bolder(ranked[0].candidate) if it not in final]
    return ranked, []
