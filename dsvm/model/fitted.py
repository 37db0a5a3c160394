"""A fitted model, and its decision values. `outputs` turns those into labels and the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from dsvm.arrays import Array, Block
from dsvm.budget import default_memory
from dsvm.columns.gaps import refuse_negative
from dsvm.columns.preparation import Preparation
from dsvm.columns.unseen import unseen_rows
from dsvm.errors import InputError
from dsvm.kernels.functions import Kernel
from dsvm.kernels.products import project
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads, usable_cores
from dsvm.model.classes import positive_of, problem_names
from dsvm.model.compression.record import Compression
from dsvm.model.expansions import Expansions
from dsvm.model.parameters import Parameters, check_number
from dsvm.model.validation import Recalibration, Validation, Whole
from dsvm.model.vectors import Vectors
from dsvm.solver.records import Solution
from dsvm.source import Chunk

PER_PROBLEM = ("w0", "epsilon", "objective", "norm", "gap", "free", "bound")  # of a Solution
_SHARED_WORK = 10**6  # multiply-adds; less is not worth waking a thread for
_ROUNDING = 1e-12  # of a float64 decision value, relative to the size of what is summed


def several_targets(parameters: Parameters, preparation: Preparation) -> tuple[str, ...]:
    targets = preparation.schema.targets
    return targets if len(targets) > 1 and parameters.task != "one-class" else ()


@dataclass(frozen=True, eq=False)
class Model:
    """One decision function for each problem: (K beta + offset) / divisor."""

    parameters: Parameters
    preparation: Preparation
    kernel: Kernel
    solution: Solution  # as the solver left it, but for its rows, which are `vectors`
    vectors: Vectors | None  # a precomputed kernel has none, nor a model without multipliers
    rows: int  # of the training data
    sparse: bool  # the training data was
    classes: Array | None = None
    class_weight: Array | None = None  # for each class; with several targets, targets x classes
    sigmoids: Array | None = None  # problems x 2: P(positive) = 1 / (1 + exp(a f + b))
    memory: int | None = None  # the budget for prediction; None is this machine's default
    threads: int | None = None  # for prediction; None is every usable core
    compression: Compression | None = None  # of a model that only imitates an exact one
    validation: Validation | None = None  # of a model that a search chose
    tolerance: float | None = None  # the gap that was asked for, if small targets lowered `tol`
    thresholds: Array | None = None  # for each problem: the decision value that labels are cut at
    target_scale: Array | None = None  # problems x 2: the mean and deviation that were taken out
    parts: tuple[tuple[str, int], ...] = ()  # of the training store: each one's digest and rows
    positive: int | None = None  # of two classes: see `positive_code`
    sampled: Whole | None = None  # if `rows` are a sample
    recalibration: Recalibration | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def problems(self) -> int:
        return len(self.solution.w0)

    @property
    def targets(self) -> tuple[str, ...]:
        """Their names, if there are several. Each is one problem."""
        return several_targets(self.parameters, self.preparation)

    @property
    def names(self) -> tuple[str, ...]:
        """Of the problems, if there are several."""
        return self.targets or problem_names(self.classes, self.parameters.multiclass)

    @property
    def scheme(self) -> str | None:
        """One of "binary", "ovr" and "ovo"; None without classes. Several labels are "ovr"."""
        if self.classes is None:
            return None
        if self.targets:
            return "ovr"
        return "binary" if len(self.classes) == 2 else self.parameters.multiclass

    @property
    def positive_code(self) -> int:
        """The class that thresholds and scores are for. An outlier has the code 1."""
        if self.positive is not None:
            return self.positive
        two = self.classes is not None and len(self.classes) == 2
        return 0 if two and positive_of(self.classes) == 0 else 1  # type: ignore[arg-type]

    @property
    def positive_label(self) -> Any:
        """None unless there are two classes."""
        labels = [] if self.classes is None else self.classes.tolist()
        return labels[self.positive_code] if len(labels) == 2 else None

    @property
    def positive_sign(self) -> int:
        """Of the decision values that speak for that class, or for an outlier."""
        return -1 if self.classes is None or self.positive_code == 0 else 1

    @property
    def converged(self) -> bool:
        return self.solution.reason == "converged"

    @property
    def tol(self) -> float:
        return self.tolerance or self.parameters.tol

    @cached_property
    def budget(self) -> int:
        return self.memory or default_memory()

    @cached_property
    def divisors(self) -> Array:
        """rho for nu-classification, to put the margins at +-1; 1 / a target's unit; else 1."""
        if self.target_scale is not None:
            return 1 / self.target_scale[:, 1]
        rho = -self.solution.epsilon
        return np.where((rho > 0) & (self.parameters.task == "nu-classify"), rho, 1.0)

    @cached_property
    def offsets(self) -> Array:
        """w0; but a one-class boundary is moved outwards by the gap, and by at most `tol`.

        The rows on that boundary have K beta + w0 within the gap of 0, on either side. They are
        inside, or more than the share nu could be outliers.
        """
        solution = self.solution
        if self.target_scale is not None:
            return solution.w0 + self.target_scale[:, 0] * self.divisors
        if self.parameters.task != "one-class":
            return solution.w0
        rounding = _ROUNDING * np.abs(solution.w0)
        return solution.w0 + np.fmin(solution.gap, self.parameters.tol).clip(0) + rounding

    @property
    def intercepts(self) -> Array:
        return self.offsets / self.divisors

    @property
    def margins(self) -> Array:
        """2 / |w|, in the kernel's space. NaN unless the fit was certified."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * self.divisors / np.sqrt(self.solution.norm)

    @property
    def lacks_calibration(self) -> bool:
        """Probabilities were asked for, and the time ran out."""
        return self.parameters.probability and self.sigmoids is None

    def using(self, memory: int | None, threads: int | None = None) -> "Model":
        same = (memory, threads) == (self.memory, self.threads)
        return self if same else self._variant(memory, threads)

    @cached_property
    def _variant(self) -> Callable[[int | None, int | None], "Model"]:
        """The last one is kept, or each prediction would pack the vectors again."""
        bare = replace(self)  # a reference to `self` would be a cycle, and delay its release
        return lru_cache(1)(lambda memory, threads: replace(bare, memory=memory, threads=threads))

    def only(self, problems: Sequence[int] | Array) -> "Model":
        """These problems, with just the support vectors that they use."""
        old, problems = self.solution, np.asarray(problems)
        beta = old.beta[problems]
        used = np.unique(beta.indices)
        solution = replace(
            old,
            support=old.support[used],
            beta=sparse.csr_array(beta[:, used]),
            normals=None if old.normals is None else old.normals[problems],
            ramps=old.ramps and [old.ramps[at] for at in problems],
            **{name: getattr(old, name)[problems] for name in PER_PROBLEM},
        )
        vectors = None if self.vectors is None else self.vectors.take(used)
        each = {name: getattr(self, name) for name in ("sigmoids", "thresholds", "target_scale")}
        each = {name: it[problems] for name, it in each.items() if it is not None}
        return replace(self, solution=solution, vectors=vectors, validation=None, **each)

    def cut_at(self, threshold: float | None, probability: float | None = None) -> "Model":
        """Cut at this decision value, or at this probability of the positive class."""
        if threshold is None and probability is None:
            return self
        self.require_two_sides("--threshold" if probability is None else "--probability-threshold")
        if probability is None:
            check_number("--threshold", threshold, "a number, not NaN", lambda it: it == it)
            return replace(self, thresholds=np.full(self.problems, threshold))
        check_number("--probability-threshold", probability, "between 0 and 1", lambda p: 0 < p < 1)
        if self.sigmoids is None:
            raise InputError(
                "--probability-threshold needs probabilities, and the model has none. Give it some "
                "with `dsvm calibrate`, or cut the decision value with --threshold."
            )
        slope = -self.sigmoids[:, 0]
        lead = self.sigmoids[:, 1] + self.positive_sign * logit(probability)
        flat = np.where(lead < 0, -np.inf, np.inf)
        return replace(self, thresholds=np.divide(lead, slope, out=flat, where=slope != 0))

    @property
    def threshold_probabilities(self) -> Array | None:
        """The positive class's, at each problem's threshold."""
        if self.thresholds is None or self.sigmoids is None:
            return None
        with np.errstate(invalid="ignore"):
            lead = self.sigmoids[:, 0] * self.thresholds + self.sigmoids[:, 1]
        return expit(-self.positive_sign * lead)

    def shifted(self) -> "Model":
        """The same labels and probabilities from thresholds of 0, as other programs have them."""
        if self.thresholds is None:
            return self
        solution = replace(self.solution, w0=self.solution.w0 - self.thresholds * self.divisors)
        sigmoids = self.sigmoids
        if sigmoids is not None:
            sigmoids = np.c_[sigmoids[:, 0], sigmoids[:, 1] + sigmoids[:, 0] * self.thresholds]
        return replace(self, solution=solution, sigmoids=sigmoids, thresholds=None)

    def expanded(self) -> "Model":
        """As a sum over vectors, for other programs. In place of a ramp's rows there is w."""
        if self.solution.ramps is None:
            return self
        vectors, each = Vectors.held(self.solution.normals, self.budget), np.arange(self.problems)
        beta = sparse.eye_array(self.problems, format="csr")
        solution = replace(self.solution, support=each, beta=beta, ramps=None)
        return replace(self, solution=solution, vectors=vectors)

    def require_two_sides(self, what: str) -> None:
        if self.parameters.regresses or (self.problems > 1 and not self.targets):
            found = "regresses" if self.classes is None else f"has {len(self.classes)} classes"
            raise InputError(f"{what} divides two classes, and this model {found}. Leave it out.")

    def of_target(self, place: int) -> "Model":
        """The model of one among several targets."""
        schema = replace(self.preparation.schema, target=self.targets[place])
        return replace(
            self.only([place]),
            preparation=replace(self.preparation, schema=schema),
            class_weight=None if self.class_weight is None else self.class_weight[place],
        )

    def require_one_target(self, purpose: str) -> None:
        if self.targets:
            raise InputError(
                f"The model has {len(self.targets)} targets, and {purpose} takes one. Export it "
                "to ONNX, or in Python each of its `estimators_`, which has one target."
            )

    def decide(self, chunk: Chunk) -> Array:
        """Rows x problems, for unprepared rows that have the training data's columns."""
        if self.parameters.of_counts:
            schema, name = self.preparation.schema, self.kernel.name
            refuse_negative(chunk.X, chunk.start, schema, name)
            if chunk.beyond is not None:
                refuse_negative(chunk.beyond, chunk.start, replace(schema, columns=None), name)
        X = self.preparation.apply(chunk, predicting=True).X
        if chunk.beyond is None or self.preparation.factor is not None:  # svm-scale drops them
            decisions = self.decide_prepared(X)
        else:
            decisions = self._decide_wider(X, chunk)
        if self.parameters.task == "one-class":
            # Coded as zeros, a new category would be nearer to each old one than they are to
            # each other. Its row is like no support vector instead: all its kernel values are 0.
            for rows in unseen_rows(self.preparation.schema, chunk).values():
                decisions[rows] = np.minimum(decisions[rows], self.intercepts)
        return decisions

    def _decide_wider(self, X: Block, chunk: Chunk) -> Array:
        """Every support vector is zero in the columns beyond, which so add to each distance."""
        assert chunk.beyond is not None
        beyond = abs(chunk.beyond).astype(np.float64)
        beyond.data = np.nan_to_num(beyond.data)
        if self.preparation.scale == "unit":
            inside, outside = (np.nan_to_num(it.power(2).sum(axis=1)) for it in (chunk.X, beyond))
            length = np.sqrt(np.where(inside + outside > 0, inside + outside, 1))
            X = sparse.diags_array(np.sqrt(inside) / length) @ X
            beyond = sparse.diags_array(1 / length) @ beyond
        if self.kernel.name == "tanimoto":  # together they count as one more column
            X = sparse.hstack([X, sparse.csr_array(beyond.sum(axis=1)[:, None])], "csr")
            return (self._widened(X, self._threads).T + self.offsets) / self.divisors
        decisions = self.decide_prepared(X)
        if not self.kernel.radial and self.kernel.name != "chi2":
            return decisions
        distance = beyond.power(2 if self.kernel.name == "rbf" else 1).sum(axis=1)
        fading = np.expm1(-self.kernel.gamma * distance)[:, None]
        return decisions + fading * (decisions - self.intercepts)

    def decide_prepared(self, X: Block) -> Array:
        solution = self.solution
        if self.kernel.name == "linear":
            sums = self._linear(Rows.of(X))
        elif self.kernel.name == "precomputed":
            sums = solution.beta @ X[:, solution.support].T
            sums = sums.toarray() if sparse.issparse(sums) else sums
        else:
            sums = self._expansions(X, self._threads)
        if not np.isfinite(sums).all():
            raise self.kernel.overflow()
        sums += self.offsets[:, None]
        sums /= self.divisors[:, None]
        return sums.T

    def _linear(self, rows: Rows) -> Array:
        normals = self.solution.normals
        if len(rows.flat.values) * self.problems < _SHARED_WORK:
            return project(normals, rows)
        pieces = np.array_split(rows.index, min(len(rows), self._threads.count))
        return np.hstack(self._threads.map(lambda piece: project(normals, rows[piece]), pieces))

    @cached_property
    def _expansions(self) -> Expansions:
        assert self.vectors is not None
        return Expansions(self.kernel, self.vectors, self.solution.beta, self.budget)

    @cached_property
    def _widened(self) -> Expansions:
        assert self.vectors is not None
        return Expansions(self.kernel, self.vectors, self.solution.beta, self.budget, zeros=1)

    @cached_property
    def _threads(self) -> Threads:
        return Threads(self.threads or usable_cores())
