"""From stored chunks to the rows that the solver sees. Workers run this."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.model.classes import UNKNOWN, codes_of
from dsvm.model.preparation import Preparation
from dsvm.runtime.source import Chunk, Fold
from dsvm.runtime.task import Labelled

Split = Callable[[Chunk], Array]  # each row's lot, from its number or its stored columns


@dataclass(frozen=True)
class Labeller:
    """A row's kind is `lot * classes + class`.

    Lots are the pieces that problems mask: folds, subsamples, or both crossed. A row whose lot is
    negative, or whose label is none of the classes, gets the weight zero.
    """

    preparation: Preparation
    classes: Array | None = None
    class_weight: Array | None = None
    regression: bool = False
    split: Split | None = None
    lots: int = 1

    @property
    def class_count(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def __call__(self, chunk: Chunk) -> Labelled:
        prepared = self.preparation.apply(chunk)
        count = chunk.X.shape[0]
        kind, value = np.zeros(count, np.intp), np.zeros(count)
        weight = np.ones(count) if prepared.weight is None else prepared.weight
        if self.classes is not None and self.class_weight is not None:
            assert chunk.y is not None
            codes = codes_of(chunk.y, self.classes)
            kind, weight = codes.clip(0), weight * self.class_weight[codes] * (codes != UNKNOWN)
        elif self.regression:
            value = targets_of(chunk)
            gaps = np.isnan(value)
            value, weight = np.where(gaps, 0, value), weight * ~gaps
        if self.split is not None:
            lot = self.split(chunk)
            kind, weight = kind + lot.clip(0) * self.class_count, weight * (lot >= 0)
        return Labelled(prepared.X, kind, value, weight)

    def in_lots(self, split: Split, lots: int) -> "Labeller":
        return replace(self, split=split, lots=lots)

    def totals(self, fold: Fold) -> Array:
        """Lots x classes: the summed weights, class weights included. It takes a pass."""
        return fold(self._totals, np.add)

    def _totals(self, chunk: Chunk) -> Array:
        rows = self(chunk)
        sums = np.bincount(rows.kind, rows.weight, self.lots * self.class_count)
        return sums.reshape(self.lots, self.class_count)


def unlabelled(labels: Array) -> Array:
    """A mask of the gaps: NaN, NaT, None and pandas's NA."""
    if labels.dtype.kind == "O":
        return np.array([_is_gap(label) for label in labels.tolist()], bool)
    return labels != labels


def _is_gap(label: Any) -> bool:
    if isinstance(label, Number):
        return bool(label != label)
    return label is None or type(label).__name__ in ("NAType", "NaTType")


def targets_of(chunk: Chunk) -> Array:
    """The labels as float64, with NaN for a gap."""
    assert chunk.y is not None
    y = np.where(unlabelled(chunk.y), np.nan, chunk.y) if chunk.y.dtype.kind == "O" else chunk.y
    try:
        return y.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Regression needs numbers as targets ({error}). To predict labels, classify."
        ) from error
