"""The rows on which candidates are compared: all of them, or a subsample held in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import TypeVar

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.preparation import Preparation
from dsvm.inputs.sources import open_source
from dsvm.source import Chunk, Fold
from dsvm.training.labeller import Labeller, Split
from dsvm.training.samples import united
from dsvm.training.setup import Setup
from dsvm.training.splits import Splitting, chances, listed_subsets
from dsvm.training.survey import screening

T = TypeVar("T")

_RARE_ROWS = 30  # of a class in one subset: a subsample takes this many, or all


@dataclass(frozen=True)
class Stage:
    setup: Setup
    splitting: Splitting
    totals: Array  # the weights of [targets x] subsets x classes
    preparations: tuple[Preparation, ...]  # one for each fold, or none where one serves them all

    @classmethod
    def of(cls, setup: Setup, splitting: Splitting, fold: Fold) -> "Stage":
        """`fold` passes over `setup.source`."""
        parameters, source = setup.parameters, setup.source
        learns = parameters.scale in ("standard", "minmax") or parameters.missing == "median"
        preparations = tuple(
            setup.labeller.preparation.relearnt(
                _OverSubsets(screening(parameters, fold), splitting.split, subsets),
                sparse=source.shape.sparse or parameters.of_counts,
            )
            for subsets in (splitting.train if learns else ())
        )
        return cls(setup, splitting, in_subsets(setup, splitting).totals(fold), preparations)

    @property
    def rows(self) -> int:
        return self.setup.source.shape.rows

    def labeller(self, fold: int) -> Labeller:
        labeller = in_subsets(self.setup, self.splitting)
        if not self.preparations:
            return labeller
        return replace(labeller, preparation=self.preparations[fold])


def in_subsets(setup: Setup, splitting: Splitting) -> Labeller:
    return setup.labeller.in_subsets(splitting.split, splitting.train.shape[1])


@dataclass(frozen=True)
class _OverSubsets:
    """A `Fold` in which the rows of all other subsets have the weight zero."""

    fold: Fold
    split: Split
    subsets: Array

    def __call__(self, measure: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        return self.fold(partial(_measure_subsets, self.split, self.subsets, measure), merge)


def _measure_subsets(
    split: Split, subsets: Array, measure: Callable[[Chunk], T], chunk: Chunk
) -> T:
    weight = (subsets[split(chunk)] > 0) * (1.0 if chunk.weight is None else chunk.weight)
    return measure(replace(chunk, weight=weight))


def subsample(
    setup: Setup, splitting: Splitting, fold: Fold, share: float, seed: int
) -> tuple[Setup, Splitting]:
    """This share of each class in each subset. Rows stay in their subsets, and so in their folds.

    Rare classes give more than their share, with weights lowered to match.
    """
    labeller = in_subsets(setup, splitting)
    counts: Array = fold(partial(_count, labeller), add)
    rates = np.clip(_RARE_ROWS / counts.clip(1), share, 1)
    chunks = fold(partial(_draw, labeller, rates, share, seed), add)
    rows = united(chunks)
    sample = replace(setup, source=open_source(rows.X, rows.y, rows.weight))
    return sample, replace(splitting, split=partial(listed_subsets, rows.aside["subset"]))


def _cells(labeller: Labeller, chunk: Chunk) -> Array:
    """Each row's place among subsets x strata; negative if it has no weight."""
    rows = labeller(chunk)
    return labeller.subsets_of(rows) * labeller.stratum_count + labeller.strata(rows)


def _count(labeller: Labeller, chunk: Chunk) -> Array:
    cells = _cells(labeller, chunk)
    return np.bincount(cells[cells >= 0], minlength=labeller.subsets * labeller.stratum_count)


def _draw(labeller: Labeller, rates: Array, share: float, seed: int, chunk: Chunk) -> list[Chunk]:
    cells = _cells(labeller, chunk)
    drawn = np.flatnonzero((chances(chunk, seed) < rates[cells]) & (cells >= 0))
    weight = share / rates[cells[drawn]] * (1 if chunk.weight is None else chunk.weight[drawn])
    assert chunk.y is not None
    subsets = {"subset": cells[drawn] // labeller.stratum_count}
    return [Chunk(chunk.start, chunk.X[drawn], chunk.y[drawn], weight, subsets)]
