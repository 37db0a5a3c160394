"""From fits on small samples to the work of a large one, and from work to seconds.

With n rows, S support vectors and F free rows, scans take a time in proportion to n S, and
sub-problems to S F. S and F grow as powers of n. Rates and powers are measured on the samples.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from dsvm.kernels.functions import Traits
from dsvm.runtime.coordinator.time_left import PASSES
from dsvm.runtime.plan import Resources

# All scans and selections of a fit, in units of its certificate: 2.4 on flights100k, 4.1 on
# noise50k. Skipped tiles or a cache make it less: 2.2 on covtype100k and on fashion20k.
_PASSES, _SHORT_PASSES = 3.0, 2.2
_STEP_VECTORS, _STEP_SECONDS = 650, 0.035  # on Dask: a step's gain in support vectors, its calls
_START_SECONDS = 1.0  # on Dask: the workers load their code
# In groups, a fit takes about so many parallel steps. They do more work than one sub-problem would,
# unless the kernel is local: then the samples were solved in groups too.
_PARALLEL_STEPS, _GROUP_WORK = 120, 2.0
_GROUP_FREE, _GROUP_SHARE = 2048, 0.2  # free rows that groups need: a count, and of the multipliers
# A fold starts from a like fit's multipliers, and shares tiles. On ijcnn1 it cost this share of a
# fit of its own: 0.6 for probabilities, 0.5 in a search.
_FOLD = 0.6
_LATER_STEPS = 2.0  # all steps of `solver.primal`, over the first, which may be the only one
_MOST_FIXED = 0.5  # of a pilot's sub-problems; where more seems not to grow, that is noise
_NEAR_BEST, _UNNOTICED_SECONDS = 1.25, 1.0


class Pilot(NamedTuple):
    """A finished fit of a sample. Its seconds are those of one thread."""

    rows: int
    support: int
    multipliers: int  # over all problems, as is `free`
    free: int
    pass_seconds: float  # of one product of all rows and all support vectors, in float64
    scan_seconds: float
    solve_seconds: float

    @property
    def seconds(self) -> float:
        return self.scan_seconds + self.solve_seconds


class Kind(NamedTuple):
    """What decides how a fit's work grows, and how it is shared."""

    problems: int
    linear: bool
    traits: Traits
    whole_rows: float = 0  # up to so many, each problem is one sub-problem, and one scan does
    sample_rows: int = 0  # of each problem, if `solver.primal` solves it


class Lean(NamedTuple):
    """How a guess departs from the samples."""

    power: float  # is added to those that were measured
    rate: float  # multiplies the seconds
    pick: Callable[[Sequence[float]], float]  # among the figures of candidates that may win


# Powers fall as the rows fill their space: covtype's by 0.1 each time they double. One that fell
# between the last samples is taken to fall once more, by as much.
_MOST_FALL = 0.1
LEANS = Lean(0.0, 1.0, fmean), Lean(-0.15, 1 / 1.5, min), Lean(0.05, 1.5, max)  # likely, low, high


@dataclass(frozen=True)
class Work:
    kind: Kind
    support: float
    multipliers: float
    free: float
    scan_seconds: float  # of one thread, as is the next
    solve_seconds: float

    def in_folds(self, folds: int) -> "Work":
        """So many folds of this size, as a batch."""
        return replace(
            self,
            kind=self.kind._replace(problems=folds * self.kind.problems),
            scan_seconds=_FOLD * folds * self.scan_seconds,
            solve_seconds=_FOLD * folds * self.solve_seconds,
        )

    def seconds(self, resources: Resources) -> float:
        """With these workers on it."""
        problems, linear, traits, *_ = self.kind
        cores = resources.workers * resources.threads
        # Each worker fills a cache of its own, so only threads share that work.
        side_by_side = resources.threads if traits.costly else min(cores, problems)
        solving = self.solve_seconds / side_by_side
        call = 0.0 if resources.in_process or linear else _STEP_SECONDS
        serial = solving + call * self.support / _STEP_VECTORS
        work = self.solve_seconds * (1 if traits.local else _GROUP_WORK)
        in_groups = work / cores + call * _PARALLEL_STEPS * problems
        many_free = self.free > max(_GROUP_FREE * problems, _GROUP_SHARE * self.multipliers)
        many_free &= not self.kind.sample_rows
        return self.scan_seconds / cores + (min(serial, in_groups) if many_free else serial)


def extrapolate(pilots: Sequence[Pilot], kind: Kind, rows: float, lean: Lean = LEANS[0]) -> Work:
    """From the first of the growing `pilots` that has as many rows, or else from the last."""
    at = next((at for at, it in enumerate(pilots) if it.rows >= rows), len(pilots) - 1)
    pilot, other = pilots[at], pilots[at - 1 if at else -1]
    ratio = rows / pilot.rows

    def growth(count: Callable[[Pilot], int]) -> float:
        power = _power(count, other, pilot)
        if ratio > 1:
            fall = _power(count, pilots[at - 2], other) - power if at > 1 else 0.0
            power += lean.power - min(max(fall, 0.0), _MOST_FALL)
        return float(ratio ** min(max(power, 0.0), 1.0))

    support, multipliers = growth(lambda it: it.support), growth(lambda it: it.multipliers)
    free = min(growth(lambda it: it.free), multipliers * pilot.multipliers / max(pilot.free, 1))
    counts = pilot.support * support, pilot.multipliers * multipliers, pilot.free * free
    if kind.sample_rows:
        return Work(kind, *counts, *(lean.rate * it for it in _in_passes(pilot, kind, rows)))
    if kind.linear:  # w stands in for the support vectors
        scans = pilot.scan_seconds * ratio
    else:
        passes = _SHORT_PASSES if kind.traits.local or kind.traits.costly else _PASSES
        more = max(0.0, passes * pilot.pass_seconds - pilot.scan_seconds)
        more *= rows > max(pilot.rows, kind.whole_rows)
        scans = (pilot.scan_seconds + more) * ratio * support
    solving = _solving(pilot, other, kind, support**2 if kind.traits.costly else multipliers * free)
    return Work(kind, *counts, lean.rate * scans, lean.rate * solving)


def _in_passes(pilot: Pilot, kind: Kind, rows: float) -> tuple[float, float]:
    """Seconds of the passes, and of the steps between them, which only ever see a sample."""
    seen, piloted = (min(it, kind.sample_rows) for it in (rows, pilot.rows))
    scans, solving = pilot.scan_seconds * rows / pilot.rows, pilot.solve_seconds * seen / piloted
    if rows > kind.sample_rows >= pilot.rows:
        solving *= _LATER_STEPS
    if rows > max(pilot.rows, kind.sample_rows):
        scans = PASSES * pilot.pass_seconds * rows / pilot.rows
    return scans, solving


def _power(count: Callable[[Pilot], int], one: Pilot, other: Pilot) -> float:
    """p, where the count is in proportion to rows^p; 1 if these two cannot tell."""
    if not count(one) or not count(other) or one.rows == other.rows:
        return 1.0
    return math.log(count(other) / count(one)) / math.log(other.rows / one.rows)


def _solving(pilot: Pilot, other: Pilot, kind: Kind, growth: float) -> float:
    """Seconds of `growth` times the pilot's sub-problems. Each problem has a fixed cost, too."""
    # Costly values are computed once for each pair of support vectors, and outweigh SMO.
    work, before = (
        it.support**2 if kind.traits.costly else it.multipliers * it.free for it in (pilot, other)
    )
    growing = pilot.solve_seconds
    if work > before:
        on_line = (pilot.solve_seconds - other.solve_seconds) * work / (work - before)
        growing = min(max(on_line, (1 - _MOST_FIXED) * growing), growing)
    return pilot.solve_seconds + growing * (growth - 1)


def start_seconds(resources: Resources) -> float:
    return 0.0 if resources.in_process else _START_SECONDS


def workers_worth_having(seconds: Callable[[int], float], most: int) -> int:
    """The fewest that come near to the time of `most`. `seconds` never rises with the workers."""
    best = seconds(most)
    enough = max(_NEAR_BEST * best, best + _UNNOTICED_SECONDS)
    return 1 + bisect_left(range(1, most), True, key=lambda workers: seconds(workers) <= enough)
