"""Each model as a batch of the solver's one problem."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.model.classes import problem_names, signs
from dsvm.model.parameters import Parameters
from dsvm.solver.problem import Batch


def formulate(parameters: Parameters, totals: Array, keep: Array | None = None) -> Batch:
    """The model's problems, once for each row of `keep`, one such set after another.

    `totals` ([targets x] subsets x classes) are the summed weights. `keep` (sets x subsets) says
    how often each set trains on each subset; without it there is one set, on all of them.
    """
    sets = np.ones((1, totals.shape[-2]), bool) if keep is None else np.asarray(keep)
    return stack(
        [_over_subsets(_problems(parameters, subsets @ totals), subsets) for subsets in sets]
    )


def _problems(parameters: Parameters, totals: Array) -> Batch:
    adapt = _ADAPTERS[parameters.task]
    if totals.ndim == 1:
        return adapt(parameters, totals)
    return replace(stack([adapt(parameters, it) for it in totals]), line=np.arange(len(totals)))


def stack(batches: Sequence[Batch]) -> Batch:
    """Batches of one task and over the same kinds as one, such as those of several C."""
    names = [f.name for f in fields(Batch) if isinstance(getattr(batches[0], f.name), np.ndarray)]
    tables = {name: np.concatenate([getattr(each, name) for each in batches]) for name in names}
    return replace(batches[0], **tables)  # type: ignore[arg-type]


def _over_subsets(batch: Batch, subsets: Array) -> Batch:
    kept = np.repeat(subsets, batch.target.shape[1])
    low, high = (
        np.where(kept, np.tile(end, len(subsets)), 0.0) * kept for end in (batch.low, batch.high)
    )
    return replace(batch, target=np.tile(batch.target, len(subsets)), low=low, high=high)


def _classify(parameters: Parameters, totals: Array) -> Batch:
    t, C = signs(len(totals), parameters.multiclass), float(parameters.C)
    return Batch(t, np.where(t < 0, -C, 0.0), np.where(t > 0, C, 0.0), np.zeros(len(t)))


def _nu_classify(parameters: Parameters, totals: Array) -> Batch:
    """Each side's multipliers sum to nu / 2 of the weight, or to all that a fold's sides allow."""
    t = signs(len(totals), parameters.multiclass)
    sides = _side_totals(t, totals)
    each = np.minimum(parameters.nu * sides.sum(axis=1) / 2, sides.min(axis=1))
    fill = each[:, None] / np.where(sides > 0, sides, 1)
    return Batch(0 * t, t.clip(max=0), t.clip(min=0), np.zeros(len(t)), fill, sided=True)


def _regress(parameters: Parameters, totals: Array) -> Batch:
    C = np.full((1, 1), float(parameters.C))
    return Batch(np.zeros((1, 1)), -C, C, np.array([float(parameters.epsilon)]))


def _nu_regress(parameters: Parameters, totals: Array) -> Batch:
    budget = parameters.C * parameters.nu * totals
    return replace(_regress(parameters, totals), epsilon=np.zeros(1), budget=budget)


def _one_class(parameters: Parameters, totals: Array) -> Batch:
    zero, fill = np.zeros((1, len(totals))), np.array([[parameters.nu, 0.0]])
    return Batch(zero, zero, zero + 1, np.zeros(1), fill)


_ADAPTERS = {
    "classify": _classify,
    "nu-classify": _nu_classify,
    "regress": _regress,
    "nu-regress": _nu_regress,
    "one-class": _one_class,
}


def _side_totals(t: Array, totals: Array) -> Array:
    return np.column_stack([(t > 0) @ totals, (t < 0) @ totals])


def check_nu(parameters: Parameters, classes: Array, totals: Array, targets: Sequence[str]) -> None:
    """Refuse a nu that asks more of a problem's lighter side than it weighs."""
    sides = totals if targets else _side_totals(signs(len(classes), parameters.multiclass), totals)
    limits = 2 * sides.min(axis=1) / sides.sum(axis=1)
    if parameters.nu <= limits.min() * (1 + 1e-12):
        return
    where, advice = f' of the target "{targets[limits.argmin()]}"' if targets else "", ""
    if len(classes) > 2:
        name = problem_names(classes, parameters.multiclass)[limits.argmin()]
        one_vs_rest = parameters.multiclass == "ovr"
        where = f" in the problem {name}{' vs the rest' * one_vs_rest}"
        advice = ", or pair the classes (multiclass='ovo', --multiclass ovo)" * one_vs_rest
    raise InputError(
        f"The specified nu is infeasible: nu = {parameters.nu:g} is more than twice the lighter "
        f"side's share of the weight{where}. Choose nu in (0, {limits.min():.6g}]{advice}."
    )
