"""Optimises a working set that is too large for one worker, by dealing it in groups.

A group that must keep its own sum converges slowly, because weight cannot move between groups. So
each is solved twice with its sum set free, at the prices w0 + d and w0 - d, and a small quadratic
programme mixes all those steps into one that keeps the total and cannot lower the objective.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.kernels.cells import cell_order
from dsvm.runtime.crew import Crew
from dsvm.runtime.descent import NEGLIGIBLE, Order, Outcome
from dsvm.runtime.plan import Plan
from dsvm.runtime.requests import Cross, Crossing, Optimise
from dsvm.solver.mixing import mix
from dsvm.solver.optimality import raise_violations
from dsvm.solver.working_set import WorkingSet

_DEALS = 8  # at most, between two scans
_GROUP_GAP = 0.03  # a group is solved to this share of the gap: the others' steps undo more
_GROUP_SWEEPS = 2
_FIRST_SPREAD, _LEAST_SPREAD = 0.1, 0.02  # d, as a share of the gap
_POOR = 0.7  # a deal that leaves more of the gap is followed by a solve of the worst rows
_SNAP = 1e-6  # of a step: the programme's weights come this close to 0 and 1, not onto them


def optimise(crew: Crew, orders: list[Order]) -> list[Outcome]:
    """Each order on one worker, side by side."""
    return crew.share(Optimise, orders, [len(order.rows) for order in orders])


def deal(crew: Crew, plan: Plan, order: Order) -> Iterator[Outcome]:
    """The working set after each deal, until its gap is the order's target."""
    rows, random = order.rows, np.random.default_rng(order.seed)
    now = rows.standing()
    w0, spread = _mean_price(rows), _FIRST_SPREAD * now.gap
    for _ in range(_DEALS):
        seed, gap = int(random.integers(2**31)), now.gap
        members = _groups(crew, plan, rows, w0, seed)
        target = max(_GROUP_GAP * gap, order.target * 0.5)
        prices = w0 + spread, w0 - spread
        outcomes = optimise(
            crew, [Order(rows[it], target, seed, prices, _GROUP_SWEEPS) for it in members]
        )
        steps = sum(outcome.steps for outcome in outcomes)
        mixed, sums = _combine(crew, plan, rows, members, outcomes, target)
        improved = rows.gain(mixed) > 0
        rows = mixed if improved else rows
        # A higher price buys less: move w0 to where the two totals interpolate to zero.
        shift = spread * sums.sum() / max(sums[1] - sums[0], 1e-300)
        shift = float(np.clip(shift, -4 * spread, 4 * spread))
        now = rows.standing()
        if now.gap > max(order.target, _POOR * gap):
            # Convergence rests on this: the worst rows, wherever they lie, are solved together.
            sweeps = plan.core_rows / len(rows)
            (outcome,) = optimise(crew, [Order(rows, order.target, seed, sweeps=sweeps)])
            rows, steps = outcome.ends[0], steps + outcome.steps
            now = rows.standing()
        w0 = float(np.clip(w0 + shift, min(now.bottom, now.top), max(now.bottom, now.top)))
        spread = max(abs(shift), spread / 2, _LEAST_SPREAD * now.gap)
        yield Outcome((rows,), steps)
        if now.gap <= order.target:
            return


def _mean_price(rows: WorkingSet) -> float:
    free = rows[rows.free]
    if len(free) < 10:
        return rows.standing().w0
    return float(np.mean(free.residual - rows.rule.epsilon * np.sign(free.beta)))


def _groups(crew: Crew, plan: Plan, rows: WorkingSet, w0: float, seed: int) -> list[Array]:
    """Nearby rows together, and equal work in each. The borders move with the seed."""
    count = max(1, min(plan.groups, 4 * len(rows) // plan.deal_rows))
    if count == 1:
        return [np.arange(len(rows))]
    order = cell_order(crew.pool.get(rows.ids), len(rows) // (3 * count), seed)
    wants = np.full((2, len(rows)), -np.inf)
    raise_violations(rows.beta, rows.low, rows.high, rows.residual, w0, rows.rule.epsilon, wants)
    work = np.cumsum(0.25 + (rows.free | (wants.max(axis=0) > 0))[order])
    cuts = np.searchsorted(work, work[-1] * np.arange(1, count) / count)
    return [np.sort(members) for members in np.split(order, cuts) if len(members)]


def _combine(
    crew: Crew,
    plan: Plan,
    rows: WorkingSet,
    members: list[Array],
    outcomes: list[Outcome],
    target: float,
) -> tuple[WorkingSet, Array]:
    """The best mix of the groups' steps, and the total change of the sum at each price."""
    ends = np.empty((2, len(rows)))  # the multipliers at each price
    group = np.empty(len(rows), np.int64)
    effects = np.zeros((2 * len(members), len(rows)))  # K times each step
    for number, (inside, outcome) in enumerate(zip(members, outcomes, strict=True)):
        group[inside] = number
        for price, end in enumerate(outcome.ends):
            ends[price, inside] = end.beta
            effects[2 * number + price, inside] = rows.residual[inside] - end.residual
    steps = ends - rows.beta
    members = [it[outcome.layout] for it, outcome in zip(members, outcomes, strict=True)]
    changed = np.concatenate(members)
    changed = changed[steps[:, changed].any(axis=0)]
    columns = (2 * group[changed, None] + [0, 1]).ravel()
    table = sparse.csr_array(
        (steps[:, changed].T.ravel(), columns, 2 * np.arange(len(changed) + 1)),
        shape=(len(changed), len(effects)),
    )
    if len(members) > 1:
        rounding = plan.profile.traits.rounding * np.sqrt(np.square(steps[0]).sum())
        dtype = np.float32 if rounding < target else np.float64
        crossings = []
        for number, inside in enumerate(members):
            others = group[changed] != number
            right = rows.ids[changed[others]]
            crossings.append(
                Crossing(rows.ids[inside], right, table[others], dtype, NEGLIGIBLE * target)
            )
        crossed = crew.share(Cross, crossings, [len(inside) for inside in members])
        for inside, values in zip(members, crossed, strict=True):
            effects[:, inside] += values

    def totals(values: Array) -> Array:
        return np.stack([np.bincount(group, it, len(members)) for it in values], axis=1).ravel()

    # |beta|_1 is convex, so charging each step its own rise in it only understates the gain.
    spent = rows.rule.epsilon * (np.abs(ends) - np.abs(rows.beta))
    slope = totals(steps * (rows.residual - rows.standing().w0) - spent)
    curvature = table.T @ effects[:, changed].T
    sums = totals(steps)
    weights = mix((curvature + curvature.T) / 2, slope, sums)
    beta = rows.beta + (steps * weights.reshape(-1, 2)[group].T).sum(axis=0)
    residual = rows.residual - np.einsum("k,ki->i", weights, effects)
    return rows.moved(_settle(rows, beta, steps), residual), sums.reshape(-1, 2).sum(axis=0)


def _settle(rows: WorkingSet, beta: Array, steps: Array) -> Array:
    """Put multipliers that all but reach zero or a bound onto it, and keep the sum exactly."""
    near = _SNAP * np.abs(steps).max(axis=0)
    for level in (rows.low, rows.high, 0.0):
        beta = np.where(np.abs(beta - level) <= near, level, beta)
    excess = (beta - rows.beta).sum()
    if excess > 0:
        room = beta - np.where(beta > 0, 0, rows.low)
    else:
        room = np.where(beta < 0, 0, rows.high) - beta
    room = np.minimum(room, np.abs(beta)) * ((beta > rows.low) & (beta < rows.high))
    if room.sum() <= abs(excess):
        return rows.beta if excess else beta
    room = room * (np.cumsum(room) - room <= 1e3 * abs(excess))  # so that few rows change
    return beta - excess * room / room.sum()
