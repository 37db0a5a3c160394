"""The time that a fit has left, from the work that remains and the pace of the work so far.

The gap is flat until late, so its trend says nothing. But a round is built to cut the gap to a
fifth or less, which gives the number of rounds, and the certificate's kernel values can be counted.
The constants are set by the histories in tests/samples/histories.json that are marked "seen".
"""

import math
from collections.abc import Sequence
from statistics import median

from dsvm.runtime.standing import LEAST_LEFT, still_left
from dsvm.solver.records import Round

_FALL = 6.0  # of the gap in one round
_RECENT = 3  # rounds, whose median cost is carried on
_AFTER_FIRST = 0.5  # of the first round's cost is work that recurs
# Two figures each: where all multipliers are at the bound, and where all are free. Rows at the
# bound settle and leave, so rounds get cheaper; free rows stay in every sub-problem.
_DECAY = 0.6, 0.95  # a round's cost, over that of the one before
# A value in float64 costs twice one in float32. With free rows, much of a round's time was SMO.
_PRICE = 2.0, 0.6  # the certificate's time for a kernel value, over the best round's
_AFTERWARDS = 0.5  # rounds: about every other certificate finds the gap a little over tol
_LEAST_SHARE = 0.05  # of the certificate, before its own pace is trusted
_PASS_FALL = 25.0  # of the gap in one pass of `solver.primal`
PASSES = 6  # of such a fit, as a first guess


def estimate(
    history: Sequence[Round],
    rows: int,
    tol: float,
    waited: float = 0.0,
    scanned: float = 0.0,
    scanning: float = 0.0,
) -> float | None:
    """Seconds; None before the first round's end.

    The present round has run for `waited` seconds, and in the last `scanning` of them has done the
    share `scanned` of a pass in float64.
    """
    if not history or not math.isfinite(history[-1].gap):
        return None
    last, waiting, costs = history[-1], history[-1].gaps.count(None), _present_batch(history)
    exact = any(it.certified or not it.swapped for it, _ in costs)  # rounds are in float64 by now
    if exact and last.gap <= tol and not waiting:
        return 0.0
    rounds = _rounds(costs, tol, exact)
    certificate = 0.0 if exact else _certificate(costs, rows)
    if scanned >= _LEAST_SHARE and not exact:
        left = max(rounds - (waited - scanning), 0.0) + scanning * (1 - scanned) / scanned
    elif last.gap > tol:  # a late round does not shorten the certificate
        left = max(rounds - waited, 0.0) + certificate
    else:
        left = rounds + max(certificate - waited, 0.0)
    whole = last.seconds + (waited + left if left else 0.0)  # else the next batch is under way
    later = whole * waiting / (len(last.gaps) - waiting) - (0.0 if left else waited)
    return max(left + max(later, 0.0), LEAST_LEFT * waited * (scanned < _LEAST_SHARE or exact))


def of_passes(history: Sequence[Round], tol: float, waited: float, done: float) -> float | None:
    """`estimate`, where each round is a pass over the rows, and a batch's first round is two.

    `done` passes have taken the `waited` seconds since the last round.
    """
    if not history:
        return waited * (PASSES / done - 1) if done >= _LEAST_SHARE else None
    last, waiting = history[-1], history[-1].gaps.count(None)
    if not math.isfinite(last.gap):
        return None
    costs = _present_batch(history)
    each = costs[-1][1] / (1 + (len(costs) == 1))
    count = max(1.0, math.log(last.gap / tol, _PASS_FALL) + 0.5) if last.gap > tol else 0.0
    left = each * max(count, not (last.certified or waiting))
    later = (last.seconds + left) * waiting / (len(last.gaps) - waiting)
    return still_left(left + later, waited) if left + later else 0.0


def _present_batch(history: Sequence[Round]) -> list[tuple[Round, float]]:
    """The rounds of the problems that are being solved, and the seconds that each took."""
    waiting, starts = history[-1].gaps.count(None), [0.0, *(it.seconds for it in history)]
    return [
        (it, it.seconds - start)
        for it, start in zip(history, starts, strict=False)
        if it.gaps and it.gaps.count(None) == waiting
    ]


def _rounds(costs: Sequence[tuple[Round, float]], tol: float, exact: bool) -> float:
    """Seconds of the rounds that remain: a geometric series."""
    last = costs[-1][0]
    count = math.log(last.gap / tol, _FALL) + 0.5 if last.gap > tol else 0.0
    count = max(count, float(last.gap > tol)) + (0.0 if exact else _AFTERWARDS)
    # The first round pays for the start, and the certificate's swaps no rows.
    recent = [seconds for it, seconds in costs[1:] if it.swapped][-_RECENT:]
    cost = median(recent) if recent else costs[0][1] * _AFTER_FIRST
    # After a certificate, the free rows' products are in float64 and come from no cache.
    proof = next((seconds for it, seconds in costs if not it.swapped), 0.0)
    cost += proof * min(1.0, last.free / max(1, last.support))
    decay = _between(_DECAY, last)
    return float(cost * decay * (1 - decay**count) / (1 - decay))


def _certificate(costs: Sequence[tuple[Round, float]], rows: int) -> float:
    """Seconds for rows x support vectors, less the share that the first round could skip."""
    first, last = costs[0][0], costs[-1][0]
    needed = min(1.0, first.entries / max(1, rows * first.support))
    price = min((seconds / it.entries for it, seconds in costs if it.entries), default=0.0)
    if len(costs) > 1 and not any(it.entries for it, _ in costs[1:]):
        price *= _AFTER_FIRST  # the only round with kernel values also built their cache
    return rows * last.support * needed * price * _between(_PRICE, last)


def _between(ends: tuple[float, float], record: Round) -> float:
    free = record.free / max(1, record.free + record.bound)
    return ends[0] + free * (ends[1] - ends[0])
