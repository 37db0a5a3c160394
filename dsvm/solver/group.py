"""One group of a parallel step: its stiffened matrix, and its step.

A group has its own rows and all anchors A. With Q = K(., A) K(A, A)^-1 K(A, .), its matrix is

    M = s (K - Q) + G Q

for G groups and a stiffness s. All groups can push in Q's few strong directions, so each pays for
those G times. What is left of K couples them only weakly, and s covers that. Where the anchors
explain next to nothing of other rows, Q is taken as zero outside their own block.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from dsvm.arrays import Array
from dsvm.kernels.products import padded
from dsvm.solver.smo import Core, most_steps, take_steps, work_for
from dsvm.solver.subproblem import SubProblem

_BAND = 128  # lines of a matrix that are worked on at a time
_JITTER = 1e-5  # of the anchors' mean K_ii, on their diagonal: twins make K(A, A) singular
_APART = 0.1  # of K_ii: with less explained, Q saves no step, and doubles the cost of a draw
_TINY = 1e-12  # of the largest value


class GroupOrder(NamedTuple):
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
    def of(gram: Array, dtype: Any) -> "Anchors | None":
        """From K(A, A) in float64. None if that is not positive definite."""
        jitter = _JITTER * np.diagonal(gram).mean()
        factor, failed = lapack.dpotrf(gram + jitter * np.eye(len(gram)), lower=True)
        if failed or not np.isfinite(jitter):
            return None
        whiten, _ = lapack.dtrtri(factor, lower=True)
        unexplained = 1 / np.square(whiten).sum(axis=0)
        apart = unexplained.sum() > (1 - _APART) * np.trace(gram)
        factor, whiten = _flushed(factor.astype(dtype)), _flushed(whiten.astype(dtype))
        return Anchors(jitter, factor, whiten, apart)


def values_needed(anchors: int, own: int) -> int:
    """Of `GroupMatrix`'s space."""
    return (anchors + own + 1) * padded(anchors + own) + padded(anchors * own)


class GroupMatrix:
    """Holds M / s = K + (G / s - 1) Q. In the anchors' lines, Q is K.

    A later order's stiffness scales all of M: to change s alone would cost as much as a step.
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
        self.gram[0] = 0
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

    def solve(self, order: GroupOrder) -> GroupStep:
        """The feasible step d that maximises r.d - (d - p)' M (d - p) / 2, for the momentum p."""
        rows, dtype, count, s = order.rows, self.gram.dtype, self.count, order.stiffness
        slope = (rows.residual - rows.standing().w0) / s
        work, found = work_for(self.gram, slope)
        beta, ahead = rows.beta.copy(), np.zeros(len(rows))
        if order.pull.any():  # SMO starts from the momentum, as far as that is feasible
            ahead = np.concatenate([self._anchors_part(order), order.ahead])
            beta = _feasible(rows, rows.beta + ahead, count)
            missed = (rows.beta + ahead - beta).astype(dtype)
            held = count + np.flatnonzero(missed[count:])
            found += missed[:count] @ self.matrix[:count]
            for at in range(0, len(held), _BAND):
                found += missed[held[at : at + _BAND]] @ self.matrix[held[at : at + _BAND]]
        core = Core(self.gram, np.arange(1, len(rows) + 1), work, beta, rows.low, rows.high)
        rule = rows.moved(beta, slope).rule._replace(epsilon=rows.rule.epsilon / s)
        steps = take_steps(core, rule, order.tol / s, most_steps(len(rows)))
        turn = (beta - rows.beta - ahead).astype(dtype)
        coarse = turn[:count] @ self.anchors.factor + turn[count:] @ self.features
        strong = self.groups * s / self.stiffness * float(coarse @ coarse)
        return GroupStep(beta, steps, float(turn @ (slope - found)) - strong / s, strong)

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

    def _anchors_part(self, order: GroupOrder) -> Array:
        """The group's share of the momentum at the anchors.

        With it, the group has 1/G of the momentum's effect on the anchors, as nearly as it can
        while it keeps its sums. The shares of all groups add up to the anchors' own momentum.
        """
        count, dtype, whiten = self.count, self.gram.dtype, self.anchors.whiten
        wanted = whiten @ order.pull.astype(dtype) - order.ahead.astype(dtype) @ self.features
        sides = _sides(order.rows, order.ahead)
        sums = np.array([whiten @ side[:count].astype(dtype) for side in sides])
        excess = sums @ wanted + sides[:, count:] @ order.ahead
        wanted -= np.linalg.lstsq(sums, excess)[0]
        return wanted @ whiten


def _flushed(values: Array) -> Array:
    """With tiny values set to zero, in place.

    Their products would be subnormal, and on a Xeon those made a local kernel's fit twice as slow.
    """
    floor = _TINY * max(values.max(), -values.min())
    for at in range(0, len(values), _BAND):
        band = values[at : at + _BAND]
        band *= np.abs(band) >= floor
    return values


def _sides(rows: SubProblem, ahead: Array) -> Array:
    """Sums x rows: which rows are in each sum that a step keeps."""
    if not rows.rule.finds_epsilon or rows.rule.spare > 0:
        return np.ones((1, len(rows)), bool)
    before = rows.beta.copy()
    before[len(rows) - len(ahead) :] -= ahead
    plus = (rows.low == 0) | ((rows.high > 0) & (np.where(rows.beta, rows.beta, before) > 0))
    return np.array([plus, ~plus])


def _feasible(rows: SubProblem, wanted: Array, anchors: int) -> Array:
    """Multipliers near `wanted`. Only free rows move, and none across zero.

    The anchors give way to keep the sums; all rows, if that is too much for them.
    """
    low, high = np.where(rows.beta > 0, 0, rows.low), np.where(rows.beta < 0, 0, rows.high)
    beta = np.where(rows.free, wanted.clip(low, high), rows.beta)
    for side in (rows.beta > 0, rows.beta < 0) if rows.rule.finds_epsilon else (True,):
        step = (beta - rows.beta) * side
        if excess := step.sum():
            step[step * excess < 0] = 0
            if abs(step[:anchors].sum()) > abs(excess):
                step[anchors:] = 0
            beta -= step * (excess / step.sum())
    return beta.clip(low, high)
