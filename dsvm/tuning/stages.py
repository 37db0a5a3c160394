"""The rows on which candidates are compared: all of them, or a subsample held in memory."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import add
from typing import TypeVar

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.preparation import Preparation
from dsvm.columns.statistics import ColumnStatistics
from dsvm.inputs.sources import open_source
from dsvm.source import Chunk, Fold
from dsvm.training.labeller import Labeller, Split
from dsvm.training.samples import united
from dsvm.training.setup import Setup
from dsvm.training.splits import Splitting, chances, listed_subsets
from dsvm.training.survey import screening
from dsvm.tuning.grid import scale_of
from dsvm.tuning.schedule import Leg

T = TypeVar("T")

# Of a class in one subset: a subsample takes so many to train on and to score, or all.
_RARE_ROWS, _RARE_SCORED = 30, 300


@dataclass(frozen=True)
class Stage:
    setup: Setup
    splitting: Splitting
    totals: Array  # the weights of [targets x] subsets x classes
    preparations: Mapping[str | None, tuple[Preparation, ...]]  # see `of`
    rows: int  # that its folds' training rows are a part of

    @classmethod
    def of(
        cls,
        setup: Setup,
        splitting: Splitting,
        totals: Array,
        fold: Fold,
        scales: Iterable[str | None],
        rows: int,
    ) -> "Stage":
        """`fold` passes over `setup.source`. `scales` are the candidates'; None is the setup's own.

        Each has a preparation for each fold, or none where the setup's serves them all.
        """
        parameters, source, own = setup.parameters, setup.source, setup.labeller.preparation

        @cache
        def summary(place: int) -> ColumnStatistics:
            rows = _OverSubsets(
                screening(parameters, fold), splitting.split, splitting.train[place]
            )
            return own.summary(rows)

        def learnt(scale: str | None) -> tuple[Preparation, ...]:
            wanted = replace(own, scale=scale_of(scale, own.scale))
            if wanted.scale not in ("standard", "minmax") and parameters.missing != "median":
                return (wanted,) * len(splitting.train) * (wanted.scale != own.scale)
            is_sparse = source.shape.sparse or parameters.of_counts
            return tuple(
                wanted.learnt(summary(at), is_sparse) for at in range(len(splitting.train))
            )

        return cls(setup, splitting, totals, {it: learnt(it) for it in scales}, rows)

    def labeller(self, fold: int, scale: str | None) -> Labeller:
        labeller, own = in_subsets(self.setup, self.splitting), self.preparations[scale]
        return replace(labeller, preparation=own[fold]) if own else labeller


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


def cell_counts(setup: Setup, splitting: Splitting, fold: Fold) -> Array:
    """The rows of each class in each subset."""
    return fold(partial(_count, in_subsets(setup, splitting)), add)


def subsample(
    setup: Setup, splitting: Splitting, fold: Fold, counts: Array, leg: Leg, seed: int
) -> tuple[Setup, Splitting]:
    """The leg's share of each class in each subset. Rows stay in their subsets and folds.

    Rare classes give more than their share, with weights lowered to match. If another share is to
    be scored, those rows are drawn apart, and make further subsets.
    """
    labeller, (train, test) = in_subsets(setup, splitting), (splitting.train, splitting.test)
    sides = [(leg.share, _RARE_ROWS, train + test)]
    if leg.scored != leg.share:
        sides = [(leg.share, _RARE_ROWS, train), (leg.scored, _RARE_SCORED, test)]
        train, test = np.hstack([train, 0 * train]), np.hstack([0 * test, test])
    draws = [
        (
            share,
            np.clip(least / counts.clip(1), share, 1)
            * used.any(axis=0).repeat(labeller.stratum_count),
        )
        for share, least, used in sides
    ]
    rows = united(fold(partial(_draw, labeller, draws, seed), add))
    sample = replace(setup, source=open_source(rows.X, rows.y, rows.weight))
    return sample, Splitting(partial(listed_subsets, rows.aside["subset"]), train, test)


def _cells(labeller: Labeller, chunk: Chunk) -> Array:
    """Each row's place among subsets x strata; negative if it has no weight."""
    rows = labeller(chunk)
    return labeller.subsets_of(rows) * labeller.stratum_count + labeller.strata(rows)


def _count(labeller: Labeller, chunk: Chunk) -> Array:
    cells = _cells(labeller, chunk)
    return np.bincount(cells[cells >= 0], minlength=labeller.subsets * labeller.stratum_count)


def _draw(
    labeller: Labeller, draws: list[tuple[float, Array]], seed: int, chunk: Chunk
) -> list[Chunk]:
    """Each draw has a share, and a rate for each cell."""
    assert chunk.y is not None
    cells, chance, found = _cells(labeller, chunk), chances(chunk, seed), []
    for side, (share, rates) in enumerate(draws):
        drawn = np.flatnonzero((chance < rates[cells]) & (cells >= 0))
        weight = share / rates[cells[drawn]] * (1 if chunk.weight is None else chunk.weight[drawn])
        subsets = {"subset": cells[drawn] // labeller.stratum_count + side * labeller.subsets}
        found.append(
            Chunk(side * 2**62 + chunk.start, chunk.X[drawn], chunk.y[drawn], weight, subsets)
        )
    return found
