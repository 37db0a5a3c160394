"""Gets rows to the workers that need them, without passing them through the coordinator.

Rows go from their owner up to the root's pool, and from there down to all other pools, once. The
coordinator only keeps the books.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.runtime.coordinator.job import Job, Member
from dsvm.runtime.plan import Plan
from dsvm.runtime.worker.report import Report
from dsvm.runtime.worker.requests import Fetch, Publish
from dsvm.runtime.worker.state import Request
from dsvm.solver.ids import NONE, among, union

# Rows that are worth keeping if the pools are full: candidates, and support vectors.
RowsToKeep = Callable[[], tuple[Array, Array]]


class Publisher:
    """Its methods are for use within `Job.persist`."""

    def __init__(self, job: Job, plan: Plan, rows_to_keep: RowsToKeep) -> None:
        self.job, self.plan, self._rows_to_keep = job, plan, rows_to_keep
        self._held = NONE  # by the root
        self._published = NONE  # held by all, but for what latecomers lack
        self._lacking: dict[str, Array] = {}
        self._offered = 0  # that the root had already
        self._evicted: dict[str, Array] = {}  # what the workers have yet to be told
        self._epoch = job.epoch
        self._members: dict[str, Member] = {}  # whose pools are in these books

    def holds(self, ids: Array) -> bool:
        self._follow()
        return bool(among(ids, self._held).all())

    def wants_offers(self) -> bool:
        """Candidates bring their rows again and again. Once that has cost half of what all rows
        would, the root takes all, if it has the room.
        """
        self._follow()
        rows = self.plan.rows
        if self.plan.pool_rows == rows and len(self._held) < rows < 2 * self._offered:
            self._hold(np.arange(rows))
        return len(self._held) < rows

    def call(self, request: Request, shares: Mapping[str, Any], needs: Array, room: int = 0) -> Any:
        """`Job.call` with the sorted rows `needs` in the pools, and room for more on the root."""
        self._follow()
        self._make_room(needs, min(room, self.plan.message_rows))
        self._hold(needs)
        if not shares.keys() - {self.job.root}:
            return self._call(request, shares)
        self._stock_latecomers(needs)
        new, message = needs[~among(needs, self._published)], self.plan.message_rows
        while len(new) > message:
            self._call(Publish(), {}, new[:message])
            new = new[message:]
        return self._call(request, shares, new)

    def _stock_latecomers(self, needs: Array) -> None:
        if not self._lacking:
            return
        needs = needs[among(needs, self._published)]
        lacking = {name: ids[among(ids, needs)] for name, ids in self._lacking.items()}
        late, ids = [name for name, ids in lacking.items() if len(ids)], union(lacking.values())
        for at in range(0, len(ids), self.plan.message_rows):
            self._call(Publish(), {}, ids[at : at + self.plan.message_rows], late)
        left = {name: it[~among(it, ids)] for name, it in self._lacking.items()}
        self._lacking = {name: it for name, it in left.items() if len(it)}

    def _call(
        self,
        request: Request,
        shares: Mapping[str, Any],
        publish: Array = NONE,
        to: Collection[str] | None = None,
    ) -> Any:
        """`publish` goes to these workers, or to all."""
        rows = publish if len(publish) else None
        if self._evicted or (to is None and len(publish)):
            to = self.job.members
        result = self.job.call(request, shares, to or (), publish=rows, **self._evicted)
        self._evicted = {}
        if len(publish):
            self._published = union([self._published, publish])
        if isinstance(result, Report) and len(result.taken):
            self._offered += int(among(result.taken, self._held).sum()) * (
                len(self.job.members) > 1
            )
            self._held = union([self._held, result.taken])
        return result

    def _follow(self) -> None:
        """A newcomer has nothing. After a failed call, others may have more than is booked."""
        if self._members and self._epoch == self.job.epoch:
            return
        before, members = self._members, dict(self.job.members)
        self._epoch, self._members = self.job.epoch, members
        if not before:
            return
        stayed = {name for name, it in before.items() if members.get(name) is it}
        self._lacking = {
            name: self._lacking.get(name, NONE) if name in stayed else self._published
            for name in members
        }
        if next(iter(before)) not in stayed:  # the root
            kept = ~among(self._published, self._lacking.pop(self.job.root))
            self._held = self._published = self._published[kept]
        self._evicted = {"root_keeps": self._held, "keep": self._published}

    def _make_room(self, needs: Array, room: int) -> None:
        capacity = self.plan.pool_rows
        if capacity == self.plan.rows:
            return
        missing = np.count_nonzero(~among(needs, self._held))
        if len(self._held) + missing + room <= capacity:
            return
        keep = needs[among(needs, self._held)]
        for ids, spare in zip(self._rows_to_keep(), (0, room + capacity // 8), strict=True):
            ids = ids[among(ids, self._held) & ~among(ids, keep)]
            keep = union([keep, ids[: max(0, capacity - missing - len(keep) - spare)]])
        if len(keep) < len(self._held):
            self._held, self._published = keep, self._published[among(self._published, keep)]
            self._evicted = {"root_keeps": keep, "keep": self._published}

    def _hold(self, ids: Array) -> None:
        while len(missing := ids[~among(ids, self._held)]):
            self._fetch(missing)

    def _fetch(self, ids: Array) -> None:
        """One message of the sorted `ids`, from whole chunks where that is possible."""
        job, room = self.job, self.plan.message_rows
        chunks, firsts = np.unique(ids // self.plan.chunk_rows, return_index=True)
        wanted = dict(zip(chunks.tolist(), np.split(ids, firsts[1:]), strict=True))
        queue = sorted(
            (rank, name, number)
            for name, owned in job.placement.owned.items()
            for rank, number in enumerate(sorted(owned & wanted.keys()))
        )
        shares: dict[str, list[Any]] = defaultdict(list)
        for _, name, number in queue[: job.carried_chunks if job.carries_rows else None]:
            if shares and len(wanted[number]) > room:
                break
            shares[name].append((job.place(name, number), wanted[number][:room]))
            room -= len(wanted[number])
        self._call(Fetch(), shares)
