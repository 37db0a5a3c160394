"""What ingest made of each column, from running counts of the rows that it wrote."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any
from unicodedata import normalize

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.columns.labels import label_text, unlabelled
from dsvm.columns.names import folded, list_of, quoted
from dsvm.columns.schema import Column, Schema
from dsvm.ingestion.readers.coding import TableCoder
from dsvm.ingestion.readers.delimited import DelimitedPiece
from dsvm.ingestion.readers.totals import Totals
from dsvm.stores.contents import Contents

MOST_LABELS = 1000  # that are told apart
EXAMPLES = 5


@dataclass(frozen=True, slots=True)
class ColumnSummary:
    name: str
    became: str  # number, date, category, embedding, target, weight, aside or dropped
    gaps: int = 0
    detail: str = ""
    new_categories: int = 0  # that the store did not have


@dataclass(frozen=True)
class Summary:
    rows: int
    added_rows: int
    features: int
    sparse: bool
    parts: int
    resumed_parts: int  # that an interrupted run had finished
    columns: tuple[ColumnSummary, ...]  # of a table, over the added rows
    notes: tuple[str, ...]
    batch: str | None  # that was written, if any
    replaced_rows: int
    replaced_batches: tuple[str, ...]


@dataclass
class Tally:
    """For each column of a table: gaps, and the lowest and highest value. And the labels."""

    gaps: Any = 0
    low: Any = np.nan
    high: Any = np.nan
    labels: set[Any] = field(default_factory=set)
    unlabelled: Any = 0  # for each target
    totals: Totals | None = None  # of delimited text

    def count(self, X: Block, y: Array | None) -> None:
        if y is not None:
            empty = unlabelled(y)
            self.unlabelled, y = self.unlabelled + empty.sum(0), np.ma.getdata(y)[~empty]
        labels = set() if y is None or len(self.labels) > MOST_LABELS else set(y.tolist())
        if sparse.issparse(X):
            gaps = np.bincount(X.indices[np.isnan(X.data)], minlength=X.shape[1])
            return self.add(Tally(gaps, X.nanmin(0).toarray(), X.nanmax(0).toarray(), labels))
        missing = np.isnan(X)
        gaps = missing.sum(0) if missing.any() else np.zeros(X.shape[1], int)
        self.add(Tally(gaps, np.fmin.reduce(X), np.fmax.reduce(X), labels))
        if self.totals is not None:
            self.totals.add(Totals.of(X))

    def add(self, other: "Tally") -> None:
        self.unlabelled = self.unlabelled + other.unlabelled
        self.gaps = self.gaps + other.gaps
        self.low, self.high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        if len(self.labels) <= MOST_LABELS:
            self.labels |= other.labels


def describe_columns(coder: TableCoder, tally: Tally) -> tuple[ColumnSummary, ...]:
    columns = []
    each = zip(
        coder.columns, *map(np.ndarray.tolist, (tally.gaps, tally.low, tally.high)), strict=True
    )
    for name, features in groupby(each, lambda feature: list_of(feature[0].name)):
        (column, *more), gaps, lows, highs = zip(*features, strict=True)
        became, detail = column.kind, _values(column, min(lows), max(highs))
        if name != column.name:
            became, detail = "embedding", f"{1 + len(more):,} values, {detail}"
        columns.append(ColumnSummary(name, became, sum(gaps), detail))
    for target, empty in zip(coder.schema.targets, np.ravel(tally.unlabelled), strict=False):
        many = f"over {MOST_LABELS:,} different values"
        detail = many if len(tally.labels) > MOST_LABELS else _examples(sorted(tally.labels))
        columns.append(ColumnSummary(target, "target", int(empty), detail))
    if coder.schema.weight:
        columns.append(ColumnSummary(coder.schema.weight, "weight"))
    for column in coder.aside:
        kept_as = {"date": "dates", "number": "numbers", "category": "text"}[column.kind]
        columns.append(ColumnSummary(column.name, "aside", 0, kept_as))
    return (*columns, *(ColumnSummary(name, "dropped") for name in coder.dropped))


def with_novelties(
    columns: Sequence[ColumnSummary], schema: Schema, before: Schema, added: Contents
) -> tuple[tuple[ColumnSummary, ...], list[str]]:
    """With their counts of new categories; and a warning for each in which most rows have one."""
    counts, warnings = {}, []
    for at, rows in added.codes.items():
        column, known = (schema.columns or ())[at], set((before.columns or ())[at].in_use)
        new = [code for code in sorted(rows) if column.categories[code] not in known]
        counts[column.name] = len(new)
        share = sum(rows[code] for code in new) / max(1, rows.total())
        if known and share > 0.5:
            warnings.append(
                f'Column "{column.name}": {share:.0%} of the new rows have a new category '
                f"({quoted([column.categories[it] for it in new], EXAMPLES)}, where the store "
                f"had {quoted(sorted(known), EXAMPLES)}). If the coding has changed, remove "
                "this batch."
            )
    return tuple(replace(it, new_categories=counts.get(it.name, 0)) for it in columns), warnings


def describe_layout(pieces: Sequence[Any]) -> list[str]:
    """What was detected of delimited files, where a wrong guess would lose a row or a name."""
    layouts = {p.file.name: p.dialect for p in pieces if isinstance(p, DelimitedPiece)}
    notes = []
    for name, dialect in layouts.items():
        if dialect.skipped:
            notes.append(f"{name}: the table starts on line {dialect.skipped + 1}.")
        if not dialect.named:
            notes.append(f"{name} has no header: its columns are column1, column2 and so on.")
    return notes[:EXAMPLES]


def describe_lookalikes(coder: TableCoder, tally: Tally) -> list[str]:
    """Texts that were probably meant as one. They are not merged: "a" and "A" may be two things."""
    texts = {column.name: list(column.in_use) for column in coder.columns if column.categories}
    for target in coder.schema.targets[:1]:
        texts[target] = [it for it in tally.labels if isinstance(it, str)]
    notes = []
    for name, values in texts.items():
        groups = defaultdict(list)
        for value in sorted(values):
            groups[folded(normalize("NFKC", value)).rstrip(".")].append(value)
        if alike := next((group for group in groups.values() if len(group) > 1), None):
            notes.append(
                f'Column "{name}": {quoted(alike, EXAMPLES)} count as different values. '
                "If they mean the same, spell them alike and ingest again."
            )
    return notes[:EXAMPLES]


def _values(column: Column, low: float, high: float) -> str:
    if np.isnan(low):
        return "none"
    if column.kind == "category":
        return _examples(list(column.in_use))
    if column.kind == "date":
        return " to ".join(str(np.datetime64(int(days // 1), "D")) for days in (low, high))
    return f"{low:.6g} to {high:.6g}"


def _examples(values: list[Any]) -> str:
    if values and not isinstance(values[0], str) and len(values) > EXAMPLES:
        return f"{len(values):,} values, {values[0]:.6g} to {values[-1]:.6g}"
    return quoted([label_text(value) for value in values], EXAMPLES)
