"""One group of a parallel step: its stiffened matrix, and its step.

A group has its own rows and all anchors A. With Q = K(., A) K(A, A)^-1 K(A, .), its matrix is

    M = s (K - Q) + G Q

for G groups and a stiffness s. All groups can push in Q's few strong directions, so each pays for
those G times. What is left of K couples them only weakly, and s covers that. Where the anchors
explain little of other rows, Q is taken as zero outside K(A, A).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.products import padded
from dsvm.kernels.simd import aligned
from dsvm.solver.kkt import Rule
from dsvm.solver.smo import RESIDUAL, WORK_ROWS, KernelBlock, most_steps, take_steps
from dsvm.solver.subproblem import SubProblem

_BAND = 128  # lines of a matrix that are worked on at a time
_JITTER = 1e-5  # of the anchors' mean K_ii, on their diagonal: twins make K(A, A) singular
_TINY = 1e-12  # of the largest value


class GroupSubtask(NamedTuple):
    """`rows` are the group's share of each anchor, and then its own rows."""

    rows: SubProblem  # with the residuals that the group is to go by
    ahead: Array  # what the momentum would add to each own row
    pull: Array  # and to K beta at each anchor, divided by G
    stiffness: float
    tol: float


class GroupStep(NamedTuple):
    """The turn is the step, less the momentum."""

    beta: Array
    steps: int  # of SMO
    fine: float  # turn' (K - Q) turn
    strong: float  # turn' G Q turn


class Anchors(NamedTuple):
    jitter: float
    factor: Array  # L, with L L' = K(A, A)
    whiten: Array  # its inverse
    apart: bool  # they explain little of each other, and so of other rows

    @staticmethod
    def of(gram: Array, dtype: Any, least: float) -> "Anchors | None":
        """From K(A, A) in float64; None if that is not positive definite. See `Draw.explained`."""
        jitter = _JITTER * np.diagonal(gram).mean()
        factor, failed = lapack.dpotrf(gram + jitter * np.eye(len(gram)), lower=True)
        if failed or not np.isfinite(jitter):
            return None
        whiten, _ = lapack.dtrtri(factor, lower=True)
        unexplained = 1 / np.square(whiten).sum(axis=0)
        apart = unexplained.sum() > (1 - least) * np.trace(gram)
        factor, whiten = (_flushed(it.astype(dtype, order="C")) for it in (factor, whiten))
        return Anchors(jitter, factor, whiten, apart)


class _Parts(NamedTuple):
    """Of a `GroupMatrix` and its `Anchors`."""

    gram: Array
    features: Array
    factor: Array
    whiten: Array


def values_needed(anchors: int, own: int) -> int:
    """Of `GroupMatrix`'s space."""
    return (anchors + own + 1) * padded(anchors + own) + padded(anchors * own)


class GroupMatrix:
    """Holds M / s = K + (G / s - 1) Q. In the anchors' lines, Q is K.

    A later subtask's stiffness scales all of M: to change s alone would cost as much as a step.
    """

    def __init__(
        self,
        anchors: Anchors,
        own: int,
        groups: int,
        stiffness: float,
        space: Array,
        fill: Callable[[Array], Any],
    ) -> None:
        """`fill` writes K among the anchors and the own rows to the lines that it is given."""
        self.anchors, self.groups, self.stiffness = anchors, groups, stiffness
        self.count = count = len(anchors.whiten)
        end = (count + own + 1) * padded(count + own)
        self.gram = space[:end].reshape(count + own + 1, -1)
        self.gram[0], self._lines = 0, np.arange(1, count + own + 1)
        fill(self.gram[1:])
        self.matrix = self.gram[1:, : count + own]
        self.matrix[np.diag_indices(count)] += anchors.jitter
        self.features = space[end : end + count * own].reshape(own, count)  # Q = F F' on own rows
        if anchors.apart:
            self.features[:] = 0
        else:
            _flushed(self.matrix[:count])
            across = _flushed(self.matrix[count:, :count])
            _flushed(np.matmul(across, anchors.whiten.T, self.features))
        if stiffness != groups:
            self._stiffen(groups / stiffness)

    def solve(self, subtask: GroupSubtask) -> GroupStep:
        """The feasible step d that maximises r.d - (d - p)' M (d - p) / 2, for the momentum p."""
        rows, s = subtask.rows, subtask.stiffness
        parts = _Parts(self.gram, self.features, self.anchors.factor, self.anchors.whiten)
        work = aligned(WORK_ROWS * self.gram.shape[1], self.gram.dtype).reshape(WORK_ROWS, -1)
        block = KernelBlock(self.gram, self._lines, work, rows.beta.copy(), rows.low, rows.high)
        slope, goal = np.empty(len(rows)), np.empty(len(rows))
        momentum = subtask.ahead, subtask.pull
        spare = _set_off(parts, block, rows.rule, rows.residual, s, *momentum, slope, goal)
        rule = rows.rule._replace(epsilon=rows.rule.epsilon / s, spare=spare)
        steps = take_steps(block, rule, subtask.tol / s, most_steps(len(rows)))
        whole, coarse = _curvatures(parts, block, slope, goal)
        strong = self.groups * s / self.stiffness * coarse
        return GroupStep(block.beta, steps, whole - strong / s, strong)

    def _stiffen(self, factor: float) -> None:
        count, features = self.count, self.features
        if self.anchors.apart:
            self.matrix[:count, :count] *= factor
            return
        self.matrix[:count] *= factor
        self.matrix[count:, :count] *= factor
        own = self.matrix[count:, count:]
        for at in range(0, len(features), 2 * _BAND):
            band = slice(at, at + 2 * _BAND)
            added = ((factor - 1) * features[band]) @ features[: band.stop].T
            own[band, : band.stop] += added
            own[:at, band] += added[:, :at].T


def _flushed(values: Array) -> Array:
    """With tiny values set to zero, in place.

    Their products would be subnormal, and on a Xeon those made a local kernel's fit twice as slow.
    """
    floor = _TINY * max(values.max(), -values.min())
    for at in range(0, len(values), _BAND):
        band = values[at : at + _BAND]
        band *= np.abs(band) >= floor
    return values


# A step is compiled from end to end. As NumPy calls, it kept the threads waiting for Python's lock.


@jit
def _set_off(
    parts: _Parts,
    block: KernelBlock,
    rule: Rule,
    residual: Array,
    stiffness: float,
    own: Array,
    pull: Array,
    slope: Array,
    goal: Array,
) -> float:
    """Moves the block by the momentum, as far as that is feasible. Returns its spare budget.

    `goal` gets the multipliers after all of the momentum, and `slope` the residuals there.
    """
    beta, found, count = block.beta, block.work[RESIDUAL], len(pull)
    level = moving = size = 0.0
    for i in range(count):
        level, moving = level + residual[i] / count, moving + abs(pull[i])
    found[:] = 0
    for i in range(len(beta)):
        slope[i] = found[i] = (residual[i] - level) / stiffness
        goal[i], size = beta[i], size + abs(beta[i])
    if not moving:
        return rule.spare
    shares = _anchors_part(parts, block, rule, own, pull)
    for i in range(len(beta)):
        goal[i] += shares[i] if i < count else own[i - count]
    _approach(block, rule, goal, count)
    spare = rule.spare + size
    for i in range(len(beta)):
        _add(parts.gram[i + 1], goal[i] - beta[i], found)
        spare -= abs(beta[i])
    return spare if rule.budgeted and spare > 1e-11 * size else 0.0


@inner
def _add(line: Array, factor: float, sums: Array) -> None:
    if factor:
        weight = sums.dtype.type(factor)
        for k in range(np.uint64(len(sums))):
            sums[k] += weight * line[k]


@inner
def _dot(some: Array, others: Array) -> float:
    total = 0.0
    for k in range(np.uint64(len(some))):
        total += np.float64(some[k]) * others[k]
    return total


@inner
def _anchors_part(parts: _Parts, block: KernelBlock, rule: Rule, own: Array, pull: Array) -> Array:
    """The group's share of the momentum at the anchors.

    With it, the group has 1/G of the momentum's effect on the anchors, as nearly as it can while it
    keeps its sums. The shares of all groups add up to the anchors' own momentum.
    """
    whiten, count = parts.whiten, len(pull)
    two = (rule.sided or rule.budgeted) and not rule.spare > 0  # each side of zero has a sum
    wanted, sums, excess = np.zeros(count, whiten.dtype), np.zeros((2, count)), np.zeros(2)
    sides = np.zeros((2, count))
    for i in range(len(block.beta)):
        ahead = 0.0 if i < count else own[i - count]
        last = block.beta[i] if block.beta[i] else -ahead  # its last value that was not zero
        plus = block.low[i] == 0 or (block.high[i] > 0 and last > 0)
        side = int(two and not plus)
        excess[side] += ahead
        if i < count:
            sides[side, i] = 1
        else:
            _add(parts.features[i - count], -ahead, wanted)
    for i in range(count):
        wanted[i] += _dot(whiten[i], pull)
        for side in range(1 + two):
            sums[side, i] = _dot(whiten[i], sides[side])
    for side in range(2):  # the least change of `wanted` that keeps each sum, by Gram-Schmidt
        length = _dot(sums[side], sums[side])
        if length > 0:
            _add(sums[side], -(_dot(sums[side], wanted) + excess[side]) / length, wanted)
            overlap = (side == 0) * _dot(sums[0], sums[1]) / length
            _add(sums[0], -overlap, sums[1])
            excess[1] -= overlap * excess[0]
    shares = np.zeros(count, whiten.dtype)
    for i in range(count):
        _add(whiten[i], wanted[i], shares)
    return shares


@inner
def _approach(block: KernelBlock, rule: Rule, goal: Array, anchors: int) -> None:
    """Moves the multipliers near `goal`. Only free rows move, and none across zero.

    The anchors give way to keep the sums; all rows, if that is too much for them.
    """
    beta, two = block.beta, rule.sided or rule.budgeted
    near = np.empty(len(beta))
    # The steps' sums: by side of zero, by direction, and of the anchors or of all rows.
    totals = np.zeros((2, 2, 2))
    for i in range(len(beta)):
        near[i] = beta[i]
        if beta[i] != 0 and block.low[i] < beta[i] < block.high[i]:
            low, high = (0.0, block.high[i]) if beta[i] > 0 else (block.low[i], 0.0)
            near[i] = min(max(goal[i], low), high)
        step, side = near[i] - beta[i], int(two and beta[i] < 0)
        totals[side, int(step < 0), 0] += step * (i < anchors)
        totals[side, int(step < 0), 1] += step
    for i in range(len(beta)):
        step, side = near[i] - beta[i], int(two and beta[i] < 0)
        excess = totals[side, 0, 1] + totals[side, 1, 1]
        if step * excess > 0:
            all_rows = abs(totals[side, int(step < 0), 0]) <= abs(excess)
            if all_rows or i < anchors:
                back = excess / totals[side, int(step < 0), int(all_rows)]
                near[i] = beta[i] + step * max(0.0, 1 - back)
        beta[i] = min(max(near[i], block.low[i]), block.high[i])


@jit
def _curvatures(
    parts: _Parts, block: KernelBlock, slope: Array, goal: Array
) -> tuple[float, float]:
    """turn' M turn / s and turn' Q turn, for the turn from `goal`."""
    count, whole = len(parts.factor), 0.0
    coarse = np.zeros(count, parts.factor.dtype)
    for i in range(len(goal)):
        turn = block.beta[i] - goal[i]
        whole += turn * (slope[i] - block.work[RESIDUAL, i])
        _add(parts.factor[i] if i < count else parts.features[i - count], turn, coarse)
    return whole, _dot(coarse, coarse)
