"""All that stands between a source and the solver: preparation, classes, weights and kernel."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.budget import default_memory
from dsvm.columns.learning import check_room, scale_warning
from dsvm.columns.preparation import Preparation
from dsvm.errors import InputError
from dsvm.inputs.sources import DataSource
from dsvm.kernels.functions import Kernel
from dsvm.model.classes import positive_of, problem_names
from dsvm.model.fitted import Model, several_targets
from dsvm.model.parameters import Parameters
from dsvm.model.vectors import Stream, Vectors, batch_rows
from dsvm.runtime.task import Task
from dsvm.solver.problem import Batch
from dsvm.solver.records import Solution
from dsvm.source import Fold, Source
from dsvm.training.formulations import check_nu, formulate
from dsvm.training.labeller import Labeller
from dsvm.training.sealing import Sealed
from dsvm.training.survey import Survey, Surveyor, screening

MAX_PAIRED_CLASSES = 200  # the tables of one-vs-one are classes^3 / 2: 100 MB here
_FEW_CLASSES = 50  # more than these, with under two rows each, are taken for ids
_GAMMA_DIGITS = 12  # a variance depends on the chunks in its last few


@dataclass(frozen=True)
class Setup:
    source: DataSource
    parameters: Parameters
    kernel: Kernel
    labeller: Labeller
    survey: Survey
    positive: int | None = None  # of two classes

    @property
    def totals(self) -> Array:
        """[Targets x] 1 x classes: the summed weights, class weights included."""
        weights = self.labeller.class_weight
        return (self.survey.totals * (1 if weights is None else weights))[..., None, :]

    @property
    def tol(self) -> float:
        """Of the problem that may keep the widest gap."""
        return float(self.parameters.tol * self._units.max(initial=0) or self.parameters.tol)

    @property
    def _units(self) -> Array:
        """A gap is in the targets' unit, so `tol` shrinks with a deviation that is below 1."""
        deviations = self.survey.deviations * (not self.parameters.scale_target)
        return np.array([float(f"{it:.3g}") if 0 < it < 1 else 1.0 for it in deviations])

    def varied(self, parameters: Parameters) -> "Setup":
        """For other values of C, gamma, epsilon, nu or class_weight. gamma is a number, if used."""
        kernel, labeller, survey = self.kernel, self.labeller, self.survey
        if not isinstance(parameters.gamma, str):
            kernel = replace(kernel, gamma=float(parameters.gamma))
        if survey.classes is not None:
            weights = _class_weight(parameters, survey.classes, survey.totals)
            labeller = replace(labeller, class_weight=weights)
        return replace(self, parameters=parameters, kernel=kernel, labeller=labeller)

    def scale_gamma(self, preparation: Preparation, fold: Fold) -> float:
        """gamma="scale" of the rows that `fold` passes over, if they are prepared so."""
        parameters = replace(self.parameters, gamma="scale", sigma=None)
        survey = fold(Surveyor(parameters, preparation, _needs_spread(parameters)), Survey.merge)
        return _gamma(parameters, preparation.width, survey)

    def check_nu(self) -> None:
        if self.parameters.task == "nu-classify" and self.survey.classes is not None:
            targets = several_targets(self.parameters, self.labeller.preparation)
            check_nu(self.parameters, self.survey.classes, self.totals[..., 0, :], targets)

    def task(self, batch: Batch | None = None, labeller: Labeller | None = None) -> Task:
        """The model's own problems, or another batch with the labeller that makes its kinds."""
        names = several_targets(self.parameters, self.labeller.preparation)
        names = names or problem_names(self.labeller.classes, self.parameters.multiclass)
        if batch is None:
            batch = formulate(self.parameters, self.totals)
        if len(units := self._units) > 1:
            batch = replace(batch, strictness=np.resize(units / units.max(), len(batch)))
        names = names * (len(batch) // len(names)) if names else ()
        width = self.labeller.preparation.width
        return Task(self.kernel, batch, labeller or self.labeller, width, names)

    def model(self, solution: Solution, memory: int | None = None) -> Model:
        """The model of all the problems in a solution; `Model.only` picks among them."""
        beta = sparse.csr_array(solution.beta, copy=True)
        beta.sum_duplicates()
        beta.eliminate_zeros()
        scale = self.labeller.target_scale
        return Model(
            parameters=self.parameters,
            preparation=self.labeller.preparation,
            kernel=self.kernel,
            solution=replace(solution, beta=beta, rows=None),
            vectors=self._vectors(solution, memory or default_memory()),
            rows=self.source.shape.rows,
            sparse=self.source.shape.sparse,
            classes=self.labeller.classes,
            class_weight=self.labeller.class_weight,
            memory=memory,
            positive=self.positive,
            tolerance=self.tol if self.tol < self.parameters.tol else None,
            target_scale=None if scale is None else np.resize(scale, (len(solution.w0), 2)),
        )

    def sealed(self, model: Model, fold: Fold) -> Model:
        """The model, for other rows than the source's, and safe from later changes to those.

        A store of dsvm's checks itself.
        """
        vectors, support, own = model.vectors, model.solution.support, model.preparation
        if vectors is not None and vectors.streamed and not self.source.identity:
            vectors = gathered(Sealed.of(self.source, support, fold), own, support, model.budget)
        return replace(model, vectors=vectors, preparation=replace(own, recoding=None))

    def _vectors(self, solution: Solution, memory: int) -> Vectors | None:
        if self.kernel.name == "precomputed" or not solution.has_multipliers:
            return None
        preparation, rows = self.labeller.preparation, solution.rows
        if rows is None:
            return gathered(self.source, preparation, solution.support, memory)
        if preparation.shape(self.source.shape).sparse:
            rows = sparse.csr_array(rows)
        elif sparse.issparse(rows):
            rows = rows.toarray()
        return Vectors.held(rows.astype(self.source.dtype, copy=False), memory)


def gathered(source: Source, preparation: Preparation, numbers: Array, memory: int) -> Vectors:
    """These rows of a source, read and prepared whenever they are needed."""
    row_bytes = preparation.shape(source.shape).row_bytes
    segment, stored = batch_rows(row_bytes, memory), source.shape.stored_rows
    stream = Stream(_Prepared(source, preparation), numbers, segment // stored * stored or segment)
    return Vectors(stream, len(numbers), row_bytes, segment)


@dataclass(frozen=True)
class _Prepared:
    source: Source
    preparation: Preparation

    def __call__(self, start: int, stop: int) -> Block:
        return self.preparation.apply(self.source.part(start, stop).read()).X


def check_source(source: DataSource, parameters: Parameters, budget: int | None = None) -> None:
    """What can be refused without reading a row."""
    shape = source.shape
    if not source.has_labels and parameters.task != "one-class":
        raise InputError(
            "Training requires y to be passed, but the target y is None, and the data holds no "
            "labels. Pass y, or ingest the data with --target."
        )
    if parameters.kernel == "precomputed" and (shape.sparse or shape.rows != shape.columns):
        raise InputError(
            "A precomputed kernel must be a dense, square matrix, and this one is "
            f"{'sparse' if shape.sparse else 'dense'}, {shape.rows} x {shape.columns}. "
            "Give the kernel's value for each pair of training rows."
        )
    if budget:
        check_room(
            shape, budget, bool(parameters.missing) or parameters.scale in ("standard", "minmax")
        )


def set_up(
    source: DataSource,
    fold: Fold,
    parameters: Parameters,
    *,
    fingerprint: bool = False,
    advise: Callable[[str], object] | None = None,
) -> Setup:
    """One pass, after the preparation's own. `advise` is told if the columns want scaling."""
    check_source(source, parameters)
    preparation = Preparation.learn(
        source.schema,
        screening(parameters, fold),
        scale=parameters.scale,
        missing=parameters.missing,
        sparse=source.shape.sparse or parameters.of_counts,
    )
    unscaled = parameters.scale is None and parameters.kernel != "precomputed"
    unscaled &= not parameters.of_counts  # counts share one unit
    wanted = _needs_spread(parameters), advise is not None and unscaled, fingerprint
    survey = fold(Surveyor(parameters, preparation, *wanted), Survey.merge)
    if survey.rows == 0:
        raise InputError(
            "Every row has the weight zero, or is dropped for a gap. Give some a positive weight."
        )
    ranges, name = survey.ranges, parameters.kernel_name
    if advise and ranges and (advice := scale_warning(source.schema, ranges, name)):
        advise(advice)
    class_weight, targets = None, several_targets(parameters, preparation)
    _check_targets(targets, survey)
    if survey.classes is not None:
        _check_classes(parameters, survey.classes, survey.rows)
        class_weight = _class_weight(parameters, survey.classes, survey.totals)
    kernel = Kernel(
        parameters.kernel_name,
        _gamma(parameters, preparation.width, survey),
        int(parameters.degree),
        float(parameters.coef0),
        parameters.kernel if callable(parameters.kernel) else None,
    )
    labeller = Labeller(
        preparation, survey.classes, class_weight, parameters.regresses, rarity=survey.rarity
    )
    if parameters.scale_target and survey.targets is not None:
        deviations = np.where(survey.deviations > 0, survey.deviations, 1.0)
        labeller = replace(labeller, target_scale=np.c_[survey.targets.mean, deviations])
    setup = Setup(source, parameters, kernel, labeller, survey)
    if survey.classes is not None and len(survey.classes) == 2:
        setup = replace(setup, positive=positive_of(survey.classes, survey.totals))
    setup.check_nu()
    return setup


def _needs_spread(parameters: Parameters) -> bool:
    has_gamma = parameters.kernel in ("poly", "rbf", "sigmoid", "laplacian", "chi2")
    return has_gamma and parameters.gamma == "scale" and parameters.sigma is None


def _gamma(parameters: Parameters, width: int, survey: Survey) -> float:
    if parameters.sigma is not None:
        return 0.5 / float(parameters.sigma) ** 2
    if not isinstance(parameters.gamma, str):
        return float(parameters.gamma)
    if survey.distances is not None:
        spread = survey.distances.mean
    elif survey.moments is not None and parameters.kernel == "chi2":
        spread = width * float(survey.moments.mean[0])  # a row's sum, which bounds its distances
    elif survey.moments is not None:
        spread = width * float(survey.moments.deviation[0] ** 2)
    else:
        return 1 / width
    if not math.isfinite(spread):
        raise InputError(
            "The values of X are so large that their variance is not finite. Divide them first."
        )
    return float(f"{1 / spread:.{_GAMMA_DIGITS}g}") if spread else 1.0


def _check_targets(targets: tuple[str, ...], survey: Survey) -> None:
    for target, totals in zip(targets, survey.totals, strict=False):
        if not totals.all():
            lack = "only one class" if totals.any() else "no labels"
            raise InputError(
                f'The target "{target}" has {lack} in the rows with a positive weight. Leave it '
                "out, or give more rows."
            )


def _check_classes(parameters: Parameters, classes: Array, rows: int) -> None:
    labels, count = classes.tolist(), len(classes)
    if fractions := [label for label in labels if isinstance(label, float) and label % 1]:
        raise InputError(
            f"Unknown label type: continuous. Labels such as {fractions[0]:g} would make "
            f"{count:,} classes. Regress (SVR, --task regress), or give whole numbers or text."
        )
    if count == 1:
        raise InputError(
            f"The rows with a positive weight have only one class, {labels[0]!r}. Give two or "
            "more, or look for outliers (OneClassSVM, --task one-class)."
        )
    if count > max(_FEW_CLASSES, rows / 2):
        raise InputError(
            f"The labels have {count:,} classes in {rows:,} rows. If they are ids, choose another "
            "column; if they are quantities, regress (SVR, --task regress)."
        )
    if parameters.multiclass == "ovo" and count > MAX_PAIRED_CLASSES:
        raise InputError(
            f"The labels have {count:,} classes, and one-vs-one takes at most "
            f"{MAX_PAIRED_CLASSES}. Use one-vs-rest (multiclass='ovr')."
        )
    if (parameters.multiclass, parameters.decision_function_shape) == ("ovr", "ovo") and count > 2:
        raise InputError(
            "decision_function_shape='ovo' needs a model for each pair of classes, and "
            "multiclass='ovr' trains one for each class. Pass multiclass='ovo'."
        )


def _class_weight(parameters: Parameters, classes: Array, totals: Array) -> Array:
    given: Any = parameters.class_weight
    if not isinstance(given, Mapping):
        balanced = totals.sum(axis=-1, keepdims=True) / (len(classes) * totals)
        return balanced if given else np.ones(totals.shape)
    labels = classes.tolist()
    # A fold may lack a class, so a stray key is taken for a slip only if a class has none.
    strays = [label for label, weight in given.items() if weight and label not in labels]
    if strays and (left := [label for label in labels if label not in given]):
        raise InputError(
            f"class_weight names {strays[0]!r}, which is no class, and not the class "
            f"{left[0]!r}. Give its keys the labels' own type and spelling."
        )
    return np.ones(totals.shape) * np.array([given.get(label, 1) for label in labels], np.float64)
