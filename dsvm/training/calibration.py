"""Sigmoids for probabilities, fitted to the decision values of rows that were held out.

The values are never gathered. Each problem's are summed in narrow bins, and its sigmoid is fitted
to the bins' means.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from dsvm.model.fitted import Model
from dsvm.model.histograms import Histograms
from dsvm.model.outputs import sides_of
from dsvm.model.parameters import Parameters
from dsvm.solver.records import Solution
from dsvm.source import Fold
from dsvm.training.formulations import formulate
from dsvm.training.held_out import Decided, held_out
from dsvm.training.setup import Setup
from dsvm.training.splits import Splitting
from dsvm.training.warm_starts import start_from

log = logging.getLogger("dsvm")

FOLDS = 5  # as in LIBSVM
FOLD_COST = 0.5  # of the model's time, for the time left: 0.3 on a9a, and 0.6 on letter
TABLE_CELLS = 2**22  # of one batch's tables; folds that would make more are solved apart

Solve = Callable[..., Solution]  # task, start, the name of this stage, and fields of `Settings`


def afterwards(parameters: Parameters, folds: Splitting | None) -> float:
    """The time of any calibration, as a multiple of the model's."""
    return bool(parameters.probability) * FOLD_COST * (FOLDS if folds is None else len(folds.train))


def calibrate(
    setup: Setup, model: Model, fold: Fold, solve: Solve, folds: Splitting | None
) -> Model:
    """The model with sigmoids, unconverged if the folds are. They start from its multipliers.

    Once the time is up it gets none: a fold may not have begun, and its values would say nothing.
    """
    if model.solution.reason == "max_time":
        return model
    seed = setup.parameters.random_state or 0
    name = f"seed {seed}" if folds is None else folds.digest(fold)
    folds = folds or Splitting.stratified(fold, setup.labeller, FOLDS, seed)
    labeller = setup.labeller.in_subsets(folds.split, folds.train.shape[1])
    totals, count = labeller.totals(fold), model.problems
    reason, history = model.solution.reason, model.solution.history
    seconds = history[-1].seconds if history else 0.0
    log.info("Calibrating the probabilities on %d folds.", len(folds.train))
    together = max(1, TABLE_CELLS // (count * totals.size))
    found: list[Histograms] = []
    for first in range(0, len(folds.train), together):
        keep, tests = (it[first : first + together] for it in (folds.train, folds.test))
        task = setup.task(formulate(setup.parameters, totals, keep), labeller)
        start = start_from(model, model.rows, copies=len(keep))
        later = (len(folds.train) - first - len(keep)) / len(keep)
        pace = {"afterwards": later, "expected": FOLD_COST * len(keep) * seconds}
        stage = f"folds from {first + 1} with {name}"
        solution = solve(task, start, stage, calibrates=True, multipliers=False, **pace)
        if solution.reason == "max_time":
            return replace(model, solution=replace(model.solution, reason="max_time"))
        reason = solution.reason if reason == "converged" else reason
        fitted = setup.model(solution, model.budget // len(keep))
        found += held_out(fold, labeller, fitted, tests, binned, Histograms.merge)
    weight = np.atleast_2d(setup.survey.totals).sum(axis=1).max()
    sigmoids = reduce(Histograms.merge, found).sigmoids(setup.survey.rows / weight)
    return replace(model, sigmoids=sigmoids, solution=replace(model.solution, reason=reason))


def binned(model: Model, rows: Decided) -> Histograms:
    weight = rows.weight if model.targets else rows.weight[:, None]
    return Histograms.of(rows.decisions, sides_of(model, rows.true), weight)
