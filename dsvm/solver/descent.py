"""Coordinate descent on a sub-problem of the linear kernel. It needs no kernel matrix.

Rows are visited in random order, and each takes the best step for its own multiplier. What the
steps so far add to w is kept as u = sum(step x), so a visit costs one dot product.

The sum s of the steps must end at zero. An augmented Lagrangian keeps it near that: a row's slope
is r - u.x - w0 - rho s, and after each sweep w0 rises by rho s. What is left of s is taken back at
the end. With s = 0 the rows may be shifted at will, so x stands for x - mean(x) throughout. That
takes away the one strong direction of counts and embeddings, and sparse rows stay sparse.

A few dominant columns, such as a raw length beside scaled text, would make every step tiny. They
are kept apart in the same way: see `Apart`.

Each sweep begins by repeating a share of the last one's steps, as in Nesterov's method. That saves
a third of the sweeps on text, and far more where the free rows outnumber the rank of the data.
"""

from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.products import as_column, linear_values
from dsvm.kernels.rows import Flat, Rows, add_row, dot, span
from dsvm.kernels.simd import lanes, prefetch
from dsvm.kernels.threads import Threads
from dsvm.solver.dominant import Apart, lag
from dsvm.solver.kkt import is_free, offsets
from dsvm.solver.subproblem import SubProblem, SubSolution, Subtask

COLUMN_BYTES = 40  # for each column, in each thread: u, its copies, and the mean
_RHO = 0.03  # times the median squared length of a row; from 0.01 to 0.1 it matters little
# Sweeps without momentum, and what full momentum takes off each step. A random order is noisy, and
# momentum adds the noise up: whole steps only just converge, and 1.4 times those diverge.
_PLAIN_SWEEPS, _SHORTER = 3, 0.4
_LEAST_MOMENTUM = 0.3  # it falls by a tenth whenever L has not risen; then only rounding is left
_MARGIN = 0.3  # of the gap: a row that is further from violating is shrunk
# Shrunk rows are looked at again when the gap has fallen to this share, or after so much work as
# this many sweeps over all rows.
_RECALL_GAP, _RECALL_SWEEPS = 0.1, 20
_MOST_WORK = 4e9  # values visited before the coordinator hears of it: about 15 s
_CALL_WORK = 2e8  # between two looks at whether to stop
_VISIT_WORK = 16  # beside a row's values
_VISITS_A_STEP = 200  # that take as long as one step of SMO

# The columns of `Descent.table`. ALONG is mean(x).x, and BEFORE the multiplier a sweep ago.
ROW, BETA, LOW, HIGH, RESIDUAL, ALONG, CURVATURE, PLACE, BEFORE, COLUMNS = range(10)
# Of `Descent.tally`. MEAN_U is mean(x).u, and RUN counts the sweeps since the momentum last failed.
SUM, W0, MEAN_U, GAP, WORK, VISITS, RUN, TALLIES = range(8)


class Descent(NamedTuple):
    table: Array  # rows x COLUMNS; the active rows come first
    u: Array  # of the rows as they are stored
    u_before: Array
    tally: Array
    mean_square: float  # |mean(x)|^2
    rho: float
    epsilon: float
    apart: Apart
    momentum: float = 1.0  # the most


@jit
def _measure(block: Flat, table: Array, mean: Array) -> None:
    for i in range(len(table)):
        row = np.int64(table[i, ROW])
        start, stop = span(block, row)
        square = 0.0
        for at in range(np.uint64(start), np.uint64(stop)):
            square += np.float64(block.values[at]) ** 2
        table[i, ALONG], table[i, CURVATURE] = dot(block, row, mean), square


@inner
def _fetch(block: Flat, row: int) -> None:
    start, stop = span(block, row)
    for at in range(start, min(stop, start + 512), lanes(block.values)):
        prefetch(block.values, at)
        if len(block.starts):
            prefetch(block.columns, at)


@inner
def _swap(table: Array, i: int, j: int) -> None:
    for k in range(COLUMNS):
        table[i, k], table[j, k] = table[j, k], table[i, k]


@inner
def _extrapolate(block: Flat, state: Descent, active: int, share: float) -> None:
    """Repeat a share of the last sweep's steps, as far as zero and the bounds allow."""
    table, u, before = state.table, state.u, state.u_before
    for k in range(len(u)):
        u[k], before[k] = u[k] + share * (u[k] - before[k]), u[k]
    for i in range(active):
        beta = table[i, BETA]
        aim = beta + share * (beta - table[i, BEFORE])
        new = min(max(aim, table[i, LOW] * (beta < 0)), table[i, HIGH] * (beta > 0))
        if new != aim:
            add_row(block, np.int64(table[i, ROW]), new - aim, u)
        table[i, BETA], table[i, BEFORE] = new, beta
        state.tally[SUM] += new - beta
        state.tally[MEAN_U] += (new - beta) * table[i, ALONG]


@jit
def _sweeps(block: Flat, state: Descent, active: int, tol: float, seed: int) -> int:
    """Until a sweep sees a gap of `tol`, or for a while. Returns how many rows are still active."""
    table, u, tally, epsilon = state.table, state.u, state.tally, state.epsilon
    apart, values, shares = state.apart, state.apart.values, state.apart.shares
    random, until = np.uint64(seed), tally[WORK] + _CALL_WORK
    while active and tally[WORK] < until:
        run = max(0.0, tally[RUN] - _PLAIN_SWEEPS)
        momentum = state.momentum * run / (run + 3)
        _extrapolate(block, state, active, momentum)
        onward = 0.0
        for i in range(active - 1, 0, -1):
            random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            _swap(table, i, np.int64((random >> np.uint64(32)) * np.uint64(i + 1) >> np.uint64(32)))
        top, bottom, far, kept = -np.inf, np.inf, _MARGIN * tally[GAP], 0
        s, w0, mean_u, work = tally[SUM], tally[W0], tally[MEAN_U], 0
        for i in range(active):
            _fetch(block, np.int64(table[min(i + 2, active - 1), ROW]))
            row, beta, along = np.int64(table[i, ROW]), table[i, BETA], table[i, ALONG]
            moved = dot(block, row, u) - mean_u + s * (state.mean_square - along)
            slope = table[i, RESIDUAL] - moved - w0 - state.rho * s
            for j in range(len(shares)):
                slope += (
                    (1 - shares[j]) * lag(apart, j, u, s) * values[np.int64(table[i, PLACE]), j]
                )
            rise, fall = offsets(beta, table[i, LOW], table[i, HIGH], epsilon)
            up, down = slope + rise, slope + fall
            top, bottom = max(top, up), min(bottom, down)
            start, stop = span(block, row)
            work += stop - start + _VISIT_WORK
            if up > 0 or down < 0:
                reach = (1 - _SHORTER * momentum) / table[i, CURVATURE]
                aim = beta + reach * slope
                aim = max(aim - reach * epsilon, 0.0) + min(aim + reach * epsilon, 0.0)
                table[i, BETA] = min(max(aim, table[i, LOW]), table[i, HIGH])
                step = table[i, BETA] - beta
                add_row(block, row, step, u)
                s, mean_u = s + step, mean_u + step * along
                onward += step * table[i, CURVATURE] * (table[i, BETA] - table[i, BEFORE])
            if up > -far or down < far or table[i, BETA] != table[i, BEFORE]:
                if kept != i:
                    _swap(table, kept, i)
                kept += 1
        tally[SUM], tally[W0], tally[MEAN_U] = s, w0 + state.rho * s, mean_u
        for j in range(len(shares)):
            apart.settled[j] += shares[j] * lag(apart, j, u, s)
        tally[RUN] = tally[RUN] + 1 if onward > 0 else 0
        tally[GAP] = max(top, 0.0) - min(bottom, 0.0)
        tally[WORK], tally[VISITS], active = tally[WORK] + work, tally[VISITS] + active, kept
        if tally[GAP] <= tol:
            break
    return active


def optimise(order: Subtask, rows: Rows, threads: Threads) -> SubSolution:
    start = best = order.rows
    state, sweep = _begin(start, rows), len(rows) * (rows.mean_length + _VISIT_WORK)
    tally, active, tol = state.tally, len(rows), 0.9 * order.target
    gap, gain = start.standing().gap, 0.0
    while gap > order.target and tally[WORK] < _MOST_WORK and state.momentum > _LEAST_MOMENTUM:
        aim, until = max(tol, _RECALL_GAP * gap), tally[WORK] + _RECALL_SWEEPS * sweep
        while active and tally[GAP] > aim and tally[WORK] < min(until, _MOST_WORK):
            threads.check()
            active = _sweeps(rows.flat, state, active, aim, order.seed + int(tally[VISITS]))
        now, before = _feasible(start, rows, state, threads), gap
        gap, rise = now.standing().gap, start.gain(now)
        if rise > gain:
            best, gain = now, rise
        else:
            state = state._replace(momentum=0.9 * state.momentum)
        if tally[GAP] <= tol and gap > 0.7 * before:
            tol *= 0.7
        active, tally[GAP], tally[WORK] = _recall(now, state, gap), gap, tally[WORK] + sweep
    return SubSolution(best.beta, best.residual, 10 + int(tally[VISITS]) // _VISITS_A_STEP)


def _begin(start: SubProblem, rows: Rows) -> Descent:
    table, some = np.zeros((len(rows), COLUMNS)), rows.sample(2000)
    table[:, ROW], table[:, PLACE] = rows.index, np.arange(len(rows))
    table[:, BETA], table[:, BEFORE], table[:, RESIDUAL] = start.beta, start.beta, start.residual
    table[:, LOW], table[:, HIGH] = start.low, start.high
    mean = some.combine(as_column(np.full(len(some), 1 / len(some))))[0]
    _measure(rows.flat, table, mean)
    square, stored = float(mean @ mean), table[:, CURVATURE].copy()
    apart = Apart.of(rows, mean)
    lengths = stored - 2 * table[:, ALONG] + square - np.square(apart.values).sum(axis=1)
    lengths = np.maximum(lengths, 1e-12 * stored)
    rho = _RHO * float(np.median(lengths)) or 1.0
    apart.shares[:] = rho / np.maximum(rho, np.square(apart.values).mean(axis=0))
    table[:, CURVATURE] = lengths + rho + np.square(apart.values) @ apart.shares
    u, before, tally = np.zeros(rows.width), np.zeros(rows.width), np.zeros(TALLIES)
    tally[W0], tally[GAP] = start.standing().w0, np.inf
    return Descent(table, u, before, tally, square, rho, start.rule.epsilon, apart)


def _feasible(start: SubProblem, rows: Rows, state: Descent, threads: Threads) -> SubProblem:
    """The multipliers with the steps' sum taken back, and their residuals. The state stays."""
    beta = np.empty(len(rows))
    beta[state.table[:, PLACE].astype(np.int64)] = state.table[:, BETA]
    swept, beta = beta, state.apart.caught_up(start, beta)
    steps = beta - start.beta
    excess = steps.sum()
    # Free rows share it, as far as they stay free. Else rows go back the way that they came.
    floor, ceiling = np.where(beta > 0, 0, start.low), np.where(beta < 0, 0, start.high)
    room = (beta - floor if excess > 0 else ceiling - beta) * is_free(beta, start.low, start.high)
    room = np.minimum(room, np.median(room[room > 0]) if room.any() else 0)
    if room.sum() < 2 * abs(excess):
        room = np.where(steps * excess > 0, np.abs(steps), 0)
    back = -excess * room / (room.sum() or 1)
    beta = np.clip(beta + back, start.low, start.high)
    some = np.flatnonzero(beta != swept)
    u = state.u + rows[some].combine(as_column((beta - swept)[some]))[0]
    return start.moved(beta, start.residual - linear_values(u[None], rows, threads)[0])


def _recall(now: SubProblem, state: Descent, gap: float) -> int:
    """Put the rows that are near violating first, and return their count."""
    standing = now.standing()
    near = now.wants(standing.w0, standing.epsilon).max(axis=0) > -_MARGIN * gap
    near = near[state.table[:, PLACE].astype(np.int64)]
    near |= state.table[:, BETA] != state.table[:, BEFORE]
    state.table[:] = state.table[np.argsort(~near, kind="stable")]
    return int(near.sum())
