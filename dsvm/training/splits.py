"""Which rows each fold trains and is scored on. Only listed folds keep a number for each row."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from hashlib import sha256
from itertools import islice
from operator import add

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.columns.labels import as_numbers
from dsvm.columns.patterns import PLAIN_NUMBER
from dsvm.errors import InputError
from dsvm.inputs.sources import DataSource
from dsvm.model.hashes import mixed
from dsvm.sizes import parse_seconds
from dsvm.source import Chunk, Fold
from dsvm.training.folds import Folds
from dsvm.training.labeller import Labeller, Split

_MOST_SUBSETS = 2048  # each problem has a table of subsets x classes
_DEALT_GROUPS = 1000  # chance spreads any more evenly enough
_TIME_SAMPLE = 20_000  # rows whose quantiles cut the time axis: within 1% of the true ones


@dataclass(frozen=True)
class Splitting:
    split: Split  # gives each row its subset
    train: Array  # folds x subsets: how often a fold trains on each row of a subset
    test: Array  # and how often it is scored on it

    @classmethod
    def stratified(cls, fold: Fold, labeller: Labeller, count: int, seed: int) -> "Splitting":
        folds = Folds.stratified(fold, labeller, count, seed)
        return cls(folds, folds.keep, np.eye(count, folds.subsets, dtype=bool))

    @classmethod
    def by_group(cls, fold: Fold, column: "SplitColumn", count: int, seed: int) -> "Splitting":
        """No group is on both sides of a fold."""
        first = fold(partial(_first_groups, column, seed), _merge_groups)
        if len(first) < count:
            raise InputError(
                f'Column "{column.name}" has {len(first)} groups, too few for {count} folds. '
                f"{_advice(len(first))}"
            )
        split = partial(_group_subsets, column, seed, first, count)
        return cls(split, ~np.eye(count, dtype=bool), np.eye(count, dtype=bool))

    @classmethod
    def by_time(
        cls, fold: Fold, column: "SplitColumn", count: int, gap: float | str | None = None
    ) -> "Splitting":
        """Each fold is scored on one period, and trains on what came more than `gap` before it."""
        _, times = fold(partial(_sample_times, column), _merge_times)
        known, steps = np.unique(times), np.arange(count)
        if len(known) <= count:
            raise InputError(
                f'Column "{column.name}" has too few different times for {count} folds, which '
                f"need {count + 1}. {_advice(len(known) - 1)}"
            )
        places = known.searchsorted(np.quantile(times, (steps + 1) / (count + 1), method="lower"))
        # Where times repeat, cuts may fall together, or on the last. Each period keeps a time.
        places = np.minimum(np.maximum.accumulate(places - steps), len(known) - 1 - count) + steps
        ends = known[places]
        stops = ends - (0.0 if gap is None else column.period(gap))
        if stops[0] < times.min():
            raise InputError(
                f"The gap, {gap}, leaves the first fold no rows to train on. Shorten it, or lower "
                "--folds."
            )
        cuts = np.union1d(ends, stops)
        tops = np.r_[cuts, np.inf]
        test = (tops > ends[:, None]) & (tops <= np.r_[ends[1:], np.inf][:, None])
        return cls(partial(_time_subsets, column, cuts), tops <= stops[:, None], test)

    def crossed(self, other: "Splitting") -> "Splitting":
        """Each fold keeps the rows on which the two agree."""
        subsets = other.train.shape[1]
        if self.train.shape[1] * subsets > _MOST_SUBSETS:
            raise InputError("These are too many folds for both groups and time. Lower --folds.")
        pairs = (self.train, other.train), (self.test, other.test)
        train, test = ((a[:, :, None] * b[:, None]).reshape(len(a), -1) for a, b in pairs)
        return Splitting(partial(_crossed_subsets, self.split, other.split, subsets), train, test)

    @classmethod
    def listed(cls, splits: Iterable[tuple[Array, Array]], rows: int, most: int) -> "Splitting":
        """From each fold's training and test rows. Rows alike in every fold make a subset."""
        # A test's counts are negative.
        subsets, counts = np.zeros(rows, np.intp), np.empty((0, 1), np.intp)
        for sides in islice(splits, most + 1):
            train, test = (np.bincount(np.arange(rows)[side], minlength=rows) for side in sides)
            if (train * test).any():
                raise InputError("cv must test each fold on rows that it does not train on.")
            values, places = np.unique(train - test, return_inverse=True)
            kinds, subsets = np.unique(len(values) * subsets + places, return_inverse=True)
            counts = np.vstack([counts[:, kinds // len(values)], values[kinds % len(values)]])
            if len(kinds) > _MOST_SUBSETS:
                raise InputError(
                    f"cv uses the rows in over {_MOST_SUBSETS:,} different ways, as many folds "
                    "that are drawn apart do. Use fewer, a splitter such as KFold, or GridSearchCV."
                )
        if not 0 < len(counts) <= most:
            raise InputError(f"cv must give from 1 to {most} folds. Choose another splitter.")
        return cls(partial(listed_subsets, subsets), counts.clip(min=0), -counts.clip(max=0))

    def among(self, numbers: Array) -> "Splitting":
        """For a sample of these rows. Only listed folds go by a row's number."""
        if getattr(self.split, "func", None) is not listed_subsets:
            return self
        return replace(self, split=partial(listed_subsets, self.split.args[0][numbers]))  # type: ignore[attr-defined]

    def first(self, folds: int) -> "Splitting":
        return replace(self, train=self.train[:folds], test=self.test[:folds])

    def digest(self, fold: Fold) -> str:
        """Names the folds, whatever the chunks."""
        subsets = fold(partial(_subset_sum, self.split), add)
        # Stored ledgers name their folds by the simple form, so it must not change.
        simple = (self.test.sum(axis=1) == 1).all() and self.train.max() == 1
        tables = (self.train > 0, self.test.argmax(axis=1)) if simple else (self.train, self.test)
        return sha256(repr((subsets, *(it.tolist() for it in tables))).encode()).hexdigest()

    def check(self, totals: Array) -> None:
        """`totals` are the weights of subsets x classes, or those for each target."""
        totals = totals.sum(axis=0) if totals.ndim > 2 else totals
        for number, (train, test) in enumerate(zip(self.train, self.test, strict=True), 1):
            classes = np.count_nonzero(train @ totals)
            if classes < min(2, totals.shape[1]) or not (test @ totals).any():
                lack = "two classes to train on" if (test @ totals).any() else "rows to score"
                raise InputError(
                    f"Fold {number} of {len(self.test)} lacks {lack}. Lower --folds, or give "
                    "more rows."
                )


@dataclass(frozen=True)
class SplitColumn:
    """A column that was set aside, or else the feature at `place`."""

    name: str
    place: int | None
    dated: bool

    @classmethod
    def find(cls, source: DataSource, name: str) -> "SplitColumn":
        if name in (aside := source.part(0, 1).read().aside):
            is_number = re.fullmatch(PLAIN_NUMBER, str(aside[name][0]).strip())
            return cls(name, None, dated=not (is_number or aside[name].dtype.kind in "biuf"))
        for place, column in enumerate(source.schema.columns or ()):
            if column.name == name:
                return cls(name, place, column.kind == "date")
        advice = f'Ingest it with --aside "{name}".' if source.identity else "Check the name."
        raise InputError(f'The data has no column "{name}". {advice}')

    def period(self, given: float | str) -> float:
        """In the unit of `_times`: seconds for dates, but days for a feature."""
        plain = re.fullmatch(PLAIN_NUMBER, text := str(given).strip())
        length = parse_seconds(given if isinstance(given, timedelta) else text)
        if length is not None and self.dated != bool(plain):
            return length / (86400 if self.dated and self.place is not None else 1)
        held, wanted = ("dates", "a period such as 7d or 12h") if self.dated else ("numbers", "one")
        raise InputError(
            f'Column "{self.name}" holds {held}, so the gap is {wanted}, and not {given!r}.'
        )

    def __call__(self, chunk: Chunk) -> Array:
        if self.place is None:
            values = chunk.aside[self.name]
            return as_numbers(values) if np.ma.isMaskedArray(values) else values
        values = chunk.X[:, [self.place]]
        return (values.toarray() if sparse.issparse(values) else values)[:, 0]


def _advice(folds: int) -> str:
    """For a column that allows so many folds."""
    if folds < 2:
        return "Choose another column."
    return f"Lower --folds to {folds}, or choose another column."


def _crossed_subsets(first: Split, second: Split, subsets: int, chunk: Chunk) -> Array:
    return first(chunk) * subsets + second(chunk)


def _subset_sum(split: Split, chunk: Chunk) -> int:
    return int((chances(chunk, 0) * 2**32).astype(np.int64) @ split(chunk))


def listed_subsets(subsets: Array, chunk: Chunk) -> Array:
    return subsets[chunk.start : chunk.start + chunk.X.shape[0]]


def chances(chunk: Chunk, seed: int) -> Array:
    """For each row a number in [0, 1), which depends only on the row's own number."""
    numbers = np.arange(chunk.start + 1, chunk.start + 1 + chunk.X.shape[0])
    return mixed(mixed(mixed(numbers) + np.uint64(seed)) + np.uint64(1)) / 2.0**64


def _group_hashes(column: SplitColumn, seed: int, chunk: Chunk) -> Array:
    from pandas.util import hash_array

    return mixed(hash_array(column(chunk)) + np.uint64(seed))


def _first_groups(column: SplitColumn, seed: int, chunk: Chunk) -> Array:
    return np.unique(_group_hashes(column, seed, chunk))[:_DEALT_GROUPS]


def _merge_groups(some: Array, others: Array) -> Array:
    return np.union1d(some, others)[:_DEALT_GROUPS]


def _group_subsets(column: SplitColumn, seed: int, first: Array, count: int, chunk: Chunk) -> Array:
    """The groups with the lowest hashes are dealt in turn; the hash places the rest."""
    hashes = _group_hashes(column, seed, chunk)
    by_chance = (hashes % np.uint64(count)).astype(np.intp)
    return np.where(hashes <= first[-1], np.searchsorted(first, hashes) % count, by_chance)


def _times(column: SplitColumn, chunk: Chunk) -> Array:
    values = column(chunk)
    try:
        if values.dtype.kind == "M":
            times = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        else:
            times = np.where(values == "", "nan", values) if values.dtype.kind in "OU" else values
            times = _as_times(times)
    except (TypeError, ValueError) as error:
        raise InputError(
            f'Column "{column.name}" holds neither dates nor numbers ({error}). Choose another '
            "column, or ingest it with --date-format."
        ) from None
    if np.isnan(times).any():
        raise InputError(
            f'row {chunk.start + np.isnan(times).argmax()}, column "{column.name}": empty. '
            "Folds that follow time need a time in every row."
        )
    return times


def _as_times(values: Array) -> Array:
    """Numbers; or, as a frame may hold them, times with a zone or ISO dates as text."""
    import pandas as pd

    with suppress(TypeError, ValueError):
        return values.astype(np.float64)
    times = pd.to_datetime(values, utc=True, format="ISO8601", errors="coerce")
    if (odd := times.isna() & ~pd.isna(values) & (values != "nan")).any():
        raise ValueError(f"one is {values[odd][0]!r}")
    return np.asarray((times - pd.Timestamp(0, tz="UTC")).total_seconds())


def _sample_times(column: SplitColumn, chunk: Chunk) -> Array:
    return _merge_times(np.array([chances(chunk, 0), _times(column, chunk)]), np.empty((2, 0)))


def _merge_times(some: Array, others: Array) -> Array:
    both = np.hstack([some, others])
    return both[:, np.argsort(both[0])[:_TIME_SAMPLE]]


def _time_subsets(column: SplitColumn, ends: Array, chunk: Chunk) -> Array:
    return np.searchsorted(ends, _times(column, chunk))
