"""The pass in which each fold's model decides the rows that it was not trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.labels import as_numbers, check_targets, unlabelled
from dsvm.model import anomalies
from dsvm.model.classes import codes_of
from dsvm.model.fitted import Model
from dsvm.model.vectors import batch_rows
from dsvm.source import Chunk, Fold
from dsvm.training.labeller import Labeller

T = TypeVar("T")

_PAIR_BYTES = 64  # of the temporary arrays, for each row and problem


class Decided(NamedTuple):
    """Some rows. With several targets, `true` and `weight` are rows x targets."""

    decisions: Array  # rows x problems
    true: Array  # the codes of classes, or a regression's targets
    weight: Array  # without class weights; zero where there is no label


def held_out(
    fold: Fold,
    labeller: Labeller,
    model: Model,
    tests: Array,
    measure: Callable[[Model, Decided], T],
    merge: Callable[[T, T], T],
) -> list[T]:
    """`measure` for each line of `Splitting.test`. `model` has a set of problems for each."""
    own = np.arange(model.problems).reshape(len(tests), -1)
    models = [*map(model.using(model.budget, 1).only, own)]
    return fold(_FoldScorer(labeller, tests, models, measure, merge), partial(_each, merge))


@dataclass(frozen=True)
class _FoldScorer(Generic[T]):
    labeller: Labeller
    tests: Array
    models: list[Model]
    measure: Callable[[Model, Decided], T]
    merge: Callable[[T, T], T]

    def __call__(self, chunk: Chunk) -> list[T]:
        rows, labeller = self.labeller(chunk), self.labeller
        codes, subsets = rows.kind % labeller.class_count, labeller.subsets_of(rows)
        true = labeller.unscaled(rows.value).T if labeller.regression else codes.T
        weight = (rows.weight / labeller.class_weights(codes)).T

        def measured(model: Model, test: Array, some: Array) -> T:
            decisions = np.empty((0, model.problems))
            if len(some):
                decisions = model.decide_prepared(rows.X[some])
            return self.measure(
                model, Decided(decisions, true[some], (weight[some].T * test[subsets[some]]).T)
            )

        results = []
        for test, model in zip(self.tests, self.models, strict=True):
            held = np.flatnonzero(test[subsets] * (subsets >= 0))
            step = batch_rows(_PAIR_BYTES * model.problems, model.budget)
            pieces = np.split(held, range(step, len(held), step))
            results.append(reduce(self.merge, (measured(model, test, some) for some in pieces)))
        return results


def _each(merge: Callable[[T, T], T], some: list[T], others: list[T]) -> list[T]:
    return [*map(merge, some, others)]


def beside_truth(
    model: Model,
    decisions: Array,
    y: Array | None,
    weight: Array | None,
    outlier: str | None = None,
) -> Decided:
    assert y is not None
    check_targets(y, model.targets)
    if outlier is not None:
        true = anomalies.are_outliers(y, outlier).astype(np.intp)
    else:
        true = as_numbers(y) if model.classes is None else codes_of(y, model.classes)
    return Decided(decisions, true, (~unlabelled(y).T * (1.0 if weight is None else weight)).T)
