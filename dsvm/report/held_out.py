"""One streamed pass over data that the model has not seen: its figures, and what pictures need."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dsvm.arrays import Array
from dsvm.ingestion.data import Data
from dsvm.model import outputs
from dsvm.model.curves import curve_points
from dsvm.model.fitted import Model
from dsvm.model.overlap import Overlap, hashes_of
from dsvm.report.evaluate import labelled_for, outliers_in, summary
from dsvm.report.metrics import measured
from dsvm.source import Chunk
from dsvm.training.held_out import Decided, beside_truth
from dsvm.training.splits import chances

if TYPE_CHECKING:
    from distributed import Client

_DOTS = 1000  # of a scatter plot: more would only hide each other
_BINS = 10  # of probabilities


@dataclass(frozen=True)
class HeldOut:
    name: str
    figures: dict[str, Any]  # those of `dsvm evaluate`
    sums: Any = None  # a one-class model has none without labels
    dots: Array | None = None  # of a regression: rows drawn by chance x (true, predicted) x targets
    bins: Array | None = None  # (weight, expected, found) x bins of the stated probability
    shared: int = 0  # support vectors among these rows, if they overlap the training data
    reused: bool = False  # they overlap the rows of the model's `recalibration`
    column: str | None = None  # that gave the labels, if it has a name

    @property
    def is_new(self) -> bool:
        """Whether the model has seen none of these rows."""
        return not (self.shared or self.reused)


@dataclass(frozen=True)
class _Gathered:
    rows: int
    sums: Any
    draws: Array  # for each of `dots`: the lowest are kept
    dots: Array
    bins: Array

    def merge(self, other: "_Gathered") -> "_Gathered":
        draws, dots = np.r_[self.draws, other.draws], np.concatenate([self.dots, other.dots])
        kept, sums = np.argsort(draws)[:_DOTS], self.sums.merge(other.sums)
        return _Gathered(
            self.rows + other.rows, sums, draws[kept], dots[kept], self.bins + other.bins
        )


def held_out(
    model: Model, data: Data, name: str, client: "Client | None" = None, outlier: Any = None
) -> HeldOut:
    (data, outlier), overlap = labelled_for(model, data, outlier, client), Overlap.of(model)
    if model.parameters.task == "one-class" and outlier is None:
        for hashes in data.map(hashes_of, model, client, warn=False):
            overlap.add(hashes)
        return HeldOut(name, outliers_in(model, data, client), shared=overlap.shared)
    again = Overlap.of_recalibration(model)
    total, gather = None, partial(_gather, curve_points(model.budget), outlier)
    for some, hashes in data.map(gather, model, client, labelled=True):
        total = some if total is None else total.merge(some)
        overlap.add(hashes)
        again.add(hashes)
    figures = summary(model, total.rows if total else 0, total and total.sums, outlier)
    assert total is not None  # `summary` refuses data without rows
    dots = total.dots if model.parameters.regresses else None
    bins = total.bins if total.bins.any() else None
    return HeldOut(
        name, figures, total.sums, dots, bins, overlap.shared, bool(again.shared), _column(data)
    )


def _column(data: Data) -> str | None:
    name = data.roles.target or data.y_name or (data.store and data.store.schema.target)
    return name if isinstance(name, str) else None


def _gather(
    points: int, outlier: str | None, model: Model, chunk: Chunk
) -> tuple[_Gathered, Array]:
    rows = beside_truth(model, model.decide(chunk), chunk.y, chunk.weight, outlier)
    count = len(rows.true)
    true, weight = (it.reshape(count, -1) for it in (rows.true, rows.weight))
    draws, dots = np.empty(0), np.empty((0, 2, 0))
    if model.parameters.regresses:
        scored, draws = np.flatnonzero(weight.any(axis=1)), chances(chunk, 0)
        kept = scored[np.argsort(draws[scored])[:_DOTS]]
        draws, dots = draws[kept], np.stack([true[kept], rows.decisions[kept]], axis=1)
    bins = np.zeros((3, _BINS)) if model.sigmoids is None else _bins(model, rows)
    gathered = _Gathered(count, measured(model, rows, points), draws, dots, bins)
    return gathered, hashes_of(model, chunk)


def _bins(model: Model, rows: Decided) -> Array:
    """Of the positive class's probability; with more classes, of the likeliest one's."""
    stated, positive = outputs.probabilities(model, rows.decisions), model.positive_code
    if model.targets:
        stated = stated if positive else 1 - stated
        hit = rows.true == positive
    elif model.scheme == "binary":
        stated, hit = stated[:, positive], rows.true == positive
    else:
        stated, hit = stated.max(axis=1), stated.argmax(axis=1) == rows.true
    places = np.minimum(stated * _BINS, _BINS - 1).astype(np.intp).ravel()
    sums = (np.bincount(places, (rows.weight * it).ravel(), _BINS) for it in (1, stated, hit))
    return np.array([*sums])
