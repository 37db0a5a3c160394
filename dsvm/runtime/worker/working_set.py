"""One shard's part of the working set: the rows that are kept up to date between two scans."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.rows import Rows
from dsvm.runtime.plan import Plan
from dsvm.runtime.worker.pool import Pool
from dsvm.runtime.worker.row_file import RowFile, is_disk
from dsvm.solver.ids import NONE, locate
from dsvm.solver.problem import Labels

log = logging.getLogger("dsvm")

_KEPT = 0.8  # of a full set, so that it is not thinned for every chunk


class Members(NamedTuple):
    """The last axis of each array runs over the rows."""

    ids: Array
    urgency: Array
    sums: Array  # K beta, problems x rows
    beta: Array
    kind: Array
    value: Array
    weight: Array

    @property
    def labels(self) -> Labels:
        return Labels(self.kind, self.value, self.weight)

    def take(self, which: Array) -> "Members":
        return Members(*(it.take(which, axis=-1) for it in self))


class Carried(NamedTuple):
    """Sums that the steps have already brought up to date, and that a scan need not compute."""

    ids: Array  # sorted
    problems: list[int]
    sums: Array


class WorkingSet:
    """Any rows will do as members, so a disk that fails costs only speed."""

    def __init__(self, plan: Plan, scratch: str | None) -> None:
        self._plan, self._scratch = plan, scratch
        self._on_disk = plan.set_on_disk and is_disk(scratch)
        self.pool: Pool | RowFile = Pool(0)
        self.problems: list[int] = []
        self.version: int | None = None  # of the multipliers that the sums stand for
        self.carried: Carried | None = None
        self._scan: int | None = None
        self._chunks: set[int] = set()
        self._parts: list[Members] = []
        self._floor = 0.0
        self._order: Array | None = None

    def begin(self, scan: int, problems: list[int], carried: int | None) -> None:
        """Start afresh for this scan, unless that is done. Sums of version `carried` still hold."""
        if scan == self._scan:
            return
        self.carried = None
        if carried is not None and carried == self.version and len(self):
            members, order = self.members, self._sorting()
            self.carried = Carried(members.ids[order], self.problems, members.sums[:, order])
        self._scan = self.version = scan
        self.problems = problems
        self._chunks.clear()
        with self._disk_may_fail():
            self._empty()

    def close(self) -> None:
        if isinstance(self.pool, RowFile):
            self.pool.close()

    def _empty(self) -> None:
        self._parts, self._floor, self._order = [], 0.0, None
        capacity = self._plan.shard_rows(len(self.problems), self._on_disk)
        if capacity == self.pool.capacity and isinstance(self.pool, RowFile) == self._on_disk:
            self.pool.retain(NONE)
            return
        self.close()
        block_bytes = self._plan.reading_bytes // 3  # one in use, the next, and a copy
        self.pool = (
            RowFile(capacity, self._scratch, block_bytes) if self._on_disk else Pool(capacity)
        )

    @contextmanager
    def _disk_may_fail(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning("The working set must do without the scratch disk: %s", error)
            self._on_disk = False
            self._empty()

    def __len__(self) -> int:
        return len(self.pool.ids)

    def lacks(self, chunk: int) -> bool:
        return chunk not in self._chunks and self.version == self._scan and self.pool.capacity > 0

    def wanted(self, urgency: Array) -> Array:
        """The places of the rows that may join. Less urgent members make room for them."""
        urgent = np.flatnonzero(urgency > self._floor)
        if len(self) + len(urgent) <= self.pool.capacity:
            return urgent
        every = np.concatenate([urgency[urgent], *(it.urgency for it in self._parts)])
        cut = len(every) - int(_KEPT * self.pool.capacity) - 1
        self._floor = np.partition(every, cut)[cut]
        if self._parts:
            self._parts = [self.members.take(np.flatnonzero(self.members.urgency > self._floor))]
            self.pool.retain(np.sort(self.members.ids))
        self._order = None
        return np.flatnonzero(urgency > self._floor)

    def admit(self, chunk: int, rows: Rows, members: Members) -> None:
        self._chunks.add(chunk)
        if len(rows):
            with self._disk_may_fail():
                self.pool.add(rows)
                self._parts.append(members)
                self._order = None

    @property
    def members(self) -> Members:
        if len(self._parts) > 1:
            columns = zip(*self._parts, strict=True)
            self._parts = [Members(*(np.concatenate(it, axis=-1) for it in columns))]
        return self._parts[0]

    def blocks(self) -> Iterator[tuple[slice, Rows]]:
        """The members' rows, and where those lie in `members`."""
        pool, at = self.pool, 0
        for rows in pool if isinstance(pool, RowFile) else [pool.get(self.members.ids)]:
            yield slice(at, at + len(rows)), rows
            at += len(rows)

    def locate(self, ids: Array) -> tuple[Array, Array]:
        """Which of these rows are members, and where those lie in `members`."""
        found = locate(ids, self.pool.ids)
        return found >= 0, self._sorting()[found[found >= 0]]

    def _sorting(self) -> Array:
        if self._order is None:
            self._order = np.argsort(self.members.ids)
        return self._order
