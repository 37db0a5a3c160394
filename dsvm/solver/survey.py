"""What a scan finds: the extremes, the totals and the worst violators of each problem."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.rows import Rows
from dsvm.solver.optimality import DOWN_MINUS, DOWN_PLUS, UP_MINUS, UP_PLUS, offsets
from dsvm.solver.pool import among, union

FREE, UP, DOWN = range(3)  # the categories of candidates
CATEGORY, KEY, ID, RESIDUAL, BETA, LOW, HIGH, FIELDS = range(8)  # the columns of a candidate
(ROWS, VIOLATORS, LINEAR, NORM, PLUS, PLUS_SUM, MINUS, MINUS_SUM, OUTSIDE, TOTALS) = range(10)


class Labels(NamedTuple):
    """See `problem.Labelled`."""

    first: int  # the number of the chunk's first row
    kind: Array
    value: Array
    weight: Array


class Question(NamedTuple):
    """What a scan asks about one problem."""

    w0: float  # the best guess; NaN before the first round, which draws rows blindly
    epsilon: float
    margin: float  # rows further than this from violating may sit out
    seed: int


class Found(NamedTuple):
    """What the rows seen so far say about one problem. The compiled loop adds to it."""

    totals: Array
    worst: Array  # a candidate for each of the four extremes
    floors: Array  # for each category, the key that a new candidate must beat
    turns: bool  # free rows have no category of their own: they compete with the violators


@inner
def _uniform(row: int, seed: int) -> float:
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
def _survey(
    labels: Labels,
    table: Array,
    active: Array,
    sums: Array,
    beta: Array,
    question: Question,
    found: Found,
    out: Array,
    marks: Array,
) -> int:
    """Write the candidates to `out` and return their count. sums[k] is K beta at row active[k].

    marks[0, k] is set if that row must stay up to date, and marks[1, k] if it is a candidate.
    """
    worst, totals, count = found.worst, found.totals, 0
    for k in range(len(active)):
        i = np.uint64(active[k])
        kind, weight, b = np.uint64(labels.kind[i]), labels.weight[i], beta[i]
        low = table[1, kind] * weight if weight > 0 else 0.0
        high = table[2, kind] * weight if weight > 0 else 0.0
        if low == high:
            totals[OUTSIDE] += b != 0
            continue
        y = table[0, kind] + labels.value[i]
        r = y - sums[k]
        row = (np.float64(labels.first + active[k]), r, b, low, high)
        totals[ROWS] += 1
        rising, falling = UP_PLUS if b >= 0 else UP_MINUS, DOWN_PLUS if b > 0 else DOWN_MINUS
        if (b < high) & (r > worst[rising, KEY]):
            _note(worst, rising, rising, r, row)
            marks[1, k] = True
        if (b > low) & (-r > worst[falling, KEY]):
            _note(worst, falling, falling, -r, row)
            marks[1, k] = True

        rise, fall = offsets(b, low, high, question.epsilon)
        up, down = r + rise - question.w0, question.w0 - r - fall
        category, key = (UP, up) if up > down else (DOWN, down)
        free = b != 0 and low < b < high
        if b != 0:
            totals[LINEAR] += y * b
            totals[NORM] += sums[k] * b
            totals[OUTSIDE] += not low - 1e-12 * abs(b) <= b <= high + 1e-12 * abs(b)
            if free:
                category, key = category if found.turns else FREE, abs(key) + 1e-9
                totals[PLUS if b > 0 else MINUS] += 1
                totals[PLUS_SUM if b > 0 else MINUS_SUM] += r
        if np.isnan(question.w0):
            heads = _uniform(labels.first + active[k], question.seed + 1) < 0.5
            category, key = UP if high > 0 and (low == 0 or heads) else DOWN, 1.0
        if key > 0:
            # Strictly the worst rows are often outliers that resemble each other. Drawing them
            # with a chance in proportion to their violation took 17 rounds on a9a, not 43.
            # Turns want still more chance: it saved up to a third of their rounds.
            totals[VIOLATORS] += not free
            draw = _uniform(labels.first + active[k], question.seed)
            key /= draw * np.sqrt(draw) if found.turns else draw
        marks[0, k] |= key > -question.margin
        if key > found.floors[category]:
            _note(out, count, category, key, row)
            marks[1, k] = True
            count += 1
    return count


def best(table: Array, count: int) -> Array:
    """The candidates with the highest keys."""
    if len(table) <= count:
        return table
    return table[np.argpartition(table[:, KEY], len(table) - count - 1)[len(table) - count :]]


@dataclass
class Findings:
    """Of one problem. Memory stays within a small multiple of the quotas, however many rows."""

    quotas: tuple[int, int, int]  # of each category
    floors: Array = field(default_factory=lambda: np.full(3, -np.inf))
    totals: Array = field(default_factory=lambda: np.zeros(TOTALS))
    worst: Array = field(default_factory=lambda: np.full((4, FIELDS), -np.inf))
    tables: list[Array] = field(default_factory=lambda: [np.empty((0, FIELDS))])

    @property
    def extremes(self) -> Array:
        return self.worst[:, KEY] * [1, -1, 1, -1]

    @property
    def turns(self) -> bool:
        return self.quotas[FREE] == 0

    def blank(self, share: float) -> "Findings":
        """For a worker that scans this share of the rows. Its violators may be more than even."""
        free, *others = self.quotas
        up, down = (min(quota, int(1.5 * share * quota) + 16) for quota in others)
        return Findings((free, up, down), self.floors.copy())

    def survey(self, *arguments: Any, scratch: Array, marks: Array) -> None:
        found = Found(self.totals, self.worst, self.floors, self.turns)
        count = _survey(*arguments, found, scratch, marks)
        if count > sum(self.quotas):
            self.tables.append(scratch[:count])
            self.prune()
        elif count:
            self._add(scratch[:count].copy())

    def merge(self, other: "Findings") -> None:
        self.totals += other.totals
        better = other.worst[:, KEY] > self.worst[:, KEY]
        self.worst[better] = other.worst[better]
        self._add(np.concatenate(other.tables))

    def _add(self, table: Array) -> None:
        self.tables.append(table)
        if sum(map(len, self.tables)) > len(self.tables[0]) + sum(self.quotas[UP:]):
            self.prune()

    def prune(self) -> Array:
        """Keep each category's quota, in one table."""
        table = np.concatenate(self.tables)
        categories, keys = table[:, CATEGORY].astype(np.int8), table[:, KEY].copy()
        keep = np.ones(len(table), bool)
        for category, quota in enumerate(self.quotas):
            members = np.flatnonzero(categories == category)
            if (surplus := len(members) - quota) > 0:
                dropped = members[np.argpartition(keys[members], surplus - 1)[:surplus]]
                keep[dropped] = False
                self.floors[category] = max(self.floors[category], keys[dropped].max())
        self.tables = [table.compress(keep, axis=0)]
        return self.tables[0]

    def ids(self) -> Array:
        ids = np.concatenate([self.prune()[:, ID], self.worst[:, ID]])
        return ids[ids >= 0].astype(np.int64)


@dataclass
class Report:
    """Of some chunks, for the problems that were asked about."""

    findings: dict[int, Findings]
    rows: list[Rows] = field(default_factory=list)  # of some candidates that the coordinator lacks
    complete: bool = True  # no row sat out
    missed: list[int] = field(default_factory=list)  # chunks whose sums must first be rebuilt

    def merge(self, other: "Report", most_rows: int) -> None:
        for problem, findings in other.findings.items():
            self.findings[problem].merge(findings)
        self.complete &= other.complete
        for rows in other.rows:
            self.hold(rows, most_rows)

    def hold(self, rows: Rows, most_rows: int) -> None:
        self.rows.append(rows)
        if sum(map(len, self.rows)) > 1.5 * most_rows:
            self.prune(most_rows)

    def prune(self, most_rows: int) -> None:
        """Drop the rows that are no longer candidates, and any surplus: it can be fetched."""
        wanted = union(findings.ids() for findings in self.findings.values())
        for number, rows in enumerate(self.rows):
            kept = rows[among(rows.ids, wanted)][:most_rows]
            # A view would keep its block alive, which is free only if that is a resident chunk.
            self.rows[number] = kept.copy() if rows.whole and not kept.whole else kept
            most_rows -= len(kept)
        self.rows = [rows for rows in self.rows if len(rows)]
