"""Where each problem stands. The multipliers here are the only truth: all else can be rebuilt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.solver import survey
from dsvm.solver.optimality import Rule, found_epsilon, midpoint, standing
from dsvm.solver.pool import among, union
from dsvm.solver.problem import Batch
from dsvm.solver.survey import Findings
from dsvm.solver.working_set import WorkingSet

# A problem has stalled when its gap has not fallen by this factor, in so many two-variable steps
# (LIBSVM gives up after 1e7 in all) or in so many rounds that gained nothing.
_HEADWAY = 0.7
_PATIENT_STEPS = 20_000_000
_PATIENT_ROUNDS = 8


@dataclass(frozen=True)
class Progress:
    ids: Array = field(default_factory=lambda: np.empty(0, np.int64))  # sorted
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

    @property
    def stalled(self) -> bool:
        patience = _PATIENT_STEPS + 1000 * self.free
        return self.idle_steps > patience or self.idle_rounds > _PATIENT_ROUNDS

    def rule(self, batch: Batch, problem: int) -> Rule:
        if batch.budget is None:
            return Rule(0.0 if batch.sided else float(batch.epsilon[problem]), batch.sided)
        spare = float(batch.budget[problem] - np.abs(self.beta).sum())
        return Rule(0.0, False, True, spare if spare > 1e-9 * batch.budget[problem] else 0.0)

    def scanned(
        self, findings: Findings, rule: Rule, complete: bool, rounding: float
    ) -> "Progress":
        """After a scan whose kernel values err by `rounding`, which is 0 in float64.

        w0 is the mean of `up` over the free rows; without any, the middle of its interval.
        """
        totals, extremes = findings.totals.tolist(), findings.extremes
        now = standing(extremes, rule)
        w0, epsilon = now.w0, now.epsilon
        plus, minus = totals[survey.PLUS], totals[survey.MINUS]
        if rule.finds_epsilon:
            upper = totals[survey.PLUS_SUM] / plus if plus else midpoint(*extremes[:2])
            lower = totals[survey.MINUS_SUM] / minus if minus else midpoint(*extremes[2:])
            epsilon = found_epsilon(rule, upper, lower)
            w0 = (upper + lower) / 2 if epsilon else w0
        if plus + minus and not (rule.finds_epsilon and epsilon):
            free_sum = totals[survey.PLUS_SUM] + totals[survey.MINUS_SUM]
            w0 = (free_sum - epsilon * (plus - minus)) / (plus + minus)
        new = replace(
            self,
            w0=float(w0),
            epsilon=float(epsilon),
            gap=now.gap,
            first_gap=now.gap if self.first_gap == math.inf else self.first_gap,
            certified=complete and not rounding,
            free=int(plus + minus),
            violators=int(totals[survey.VIOLATORS]),
        )
        if complete:
            norm, spent = totals[survey.NORM], rule.epsilon * float(np.abs(self.beta).sum())
            objective = totals[survey.LINEAR] - spent - norm / 2
            rows, outside = int(totals[survey.ROWS]), int(totals[survey.OUTSIDE])
            new = replace(new, objective=objective, norm=norm, rows=rows, outside=outside)
        # Errors of float32 are partly random, and partly a bias that all rows share.
        doubt = 2 * np.square(self.beta).sum() + np.abs(self.beta).sum()
        assured = new.objective - rounding * float(doubt)
        new = replace(new, assured=assured if new.certified else max(assured, self.assured))
        if now.gap < _HEADWAY * self.best_gap and len(self.ids):
            new = replace(new, best_gap=now.gap, idle_steps=0, idle_rounds=0)
        return new

    def moved(self, before: WorkingSet, after: WorkingSet, steps: int) -> "Progress":
        changed = after.beta != before.beta
        stay = ~among(self.ids, after.ids[changed])
        changed &= after.beta != 0
        ids = np.concatenate([self.ids[stay], after.ids[changed]])
        order = np.argsort(ids, kind="stable")
        gain, now = before.gain(after), after.standing()
        futile = gain <= 1e-15 * abs(self.objective) or steps < 10
        say = min(1.0, len(after) / max(1, self.free))  # a turn's own w0 would bias the next draw
        return replace(
            self,
            ids=ids[order],
            beta=np.concatenate([self.beta[stay], after.beta[changed]])[order],
            w0=say * now.w0 + (1 - say) * self.w0,
            epsilon=now.epsilon,
            objective=self.objective + gain,
            norm=math.nan,
            certified=False,
            idle_steps=self.idle_steps + steps,
            idle_rounds=self.idle_rounds + (futile and gain <= 1e-13 * abs(self.objective)),
        )


def as_table(ids: Sequence[Array], values: Sequence[Array]) -> tuple[Array, Any]:
    """Sparse vectors as their joint sorted ids, and a CSR array of those ids x vectors."""
    joint, every = union(ids), np.concatenate(ids)
    starts = np.concatenate([[0], np.cumsum([len(it) for it in ids])])
    parts = np.concatenate(values), np.searchsorted(joint, every), starts
    return joint, sparse.csc_array(parts, shape=(len(joint), len(ids))).tocsr()


def difference(new: Progress, old: Progress) -> tuple[Array, Array]:
    """The ids and values of new.beta - old.beta."""
    if new.beta is old.beta:
        return new.ids[:0], new.beta[:0]
    ids = union([new.ids, old.ids])
    change = np.zeros(len(ids))
    change[np.searchsorted(ids, new.ids)] = new.beta
    change[np.searchsorted(ids, old.ids)] -= old.beta
    return ids[change != 0], change[change != 0]
