"""Optimises a large sub-problem in groups of nearby rows, side by side.

A group that must keep its own sum converges slowly, because weight cannot move between groups. So
each is solved with its sum set free, at prices on either side of w0, and a small quadratic
programme mixes all those steps into one that keeps the total and cannot lower L. The nu models
keep two sums, and take three prices around (w0, epsilon).
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import default_rng

from dsvm.arrays import Array
from dsvm.solver import cores, precision
from dsvm.solver.decomposition import NEGLIGIBLE
from dsvm.solver.mixing import mix
from dsvm.solver.operator import Group, Operator
from dsvm.solver.subproblem import Order, Outcome, Price, SubProblem

_MOST_STEPS = 8  # for one sub-problem
# Among this many groups, the worst rows are solved together only once a step gains less than this
# share of all so far: that solve is serial, and costs more than a step.
_MANY, _SPENT = 4, 0.05
_GROUP_GAP = 0.03  # a group is solved to this share of the gap: the others' steps undo more
_GROUP_SWEEPS = 2
_FIRST_SPREAD, _LEAST_SPREAD = 0.1, 0.02  # of the prices, as a share of the gap
_AROUND = np.array([[1.0, 0.0], [-1.0, 0.0]]), np.array([[0.0, 1.4], [1.2, -0.7], [-1.2, -0.7]])
_POOR = 0.7  # a step that leaves more of the gap may be followed by a solve of the worst rows
_WORST_ROWS, _WORST_SWEEPS = 4095, 3
# Each group is solved at two prices, so fewer cannot beat one matrix that holds the free rows:
# two groups took noise50k 9.5 s, and one sub-problem 7 s.
_FEWEST = 4
_COUPLED = 0.3  # groups that keep less than this share of their own gains are too many
# Mixing G groups takes about G^3 x 1e-8 s, and a group 3e-5 s for each row.
_MIXING = 1000
_SNAP = 1e-6  # of a step: the programme's weights come this close to 0 and 1, not onto them


class _Mixed(NamedTuple):
    rows: SubProblem
    sums: Array  # constraints x prices: what all groups together did to the sums that must be kept
    independence: float  # what all steps together gain, over what they would if groups were apart


def most_groups(rows: int) -> int:
    return int((_MIXING * rows) ** 0.25)


class ParallelSteps:
    """It learns, for each problem, in how many groups a step still pays."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self._groups: dict[int, int] = {}
        self._layouts: list[Array] = []  # of the present sub-problem, for its next steps

    def suits(self, problem: int, rows: SubProblem, problems: int) -> bool:
        """A local kernel gains even from one group, whose cells need not keep their sums."""
        scope = self.operator.scope
        if rows.rule.spare > 0:  # a budget that is not used up is no sum to keep
            return False
        if scope.traits.local:
            return len(rows) > scope.group_rows
        groups = self._groups.get(problem, scope.groups // problems)
        free = int(rows.free.sum())
        fewest = _FEWEST if free**2 <= 2 * scope.core_rows**2 else 2  # in float32
        return groups >= fewest and free > scope.group_rows

    def run(self, problem: int, order: Order) -> Iterator[tuple[SubProblem, int]]:
        """The rows after each step, and SMO's steps in it, until their gap is the target."""
        rows, random = order.rows, default_rng(order.seed)
        self._layouts, gained = [], 0.0
        now, around = rows.standing(), _AROUND[rows.rule.finds_epsilon]
        centre, spread = _mean_price(rows), _FIRST_SPREAD * now.gap
        for _ in range(_MOST_STEPS):
            seed, gap = int(random.integers(2**31)), now.gap
            members = self._partition(problem, rows, centre, seed)
            target = max(_GROUP_GAP * gap, order.target / 2)
            prices = tuple(Price(*it) for it in (centre + spread * around).tolist())
            confined = _on_one_side(rows, centre[0]) if rows.rule.budgeted else rows
            outcomes = self.operator.optimise(
                [Order(confined[it], target, seed, prices, _GROUP_SWEEPS) for it in members]
            )
            steps = sum(outcome.steps for outcome in outcomes)
            if (mixed := self._combine(rows, members, outcomes, centre, target)) is None:
                continue
            gain = max(0.0, rows.gain(mixed.rows))
            rows, gained = mixed.rows if gain else rows, gained + gain
            if len(members) > 1 and mixed.independence < _COUPLED:
                self._groups[problem] = max(
                    1, len(members) // (2 if self.operator.scope.traits.local else 8)
                )
            now = rows.standing()
            going = self.suits(problem, rows, 1)
            due = len(members) < _MANY or gain <= _SPENT * gained
            if going and due and now.gap > max(order.target, _POOR * gap):
                parts = [it[end.layout] for it, end in zip(members, outcomes, strict=True)]
                rows, more = self._solve_worst(Order(rows, order.target, seed), parts)
                now, steps = rows.standing(), steps + more
            yield rows, steps
            if now.gap <= order.target or not going:
                return
            shift = spread * np.clip(_balance(mixed.sums) @ around, -4, 4)
            centre = centre + shift
            centre[0] = np.clip(centre[0], min(now.bottom, now.top), max(now.bottom, now.top))
            centre[1] = np.clip(centre[1], now.epsilon - now.gap / 2, now.epsilon + now.gap / 2)
            spread = max(np.abs(shift).max(), spread / 2, _LEAST_SPREAD * now.gap)

    def _solve_worst(self, order: Order, parts: list[Array]) -> tuple[SubProblem, int]:
        """Convergence rests on this: the worst rows, wherever they lie, are solved together."""
        rows, now = order.rows, order.rows.standing()
        size, random = min(_WORST_ROWS, self.operator.scope.core_rows), default_rng(order.seed)
        core = np.flatnonzero(cores.anchored(rows, rows.wants(now.w0, now.epsilon), size, random))
        (end,) = self.operator.optimise([replace(order, rows=rows[core], sweeps=_WORST_SWEEPS)])
        beta, residual = rows.beta.copy(), rows.residual.copy()
        beta[core] = end.beta[0]
        moved = beta != rows.beta
        if moved.any():
            step = (beta - rows.beta)[moved]
            effects = self.operator.product(
                [rows.ids[it] for it in parts],
                rows.ids[moved],
                step.astype(self._dtype(step, order.target)),
                NEGLIGIBLE * order.target,
            )
            residual[np.concatenate(parts)] -= np.concatenate(effects)
        return rows.moved(beta, residual), end.steps

    def _dtype(self, step: Array, target: float) -> Any:
        single = precision.noise(step, self.operator.scope.traits) < target
        return np.float32 if single else np.float64

    def _partition(self, problem: int, rows: SubProblem, price: Array, seed: int) -> list[Array]:
        """Nearby rows together, and equal work in each group. The borders move with the seed."""
        count = min(self._groups.get(problem, self.operator.scope.groups), most_groups(len(rows)))
        count = min(count, 4 * len(rows) // self.operator.scope.group_rows)
        if count <= 1:
            return [np.arange(len(rows))]
        if not self._layouts:  # several take no longer than one
            seeds = range(seed, seed + min(count, _MOST_STEPS // 2))
            self._layouts = self.operator.arrange(rows.ids, len(rows) // (3 * count), seeds)
        order = self._layouts.pop()
        work = np.cumsum(0.25 + (rows.free | (rows.wants(*price).max(axis=0) > 0))[order])
        cuts = np.searchsorted(work, work[-1] * np.arange(1, count) / count)
        return [np.sort(members) for members in np.split(order, cuts) if len(members)]

    def _combine(
        self,
        rows: SubProblem,
        members: list[Array],
        outcomes: list[Outcome],
        price: Array,
        target: float,
    ) -> _Mixed | None:
        """The best mix of the groups' steps; None if the operator lost its part of the work."""
        count, prices = len(members), len(outcomes[0].beta)
        curvature, slope = np.zeros((count, prices, count, prices)), np.empty((count, prices))
        sums, groups = np.empty((2, count, prices)), []
        steps, effects = np.empty((2, prices, len(rows)))
        for number, (inside, outcome) in enumerate(zip(members, outcomes, strict=True)):
            beta, residual = rows.beta[inside], rows.residual[inside]
            steps[:, inside] = step = outcome.beta - beta
            effects[:, inside] = effect = residual - outcome.residual
            # |beta|_1 is convex, so charging each step its own rise in it understates the gain.
            sums[:, number] = step.sum(axis=1), (np.abs(outcome.beta) - np.abs(beta)).sum(axis=1)
            slope[number] = step @ residual - price @ sums[:, number]
            curvature[number, :, number] = step @ effect.T
            groups.append(Group(rows.ids[inside[outcome.layout]], step[:, outcome.layout]))
        own = curvature.reshape(slope.size, -1)
        whole = own
        if count > 1:
            dtype = self._dtype(steps[0], target)
            whole = own + self.operator.couple(groups, dtype, NEGLIGIBLE * target)
        sums = sums[: 1 + rows.rule.finds_epsilon]
        weights = mix((whole + whole.T) / 2, slope, sums)
        crossed = self.operator.multiply(weights.ravel()) if count > 1 else [np.zeros(len(rows))]
        if crossed is None:
            return None
        shares, residual = np.empty((prices, len(rows))), rows.residual.copy()
        for inside, outcome, weight, cross in zip(members, outcomes, weights, crossed, strict=True):
            shares[:, inside] = weight[:, None]
            residual[inside[outcome.layout]] -= cross
        settled = _settled(rows, rows.beta + (steps * shares).sum(axis=0), steps)
        after = (
            rows
            if settled is None
            else rows.moved(settled, residual - (effects * shares).sum(axis=0))
        )
        even = np.full(slope.shape, 1 / prices)
        alone = _gain(own, slope, even)
        return _Mixed(
            after, sums.sum(axis=1), _gain(whole, slope, even) / alone if alone > 0 else 1
        )


def _gain(curvature: Array, slope: Array, weights: Array) -> float:
    a = weights.ravel()
    return float(slope.ravel() @ a - a @ curvature @ a / 2)


def _balance(sums: Array) -> Array:
    """The weights of the prices, with a total of 1, at which the sums interpolate to zero."""
    scaled = sums / max(np.abs(sums).max(), 1e-300)
    system = np.vstack([scaled, np.ones(sums.shape[1])])
    return np.linalg.lstsq(system, np.eye(len(system))[-1])[0]


def _mean_price(rows: SubProblem) -> Array:
    """w0 and epsilon, by the free rows where there are enough."""
    free, now = rows[rows.free], rows.standing()
    plus, minus = free.residual[free.beta > 0], free.residual[free.beta < 0]
    if rows.rule.finds_epsilon and min(len(plus), len(minus)) >= 10:
        return np.array([plus.mean() + minus.mean(), plus.mean() - minus.mean()]) / 2
    if rows.rule.finds_epsilon or len(free) < 10:
        return np.array([now.w0, now.epsilon])
    return np.array([np.mean(free.residual - now.epsilon * np.sign(free.beta)), now.epsilon])


def _on_one_side(rows: SubProblem, w0: float) -> SubProblem:
    """No row may cross zero, so that |beta|_1 is linear in the steps."""
    positive = np.where(rows.beta == 0, rows.residual > w0, rows.beta > 0)
    return replace(rows, low=np.where(positive, 0, rows.low), high=np.where(positive, rows.high, 0))


def _settled(rows: SubProblem, beta: Array, steps: Array) -> Array | None:
    """Multipliers that all but reach zero or a bound are put onto it, and the sums kept exactly.

    None if that takes more than rounding.
    """
    near = _SNAP * np.abs(steps).max(axis=0)
    for level in (rows.low, rows.high, 0.0):
        beta = np.where(np.abs(beta - level) <= near, level, beta)
    side = np.sign(beta + rows.beta)
    for within in (side > 0, side < 0) if rows.rule.finds_epsilon else (True,):
        excess = ((beta - rows.beta) * within).sum()
        if excess > 0:
            room = beta - np.where(beta > 0, 0, rows.low)
        else:
            room = np.where(beta < 0, 0, rows.high) - beta
        room = np.minimum(room, np.abs(beta)) * ((beta > rows.low) & (beta < rows.high) & within)
        if not excess:
            continue
        if room.sum() <= abs(excess) or abs(excess) > near.sum():
            return None
        room = room * (np.cumsum(room) - room <= 1e3 * abs(excess))  # so that few rows change
        beta = beta - excess * room / room.sum()
    return beta
