"""Which rows of a sub-problem to solve together, when not all can be.

`wants` is 2 x rows: by how much each row wants to rise, and to fall. A choice is a mask.
"""

import numpy as np

from dsvm.arrays import Array
from dsvm.solver.subproblem import SubProblem

# The worst violators alone zigzag. With this share of random free rows, noisy classes took a third
# of the rounds.
_ANCHORS = 0.5


def extremes(rows: SubProblem, wants: Array) -> Array:
    """The worst pair. Where epsilon is found, each side of zero has its own."""
    chosen, beta = np.zeros(len(rows), bool), rows.beta
    chosen[np.argmax(wants, axis=1)] = True
    for side in (beta > 0, beta < 0, beta == 0) if rows.rule.finds_epsilon else ():
        chosen[np.argmax(np.where(side, wants, -np.inf), axis=1)] = True
    return chosen


def add_worst(chosen: Array, wants: Array, count: int) -> None:
    """Mark `count` more rows: half of those that most want to rise, half to fall."""
    for side, wanted in enumerate((count // 2, count - count // 2)):
        if wanted > 0:
            ranks = np.where(chosen, -np.inf, wants[side])
            chosen[np.argpartition(ranks, len(chosen) - wanted)[-wanted:]] = True


def anchored(rows: SubProblem, wants: Array, size: int, random: np.random.Generator) -> Array:
    """At most `size` rows: the worst violators, and some free rows."""
    chosen, free = extremes(rows, wants), np.flatnonzero(rows.free)
    size = min(size, len(rows))
    chosen[random.choice(free, min(len(free), int(_ANCHORS * size)), replace=False)] = True
    add_worst(chosen, wants, size - chosen.sum())
    return chosen
