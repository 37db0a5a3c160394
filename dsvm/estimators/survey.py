"""The one pass before training: classes, weights, the variance of X, and a fingerprint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.errors import InputError
from dsvm.estimators.fingerprint import MODULUS, fingerprint
from dsvm.estimators.labeller import targets_of, unlabelled
from dsvm.model.classes import UNKNOWN, codes_of
from dsvm.model.learning import Ranges
from dsvm.model.parameters import Parameters
from dsvm.model.preparation import Preparation
from dsvm.model.statistics import Moments
from dsvm.runtime.source import Chunk, Fold

T = TypeVar("T")

MAX_CLASSES = 2000  # the tables of one-vs-rest are classes^2: 100 MB here


@dataclass(frozen=True)
class Survey:
    """Of the rows whose weight is not zero."""

    rows: int
    classes: Array | None
    totals: Array  # the row weights of each class, or of all rows
    moments: Moments | None  # of all prepared values, as one column
    ranges: Ranges | None
    fingerprint: int

    def merge(self, other: "Survey") -> "Survey":
        if self.classes is None or other.classes is None:
            classes, totals = None, self.totals + other.totals
        else:
            both = [self, other]
            labels = np.concatenate([each.classes for each in both if each.rows] or [self.classes])
            classes, totals = _tally(labels, np.concatenate([each.totals for each in both]))
        return Survey(
            self.rows + other.rows,
            classes,
            totals,
            self.moments and other.moments and self.moments.merge(other.moments),
            self.ranges and other.ranges and self.ranges.merge(other.ranges),
            (self.fingerprint + other.fingerprint) % MODULUS,
        )


@dataclass(frozen=True)
class Surveyor:
    """X is looked at only for what is asked of it."""

    parameters: Parameters
    preparation: Preparation
    variance: bool = False
    ranges: bool = False
    fingerprint: bool = False

    def __call__(self, stored: Chunk) -> Survey:
        chunk = screened(self.parameters, stored)
        if self.variance or self.parameters.missing == "drop":
            chunk = self.preparation.apply(chunk)
        weight = np.ones(chunk.X.shape[0]) if chunk.weight is None else chunk.weight
        used = slice(None) if weight.all() else np.flatnonzero(weight)
        classes, totals = None, weight.sum(keepdims=True)
        if self.parameters.classifies and chunk.y is not None:
            classes, totals = _tally(chunk.y[used], weight[used])
        return Survey(
            int(np.count_nonzero(weight)),
            classes,
            totals,
            _moments(chunk.X if weight.all() else chunk.X[used]) if self.variance else None,
            Ranges.of(stored) if self.ranges else None,
            fingerprint(stored) if self.fingerprint else 0,
        )


def screened(parameters: Parameters, chunk: Chunk) -> Chunk:
    """With the weight zero on rows that their label rules out. A bad label is refused here."""
    if chunk.y is None or parameters.task == "one-class":
        return chunk
    y = targets_of(chunk) if parameters.regresses else chunk.y
    out = unlabelled(y)
    bad = out & (parameters.missing != "drop") | (np.isinf(y) if y.dtype.kind == "f" else False)
    if chunk.weight is not None:
        bad &= (chunk.weight != 0) | ~out
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"row {chunk.start + row}: the label is empty (NaN). Fill it, or train with "
            '--missing drop (in Python, missing="drop").'
            if out[row]
            else f"row {chunk.start + row}: the label is infinity. Give a finite one."
        )
    if parameters.classifies and isinstance(parameters.class_weight, Mapping):
        absent = [label for label, weight in parameters.class_weight.items() if weight == 0]
        if absent:
            out |= codes_of(y, np.array(absent, object)) != UNKNOWN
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
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError(
            f"Unknown label type: the labels cannot be sorted ({error}). Give them one type."
        ) from error
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The labels have at least {len(classes):,} classes, and the limit is "
            f"{MAX_CLASSES:,}. If they are ids, choose another column; if they are continuous, "
            "regress (SVR, --task regress)."
        )
    return classes, np.bincount(codes, weight, len(classes))


def _moments(X: Block) -> Moments:
    with np.errstate(over="ignore", invalid="ignore"):
        if not sparse.issparse(X):
            return Moments.of(X.reshape(-1, 1))
        zeros = np.array([float(X.shape[0]) * X.shape[1] - X.nnz])
        return Moments.of(X.data.reshape(-1, 1)).merge(Moments.constant(zeros, np.zeros(1)))
