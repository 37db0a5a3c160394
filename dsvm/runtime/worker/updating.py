"""Applies a change of the multipliers to the sums K beta, by the cheapest way that is open."""

from functools import cached_property
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.cache import find
from dsvm.kernels.products import Evaluator, Expansion
from dsvm.kernels.rows import Rows
from dsvm.runtime.worker.state import Worker
from dsvm.solver.ids import Table
from dsvm.solver.problem import Batch


class Updater:
    """`change` has a column for each problem of the batch, and its rows are in the pool."""

    def __init__(self, worker: Worker, change: Table, batch: Batch, exact: bool) -> None:
        self.worker, self.batch, self.exact = worker, batch, exact
        self.kernel, self.plan = worker.shard.task.kernel, worker.shard.plan
        self.thresholds = self.plan.profile.thresholds
        self.expansion = Expansion(worker.pool.get(change.ids), change.values)

    def __call__(self, rows: Rows, kinds: Array) -> Array:
        """K(rows, changed rows) times the change: problems x rows."""
        if self._cached is None:
            return self._compute(rows, kinds)
        places = find(self.worker.matrices.cache.ids, rows.ids)
        values, absent = self._cached[:, places], np.flatnonzero(places < 0)
        values[:, absent] = self._compute(rows[absent], kinds[absent])
        return values

    @cached_property
    def _cached(self) -> Array | None:
        """The values at all rows of the cache, if it has every changed row."""
        cache = self.worker.matrices.cache
        if self.exact or not self.thresholds.scans_cache:
            return None
        return cache.values_of(self.expansion, self.worker.threads)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return self._prepare(self.expansion)

    def _compute(self, rows: Rows, kinds: Array) -> Array:
        """Under one-vs-one a row takes part in few problems, and needs only their vectors."""
        if not len(rows):
            return np.zeros((len(self.batch), 0))
        takes_part, present = self.batch.low < self.batch.high, np.flatnonzero(np.bincount(kinds))
        few = len(rows) < self.thresholds.kind_rows * len(present)
        if few or takes_part[:, present].mean() > 0.5:
            return self._evaluate(self._evaluator, rows)
        out = np.zeros((len(self.batch), len(rows)))

        def compute(kind: int) -> None:
            problems, members = np.flatnonzero(takes_part[:, kind]), np.flatnonzero(kinds == kind)
            coefficients = self.expansion.coefficients[:, problems]
            if len(used := np.flatnonzero(np.diff(coefficients.indptr))):
                evaluator = self._prepare(Expansion(self.expansion.rows[used], coefficients[used]))
                out[np.ix_(problems, members)] = self._evaluate(evaluator, rows[members])

        self.worker.threads.map(compute, present.tolist())
        return out

    def _prepare(self, expansion: Expansion) -> Evaluator:
        dtype: Any = np.float64 if self.exact else np.float32
        keep = len(self.expansion.rows) <= self.plan.packed_rows
        return Evaluator(self.kernel, expansion, dtype, self.thresholds.skips_tiles, keep=keep)

    def _evaluate(self, evaluator: Evaluator, rows: Rows) -> Array:
        before = evaluator.computed
        values = evaluator(rows, self.worker.threads)
        self.worker.meter.entries += evaluator.computed - before
        return values
