"""The rows on which candidates are compared: all of them, or a subsample held in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add, attrgetter
from typing import TypeVar

import numpy as np

from dsvm.arrays import Array
from dsvm.estimators.labeller import Labeller, Split
from dsvm.estimators.setup import Setup
from dsvm.estimators.survey import screening
from dsvm.model.preparation import Preparation
from dsvm.model.vectors import joined
from dsvm.runtime.source import Chunk, Fold
from dsvm.storage.sources import open_source
from dsvm.workflows.tuning.splits import Splitting, chances

T = TypeVar("T")

_RARE_ROWS = 30  # of a class in one lot: a subsample takes this many, or all


@dataclass(frozen=True)
class Stage:
    setup: Setup
    splitting: Splitting
    totals: Array  # the weights of lots x classes
    preparations: tuple[Preparation, ...]  # one for each fold, or none where one serves them all

    @classmethod
    def of(cls, setup: Setup, splitting: Splitting, fold: Fold) -> "Stage":
        """`fold` passes over `setup.source`."""
        parameters, source = setup.parameters, setup.source
        learns = parameters.scale in ("standard", "minmax") or parameters.missing == "median"
        preparations = tuple(
            Preparation.learn(
                setup.labeller.preparation.schema,
                _OverLots(screening(parameters, fold), splitting.split, lots),
                scale=parameters.scale,
                missing=parameters.missing,
                sparse=source.shape.sparse,
            )
            for lots in (splitting.train if learns else ())
        )
        return cls(setup, splitting, in_lots(setup, splitting).totals(fold), preparations)

    @property
    def rows(self) -> int:
        return self.setup.source.shape.rows

    def labeller(self, fold: int) -> Labeller:
        labeller = in_lots(self.setup, self.splitting)
        if not self.preparations:
            return labeller
        return replace(labeller, preparation=self.preparations[fold])


def in_lots(setup: Setup, splitting: Splitting) -> Labeller:
    return setup.labeller.in_lots(splitting.split, splitting.train.shape[1])


@dataclass(frozen=True)
class _OverLots:
    """A `Fold` in which the rows of all other lots have the weight zero."""

    fold: Fold
    split: Split
    lots: Array

    def __call__(self, measure: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        return self.fold(partial(_measure_lots, self.split, self.lots, measure), merge)


def _measure_lots(split: Split, lots: Array, measure: Callable[[Chunk], T], chunk: Chunk) -> T:
    weight = lots[split(chunk)] * (1.0 if chunk.weight is None else chunk.weight)
    return measure(replace(chunk, weight=weight))


def subsample(
    setup: Setup, splitting: Splitting, fold: Fold, share: float, seed: int
) -> tuple[Setup, Splitting]:
    """This share of each class in each lot. Rows keep their lots, and so their groups and times.

    Rare classes give more than their share, with weights lowered to match.
    """
    labeller = in_lots(setup, splitting)
    counts: Array = fold(partial(_count, labeller), add)
    rates = np.clip(_RARE_ROWS / counts.clip(1), share, 1)
    chunks = fold(partial(_draw, labeller, rates, share, seed), add)
    chunks.sort(key=attrgetter("start"))
    X, y, weight, lots = (
        joined(list(pieces))
        for pieces in zip(*((it.X, it.y, it.weight, it.aside["lot"]) for it in chunks), strict=True)
    )
    sample = replace(setup, source=open_source(X, y, weight))
    return sample, replace(splitting, split=partial(_listed_lots, lots))


def _count(labeller: Labeller, chunk: Chunk) -> Array:
    rows = labeller(chunk)
    return np.bincount(rows.kind[rows.weight > 0], minlength=labeller.lots * labeller.class_count)


def _draw(labeller: Labeller, rates: Array, share: float, seed: int, chunk: Chunk) -> list[Chunk]:
    rows = labeller(chunk)
    drawn = np.flatnonzero((chances(chunk, seed) < rates[rows.kind]) & (rows.weight > 0))
    kinds = rows.kind[drawn]
    weight = share / rates[kinds] * (1 if chunk.weight is None else chunk.weight[drawn])
    assert chunk.y is not None
    lots = {"lot": kinds // labeller.class_count}
    return [Chunk(chunk.start, chunk.X[drawn], chunk.y[drawn], weight, lots)]


def _listed_lots(lots: Array, chunk: Chunk) -> Array:
    return lots[chunk.start : chunk.start + chunk.X.shape[0]]
