"""One pass: each problem's exact gradient and objective, and one sample of rows for them all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dsvm.arrays import Array
from dsvm.solver.primal import ramps
from dsvm.solver.primal.ramps import Ramp, RampSums
from dsvm.solver.primal.sampling import PrioritySample
from dsvm.solver.primal.spread import Spread
from dsvm.solver.problem import Batch, LabelledRows

PIECE_VALUES, PIECE_ROWS = 1 << 20, 1 << 15  # a piece stays in the cache while all problems see it


@dataclass(frozen=True)
class Question:
    """What a pass is to find. Lists have an entry for each problem that is asked about."""

    problems: list[int]
    ramps: list[Ramp]
    probes: list[Array]
    floors: list[float]  # they put the problems' scores on one scale
    closing: list[int]  # the places of those whose ramp is narrow enough for a certificate
    spreads: bool  # it finds the `Spread` too
    rows: int  # of the sample
    seed: int  # the passes before this one

    @property
    def key(self) -> tuple[int, ...]:
        """Tells it from any other of the same batch."""
        return self.seed, len(self.problems), *self.problems, *self.closing

    def by_place(self, plays: Array) -> dict[int, Array]:
        return dict(zip(self.closing, plays, strict=True))

    def blank(self, sample: PrioritySample) -> "PassTally":
        size = len(self.ramps[0].plane)
        plays = np.zeros((len(self.closing), size + 1, size))
        return PassTally(RampSums.blank(len(self.problems), size - 1), plays, None, sample)


@dataclass
class PassTally:
    totals: RampSums
    plays: Array  # of each closing problem: see `ramps.measure`
    spread: Spread | None
    sample: PrioritySample

    def add(self, question: Question, batch: Batch, held: LabelledRows) -> None:
        rows, plays = held.rows, question.by_place(self.plays)
        scores = np.zeros(len(rows))
        for line, problem in enumerate(question.problems):
            ramp, probes = question.ramps[line], question.probes[line]
            sums = self.totals.of(line), plays.get(line, ramps.NOTHING)
            found = ramps.measure(held, batch, problem, ramp, *sums, probes)[ramps.SCORE]
            found *= 1 / question.floors[line]
            np.maximum(scores, found, out=scores)
        if question.spreads:
            own = Spread.of(held)
            self.spread = own if self.spread is None else self.spread.merge(own)
            if not question.seed:  # there are no probes yet
                scores *= own.leverages(rows) + rows.width * _rarities(held)
        self.sample = self.sample.offered(held, scores, question.seed)

    def merge(self, other: "PassTally") -> "PassTally":
        """Neither changes, so an interrupt leaves no half of a sum."""
        spread = self.spread or other.spread
        if self.spread and other.spread:
            spread = self.spread.merge(other.spread)
        totals, plays = self.totals.merge(other.totals), self.plays + other.plays
        return PassTally(totals, plays, spread, self.sample.merge(other.sample))

    def within(self, room: int) -> "PassTally":
        return replace(self, sample=replace(self.sample, room=room))

    def cut(self) -> "PassTally":
        return replace(self, sample=self.sample.cut())


def pieces(held: LabelledRows, least: int = 1) -> Iterator[LabelledRows]:
    count = len(held.rows)
    most = min(PIECE_ROWS, PIECE_VALUES / max(1, held.rows.mean_length))
    size = -(-count // (least * max(1, round(count / most / least))))
    for start in range(0, count, size):
        cut = slice(start, start + size)
        yield LabelledRows(held.rows[cut], held.labels.cut(cut))


def _rarities(held: LabelledRows) -> Array:
    """Their mean is 1, and every kind has the same sum: a rare class is no less in the sample."""
    total = np.zeros(len(held.rows))
    for kinds in (lines := np.atleast_2d(held.labels.kind)):
        counts = np.bincount(kinds)
        total += (len(kinds) / len(lines) / np.count_nonzero(counts) / counts.clip(1)).take(kinds)
    return total
