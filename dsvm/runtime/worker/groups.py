"""A worker's side of the parallel step: its groups' steps, and their effect on the draw's rows.

What it keeps of a draw only saves work, so any worker can take any group at any step.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.functions import Kernel
from dsvm.kernels.kept import KeptLines
from dsvm.kernels.packing import boxes_of, centre_of
from dsvm.kernels.products import Evaluator, Expansion, fill_tiles, matrix
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads
from dsvm.runtime.meter import Meter
from dsvm.solver.group import Anchors, GroupMatrix, GroupStep, GroupSubtask, values_needed
from dsvm.solver.kkt import Rule, is_free
from dsvm.solver.operator import Draw
from dsvm.solver.subproblem import SubProblem
from dsvm.solver.thresholds import Thresholds


class Stepped(NamedTuple):
    """Of some groups. Those that could not step are missing."""

    steps: dict[int, GroupStep]
    effect: Any = 0  # K times their sum


class SentSubtask(NamedTuple):
    """A `GroupSubtask` in a third of its bytes, all of which pass the scheduler and the root."""

    beta: Array
    residual: Array  # less the anchors' mean, so that the draw's type holds them
    bounds: Array  # low and high: of the anchors, and along with the draw of all rows
    rule: Rule
    rest: tuple[Array, Array, float, float]

    @staticmethod
    def of(subtask: GroupSubtask, draw: Draw, bounds: bool) -> "SentSubtask":
        rows = subtask.rows
        residual = (rows.residual - rows.residual[: draw.anchors].mean()).astype(draw.dtype)
        cut = slice(None if bounds else draw.anchors)
        ends = np.array([rows.low[cut], rows.high[cut]])
        rest = subtask.ahead.astype(draw.dtype), subtask.pull, subtask.stiffness, subtask.tol
        return SentSubtask(rows.beta, residual, ends, rows.rule, rest)

    def unpacked(self, ids: Array, bounds: Array) -> GroupSubtask:
        """`bounds` are the last that were sent for the group, and are brought up to date."""
        bounds[:, : self.bounds.shape[1]] = self.bounds
        rows = SubProblem(
            ids, self.beta, self.residual.astype(float), bounds[0], bounds[1], self.rule
        )
        return GroupSubtask(rows, self.rest[0].astype(float), *self.rest[1:])


class HeldDraw:
    """`room` takes the matrices of these groups, and then lines of K for rows that keep moving."""

    def __init__(
        self,
        draw: Draw,
        groups: list[int],
        kernel: Kernel,
        thresholds: Thresholds,
        threads: Threads,
        room: Array,
    ) -> None:
        self.draw, self.kernel, self.threads = draw, kernel, threads
        self._skips = thresholds.skips_tiles
        self._room = room.view(draw.dtype)
        self._batches = list(self._in_batches(groups))
        self._matrices: dict[int, GroupMatrix] = {}
        used = max(place.stop for batch in self._batches for place in batch.values())
        keeps = thresholds.keeps_lines and kernel.name != "linear"  # whose products come from w
        spare = self._room[used:] if keeps else self._room[:0]
        self._lines = KeptLines(len(draw.ids), spare)
        self._bounds: dict[int, Array] = {}
        self._anchors: Anchors | None = None

    def _in_batches(self, groups: list[int]) -> Iterator[dict[int, slice]]:
        """The places of groups that fit the room together."""
        batch, end = dict[int, slice](), 0
        for group in groups:
            size = values_needed(self.draw.anchors, self.draw.size(group))
            if end + size > len(self._room):
                yield batch
                batch, end = {}, 0
            batch[group], end = slice(end, end + size), end + size
        yield batch

    def step(self, rows: Rows, sent: dict[int, SentSubtask], meter: Meter) -> Stepped:
        """See `Operator.step`. `rows` are the draw's."""
        draw, found = self.draw, dict[int, GroupStep]()
        subtasks = {
            at: it.unpacked(
                draw.ids[draw.members(at)], self._bounds.setdefault(at, it.bounds.copy())
            )
            for at, it in sent.items()
        }
        if self._anchors is None:
            anchors = rows[: draw.anchors]
            gram = matrix(self.kernel, anchors, anchors, np.float64, self.threads)
            self._anchors = Anchors.of(gram[:, : draw.anchors], draw.dtype, draw.explained)
            self._centre = centre_of(self.kernel, rows)
            self._boxes = boxes_of(rows if self._skips else rows[:0])
        if (anchors_factor := self._anchors) is None:
            return Stepped({})

        def solve(places: dict[int, slice], group: int) -> GroupStep:
            if group not in self._matrices:
                members, shape = rows[draw.members(group)], (draw.size(group), draw.groups)
                fill = partial(self._fill, members, meter)
                room = self._room[places[group]]
                self._matrices[group] = GroupMatrix(
                    anchors_factor, *shape, subtasks[group].stiffness, room, fill
                )
            with meter.timing("solve"):
                return self._matrices[group].solve(subtasks[group])

        for batch in self._batches:
            if len(self._batches) > 1:
                self._matrices.clear()
            found.update(zip(batch, self.threads.map(partial(solve, batch), batch), strict=True))
        step, free = np.zeros(len(rows)), np.zeros(len(rows), bool)
        for group, subtask in subtasks.items():
            members, beta = draw.members(group), found[group].beta
            step[members] += beta - subtask.rows.beta
            free[members] |= is_free(beta, subtask.rows.low, subtask.rows.high)
        return Stepped(found, self._effect(rows, step, free, meter))

    def _effect(self, rows: Rows, step: Array, free: Array, meter: Meter) -> Array:
        """K step. A row that has moved and is free will move again, so its line is kept."""
        lines, moved = self._lines, step != 0

        def write(new: Array, out: Array) -> None:
            fill_tiles(self.kernel, rows, rows[new], self.threads, out, self._centre)
            meter.entries += len(rows) * len(new)

        with meter.timing("kernel"):
            lines.add(moved & free, write)
            others, draw = np.flatnonzero(moved & ~lines.held), self.draw
            expansion = Expansion.single(rows[others], step[others])
            evaluator = Evaluator(
                self.kernel, expansion, draw.dtype, self._skips, True, draw.negligible
            )
            effect = evaluator(rows, self.threads, self._boxes)[0] + lines.times(step, self.threads)
        meter.entries += evaluator.computed
        return effect.astype(draw.dtype)

    def _fill(self, rows: Rows, meter: Meter, out: Array) -> None:
        with meter.timing("kernel"):
            matrix(self.kernel, rows, rows, out.dtype, self.threads, out, self._centre)
        meter.entries += len(rows) ** 2
