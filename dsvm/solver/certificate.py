"""What a scan proves, and when a fit ends."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dsvm.solver import precision, violators
from dsvm.solver.kkt import Rule, found_epsilon, midpoint, standing
from dsvm.solver.operator import Scope
from dsvm.solver.progress import PATIENT_ROUNDS, Progress
from dsvm.solver.records import Reason
from dsvm.solver.violators import Violators

HEADWAY = 0.7  # a gap that falls to this share of its best is not stalled


def inspected(progress: Progress, findings: Violators, rule: Rule) -> Progress:
    """With the gap, w0 and counts of the rows that were inspected."""
    return replace(progress, **_figures(findings, rule))


def _figures(findings: Violators, rule: Rule) -> dict[str, Any]:
    """Fields of `Progress`, which is slow to copy where problems are many and small.

    w0 is the mean of `up` over the free rows; without any, the middle of its interval.
    """
    totals, extremes = findings.totals.tolist(), findings.extremes
    now = standing(extremes, rule)
    w0, epsilon = now.w0, now.epsilon
    plus, minus = totals[violators.PLUS], totals[violators.MINUS]
    plus_sum, minus_sum = totals[violators.PLUS_SUM], totals[violators.MINUS_SUM]
    if rule.finds_epsilon:
        upper = plus_sum / plus if plus else midpoint(*extremes[:2])
        lower = minus_sum / minus if minus else midpoint(*extremes[2:])
        epsilon = found_epsilon(rule, upper, lower)
        w0 = (upper + lower) / 2 if epsilon else w0
    if plus + minus and not (rule.finds_epsilon and epsilon):
        w0 = (plus_sum + minus_sum - epsilon * (plus - minus)) / (plus + minus)
    return {
        "w0": float(w0),
        "epsilon": float(epsilon),
        "gap": now.gap,
        "free": int(plus + minus),
        "violators": int(totals[violators.VIOLATORS]),
    }


def scanned(
    progress: Progress, findings: Violators, rule: Rule, scope: Scope, exact: bool, complete: bool
) -> Progress:
    """After a scan. It certifies the gap if it was in float64 over all rows.

    A certified gap includes what float64's own rounding may hide.
    """
    new, totals = _figures(findings, rule), findings.totals.tolist()
    new["certified"] = certified = exact and complete
    if certified:
        doubt = precision.doubt(
            progress.beta, new["w0"], scope.traits, scope.thresholds.skips_tiles
        )
        if new["gap"] < doubt:  # no step can close a gap that is mostly rounding
            new["idle_rounds"] = PATIENT_ROUNDS + 1
        new["gap"] += doubt
    objective = progress.objective
    if complete:
        norm, spent = totals[violators.NORM], rule.epsilon * float(np.abs(progress.beta).sum())
        objective = totals[violators.LINEAR] - spent - norm / 2
        rows, outside = int(totals[violators.ROWS]), int(totals[violators.OUTSIDE])
        new.update(objective=objective, norm=norm, rows=rows, outside=outside)
    assured = (
        objective if exact else objective - precision.objective_error(progress.beta, scope.traits)
    )
    new["assured"] = assured if certified else max(assured, progress.assured)
    if progress.first_gap == math.inf:
        new["first_gap"] = new["gap"]
    if new["gap"] < HEADWAY * progress.best_gap and len(progress.ids):
        new.update(best_gap=new["gap"], idle_steps=0, idle_rounds=0)
    return replace(progress, **new)


def is_proven(progress: Progress, tol: float) -> bool:
    return progress.certified and progress.gap <= tol


def reason(problems: Sequence[Progress], tolerances: Sequence[float]) -> Reason:
    """Why a fit that was not out of time has ended."""
    unproven = [it for it, tol in zip(problems, tolerances, strict=True) if not is_proven(it, tol)]
    if not unproven:
        return "converged"
    return "stalled" if all(it.stalled for it in unproven) else "max_iter"
