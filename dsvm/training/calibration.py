"""Sigmoids for probabilities, fitted to the decision values of rows that were held out.

The values are never gathered. Each problem's are summed in narrow bins, and its sigmoid is fitted
to the bins' means.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.model.fitted import Model
from dsvm.model.outputs import sides_of
from dsvm.model.probabilities import fit_sigmoid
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
_BIN_WIDTH = 1 / 32  # of asinh(value): equal steps near the margins, relative ones far out
_BINS = 512  # for each side; the outermost take all beyond +-1,400
TABLE_CELLS = 2**22  # of one batch's tables; folds that would make more are solved apart

Solve = Callable[..., Solution]  # task, start, the name of this stage, and fields of `Settings`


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
    histogram = sparse.csr_array((count, 2 * _BINS), dtype=complex)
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
        histogram += reduce(add, held_out(fold, labeller, fitted, tests, binned, add))
    weight = np.atleast_2d(setup.survey.totals).sum(axis=1).max()
    histogram *= setup.survey.rows / weight  # Platt's prior counts rows
    return replace(
        model, sigmoids=sigmoids_of(histogram), solution=replace(model.solution, reason=reason)
    )


def binned(model: Model, rows: Decided) -> Any:
    """Sums for problems x bins: of the weights, and as the imaginary part of weight x value."""
    sides = sides_of(model, rows.true)
    weight = np.abs(sides) * (rows.weight if model.targets else rows.weight[:, None])
    row, problem = np.nonzero(weight)
    values = rows.decisions[row, problem]
    bins = (np.arcsinh(values) / _BIN_WIDTH + _BINS / 2).clip(0, _BINS - 1).astype(np.intp)
    places = problem, bins + _BINS * (sides[row, problem] > 0)
    shape = model.problems, 2 * _BINS
    return sparse.csr_array((weight[row, problem] * (1 + 1j * values), places), shape=shape)


def sigmoids_of(histogram: Any) -> Array:
    each = (histogram[[problem]] for problem in range(histogram.shape[0]))
    return np.array(
        [fit_sigmoid(it.data.imag / it.data.real, it.indices >= _BINS, it.data.real) for it in each]
    )
