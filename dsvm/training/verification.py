"""Checking a model against its training data, trusting nothing in it but its parameters."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.cluster.jobs import open_job
from dsvm.columns.alignment import Alignment, check_width
from dsvm.columns.names import quoted
from dsvm.columns.preparation import Preparation
from dsvm.errors import InputError
from dsvm.inputs.sources import DataSource
from dsvm.model.fitted import Model, several_targets
from dsvm.runtime.coordinator.fit import certify, certify_ramps
from dsvm.solver.problem import Batch
from dsvm.solver.records import Solution
from dsvm.training.labeller import Labeller
from dsvm.training.setup import Setup, check_source, gathered
from dsvm.training.survey import Survey, Surveyor
from dsvm.training.warm_starts import over_rows

if TYPE_CHECKING:
    from distributed import Client

_ROUNDING = 1e-8  # relative to the size of what was summed
_EXACT_ROUNDING = 1e-11  # of the sums of a ramp's multipliers, which may be a billion


@dataclass(frozen=True)
class Verdict:
    """The recomputed certificate. Arrays have one value for each problem."""

    objective: Array
    gap: Array
    tol: float
    faults: tuple[str, ...]  # where the model is not what its multipliers and the data imply

    @property
    def converged(self) -> bool:
        return not self.faults and bool(self.gap.max() <= self.tol)


def verify(
    model: Model,
    source: DataSource,
    client: "Client | None" = None,
    memory: int | None = None,
    tol: float | None = None,
) -> Verdict:
    """Raises InputError if the data cannot be the model's: other columns or classes, too few rows,
    or a box that the multipliers leave. Rows that were appended since are judged with the rest.
    """
    if model.compression:
        raise InputError(
            "The model is compressed: it is an approximation, and has no certificate to verify. "
            "Verify the exact model; `dsvm inspect` shows what this one loses."
        )
    parameters, tol = model.parameters, tol or model.tol
    check_source(source, parameters)
    _check_shape(model, source)
    if source.schema.columns and model.preparation.schema.columns:
        recoding = Alignment.between(source.schema, model.preparation.schema)
        model = replace(model, preparation=replace(model.preparation, recoding=recoding))
    with open_job(source, client, memory) as job:
        survey = job.fold(Surveyor(parameters, model.preparation), Survey.merge)
        _check_classes(model, survey)
        labeller = Labeller(
            model.preparation, model.classes, model.class_weight, parameters.regresses
        )
        labeller = replace(labeller, target_scale=model.target_scale)
        setup = Setup(source, parameters, model.kernel, labeller, survey)
        task, own = setup.task(), model.solution
        if own.ramps is None:
            found = certify(job, task, over_rows(model, source.shape.rows), tol)
            sums = np.array([own.beta.sum(axis=1), abs(own.beta).sum(axis=1)])
        else:
            found, sums = certify_ramps(job, task, own.ramps, np.asarray(own.normals))
    found = replace(found, rows=None)
    faults = [
        *_wrong_vectors(model, source, memory or model.budget),
        *_wrong_sums(model, task.batch, setup.totals[..., 0, :], *sums),
        *_wrong_functions(model, found, tol, sums[1]),
    ]
    return Verdict(found.objective, found.gap, tol, tuple(faults))


def _check_shape(model: Model, source: DataSource) -> None:
    trained = model.preparation.schema
    check_width(source.schema.width, trained.width)
    given, kept = (
        [(it.name, it.kind) for it in of.columns or ()] for of in (source.schema, trained)
    )
    if given and kept and given != kept:
        raise InputError(
            "The data's columns differ from the model's in name, order or kind. "
            "Verify against the store that the model was trained on."
        )
    if (theirs := several_targets(model.parameters, Preparation(source.schema))) != model.targets:
        raise InputError(
            f"The data's targets ({quoted(theirs) or 'one'}) are not the model's "
            f"({quoted(model.targets) or 'one'}). Verify against the store that it was trained on."
        )
    if source.shape.rows < model.rows:
        raise InputError(
            f"The data has {source.shape.rows:,} rows, and the model was trained on "
            f"{model.rows:,}. Verify against the store that it was trained on."
        )


def _check_classes(model: Model, survey: Survey) -> None:
    if model.classes is None or survey.classes is None:
        return
    if odd := set(model.classes.tolist()) ^ set(survey.classes.tolist()):
        raise InputError(
            f"The class {odd.pop()!r} is in only one of the data and the model. "
            "Verify against the store that the model was trained on."
        )


def _wrong_vectors(model: Model, source: DataSource, memory: int) -> list[str]:
    if model.vectors is None:
        return []
    support = model.solution.support
    stored = gathered(source, model.preparation, support, memory)
    for which, block in model.vectors.segments():
        if (differs := _differing_rows(block, stored.rows[which])).any():
            row = support[which][differs.argmax()]
            return [f"The support vector from row {row} is not that row of the data."]
    return []


def _differing_rows(some: Block, others: Block) -> Array:
    if sparse.issparse(some) != sparse.issparse(others):
        some, others = sparse.csr_array(some), sparse.csr_array(others)
    return abs(some - others).sum(axis=1) > _ROUNDING * abs(others).sum(axis=1)


def _rounding(model: Model) -> float:
    return _ROUNDING if model.solution.ramps is None else _EXACT_ROUNDING


def _wrong_sums(model: Model, batch: Batch, totals: Array, total: Array, size: Array) -> list[str]:
    up = down = np.zeros(len(batch))
    if batch.fill is not None:
        up, down = batch.fill.T * (np.array([batch.high, batch.low]) * totals).sum(axis=2)
    errors = {"The multipliers' sum is off by": np.abs(total - up - down)}
    if batch.sided:
        errors["The multipliers' magnitudes miss the sum that nu sets by"] = abs(size - up + down)
    if batch.budget is not None:
        excess = size - batch.budget  # a tube of any width must use all that nu allows
        excess = np.where(model.solution.epsilon > model.parameters.tol, abs(excess), excess)
        errors["The multipliers' magnitudes miss the sum that nu sets by"] = excess
    return [
        f"{what} {error.max():.3g}."
        for what, error in errors.items()
        if any(error > _rounding(model) * size)
    ]


def _wrong_functions(model: Model, found: Solution, tol: float, size: Array) -> list[str]:
    own, faults = model.solution, []
    for name in ("w0", "epsilon"):
        stored, implied = getattr(own, name), getattr(found, name)
        error = np.abs(stored - implied)
        if not (error <= tol).all():
            at = int(error.argmax())
            faults.append(f"{name} is {stored[at]:.6g}, where the data implies {implied[at]:.6g}.")
    if own.normals is not None:
        assert found.normals is not None
        # w can cancel to nothing, so its rounding is judged by what was summed too.
        error = abs(own.normals - found.normals).sum(axis=1)
        if (error > _ROUNDING * abs(found.normals).sum(axis=1) + _rounding(model) * size).any():
            faults.append("w is not the sum of the support vectors times their multipliers.")
    return faults
