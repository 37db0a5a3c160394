"""Brings a chunk's sums K beta up to date, by the cheapest way that is open."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.caches import Columns
from dsvm.kernels.products import Evaluator, Expansion, linear_values, padded
from dsvm.kernels.rows import Rows
from dsvm.runtime.shard import Held, Sums
from dsvm.runtime.worker import Worker

_KIND_ROWS = 200  # with fewer rows of each kind in a chunk, their tiles are too empty to pay


@dataclass(frozen=True)
class Change:
    """Takes sums stamped `before` (None: zero, with all rows active) to those stamped `after`."""

    before: int | None
    after: int
    ids: Array
    coefficients: Any  # CSR, ids x problems
    exact: bool  # in float64
    normals: Any = None  # of a linear kernel: w itself, which needs no sums to be kept


class Updater:
    def __init__(self, change: Change, worker: Worker) -> None:
        self.change, self.worker, self.shard = change, worker, worker.shard
        self._evaluator: Evaluator | None = None
        if len(change.ids):
            self.expansion = Expansion(worker.pool.get(change.ids), change.coefficients)

    def update(self, number: int, held: Held) -> Sums:
        change, shard, threads = self.change, self.shard, self.worker.threads
        if change.normals is not None:
            order = shard.order(held)
            values = linear_values(change.normals, held.rows[order], threads)
            return self._checked(Sums(change.after, order, values, complete=True))
        if shard.stamp(number) == change.after:
            return shard.take(number)
        if change.before is None:
            order = shard.order(held)
            values = np.zeros((len(shard.task.batch), len(order)))
            sums = Sums(change.after, order, values, complete=True)
            if shard.plan.column_bytes and not change.exact:
                shard.columns.setdefault(number, Columns())
        else:
            sums = shard.take(number)._replace(stamp=change.after)
        rows = held.rows[sums.active]
        if len(change.ids) and len(rows) and not self._from_caches(number, rows, sums.values):
            self._compute(rows, held.labels.kind[sums.active], sums.values)
        return self._checked(sums)

    def _checked(self, sums: Sums) -> Sums:
        if not np.isfinite(sums.values.sum()):
            raise self.shard.task.kernel.overflow()
        return sums

    def _from_caches(self, number: int, rows: Rows, out: Array) -> bool:
        """A chunk whose cache overflows gives it up, and lets rows sit out instead."""
        shard, threads = self.shard, self.worker.threads
        if not (columns := shard.columns.get(number)):
            return False
        if self.worker.shop.cache.add_to(out, rows.ids, self.expansion, threads):
            return True
        new = columns.missing(self.expansion.rows)
        used = sum(cache.nbytes for cache in shard.columns.values() if cache)
        if used + 4 * len(new) * padded(len(rows)) > shard.plan.column_bytes:
            shard.columns[number] = None
            return False
        columns.add(shard.task.kernel, rows, new, threads)
        self.worker.meter.entries += len(new) * len(rows)
        columns.add_to(out, self.expansion, threads)
        return True

    def _compute(self, rows: Rows, kinds: Array, out: Array) -> None:
        """Under one-vs-one a row takes part in few problems, and needs only their vectors."""
        batch = self.shard.task.batch
        takes_part, present = batch.low < batch.high, np.flatnonzero(np.bincount(kinds))
        if takes_part[:, present].mean() > 0.5 or len(rows) < _KIND_ROWS * len(present):
            self._evaluator = self._evaluator or self._prepare(self.expansion)
            out += self._evaluate(self._evaluator, rows)
            return

        def compute(kind: int) -> None:
            problems, members = np.flatnonzero(takes_part[:, kind]), np.flatnonzero(kinds == kind)
            coefficients = self.expansion.coefficients[:, problems]
            if len(used := np.flatnonzero(np.diff(coefficients.indptr))):
                evaluator = self._prepare(Expansion(self.expansion.rows[used], coefficients[used]))
                out[np.ix_(problems, members)] += self._evaluate(evaluator, rows[members])

        self.worker.threads.map(compute, present.tolist())

    def _prepare(self, expansion: Expansion) -> Evaluator:
        dtype = np.float64 if self.change.exact else np.float32
        plan, kernel = self.shard.plan, self.shard.task.kernel
        keep = len(self.change.ids) <= plan.packed_rows
        return Evaluator(kernel, expansion, dtype, plan.profile.traits.local, keep=keep)

    def _evaluate(self, evaluator: Evaluator, rows: Rows) -> Array:
        before = evaluator.computed
        values = evaluator(rows, self.worker.threads)
        self.worker.meter.entries += evaluator.computed - before
        return values
