"""The memory plan of a fit or a search, and an estimate of its seconds and of its model."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dsvm.budget import usable
from dsvm.cluster.jobs import executor_on
from dsvm.inputs.sources import DataSource
from dsvm.model.parameters import Parameters
from dsvm.runtime.coordinator.time_left import PASSES
from dsvm.runtime.plan import Plan, Resources, useful_workers
from dsvm.runtime.profile import profile
from dsvm.training.calibration import FOLDS
from dsvm.training.samples import sampled
from dsvm.training.setup import Setup, check_source, set_up
from dsvm.training.train import Run
from dsvm.tuning import schedule
from dsvm.tuning.cost.laws import (
    LEANS,
    Kind,
    Lean,
    Pilot,
    Work,
    extrapolate,
    start_seconds,
    workers_worth_having,
)
from dsvm.tuning.cost.pilots import FEWEST_ROWS, Probe, fit_samples
from dsvm.tuning.cost.searches import probed, search_seconds
from dsvm.tuning.grid import Grid
from dsvm.tuning.search import Search

log = logging.getLogger("dsvm")

_SECONDS = 3.5  # of CPU for the samples' fits, however short the job
_MOST_ROWS, _MOST_BYTES = 128_000, 64e6  # of the largest sample, which travels to a worker
_WHOLE_ROWS = 8 * FEWEST_ROWS  # so few are all fitted; of more, a third at most
_DRAW_PASSES, _SCANS = 3, 12
_CRAMPED = 5.0  # times the high end, where free rows outgrow a sub-problem; a guess


@dataclass(frozen=True)
class Estimate:
    """The fields are the keys of `--json`."""

    seconds: float
    seconds_range: tuple[float, float]
    support_vectors: int
    support_vectors_range: tuple[int, int]
    model_bytes: int  # before the store compresses them
    model_bytes_range: tuple[int, int]
    workers: int  # at hand
    workers_worth_having: int
    sample_rows: int  # of the largest sample that was fitted


class _Ground(NamedTuple):
    """What is known before any fit."""

    setup: Setup
    plan: Plan
    resources: Resources  # all that are at hand
    sample: DataSource
    survey_seconds: float  # as it took with `resources`, and so is the next
    read_seconds: float  # of one pass over the rows


class _Piloted(NamedTuple):
    kind: Kind
    pilots: list[Pilot]

    def work(self, rows: float, lean: Lean) -> Work:
        return extrapolate(self.pilots, self.kind, rows, lean)


def plan_fit(source: DataSource, parameters: Parameters, run: Run) -> tuple[Plan, Estimate | None]:
    """Without an estimate, the log says why."""
    ground = _survey(source, parameters, run)
    if (piloted := _pilot(ground, [ground.setup], run)) is None:
        return ground.plan, None
    return ground.plan, _estimate(ground, piloted, lambda lean, resources: 0.0, 1)


def plan_search(
    source: DataSource, parameters: Parameters, run: Run, search: Search
) -> tuple[Plan, Estimate | None]:
    """The plan is the final fit's. The estimate rests on a few candidates, since any may win."""
    parameters = search.base(parameters)
    ground = _survey(source, parameters, run)
    setup, deviation = ground.setup, 1.0
    if parameters.regresses:
        values = setup.labeller(ground.sample.part(0, ground.sample.shape.rows).read()).value
        deviation = math.sqrt(np.var(values, axis=-1).mean()) or 1.0
    grid = Grid.of(setup, search.values, deviation)
    setups = [setup.varied(it.within(parameters)) for it in probed(grid, search.climbs(grid))]
    if (piloted := _pilot(ground, setups, run)) is None:
        return ground.plan, None
    legs = search.legs(setup, grid, ground.resources)
    trained = 1 / 2 if search.time else 1 - 1 / (search.folds or schedule.FOLDS)

    def searching(lean: Lean, resources: Resources) -> float:
        return search_seconds(legs, trained, [it.work for it in piloted], lean, resources)

    return ground.plan, _estimate(ground, piloted, searching, legs[0].candidates * legs[0].folds)


def _survey(source: DataSource, parameters: Parameters, run: Run) -> _Ground:
    check_source(source, parameters, run.budget)
    with run.job(source) as job:
        resources, began = job.resources(), time.monotonic()
        setup = set_up(source, job.fold, parameters, advise=run.advise)
        surveying, plan = time.monotonic() - began, job.plan(setup.task())
    rows, size = setup.survey.rows, None
    if source.shape.rows > _WHOLE_ROWS and parameters.kernel != "precomputed":
        room = min(_MOST_BYTES, usable(resources.budget) / 8) / source.shape.row_bytes
        size = int(min(rows / 3, _MOST_ROWS, room))
        size = max(size, 4 * FEWEST_ROWS, 8 * setup.labeller.stratum_count)
    began = time.monotonic()
    sample = sampled(source, size, parameters, run)
    reading = (time.monotonic() - began) / _DRAW_PASSES
    return _Ground(setup, plan, resources, sample, surveying, reading)


def _pilot(ground: _Ground, setups: Sequence[Setup], run: Run) -> list[_Piloted] | None:
    if ground.setup.kernel.name == "precomputed":
        log.warning("There is no estimate: the rows of a precomputed kernel cannot be sampled.")
        return None
    probes, resources = [], ground.resources
    at_once = 1 if resources.in_process else resources.workers
    seconds = _SECONDS / math.ceil(len(setups) / at_once)
    for setup in setups:
        kind, rows = _kind(setup, ground.plan), setup.survey.rows
        probes.append(Probe(replace(setup, source=ground.sample), kind, rows, seconds))
    # Rates are measured where the fit would run. Threads of one process would share its clock.
    fits = executor_on(run.client, run.memory, threads=1).map
    batches = [probes] if resources.threads == 1 else [[probe] for probe in probes]
    found = [pilots for batch in batches for pilots in fits(fit_samples, batch, resources)]
    if not all(found):
        log.warning(
            "There is no estimate: even the smallest sample was not fitted in time, so expect a "
            "long job. Scale the columns (--scale standard), lower C, or time a fit with --sample."
        )
        return None
    return [_Piloted(probe.kind, pilots) for probe, pilots in zip(probes, found, strict=True)]


def _kind(setup: Setup, plan: Plan) -> Kind:
    task, classes = setup.task(), setup.labeller.class_count
    paired = setup.parameters.multiclass == "ovo" and classes > 2
    whole_rows: float = min(plan.profile.thresholds.first_rows, plan.working_rows)
    whole_rows *= classes / 2 if paired else 1
    traits = profile(setup.source, task).traits
    return Kind(
        len(task.batch), task.kernel.name == "linear", traits, whole_rows, plan.own_sample_rows
    )


def _estimate(
    ground: _Ground,
    piloted: Sequence[_Piloted],
    before: Callable[[Lean, Resources], float],
    fits_at_once: int,
) -> Estimate:
    """Of the final fit, which is any one of `piloted`, and of the seconds `before` it."""
    setup, plan, at_hand = ground.setup, ground.plan, ground.resources
    rows, problems = setup.survey.rows, piloted[0].kind.problems
    useful, by_passes = useful_workers(rows, problems), plan.profile.by_passes
    scans = PASSES if by_passes else _SCANS

    def seconds(lean: Lean, workers: int = at_hand.workers, in_process: bool = False) -> float:
        resources = at_hand._replace(workers=workers, in_process=in_process)
        used = resources._replace(workers=min(workers, useful))
        streamed = max(0.0, 1 - plan.resident_share * used.workers / plan.resources.workers)
        reading = ground.survey_seconds + (1 + scans * streamed) * ground.read_seconds
        fits = [it.work(rows, lean).seconds(used) for it in piloted]
        if setup.parameters.probability:
            folds = (it.work(rows * (1 - 1 / FOLDS), lean).in_folds(FOLDS) for it in piloted)
            fits = [fit + it.seconds(used) for fit, it in zip(fits, folds, strict=True)]
        fixed = start_seconds(resources) + reading * plan.resources.workers / used.workers
        return fixed + before(lean, resources) + lean.pick(fits)

    def figures(of: Callable[[Work], float]) -> tuple[int, tuple[int, int]]:
        likely, low, high = (
            round(lean.pick([of(it.work(rows, lean)) for it in piloted])) for lean in LEANS
        )
        return likely, (low, high)

    def model_bytes(work: Work) -> float:
        if by_passes and work.multipliers > plan.most_multipliers:
            return problems * 3 * 8 * (plan.profile.width + 1)  # w, and a ramp
        # A vector has its number, and a multiplier its place.
        row_bytes = setup.labeller.preparation.shape(setup.source.shape).row_bytes
        return work.support * (row_bytes + 8) + work.multipliers * 12

    likely, low, high = (seconds(lean, in_process=at_hand.in_process) for lean in LEANS)
    free = figures(lambda work: work.free / problems)[0]
    if plan.working_rows < min(free, plan.rows) and not by_passes:
        high *= _CRAMPED
        log.warning(
            f"About {free:,} rows will be free, and a sub-problem holds {plan.working_rows:,}. "
            "The fit may take far longer than estimated: give each worker more --memory."
        )
    return Estimate(
        likely,
        (low, high),
        *figures(lambda work: work.support),
        *figures(model_bytes),
        at_hand.workers,
        workers_worth_having(lambda count: seconds(LEANS[0], count), max(useful, fits_at_once)),
        max(it.pilots[-1].rows for it in piloted),
    )
