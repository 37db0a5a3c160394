"""One pass over residuals: the extremes, the totals and the worst violators of a problem."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.solver.kkt import DOWN_MINUS, DOWN_PLUS, UP_MINUS, UP_PLUS, offsets
from dsvm.solver.problem import Labels

FREE, UP, DOWN = range(3)  # the categories of candidates
CATEGORY, KEY, ID, RESIDUAL, BETA, LOW, HIGH, FIELDS = range(8)  # the columns of a candidate
(ROWS, VIOLATORS, LINEAR, NORM, PLUS, PLUS_SUM, MINUS, MINUS_SUM, OUTSIDE, TOTALS) = range(10)
EXTREMES = 4
_FIRST_RUN = 4096  # rows, beside twice the quotas
_FREE_URGENCY = 8  # a free row's claim to the working set, against a violator's
_NO_FLOORS, _NO_WORST = np.full(3, -np.inf), np.full((EXTREMES, FIELDS), -np.inf)
_SIGNS = np.array([1.0, -1.0, 1.0, -1.0])  # of the extremes' keys


class Criteria(NamedTuple):
    """Which of one problem's rows to select. The three widths are distances from violating."""

    w0: float  # the best guess; NaN before the first round, which draws rows blindly
    epsilon: float
    quotas: tuple[int, int, int]  # of each category. Without one, free rows compete with violators.
    seed: int
    slack: float = 0.0  # rows within it are drawn along with the violators
    reach: float = -math.inf  # rows within it join the working set
    margin: float = math.inf  # rows beyond it may be shrunk


class Residuals(NamedTuple):
    """Rows as one problem sees them."""

    ids: Array
    labels: Labels
    table: Array  # see `Batch.table`
    sums: Array  # K beta
    beta: Array


class Marks(NamedTuple):
    """For each row. A pass only ever raises them, so several problems can share them."""

    active: Array  # it may not be shrunk
    urgency: Array  # above zero if it should be in the working set

    @staticmethod
    def blank(count: int) -> "Marks":
        return Marks(np.zeros(count, bool), np.zeros(count, np.float32))


class Tallies(NamedTuple):
    totals: Array
    worst: Array
    floors: Array


@inner
def uniform(row: int, seed: int) -> float:
    """In (0, 1]: a hash, so that the draw is the same however the rows are cut into chunks."""
    x = (np.uint64(row) + np.uint64(seed) * np.uint64(0x632BE59BD9B4E019)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    x = (x ^ (x >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (np.int64(x >> np.uint64(40)) + 1) / (1 << 24)


@inner
def _note(out: Array, at: int, category: int, key: float, row: tuple[float, ...]) -> None:
    out[at, CATEGORY], out[at, KEY] = category, key
    for k in range(5):
        out[at, ID + k] = row[k]


@jit
def inspect_rows(
    rows: Residuals, criteria: Criteria, found: Tallies, marks: Marks, out: Array
) -> int:
    """Add to `found`, write the candidates to `out`, and return their count."""
    worst, totals, labels, table = found.worst, found.totals, rows.labels, rows.table
    sampling, count = criteria.quotas[FREE] == 0, 0
    for i in range(np.uint64(len(rows.ids))):
        kind, weight, b = np.uint64(labels.kind[i]), labels.weight[i], rows.beta[i]
        low = table[1, kind] * weight if weight > 0 else 0.0
        high = table[2, kind] * weight if weight > 0 else 0.0
        if low == high:
            if b != 0:  # most rows of a pair's problem end here, and a store would hold them up
                totals[OUTSIDE] += 1
            continue
        y = table[0, kind] + labels.value[i]
        r = y - rows.sums[i]
        row = (np.float64(rows.ids[i]), r, b, low, high)
        totals[ROWS] += 1
        rising, falling = UP_PLUS if b >= 0 else UP_MINUS, DOWN_PLUS if b > 0 else DOWN_MINUS
        if (b < high) & (r > worst[rising, KEY]):
            _note(worst, rising, rising, r, row)
        if (b > low) & (-r > worst[falling, KEY]):
            _note(worst, falling, falling, -r, row)

        rise, fall = offsets(b, low, high, criteria.epsilon)
        up, down = r + rise - criteria.w0, criteria.w0 - r - fall
        category, key = (UP, up) if up > down else (DOWN, down)
        free = b != 0 and low < b < high
        if b != 0:
            totals[LINEAR] += y * b
            totals[NORM] += rows.sums[i] * b
            totals[OUTSIDE] += not low - 1e-12 * abs(b) <= b <= high + 1e-12 * abs(b)
            if free:
                category, key = category if sampling else FREE, abs(key) + 1e-9
                totals[PLUS if b > 0 else MINUS] += 1
                totals[PLUS_SUM if b > 0 else MINUS_SUM] += r
        if np.isnan(criteria.w0):
            heads = uniform(rows.ids[i], criteria.seed + 1) < 0.5
            category, key = UP if high > 0 and (low == 0 or heads) else DOWN, 1.0
        totals[VIOLATORS] += key > 0 and not free
        marks.active[i] |= key > -criteria.margin
        # Strictly the worst rows are often outliers that resemble each other. Drawing them with a
        # chance in proportion to their violation took 17 rounds on a9a, not 43. Where free rows
        # are sampled too, still more chance saved up to a third of the rounds.
        draw = uniform(rows.ids[i], criteria.seed)
        if key > -criteria.reach:
            urgency = (key + criteria.reach) * (_FREE_URGENCY if free else 1) / draw
            marks.urgency[i] = max(marks.urgency[i], urgency)
        key += criteria.slack
        if key > 0:
            key /= draw * np.sqrt(draw) if sampling else draw
        if key > found.floors[category]:
            _note(out, count, category, key, row)
            count += 1
    return count


def _cut(rows: Residuals, marks: Marks, run: slice) -> tuple[Residuals, Marks]:
    labels = rows.labels.cut(run)
    some = Residuals(rows.ids[run], labels, rows.table, rows.sums[run], rows.beta[run])
    return some, Marks(*(it[run] for it in marks))


def best(table: Array, count: int) -> Array:
    """The candidates with the highest keys."""
    if len(table) <= count:
        return table
    return table[np.argpartition(table[:, KEY], len(table) - count - 1)[len(table) - count :]]


@dataclass
class Violators:
    """One problem's worst rows, and its totals. Memory stays within a multiple of the quotas."""

    quotas: tuple[int, int, int]  # of each category
    floors: Array = field(default_factory=_NO_FLOORS.copy)
    totals: Array = field(default_factory=lambda: np.zeros(TOTALS))
    worst: Array = field(default_factory=_NO_WORST.copy)
    tables: list[Array] = field(default_factory=lambda: [np.empty((0, FIELDS))])

    @property
    def extremes(self) -> Array:
        return self.worst[:, KEY] * _SIGNS

    @property
    def samples_free_rows(self) -> bool:
        return self.quotas[FREE] == 0

    @staticmethod
    def of_share(criteria: Criteria, share: float, floors: Array | None) -> "Violators":
        """For this share of the rows. It may have more than its share of the violators."""
        free, *others = criteria.quotas
        up, down = (min(quota, int(1.25 * share * quota) + 16) for quota in others)
        return Violators((free, up, down), (_NO_FLOORS if floors is None else floors).copy())

    def inspect(self, rows: Residuals, criteria: Criteria, marks: Marks, scratch: Array) -> None:
        """Add these rows. `scratch` is at least rows x FIELDS.

        They go in ever longer runs, so that the floors have risen before most rows are seen.
        """
        found, start = Tallies(self.totals, self.worst, self.floors), 0
        while start < len(rows.ids):
            run = slice(start, max(3 * start, _FIRST_RUN + 2 * sum(self.quotas[UP:])))
            some, marked = _cut(rows, marks, run)
            count, start = inspect_rows(some, criteria, found, marked, scratch), run.stop
            if count > sum(self.quotas[UP:]):
                self.tables.append(scratch[:count])
                self.prune()
            elif count:
                self._add(scratch[:count].copy())

    def merge(self, other: "Violators") -> None:
        self.totals += other.totals
        better = other.worst[:, KEY] > self.worst[:, KEY]
        np.copyto(self.worst, other.worst, where=better[:, None])
        self._add(np.concatenate(other.tables))

    def _add(self, table: Array) -> None:
        self.tables.append(table)
        if sum(map(len, self.tables)) > len(self.tables[0]) + sum(self.quotas[UP:]):
            self.prune()

    def prune(self) -> Array:
        """Keep each category's quota, in one table."""
        table = np.concatenate(self.tables) if len(self.tables) > 1 else self.tables[0]
        if len(table) <= min(self.quotas):
            self.tables = [table]
            return table
        categories, keys = table[:, CATEGORY].astype(np.int8), table[:, KEY].copy()
        keep = np.ones(len(table), bool)
        for category, quota in enumerate(self.quotas):
            members = np.flatnonzero(categories == category)
            if (surplus := len(members) - quota) > 0:
                dropped = members[np.argpartition(keys[members], surplus - 1)[:surplus]]
                keep[dropped] = False
                self.floors[category] = max(self.floors[category], keys[dropped].max())
        self.tables = [table if keep.all() else table.compress(keep, axis=0)]
        return self.tables[0]

    def ids(self, prune: bool = True) -> Array:
        tables = [self.prune()] if prune else self.tables
        ids = np.concatenate([table[:, ID] for table in (*tables, self.worst)])
        return ids[ids >= 0].astype(np.int64)
