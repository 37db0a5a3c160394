"""Tells the dashboard and the terminal how far a search is."""

import logging
import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

from dsvm.cluster.dashboard.searches import Entry, Table
from dsvm.workflows.tuning.grid import Candidate
from dsvm.workflows.tuning.ledger import Ledger

T = TypeVar("T")

log = logging.getLogger("dsvm")

_MOST_TOLD = 200  # candidates


class SearchNews:
    def __init__(self, table: Table, tell: Callable[[Table], None]) -> None:
        self._table, self._tell, self._sign = table, tell, -1
        self._entries: dict[Candidate, Entry] = {}

    def judged_by(self, metric: str, less_is_better: bool) -> None:
        self._sign = 1 if less_is_better else -1
        self._update(metric=metric)

    def scored(
        self, rows: int, candidates: Sequence[Candidate], folds: range, ledger: Ledger
    ) -> None:
        """These candidates are being compared on so many rows. The ledger has their scores."""
        for candidate in candidates:
            values = [it.value for fold in folds if (it := ledger.get(rows, candidate, fold))]
            self._entries[candidate] = Entry(str(candidate), rows, _mean(values), len(values))
        ranked = sorted(
            self._entries.values(),
            key=lambda it: (-it.rows, math.inf if it.score is None else self._sign * it.score),
        )
        stage = [it for it in ranked if it.rows == rows]
        self._update(
            folds=len(folds),
            rows=rows,
            done=sum(it.folds for it in stage),
            fits=len(stage) * len(folds),
            candidates=len(ranked),
            entries=tuple(ranked[:_MOST_TOLD]),
        )

    def chosen(self, best: Candidate) -> None:
        self._update(best=str(best))

    def _update(self, **changes: Any) -> None:
        self._table = replace(self._table, **changes)
        self._tell(self._table)


@contextmanager
def announced(client: Any, rows: int) -> Iterator[SearchNews]:
    """Around a search and its last fit. Without a client, nobody is told."""
    table = Table(uuid.uuid4().hex, all_rows=rows)
    if client is None:
        yield SearchNews(table, lambda table: None)
        return
    from dsvm.cluster.monitor import watching_search

    with watching_search(client, table) as tell:
        yield SearchNews(table, tell)


def named(steps: Iterator[T], candidates: Sequence[Candidate], rows: int) -> Iterator[T]:
    """Logs each candidate before the step that scores it."""
    for candidate in candidates:
        log.info("Scoring %s on %s rows.", candidate, f"{rows:,}")
        if (step := next(steps, None)) is None:
            return
        yield step


def _mean(values: Iterable[float]) -> float | None:
    defined = [value for value in values if not math.isnan(value)]
    return fmean(defined) if defined else None
