"""The scores that a search has found so far, kept so that it resumes after a kill."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from dsvm.errors import StorageError
from dsvm.stores.location import Location
from dsvm.tuning.grid import Candidate
from dsvm.tuning.paths import Score


class Ledger:
    """One file for each `key`. The grid is no part of that, so a wider one reuses the scores."""

    def __init__(self, folder: Location | None, key: Mapping[str, Any]) -> None:
        digest = sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]
        self._file = folder and folder / f"search-{digest}.json"
        self._scores: dict[tuple[int, Candidate, int], Score] = {}
        try:
            for rows, values, fold, *rest in json.loads((self._file and self._file.read()) or "[]"):
                candidate = Candidate(*values)
                self._scores[rows, candidate, fold] = Score(candidate, fold, *rest)
        except (ValueError, TypeError):
            raise StorageError(f"{self._file} is damaged. Remove it to search afresh.") from None

    def __len__(self) -> int:
        return len(self._scores)

    def get(self, rows: int, candidate: Candidate, fold: int) -> Score | None:
        return self._scores.get((rows, candidate, fold))

    def add(self, rows: int, scores: Iterable[Score]) -> None:
        self._scores |= {(rows, score.candidate, score.fold): score for score in scores}
        if self._file is not None:
            entries = [(rows, *score) for (rows, _, _), score in self._scores.items()]
            self._file.write(json.dumps(entries).encode())
