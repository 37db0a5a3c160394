"""A seeded, stratified sample of a source's rows, as a source of its own. Nothing is written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from operator import add, attrgetter
from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.budget import usable
from dsvm.columns.labels import joined_labels
from dsvm.columns.preparation import Preparation
from dsvm.errors import InputError
from dsvm.inputs.sources import DataSource
from dsvm.model.fitted import Model
from dsvm.model.parameters import Parameters
from dsvm.model.validation import Whole
from dsvm.model.vectors import batch_rows, joined
from dsvm.source import Chunk, Fold, Part
from dsvm.training.folds import first_of, hashes, merge_first
from dsvm.training.labeller import Labeller
from dsvm.training.survey import Survey, Surveyor
from dsvm.training.train import Run
from dsvm.training.warm_starts import followed, parts_of

_SPARE = 1.5  # times its share of a class is looked at: 6 deviations more, from 250 rows up
_HELD = 1 / 8  # of the budget: a smaller sample stays in memory, and a larger one is read again
_APART = 2**63 + 1  # added to the seed, lest the folds follow the order of the draw


class Sample:
    """The rows `numbers` of `source`, read `step` rows of it at a time."""

    def __init__(self, source: DataSource, numbers: Array, step: int, held: Chunk | None) -> None:
        self.whole, self.numbers, self._step, self._held = source, numbers, step, held
        self.schema, self.dtype, self.has_labels = source.schema, source.dtype, source.has_labels
        self.lazy, shape = source.lazy and held is None, source.shape
        read_bytes = 0 if held else int(shape.read_bytes + step * shape.row_bytes)
        self.shape = replace(
            shape, rows=len(numbers), stored_rows=1, read_bytes=read_bytes, in_memory=bool(held)
        )
        self.identity = source.identity and f"{source.identity} {sha256(numbers.data).hexdigest()}"

    def part(self, start: int, stop: int) -> Part:
        if self._held:
            return _SampledPart(replace(_taken(self._held, slice(start, stop)), start=start))
        numbers = self.numbers[start:stop]
        groups = np.split(numbers, np.flatnonzero(np.diff(numbers // self._step)) + 1)
        parts = [(self.whole.part(int(it[0]), int(it[-1]) + 1), it - it[0]) for it in groups]
        return _Picked(start, parts)


@dataclass(frozen=True)
class _SampledPart:
    chunk: Chunk

    def read(self) -> Chunk:
        return self.chunk


@dataclass(frozen=True)
class _Picked:
    start: int
    parts: list[tuple[Part, Array]]

    def read(self) -> Chunk:
        rows = united([_taken(part.read(), places) for part, places in self.parts])
        return replace(rows, start=self.start)


def _taken(chunk: Chunk, rows: Array | slice) -> Chunk:
    y, weight = (None if it is None else it[rows] for it in (chunk.y, chunk.weight))
    aside = {name: values[rows] for name, values in chunk.aside.items()}
    return Chunk(chunk.start, chunk.X[rows], y, weight, aside)


def united(chunks: Sequence[Chunk]) -> Chunk:
    """One after another, in the order of their starts."""
    chunks = sorted(chunks, key=attrgetter("start"))
    y, weight = (
        None if column[0] is None else joined_labels(column)
        for column in zip(*((it.y, it.weight) for it in chunks), strict=True)
    )
    aside = {name: joined_labels([it.aside[name] for it in chunks]) for name in chunks[0].aside}
    return Chunk(0, joined([it.X for it in chunks]), y, weight, aside)


def sampled(source: DataSource, size: int | None, parameters: Parameters, run: Run) -> DataSource:
    """`size` of the rows that a fit would use, drawn by `random_state`. It takes three passes."""
    if size is None or size >= source.shape.rows:
        return source
    if parameters.kernel == "precomputed":
        raise InputError("A sample of a kernel matrix's rows is no kernel matrix. Drop --sample.")
    with run.job(source) as job:
        numbers, budget = _draw(source, job.fold, size, parameters), job.resources().budget
        if not len(numbers):
            return source  # the fit says what is wrong with it
        shape, held = source.shape, None
        if len(numbers) * shape.row_bytes <= _HELD * usable(budget):
            held = united(job.fold(partial(_rows_of, numbers), add))
    step = batch_rows(shape.row_bytes, budget)
    return Sample(source, numbers, step // shape.stored_rows * shape.stored_rows or step, held)


def _rows_of(numbers: Array, chunk: Chunk) -> list[Chunk]:
    inside = slice(*np.searchsorted(numbers, [chunk.start, chunk.start + chunk.X.shape[0]]))
    return [_taken(chunk, numbers[inside] - chunk.start)]


class _Candidates(NamedTuple):
    """Rows are 2 x rows: their numbers and their strata."""

    counts: Array  # of all rows in each stratum
    likely: list[Array]  # the rows with low hashes
    first: Array  # each stratum's lowest, for those too small to leave to chance


def _draw(source: DataSource, fold: Fold, size: int, parameters: Parameters) -> Array:
    """The sorted numbers of each stratum's rows with the lowest hashes."""
    preparation = Preparation(source.schema, missing=parameters.missing)
    survey = fold(Surveyor(parameters, preparation), Survey.merge)
    if not survey.rows:
        return np.empty(0, np.int64)
    labeller = Labeller(
        preparation, survey.classes, None, parameters.regresses, rarity=survey.rarity
    )
    seed = ((parameters.random_state or 0) + _APART) % 2**64
    look = partial(_candidates, labeller, seed, _SPARE * size / survey.rows)
    found = fold(look, partial(_merge, seed))
    numbers, strata = np.unique(np.hstack([found.first, *found.likely]), axis=1)
    order = np.lexsort((hashes(numbers, seed), strata))
    numbers, strata = numbers[order], strata[order]
    ranks = np.arange(len(strata)) - np.searchsorted(strata, strata)
    return np.sort(numbers[ranks < _quotas(found.counts, size)[strata]])


def _candidates(labeller: Labeller, seed: int, rate: float, chunk: Chunk) -> _Candidates:
    labelled = labeller(chunk)
    used = np.flatnonzero(labeller.subsets_of(labelled) >= 0)
    rows = np.array([chunk.start + used, labeller.strata(labelled)[used]])
    counts = np.bincount(rows[1], minlength=labeller.stratum_count)
    likely = rows[:, hashes(rows[0], seed) < rate * 2.0**64]
    return _Candidates(counts, [likely], first_of(seed, rows))


def _merge(seed: int, some: _Candidates, others: _Candidates) -> _Candidates:
    first = merge_first(seed, some.first, others.first)
    return _Candidates(some.counts + others.counts, some.likely + others.likely, first)


def _quotas(counts: Array, size: int) -> Array:
    """In proportion, and at least one row of each stratum."""
    shares = counts * min(1.0, size / counts.sum())
    quotas = np.maximum(shares.astype(np.int64), counts > 0)
    if size < (least := np.count_nonzero(counts)):
        raise InputError(f"--sample {size} cannot hold every class. Give it {least} rows or more.")
    while (excess := quotas.sum() - min(size, counts.sum())) != 0:
        able = quotas > 1 if excess > 0 else quotas < counts
        step = np.sign(excess)
        quotas[np.where(able, step * (quotas - shares), -np.inf).argmax()] -= step
    return quotas


def over_whole(model: Model, source: DataSource) -> Model:
    """A sample's model, with its support vectors numbered as rows of the whole set."""
    if not isinstance(source, Sample):
        return model
    support = source.numbers[model.solution.support]
    solution = replace(model.solution, support=support)
    sampled = model.sampled or Whole(source.whole.shape.rows)
    return replace(model, solution=solution, parts=parts_of(source.whole), sampled=sampled)


def over_sample(model: Model, source: DataSource) -> Model:
    """The reverse. Support vectors that are not in the sample are left out."""
    if not isinstance(source, Sample):
        return model
    old = (model := followed(model, source.whole)).solution
    _, kept, support = np.intersect1d(old.support, source.numbers, return_indices=True)
    solution = replace(old, support=support, beta=old.beta[:, kept])
    return replace(model, solution=solution, vectors=model.vectors and model.vectors.take(kept))
