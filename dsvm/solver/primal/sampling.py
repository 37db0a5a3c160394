"""Priority sampling (Duffield, Lund and Thorup): the rows with the highest score / uniform stay.

If the best priority that was left out is `floor`, a row that stays stands for max(1, floor / score)
rows, and sums over the sample are unbiased. Samples of different rows merge under the higher floor.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import jit
from dsvm.kernels.rows import Rows
from dsvm.solver.problem import LabelledRows, Labels
from dsvm.solver.violators import uniform

SURPLUS = 1.25  # times its room is what a sample may hold before it is cut
_MOST_PARTS = 64


class Sampled(NamedTuple):
    held: LabelledRows
    scores: Array
    priorities: Array

    def take(self, places: Array) -> "Sampled":
        """The rows' values are not copied."""
        held = LabelledRows(self.held.rows[places], self.held.labels.take(places))
        return Sampled(held, self.scores[places], self.priorities[places])

    def above(self, floor: float) -> "Sampled":
        return self.take(np.flatnonzero(self.priorities > floor))

    def copy(self) -> "Sampled":
        return self._replace(held=LabelledRows(self.held.rows.copy(), self.held.labels))


@dataclass(frozen=True)
class PrioritySample:
    room: int  # rows
    floor: float = 0.0
    parts: tuple[Sampled, ...] = ()  # they may still hold rows below the floor

    def offered(self, held: LabelledRows, scores: Array, seed: int) -> "PrioritySample":
        priorities = scores / draws_of(held.rows.ids, seed)
        floor = floor_within(priorities, self.room, self.floor)
        new = Sampled(held, scores, priorities).above(floor).copy()
        return self.merge(PrioritySample(self.room, floor, (new,)))

    def merge(self, other: "PrioritySample") -> "PrioritySample":
        parts = tuple(it for it in (*self.parts, *other.parts) if len(it.scores))
        both = PrioritySample(self.room, max(self.floor, other.floor), parts)
        full = sum(len(it.scores) for it in parts) > SURPLUS * self.room
        return both.cut() if full or len(parts) > _MOST_PARTS else both

    def cut(self) -> "PrioritySample":
        """In one part, and within its room."""
        if not self.parts:
            return self
        priorities = np.concatenate([it.priorities for it in self.parts])
        floor = floor_within(priorities, self.room, self.floor)
        if len(self.parts) == 1 and priorities.min() > floor:
            return self
        held, *figures = zip(*(it.above(floor) for it in self.parts), strict=True)
        labels = zip(*(it.labels for it in held), strict=True)
        joined = LabelledRows(
            Rows.join([it.rows for it in held]),
            Labels(*(np.concatenate(it, axis=-1) for it in labels)),
        )
        whole = Sampled(joined, *map(np.concatenate, figures))
        return PrioritySample(self.room, floor, (whole,) if len(whole.scores) else ())


@jit
def draws_of(ids: Array, seed: int) -> Array:
    """A uniform number for each row. A pass that is repeated draws alike."""
    out = np.empty(len(ids))
    for i in range(len(ids)):
        out[i] = uniform(ids[i], seed)
    return out


def stands_for(drawn: Sampled, floor: float) -> Array:
    return np.maximum(1, floor / drawn.scores)


def floor_for(scores: Array, weights: Array, size: float) -> float:
    """Under which about `size` rows would be drawn, if each score stands for `weights` rows."""
    order = np.argsort(scores)
    scores, weights = scores[order], weights[order]
    lower, higher = np.cumsum(scores * weights), weights.sum() - np.cumsum(weights)
    enough = np.flatnonzero(lower / scores + higher >= size)
    if not len(enough):
        return float(scores[0]) / 100
    return float(lower[enough[-1]] / max(1, size - higher[enough[-1]]))


def floor_within(priorities: Array, room: int, floor: float = 0.0) -> float:
    """The least from `floor` up that leaves no more than `room`."""
    if np.count_nonzero(priorities > floor) <= room:
        return floor
    return float(np.partition(priorities, -room - 1)[-room - 1])
