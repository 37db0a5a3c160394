"""From stored chunks to the rows that the solver sees. Workers run this."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.labels import as_numbers
from dsvm.columns.preparation import Preparation
from dsvm.model.anomalies import are_outliers
from dsvm.model.classes import UNKNOWN, codes_of
from dsvm.runtime.task import PreparedChunk
from dsvm.source import Chunk, Fold

Split = Callable[[Chunk], Array]  # each row's subset, from its number or its stored columns


@dataclass(frozen=True)
class Labeller:
    """A row's kind is `subset * classes + class`.

    A subset is a set of rows that every fold treats alike: it trains on them, is scored on them, or
    leaves them out. A row whose subset is negative, or whose label is none of the classes, gets the
    weight zero. With several targets, a row has a kind and a weight for each, and one subset.
    """

    preparation: Preparation
    classes: Array | None = None
    class_weight: Array | None = None
    regression: bool = False
    split: Split | None = None
    subsets: int = 1
    rarity: Array | None = None  # of several labels: targets x 2, the rank of each side's weight
    target_scale: Array | None = None  # targets x 2: the mean and deviation to take out
    outlier: str | None = None  # for scoring one class: rows with this label are of class 1

    @property
    def class_count(self) -> int:
        return 1 + (self.outlier is not None) if self.classes is None else len(self.classes)

    def __call__(self, chunk: Chunk) -> PreparedChunk:
        prepared = self.preparation.apply(chunk)
        count = chunk.X.shape[0]
        kind, value = np.zeros(count, np.intp), np.zeros(count)
        weight = np.ones(count) if prepared.weight is None else prepared.weight
        if self.classes is not None:
            assert chunk.y is not None
            codes = np.ascontiguousarray(codes_of(chunk.y, self.classes).T)
            kind, value = codes.clip(0), np.zeros(codes.shape)
            weight = weight * self.class_weights(kind) * (codes != UNKNOWN)
        elif self.regression:
            assert chunk.y is not None
            value = np.ascontiguousarray(as_numbers(chunk.y).T)
            if self.target_scale is not None:
                value = np.ascontiguousarray(
                    ((value.T - self.target_scale[:, 0]) / self.target_scale[:, 1]).T
                )
            kind, gaps = np.zeros(value.shape, np.intp), np.isnan(value)
            value, weight = np.where(gaps, 0, value), weight * ~gaps
        elif self.outlier is not None:
            assert chunk.y is not None
            kind = are_outliers(chunk.y, self.outlier).astype(np.intp)
        if self.split is not None:
            subset = self.split(chunk)
            kind, weight = kind + subset.clip(0) * self.class_count, weight * (subset >= 0)
        return PreparedChunk(prepared.X, kind, value, weight)

    def unscaled(self, value: Array) -> Array:
        if self.target_scale is None:
            return value
        return (value.T * self.target_scale[:, 1] + self.target_scale[:, 0]).T

    def class_weights(self, codes: Array) -> Array | float:
        if self.class_weight is None:
            return 1.0
        if self.class_weight.ndim == 1:
            return self.class_weight.take(codes)
        return np.take_along_axis(self.class_weight, codes, axis=-1)

    def subsets_of(self, rows: PreparedChunk) -> Array:
        """Each row's subset, or -1 if it has no weight."""
        kind, weight = np.atleast_2d(rows.kind, rows.weight)
        return np.where(weight.any(axis=0), kind[0] // self.class_count, -1)

    @property
    def stratum_count(self) -> int:
        return self.class_count if self.rarity is None else self.rarity.size

    def strata(self, rows: PreparedChunk) -> Array:
        """What folds and samples keep in proportion: a row's class, or the rarest of its labels."""
        codes = np.atleast_2d(rows.kind) % self.class_count
        if self.rarity is None:
            return codes[0]
        ranks = np.take_along_axis(self.rarity, codes, axis=1)
        return np.where(rows.weight > 0, ranks, self.rarity.size - 1).min(axis=0)

    def in_subsets(self, split: Split, subsets: int) -> "Labeller":
        return replace(self, split=split, subsets=subsets)

    def totals(self, fold: Fold) -> Array:
        """[Targets x] subsets x classes: summed weights, with class weights. It takes a pass."""
        return fold(self._totals, np.add)

    def _totals(self, chunk: Chunk) -> Array:
        rows, kinds = self(chunk), self.subsets * self.class_count
        lines = zip(*np.atleast_2d(rows.kind, rows.weight), strict=True)
        sums = [np.bincount(kind, weight, kinds) for kind, weight in lines]
        return np.reshape(sums, (*rows.kind.shape[:-1], self.subsets, self.class_count))
