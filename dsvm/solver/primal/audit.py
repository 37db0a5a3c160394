"""A pass that takes each row's multiplier from the ramps, and inspects it as any scan does."""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.solver import certificate, violators
from dsvm.solver.kkt import Rule
from dsvm.solver.operator import Operator
from dsvm.solver.primal import proof, ramps
from dsvm.solver.primal.passes import iterate_of
from dsvm.solver.primal.ramps import Ramp, RampSums
from dsvm.solver.primal.spread import Spread
from dsvm.solver.primal.tally import pieces
from dsvm.solver.problem import Batch, LabelledRows
from dsvm.solver.progress import Progress
from dsvm.solver.starts import Sparse, joined
from dsvm.solver.violators import Criteria, Marks, Residuals, Violators


class Audit(NamedTuple):
    """Lists have an entry for each problem."""

    totals: RampSums
    spread: Spread
    findings: list[Violators]
    multipliers: list[list[Sparse]]  # of each piece, if they are kept

    def merge(self, other: "Audit") -> "Audit":
        for ours, theirs in zip(self.findings, other.findings, strict=True):
            ours.merge(theirs)
        totals, spread = self.totals.merge(other.totals), self.spread.merge(other.spread)
        return Audit(totals, spread, self.findings, self.multipliers + other.multipliers)

    @property
    def normals(self) -> Array:
        return self.totals.pull.sum(axis=1)[:, :-1]

    @property
    def sums(self) -> Array:
        """2 x problems: of the multipliers, and of their magnitudes."""
        return np.array([self.totals.pull[..., -1].sum(axis=1), self.totals.figures[:, ramps.SIZE]])

    def progress(self, line: int, normal: Array, epsilon: float) -> Progress:
        """The certificate of the multipliers, whose residuals were taken at this w."""
        found, totals, own = self.findings[line], self.totals.of(line), self.normals[line]
        seen = certificate.inspected(Progress(), found, Rule(epsilon))
        spent, norm = epsilon * totals.figures[ramps.SIZE], float(own @ own)
        objective = float(found.totals[violators.LINEAR] - spent - norm / 2)
        doubt = proof.doubt_of(totals, seen.w0, self.spread)
        return replace(
            seen,
            gap=seen.gap + self.spread.span(own - normal) + doubt,
            objective=objective,
            assured=objective,
            norm=norm,
            rows=int(totals.figures[ramps.ROWS]),
            certified=True,
        )


def audit(operator: Operator, ramps_of: list[Ramp], normals: Array, keep: bool = False) -> Audit:
    auditor = _Auditor(operator.batch, ramps_of, np.asarray(normals), keep)
    return operator.reduce(auditor, Audit.merge, name="certify")


def completed(operator: Operator, problems: list[Progress], keep: bool) -> list[Progress]:
    """Certified problems get the exact gap and w0. With `keep`, all get their multipliers."""
    iterates = [*map(iterate_of, problems)]
    found = audit(
        operator, [it.best for it in iterates], np.array([it.normal for it in iterates]), keep
    )
    kept = joined(found.multipliers) if keep else problems
    done = []
    for line, (progress, iterate) in enumerate(zip(problems, iterates, strict=True)):
        if len(progress.ids):
            done.append(progress)
            continue
        if progress.certified:
            exact = found.progress(line, iterate.normal, float(operator.batch.epsilon[line]))
            progress = replace(exact, gap=min(exact.gap, progress.gap), iterate=iterate)
        done.append(replace(progress, ids=kept[line].ids, beta=kept[line].beta))
    return done


@dataclass(frozen=True)
class _Auditor:
    batch: Batch
    ramps: list[Ramp]
    normals: Array
    keep: bool

    def __call__(self, held: LabelledRows) -> Audit:
        return reduce(Audit.merge, map(self._of_piece, pieces(held)))

    def _of_piece(self, held: LabelledRows) -> Audit:
        batch, rows = self.batch, held.rows
        totals, findings, multipliers = RampSums.blank(len(batch), rows.width), [], []
        marks, scratch = Marks.blank(len(rows)), np.empty((len(rows), violators.FIELDS))
        measure = partial(ramps.measure, held, batch, exact=True)
        for problem, ramp in enumerate(self.ramps):
            beta = measure(problem, ramp, totals.of(problem))[ramps.BETA]
            sums = rows.project(self.normals[problem : problem + 1])[0]
            labels, epsilon = held.labels.of(batch, problem), float(batch.epsilon[problem])
            findings.append(Violators((0, 0, 0), np.full(3, math.inf)))
            residuals = Residuals(rows.ids, labels, batch.table(problem), sums, beta)
            criteria = Criteria(float(ramp.plane[-1]), epsilon, (0, 0, 0), 0)
            findings[-1].inspect(residuals, criteria, marks, scratch)
            if self.keep:
                multipliers.append((rows.ids[beta != 0], beta[beta != 0]))
        return Audit(totals, Spread.of(held), findings, [multipliers] * self.keep)
