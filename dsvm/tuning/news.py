"""Tells the dashboard how far a search is."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from dsvm.cluster.dashboard.searches import Attempt, Entry, Leaderboard, mean_score
from dsvm.training.train import Run
from dsvm.tuning.grid import Candidate
from dsvm.tuning.ledger import Ledger
from dsvm.tuning.paths import Path, Score

_MOST_TOLD = 200  # candidates


class SearchNews:
    def __init__(self, table: Leaderboard, tell: Callable[[Any], None]) -> None:
        self.table, self.tell = table, tell
        self._entries: dict[Candidate, Entry] = {}
        self._planned = 0  # fits of this stage, before neighbours of the best

    def update(self, **changes: Any) -> None:
        self.table = replace(self.table, **changes)
        self.tell(self.table)

    def scored(
        self, rows: int, candidates: Sequence[Candidate], folds: range, ledger: Ledger
    ) -> None:
        """These candidates are being compared on so many rows. The ledger has their scores."""
        for candidate in candidates:
            values = [it.value for fold in folds if (it := ledger.get(rows, candidate, fold))]
            self._entries[candidate] = Entry(str(candidate), rows, mean_score(values), len(values))
        ranked, is_new = self.table.ranked(self._entries.values()), rows != self.table.rows
        stage = [it for it in ranked if it.rows == rows]
        fits = len(stage) * len(folds)
        self._planned = fits if is_new else self._planned
        self.update(
            folds=len(folds),
            stage=self.table.stage + is_new,
            rows=rows,
            done=sum(it.folds for it in stage),
            fits=fits,
            added=fits - self._planned,
            candidates=len(ranked),
            entries=tuple(ranked[:_MOST_TOLD]),
        )


@contextmanager
def announced(run: Run) -> Iterator[SearchNews]:
    """Around a search and its last fit. Without a client, nobody is told."""
    table = Leaderboard(uuid.uuid4().hex, run.title, limit=run.max_seconds)
    if run.client is None:
        yield SearchNews(table, lambda news: None)
        return
    from dsvm.cluster.monitor import watching_search

    with watching_search(run.client, table) as tell:
        yield SearchNews(table, tell)


def told(
    steps: Iterator[list[Score]], path: Path, like: Attempt, tell: Callable[[Attempt], None]
) -> Iterator[list[Score]]:
    """The steps of a path, with news before and after each candidate."""
    for candidate in path.candidates:
        attempt, scores = replace(like, title=str(candidate), folds=path.folds), None
        tell(attempt)
        try:
            scores = next(steps, None)
        finally:
            tell(replace(attempt, values=[float(it.value) for it in scores or ()]))
        if scores is None:
            return
        yield scores
