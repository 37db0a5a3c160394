"""The loop: a pass measures each problem's trial, and a sample of its rows gives the next one.

The smoothed objective is convex in the plane and the ramp's width together. A trial that raises it
is a miss, and doubles the sample. A slight miss is usually one rare category gone too far, which
the next step mends, so the steps go on from there. If they do not, the trial goes back.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from dsvm.arrays import Array
from dsvm.solver import certificate
from dsvm.solver.primal import proof, ramps
from dsvm.solver.primal.iterate import UNKNOWN_WIDTH, Iterate
from dsvm.solver.primal.matrices import SLAB_ROWS
from dsvm.solver.primal.newton import Errand
from dsvm.solver.primal.ramps import Ramp, RampSums
from dsvm.solver.primal.sampling import PrioritySample
from dsvm.solver.primal.spread import Spread
from dsvm.solver.primal.tally import PassTally, Question
from dsvm.solver.problem import Batch
from dsvm.solver.progress import Progress

MOST_COLUMNS = 400  # a step costs columns^2 for each row on the ramp
MOST_GROWTH = 16  # of the sample, if the plan has the room
STEP_ROW_BYTES = 150
_MISSES, _SLIGHT = 2, 0.01  # in a row are borne, if they raise the objective by less than this
_DAMPING, _RELIEF, _DISTRUST = 1.0, 2, 4  # at first; and its fall and its rise in a pass
_PATIENCE = 20  # passes that neither lower the objective nor the gap
_SLOW = 0.1  # of such a pass is one that lowers the objective alone
_EQUAL = 1e-13  # objectives that are this near each other
_FAR = 100  # times the narrowest ramp: the width around a start that is not known to be near


def tally_bytes(width: int) -> int:
    """Of one problem in one tally, which has a matrix of columns x columns."""
    return 8 * (width + 2) ** 2


def step_bytes(rows: int, width: int) -> int:
    """Of a thread that takes a step, beside `STEP_ROW_BYTES` for each row of the sample."""
    return 8 * (width + 2) * (7 * (width + 2) + 2 * min(rows, SLAB_ROWS))


class Reader(Protocol):
    """All that the passes ask of the rows."""

    @property
    def batch(self) -> Batch: ...

    def sample_rows(self, growth: int) -> int:
        """For one problem: so many times the usual number, or as many as there is room for."""

    def tally(self, question: Question, floor: float) -> PassTally:
        """Of all rows, with a sample in one part. `floor` is the least that it may have."""

    def next_trials(
        self, errands: Sequence[Errand], sample: PrioritySample, spread: Spread
    ) -> list[Iterate]:
        """`newton.next_trial` for each, side by side."""


def first(width: int, tol: float, plane: Array | None = None, near: bool = False) -> Progress:
    if plane is None:
        return Progress(iterate=Iterate.first(np.zeros(width + 1), UNKNOWN_WIDTH, _DAMPING))
    ramp_width = proof.WIDTH * tol * (1 if near else _FAR)
    return Progress(iterate=Iterate.first(plane, ramp_width, _DAMPING), w0=float(plane[-1]))


def iterate_of(progress: Progress) -> Iterate:
    assert progress.iterate is not None
    return progress.iterate


def is_open(progress: Progress, tol: float) -> bool:
    iterate = iterate_of(progress)
    return not (certificate.is_proven(progress, tol) or iterate.rounded or iterate.idle > _PATIENCE)


def run(reader: Reader, problems: list[Progress], tol: float, most: float) -> Iterator[bool]:
    """Moves `problems` in place for up to `most` rounds. A round is a pass, and the first is two.

    After each pass but the last, it yields whether that was a round.
    """
    batch, spread, done = reader.batch, None, 0
    tolerances = batch.tolerances(tol)
    while going := [at for at, it in enumerate(problems) if is_open(it, tolerances[at])]:
        iterates = [iterate_of(problems[at]) for at in going]
        narrowest = [proof.WIDTH * tolerances[at] for at in going]
        question = Question(
            problems=going,
            ramps=[it.trial for it in iterates],
            probes=[it.probes for it in iterates],
            floors=[*map(partial(_floor, batch), going, iterates)],
            closing=[at for at, it in enumerate(iterates) if it.trial.width <= narrowest[at]],
            spreads=spread is None,
            rows=sum(reader.sample_rows(_growth(it)) for it in iterates),
            seed=max(it.passes for it in iterates),
        )
        tally = reader.tally(question, float(all(it.floor for it in iterates)))
        spread, plays = spread or tally.spread, question.by_place(tally.plays)
        assert spread is not None
        moved, errands = list(problems), []
        for line, at in enumerate(going):
            totals = tally.totals.of(line)
            moved[at], pull = _judged(problems[at], totals, plays.get(line), spread, tolerances[at])
            moved[at] = replace(moved[at], epsilon=float(batch.epsilon[at]))
            if is_open(moved[at], tolerances[at]):
                iterate, rows = iterate_of(moved[at]), moved[at].rows
                size = reader.sample_rows(_growth(iterate))
                errands.append(Errand(at, iterate, pull, rows, narrowest[line], size))
        trials = reader.next_trials(errands, tally.sample, spread) if errands else []
        del tally, plays
        for errand, iterate in zip(errands, trials, strict=True):
            moved[errand.problem] = _aimed(
                moved[errand.problem], iterate, spread, tolerances[errand.problem]
            )
        problems[:] = moved
        done += question.seed > 0
        if not errands or done >= most:
            return
        yield question.seed > 0


def _floor(batch: Batch, problem: int, iterate: Iterate) -> float:
    return (
        iterate.floor or float((batch.high - batch.low)[problem].max() or 1) / iterate.trial.width
    )


def _growth(iterate: Iterate) -> int:
    return min(2**iterate.setbacks, MOST_GROWTH)


def _judged(
    progress: Progress, totals: RampSums, plays: Array | None, spread: Spread, tol: float
) -> tuple[Progress, Array | None]:
    """After the pass that measured the trial. Also G, unless the next trial is chosen already."""
    iterate, figures = iterate_of(progress), totals.figures
    trial, pull = iterate.trial, totals.pull.sum(axis=0)
    merit = float(figures[ramps.LOSS] + trial.plane[:-1] @ trial.plane[:-1] / 2)
    found = None if plays is None else proof.prove(trial, totals, plays, spread)
    proven = found is not None and found.gap <= tol
    futile = not merit < iterate.merit * (1 - _EQUAL)
    iterate = replace(iterate, passes=iterate.passes + 1, idle=iterate.idle + max(futile, _SLOW))
    if not (proven or merit <= iterate.merit * (1 + _EQUAL) or trial.width > iterate.best.width):
        iterate = _missed(iterate, merit, np.r_[trial.plane[:-1], 0] - pull)
        return replace(progress, iterate=iterate), pull if iterate.trial is trial else None
    iterate = replace(
        iterate,
        best=trial if found is None else found.ramp,
        misses=0,
        normal=trial.plane[:-1],
        merit=merit,
        damping=iterate.damping / _RELIEF,
        support=int(figures[ramps.SUPPORT]),
        rounded=found is not None and not proven and found.gap - trial.width < 2 * found.doubt,
    )
    progress = Progress(  # without the multipliers of an earlier ramp
        w0=float(trial.plane[-1]),
        objective=merit,
        assured=merit,
        gap=progress.gap if found is None else found.gap,
        rows=int(figures[ramps.ROWS]),
        free=int(figures[ramps.FREE]),
        best_gap=progress.best_gap,
        iterate=iterate,
    )
    if found is None or not proven:
        return progress, pull
    return replace(
        progress,
        iterate=replace(iterate, normal=found.normal),
        w0=found.w0,
        objective=found.objective,
        assured=found.objective,
        norm=float(found.normal @ found.normal),
        certified=True,
    ), pull


def _missed(iterate: Iterate, merit: float, gradient: Array) -> Iterate:
    """After a trial with this objective and gradient."""
    misses = iterate.misses + 1
    if misses == 1 or misses > _MISSES + 1:  # the trial lies downhill from the best
        iterate = replace(iterate, retreat=_shorter(iterate, merit, gradient))
    iterate = replace(iterate, misses=misses, setbacks=iterate.setbacks + 1)
    if misses <= _MISSES and merit < iterate.merit * (1 + _SLIGHT):
        return iterate
    damping, misses = max(_DISTRUST * iterate.damping, _DAMPING), max(misses, _MISSES + 1)
    return replace(iterate, trial=iterate.retreat, damping=damping, misses=misses)


def _shorter(iterate: Iterate, merit: float, gradient: Array) -> Ramp:
    """Between the best ramp and the trial: at the lowest point of a parabola.

    But no further than where the trial's tangent falls to the best objective.
    """
    best, trial, rise = iterate.best, iterate.trial, merit - iterate.merit
    if not math.isfinite(rise):
        return Ramp.at(best.plane, best.width)
    slope, share = gradient @ (trial.plane - best.plane), 0.5
    if slope > rise:
        share = min(max(1 - slope / (2 * (slope - rise)), 0.1), 1 - rise / slope)
    width = best.width + share * (trial.width - best.width)
    return Ramp.at(best.plane + share * (trial.plane - best.plane), width)


def _aimed(progress: Progress, iterate: Iterate, spread: Spread, tol: float) -> Progress:
    """With its next trial. The step to that gives a guess of the gap, but never a closed one."""
    if iterate.misses:
        return replace(progress, iterate=iterate)
    gap = iterate.best.width + 2 * spread.reach(iterate.trial.plane - iterate.best.plane)
    if gap < certificate.HEADWAY * progress.best_gap:
        progress, iterate = replace(progress, best_gap=gap), replace(iterate, idle=0.0)
    return replace(progress, gap=max(gap, 2 * tol), iterate=iterate)
