"""Where each problem stands. The multipliers here are the only truth: all else can be rebuilt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dsvm.arrays import Array
from dsvm.solver.ids import NONE, Table, combined, locate
from dsvm.solver.kkt import Rule
from dsvm.solver.primal.iterate import Iterate
from dsvm.solver.problem import Batch
from dsvm.solver.subproblem import SubProblem

# A problem has stalled when its gap has made no headway in so many steps of SMO (LIBSVM gives up
# after 1e7 in all), or in so many rounds that gained nothing.
_PATIENT_STEPS = 20_000_000
PATIENT_ROUNDS = 8
# What the coordinator holds of a problem, and of each multiplier: the present ones, those that the
# residuals stand for, and their tables for a scan, a checkpoint or the model.
PROBLEM_BYTES, MULTIPLIER_BYTES = 1500, 64
SPENT = 1e-9  # of a budget: less that is left of it is rounding


@dataclass(frozen=True)
class Progress:
    ids: Array = field(default_factory=lambda: NONE)  # sorted
    beta: Array = field(default_factory=lambda: np.empty(0))  # none of them zero
    w0: float = 0.0
    epsilon: float = 0.0
    objective: float = 0.0
    assured: float = -math.inf  # the objective, less what float32 may have added to it
    norm: float = math.nan
    gap: float = math.inf  # as of the last scan
    certified: bool = False  # that scan was in float64, over all rows, and nothing has moved since
    rows: int = 0  # that take part
    free: int = 0
    violators: int = 0
    outside: int = 0  # multipliers that are not in their box
    first_gap: float = math.inf  # the scale of the residuals
    best_gap: float = math.inf
    idle_steps: int = 0  # since the gap last made headway
    idle_rounds: int = 0
    ungrouped: bool = False  # groups have been given up
    iterate: Iterate | None = None  # of a problem in `primal`, whose ramp stands for `beta`

    @property
    def support(self) -> int:
        """How many multipliers are not zero."""
        return self.iterate.support if self.iterate and not len(self.ids) else len(self.ids)

    @property
    def stalled(self) -> bool:
        patience = _PATIENT_STEPS + 1000 * self.free
        return self.idle_steps > patience or self.idle_rounds > PATIENT_ROUNDS

    def rule(self, batch: Batch, problem: int) -> Rule:
        if batch.budget is None:
            return Rule(0.0 if batch.sided else float(batch.epsilon[problem]), batch.sided)
        spare = float(batch.budget[problem] - np.abs(self.beta).sum())
        return Rule(0.0, False, True, spare if spare > SPENT * batch.budget[problem] else 0.0)

    def moved(self, before: SubProblem, after: SubProblem, steps: int) -> "Progress":
        """The sub-problem's rows are in the order of their ids."""
        changed = after.beta != before.beta
        ids, beta = combined(self.ids, self.beta, after.ids[changed], after.beta[changed], False)
        gain, now = before.gain(after), after.standing()
        futile = gain <= 1e-15 * abs(self.objective) or steps < 10
        say = min(1.0, len(after) / max(1, self.free))  # a turn's own w0 would bias the next draw
        return replace(
            self,
            ids=ids,
            beta=beta,
            w0=say * now.w0 + (1 - say) * self.w0,
            epsilon=now.epsilon,
            objective=self.objective + gain,
            norm=math.nan,
            certified=False,
            idle_steps=self.idle_steps + steps,
            idle_rounds=self.idle_rounds + (futile and gain <= 1e-13 * abs(self.objective)),
        )

    def at(self, ids: Array) -> Array:
        """The multipliers of these rows."""
        found = locate(ids, self.ids)
        return np.where(found >= 0, self.beta[found], 0.0) if len(self.ids) else np.zeros(len(ids))


def multipliers(problems: Sequence[Progress]) -> Table:
    return Table.of([it.ids for it in problems], [it.beta for it in problems])


def changes(new: Sequence[Progress], old: Sequence[Progress]) -> Table:
    """new.beta - old.beta of each problem."""
    return Table.of(*zip(*map(_difference, new, old), strict=True))


def _difference(new: Progress, old: Progress) -> tuple[Array, Array]:
    if new.beta is old.beta:
        return NONE, new.beta[:0]
    if not len(old.ids):
        return new.ids, new.beta
    return combined(new.ids, new.beta, old.ids, old.beta, subtract=True)
