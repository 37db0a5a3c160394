"""From a source and parameters to a fitted model. Nothing here imports scikit-learn."""

import json
import logging
import math
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from dsvm.budget import default_memory
from dsvm.cluster.jobs import budget_on, open_job
from dsvm.columns.preparation import Preparation
from dsvm.display.markup import span
from dsvm.inputs.sources import DataSource
from dsvm.kernels.rows import Rows
from dsvm.model.fitted import Model
from dsvm.model.parameters import Parameters
from dsvm.runtime.coordinator.fit import solve
from dsvm.runtime.coordinator.job import Job
from dsvm.runtime.settings import Settings
from dsvm.runtime.standing import FitStatus, Subject
from dsvm.runtime.task import Task
from dsvm.solver.records import Round, Solution
from dsvm.stores.location import Location
from dsvm.stores.metadata import to_json
from dsvm.training.calibration import afterwards, calibrate
from dsvm.training.setup import Setup, check_source, set_up
from dsvm.training.splits import Splitting
from dsvm.training.warm_starts import parts_of, warm_start

if TYPE_CHECKING:
    from distributed import Client

CHECKPOINT_SECONDS = 300.0
log = logging.getLogger("dsvm")

_SAME_OPTIMUM = ("tol", "probability", "random_state", "decision_function_shape", "break_ties")
_FAR = 100  # times tol
# A whole fit takes as long as so many times rows^2 kernel values (11 on flights at C = 64), or as
# so many linear rounds.
_SQUARES, _LINEAR_ROUNDS = 12, 40
_FLAT = 0.2  # of the support vectors' distance from the middle is all that their fits cover
_FEEBLE = 10  # times C: beyond that deviation, C is the likely cause, and not noise


@dataclass(frozen=True)
class Run:
    """How a fit is carried out. None of it changes the optimum."""

    client: "Client | None" = None  # None: threads in this process
    memory: int | None = None
    max_rounds: int | None = None
    max_seconds: float | None = None
    checkpoint: Location | None = None
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    callback: Callable[[Round], object] | None = None
    advise: Callable[[str], object] | None = None  # is told of units that will spoil the model
    watcher: Callable[[FitStatus], object] | None = None
    title: str = ""  # for the dashboard: see `title_of`

    @property
    def budget(self) -> int:
        return budget_on(self.client, self.memory) or default_memory()

    def job(self, source: DataSource) -> AbstractContextManager[Job]:
        return open_job(source, self.client, self.memory, self.max_seconds)


def title_of(data: Any, model: Any) -> str:
    return f"{public_name(data)} → {public_name(model)}"


def public_name(thing: Any) -> str:
    """Of a path, without its folders and credentials; else that of its type."""
    if isinstance(thing, str | os.PathLike):
        path = re.sub(r"^\w+://.*@|[?#][^@]*$", "", os.fspath(thing))
        return PurePosixPath(path).name or path
    return type(thing).__name__


def train(
    source: DataSource,
    parameters: Parameters,
    run: Run,
    previous: Model | None = None,
    folds: Splitting | None = None,
) -> Model:
    """Starts from the multipliers of `previous`, if it has the same problems.

    Probabilities are calibrated on `folds`, or else on stratified ones.
    """
    check_source(source, parameters, run.budget)
    deadline = None if run.max_seconds is None else time.monotonic() + run.max_seconds
    shape, calibrates = source.shape, bool(parameters.probability)
    subject = Subject(run.title, parameters.kernel_name, shape.rows, shape.columns, calibrates)
    with run.job(source) as job, job.shown(subject):
        unnamed = run.checkpoint is not None and source.identity is None
        setup = set_up(source, job.fold, parameters, fingerprint=unnamed, advise=run.advise)
        if parameters.missing == "drop" and (used := setup.survey.rows) < shape.rows:
            log.info("Training on %s of the %s rows.", f"{used:,}", f"{shape.rows:,}")
        settings = Settings(setup.tol, run.max_rounds, deadline, run.callback, watcher=run.watcher)

        def solve_stage(task: Task, start: Any, stage: str, **more: Any) -> Solution:
            if run.checkpoint is not None:
                from dsvm.stores.checkpoints import Checkpoints

                key = {**checkpoint_key(setup), "stage": stage}
                more["checkpointer"] = Checkpoints(run.checkpoint, key, run.checkpoint_seconds)
            return solve(job, task, replace(settings, **more), start)

        start, near = (None, False) if previous is None else warm_start(previous, setup)
        later = afterwards(parameters, folds)
        solution = solve_stage(setup.task(), start, "model", near=near, afterwards=later)
        model = replace(setup.model(solution, run.memory), parts=parts_of(source))
        if run.advise and (advice := _flatness(setup, model)):
            run.advise(advice)
        if parameters.probability:
            model = calibrate(setup, model, job.fold, solve_stage, folds)
        return setup.sealed(model, job.fold)


def checkpoint_key(setup: Setup) -> dict[str, Any]:
    """Flat JSON that names the data and every parameter that changes the optimum."""
    source, values = setup.source, setup.parameters.to_json()
    key = {name: value for name, value in values.items() if name not in _SAME_OPTIMUM}
    weights = setup.labeller.class_weight
    if isinstance(setup.parameters.class_weight, Mapping) and weights is not None:
        key["class_weight"] = _digest([setup.labeller.classes.astype(str), weights])  # type: ignore[union-attr]
    if setup.kernel.function is not None:
        key["kernel"] = f"function {_probe(setup)}"
    if setup.survey.distances is not None:
        key["gamma"] = setup.kernel.gamma
    if (width := setup.labeller.preparation.width) != Preparation(source.schema).width:
        key["width"] = width  # gamma may depend on it
    schema = source.schema  # a foreign store's names change nothing
    schema = replace(schema, columns=None, arrays=None) if schema.arrays else schema
    data = source.identity or _digest([setup.survey.fingerprint, schema.to_json()])
    plain = json.loads(to_json({**key, "data": data}))
    return {
        name: value["$float"] if type(value) is dict else value for name, value in plain.items()
    }


def _probe(setup: Setup) -> str:
    """A function is known by its values on the first rows: its name may stay while it changes."""
    rows = Rows.of(setup.labeller(setup.source.part(0, min(16, setup.source.shape.rows)).read()).X)
    return _digest([f"{value:.9g}" for value in setup.kernel.call(rows, rows).flat])


def _digest(content: Any) -> str:
    return sha256(to_json(content)).hexdigest()[:16]


def _flatness(setup: Setup, model: Model) -> str | None:
    """Why a regression gives nearly the same answer for every row, if the targets' unit does it."""
    given, solution = setup.parameters, model.solution
    if not (given.regresses and model.converged) or given.scale_target:
        return None
    # y.beta sums how far the support vectors' targets lie out, and the norm how far their fits do.
    sizes = abs(solution.beta).sum(axis=1)
    if not solution.has_multipliers:  # nearly all of so many are at the bound
        sizes = given.C * solution.bound * setup.totals.sum(axis=-1).ravel() / setup.survey.rows
    spent = given.epsilon * sizes * (given.task == "regress")
    flat = solution.norm <= _FLAT * (solution.objective + spent + solution.norm / 2)
    for at, deviation in enumerate(setup.survey.deviations):
        cause = None
        if given.task == "regress" and 0 < deviation < given.epsilon / 2:
            cause = f"epsilon = {given.epsilon:g} is wider than that"
        elif flat[at] and deviation > _FEEBLE * given.C:
            cause = f"C = {given.C:g} is too small for that"
        if cause:
            which = f' of "{model.targets[at]}"' if model.targets else ""
            return (
                f"The predictions{which} will hardly vary: the targets have a deviation of "
                f"{deviation:.3g}, and {cause}. C and epsilon are in the targets' unit. Pass "
                "--scale-target (in Python, scale_target=True), or search for them with dsvm tune."
            )
    return None


def caution(model: Model) -> str | None:
    """For whoever predicts with a model."""
    if model.converged or model.compression or (model.solution.gap <= model.tol).all():
        return None
    return f"The model has not converged, so its predictions may be poor. {shortfall(model)}"


def on_sample(model: Model) -> str | None:
    """Of a model whose rows a time limit chose."""
    if not (model.sampled and model.sampled.seconds):
        return None
    return (
        f"The time allowed a fit of {model.rows:,} of the {model.sampled.of_rows:,} rows. "
        f"All of them would take about {span(model.sampled.seconds)}."
    )


def _rows_in_time(model: Model) -> int:
    """Of a sample that would have converged in the time of this fit, with some to spare."""
    history = model.solution.history
    if entries := sum(it.entries for it in history):
        rows = math.sqrt(entries / _SQUARES)
    else:
        rows = model.rows * len(history) / _LINEAR_ROUNDS
    return int(float(f"{min(rows, model.rows / 2):.2g}"))


def shortfall(model: Model) -> str | None:
    """Why the model is not the optimum that was asked for, and the way out; None if it is."""
    solution, tol = model.solution, model.tol
    if model.converged:
        if model.parameters.task == "nu-classify" and (-solution.epsilon <= tol).any():
            return (
                f"nu = {model.parameters.nu:g} leaves a margin narrower than tol between classes "
                "that overlap this much, so the decision values say little. Raise nu, or lower tol."
            )
        return None
    advice = {
        "max_iter": "It reached max_iter: allow more rounds.",
        "max_time": "It reached max_time: allow more time, or go on from a checkpoint.",
        "stalled": "The gap no longer fell. Scale the columns (scale='standard', --scale "
        "standard) and any large targets, lower C, or raise tol.",
    }[solution.reason]
    far = solution.gap.max() > _FAR * tol and model.kernel.name != "precomputed"
    if solution.reason == "max_time" and far and (rows := _rows_in_time(model)):
        advice += (
            " A converged fit of fewer rows is usually better than one so far from its optimum: "
            f"--sample {rows} should end in this time, and `dsvm tune --max-time` finds the most."
        )
    if model.lacks_calibration:
        advice += " Until then, the model gives no probabilities."
    if model.parameters.probability and solution.certified and solution.gap.max() <= tol:
        return f"The model converged, but the calibration of its probabilities did not. {advice}"
    gap = f"{solution.gap.max():.3g}{'' if solution.certified else ' (uncertified)'}"
    return f"The fit stopped at a gap of {gap}, where tol is {tol:g}. {advice}"
