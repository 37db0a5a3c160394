"""Which multipliers the residuals on the workers stand for, and what brings them up to date.

A worker applies a change only to residuals of the version that it starts from. So a call that runs
twice does no harm, and what a lost worker held shows as missing.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.runtime.worker.scan import Change
from dsvm.solver.ids import NONE, Table
from dsvm.solver.progress import Progress, changes, multipliers

Normals = Callable[[Sequence[Progress]], Any]


class Version(NamedTuple):
    number: int
    problems: tuple[Progress, ...]
    asked: list[int]  # the problems whose residuals are kept
    exact: bool  # in float64


class Versions:
    """With `normals`, the kernel is linear: residuals come from w, and chunks keep none."""

    def __init__(self, pool_rows: int, normals: Normals | None) -> None:
        self._pool_rows, self._normals, self._numbers = pool_rows, normals, itertools.count(1)
        self.chunks = self.working_set = Version(0, (), [], False)

    def scan(
        self, problems: Sequence[Progress], asked: list[int], exact: bool
    ) -> tuple[list[Change], int | None]:
        """A new version for all. Returns the changes from the last, if they can serve; and the
        version of working sets that have come as far already.
        """
        before, members = self.chunks, self.working_set
        after = Version(next(self._numbers), tuple(problems), asked, exact)
        self.chunks = self.working_set = after
        if not before.number or before.exact != exact or self._normals:
            return [], None
        ahead = members.number != before.number and not len(changes(problems, members.problems).ids)
        table = changes(problems, before.problems)
        return self._in_parts(before.number, table), members.number if ahead else None

    def from_zero(self) -> list[Change]:
        """What gives the chunks' present version without an earlier one."""
        number, problems, asked, exact = self.chunks
        if self._normals:
            return [Change(None, number, Table(NONE, None), exact, self._normals(problems))]
        kept = set(asked)
        wanted = [it if at in kept else Progress() for at, it in enumerate(problems)]
        return self._in_parts(None, multipliers(wanted))

    def select(self, problems: Sequence[Progress]) -> tuple[Change, Array]:
        """A new version for the working set. Also gives the changed rows' new multipliers."""
        before = self.working_set
        after = before._replace(number=next(self._numbers), problems=tuple(problems))
        new, old = ([it.problems[at] for at in it.asked] for it in (after, before))
        self.working_set, table = after, changes(new, old)
        beta = np.stack([progress.at(table.ids) for progress in new])
        return Change(before.number, after.number, table, after.exact), beta

    def _in_parts(self, before: int | None, table: Table) -> list[Change]:
        """As many changes as it takes for the rows of each to fit the pools."""
        size, after = self._pool_rows, self.chunks
        cuts = [slice(at, at + size) for at in range(0, max(1, len(table.ids)), size)]
        between = [next(self._numbers) for _ in cuts[1:]]
        steps = zip([before, *between], [*between, after.number], cuts, strict=True)
        return [Change(start, end, table.cut(cut), after.exact) for start, end, cut in steps]
