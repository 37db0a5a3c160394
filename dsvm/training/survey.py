"""The one pass before training: classes, weights, the spread of X, and a fingerprint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.columns.gaps import refuse_negative
from dsvm.columns.labels import as_numbers, unlabelled
from dsvm.columns.learning import Ranges
from dsvm.columns.preparation import Preparation
from dsvm.columns.statistics import SAMPLE_VALUES, Moments
from dsvm.errors import InputError
from dsvm.model.classes import UNKNOWN, codes_of
from dsvm.model.hashes import MODULUS, fingerprint, mixed, row_hashes
from dsvm.model.parameters import Parameters
from dsvm.model.vectors import joined
from dsvm.source import Chunk, Fold

T = TypeVar("T")

_ROUNDING = 1e-6  # of a row's largest value

MAX_CLASSES = 2000  # the tables of one-vs-rest are classes^2: 100 MB here
_ROWS = 8, 1000  # the fewest and the most; the latter give the mean to a few percent


@dataclass(frozen=True)
class Distances:
    """For the usual L1 distance: the different rows with the lowest hashes, in that order."""

    hashes: Array
    rows: Block

    @classmethod
    def of(cls, X: Block) -> "Distances":
        return cls(mixed(row_hashes(X)), X)._cut()

    def merge(self, other: "Distances") -> "Distances":
        return Distances(np.r_[self.hashes, other.hashes], joined([self.rows, other.rows]))._cut()

    def _cut(self) -> "Distances":
        dense = isinstance(self.rows, np.ndarray)
        most = np.clip(SAMPLE_VALUES // self.rows.shape[1], *_ROWS) if dense else _ROWS[1]
        kept = np.unique(self.hashes, return_index=True)[1][:most]
        return Distances(self.hashes[kept], self.rows[kept])

    @property
    def mean(self) -> float:
        """Of each row and the next."""
        rows = self.rows.astype(np.float64)
        return float(abs(rows[1:] - rows[:-1]).sum()) / max(1, len(self.hashes) - 1)


@dataclass(frozen=True)
class Survey:
    """Of the rows whose weight is not zero."""

    rows: int
    classes: Array | None
    totals: Array  # the row weights of each class, or of all rows; with several, for each target
    moments: Moments | None  # of all prepared values, as one column
    ranges: Ranges | None
    fingerprint: int
    targets: Moments | None = None  # of a regression
    distances: Distances | None = None

    @property
    def deviations(self) -> Array:
        """Of each target of a regression; zero for one that is constant."""
        if self.targets is None:
            return np.empty(0)
        return np.where(self.targets.high > self.targets.low, self.targets.deviation, 0.0)

    @property
    def rarity(self) -> Array | None:
        """For `Labeller`."""
        if self.classes is None or self.totals.ndim == 1:
            return None
        return self.totals.ravel().argsort(kind="stable").argsort().reshape(self.totals.shape)

    def merge(self, other: "Survey") -> "Survey":
        if self.classes is None or other.classes is None:
            classes, totals = None, self.totals + other.totals
        else:
            both = [self, other]
            labels = np.concatenate([each.classes for each in both if each.rows] or [self.classes])
            classes, codes = _distinct(labels, several=self.totals.ndim > 1)
            totals = np.zeros((*self.totals.shape[:-1], len(classes)))
            np.add.at(totals.T, codes, np.concatenate([each.totals.T for each in both]))
        return Survey(
            self.rows + other.rows,
            classes,
            totals,
            self.moments and other.moments and self.moments.merge(other.moments),
            self.ranges and other.ranges and self.ranges.merge(other.ranges),
            (self.fingerprint + other.fingerprint) % MODULUS,
            self.targets and other.targets and self.targets.merge(other.targets),
            self.distances and other.distances and self.distances.merge(other.distances),
        )


@dataclass(frozen=True)
class Surveyor:
    """X is looked at only for what is asked of it."""

    parameters: Parameters
    preparation: Preparation
    spread: bool = False  # for gamma="scale"
    ranges: bool = False
    fingerprint: bool = False

    def __call__(self, stored: Chunk) -> Survey:
        chunk = screened(self.parameters, stored)
        if self.parameters.of_counts:
            refuse_negative(
                chunk.X, chunk.start, self.preparation.schema, self.parameters.kernel_name
            )
        if self.parameters.kernel == "precomputed":
            _refuse_distances(chunk)
        if self.spread or self.parameters.missing == "drop":
            chunk = self.preparation.apply(chunk)
        weight = np.ones(chunk.X.shape[0]) if chunk.weight is None else chunk.weight
        used = slice(None) if weight.all() else np.flatnonzero(weight)
        classes, totals = None, weight.sum(keepdims=True)
        if self.parameters.classifies and chunk.y is not None:
            classes, totals = _tally(chunk.y[used], weight[used])
        elif self.parameters.regresses and chunk.y is not None and chunk.y.ndim > 1:
            totals = (weight @ ~unlabelled(chunk.y))[:, None]
        targets = moments = distances = None
        if self.parameters.regresses and chunk.y is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                targets = Moments.of(as_numbers(chunk.y).reshape(len(weight), -1)[used])
        if self.spread:
            X = chunk.X if weight.all() else chunk.X[used]
            if self.parameters.kernel == "laplacian":
                distances = Distances.of(X)
            else:
                moments = _moments(X)
        return Survey(
            int(np.count_nonzero(weight)),
            classes,
            totals,
            moments,
            Ranges.of(stored) if self.ranges else None,
            _fingerprint(stored) if self.fingerprint else 0,
            targets,
            distances,
        )


def _refuse_distances(chunk: Chunk) -> None:
    """K(x, z)^2 is at most K(x, x) K(z, z). Distances may have rounding on their diagonal."""
    diagonal = np.abs(chunk.X.diagonal(chunk.start))
    if diagonal.min(initial=1) > _ROUNDING * np.abs(chunk.X[:1]).max(initial=0):
        return
    largest = np.maximum(chunk.X.max(axis=1), -chunk.X.min(axis=1))
    vanishes = (diagonal <= _ROUNDING * largest) & (largest > 0)
    if (odd := vanishes & ((diagonal == 0) | (vanishes.mean() > 0.5 and len(largest) > 2))).any():
        raise InputError(
            f"Row {chunk.start + odd.argmax()} of the precomputed matrix has a zero on the "
            "diagonal beside other values, so it is no kernel. If it holds distances D, give "
            "exp(-gamma D**2)."
        )


def _fingerprint(chunk: Chunk) -> int:
    """Further targets and masks each add a share of their own."""
    if chunk.y is None:
        return fingerprint(chunk)
    first, *others = np.atleast_2d(np.ma.getdata(chunk.y).T)
    total = fingerprint(replace(chunk, y=first))
    for place, column in enumerate(others):
        alone = Chunk(chunk.start, np.full((len(column), 1), place), column)
        total += fingerprint(alone)
    masked = np.flatnonzero(np.ma.getmaskarray(chunk.y)) + chunk.start * (1 + len(others))
    return (total + int(mixed(masked + 1).sum(dtype=np.uint64))) % MODULUS


def screened(parameters: Parameters, chunk: Chunk) -> Chunk:
    """With the weight zero on rows that their labels rule out. A bad label is refused here."""
    if chunk.y is None or parameters.task == "one-class":
        return chunk
    y = as_numbers(chunk.y) if parameters.regresses else chunk.y
    y = y[:, None] if y.ndim == 1 else y
    gaps = unlabelled(y)
    bad = gaps & (parameters.missing != "drop")
    if chunk.weight is not None:
        bad &= (chunk.weight != 0)[:, None]
    if y.dtype.kind == "f":
        bad |= np.isinf(np.ma.getdata(y)) & ~gaps
    if bad.any():
        row, place = divmod(int(bad.argmax()), y.shape[1])
        where = f"row {chunk.start + row}"
        if y.shape[1] > 1:
            where += f", target {place + 1} of {y.shape[1]}"
        raise InputError(
            f"{where}: the label is empty (NaN). Fill it, or train with "
            '--missing drop (in Python, missing="drop").'
            if gaps[row, place]
            else f"{where}: the label is infinity. Give a finite one."
        )
    if parameters.classifies and isinstance(parameters.class_weight, Mapping):
        absent = [label for label, weight in parameters.class_weight.items() if weight == 0]
        if absent and y.shape[1] > 1:
            raise InputError("With the class weight zero, each label has one class. Raise it.")
        if absent:
            gaps |= codes_of(y, np.array(absent, object)) != UNKNOWN
    out = gaps.all(axis=1)
    if not out.any():
        return chunk
    return replace(chunk, weight=np.where(out, 0.0, 1.0 if chunk.weight is None else chunk.weight))


def screening(parameters: Parameters, fold: Fold) -> Fold:
    """`fold` over screened chunks."""

    def over_screened(measure: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        return fold(partial(_measure_screened, parameters, measure), merge)

    return over_screened


def _measure_screened(parameters: Parameters, measure: Callable[[Chunk], T], chunk: Chunk) -> T:
    return measure(screened(parameters, chunk))


def _tally(labels: Array, weight: Array) -> tuple[Array, Array]:
    """The classes, and the weight of each: for each target, if there are several."""
    if labels.ndim == 1:
        classes, codes = _distinct(np.ma.getdata(labels), several=False)
        return classes, np.bincount(codes, weight, len(classes))
    row, target = np.nonzero(~unlabelled(labels))
    classes, codes = _distinct(np.ma.getdata(labels)[row, target], several=True)
    shape = labels.shape[1], len(classes)
    sums = np.bincount(target * len(classes) + codes, weight[row], shape[0] * shape[1])
    return classes, sums.reshape(shape)


def _distinct(labels: Array, several: bool) -> tuple[Array, Array]:
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError(
            f"Unknown label type: the labels cannot be sorted ({error}). Give them one type."
        ) from error
    if several and len(classes) > 2:
        raise InputError(
            "Several targets are classified as labels that share two classes, such as 0 and 1, "
            f"and these hold {', '.join(map(repr, classes[:3].tolist()))}. Train each target "
            "alone, or regress (SVR, --task regress)."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The labels have at least {len(classes):,} classes, and the limit is "
            f"{MAX_CLASSES:,}. If they are ids, choose another column; if they are continuous, "
            "regress (SVR, --task regress)."
        )
    return classes, codes


def _moments(X: Block) -> Moments:
    with np.errstate(over="ignore", invalid="ignore"):
        if not sparse.issparse(X):
            return Moments.of(X.reshape(-1, 1))
        zeros = np.array([float(X.shape[0]) * X.shape[1] - X.nnz])
        return Moments.of(X.data.reshape(-1, 1)).merge(Moments.constant(zeros, np.zeros(1)))
