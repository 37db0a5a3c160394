"""The search without lists: from neighbour to neighbour, on ever more rows."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dsvm.tuning.grid import Candidate, Grid, rounded
from dsvm.tuning.paths import Trial
from dsvm.tuning.schedule import Leg
from dsvm.tuning.stages import Stage
from dsvm.tuning.trials import Trials

Move = Mapping[str, int]  # in powers of two

# More rows call for a larger gamma or C, so those come first. Scores form a ridge along which one
# rises as the other falls.
_ALL: list[Move] = [
    {"gamma": 2},
    {"C": 2},
    {"gamma": 2, "C": -2},
    {"C": -2},
    {"gamma": -2},
    {"gamma": -2, "C": 2},
    *({name: step} for name in ("nu", "epsilon") for step in (-2, 2)),
]
_FINE = [{name: it // 2 if name == "gamma" else it for name, it in move.items()} for move in _ALL]
_ONWARD = [*_FINE[:4], {"epsilon": -2}]  # from the third stage on
_LEAPS: list[Move] = [{"C": 4}, {"gamma": 4}, {"C": 8}, {"C": 6, "gamma": 4}, {"gamma": -4}]
_REACH = 2**16  # a value stays within this factor of its start
_GAIN = 0.002  # of the error: a move that gains less is chance, and mostly makes fits slower
_RIVALS = 1.1  # a scaling goes on to more rows if its error is within this factor of the best
_SEARCH_SHARE = 0.9  # of the search's time: a stage that would end later is not begun
_TIME_POWER = 1.4  # a candidate's time, with its scoring, grows as this power of its rows


@dataclass(frozen=True)
class Lattice:
    """The candidates that differ from a start by powers of two, in the parameters that are free."""

    starts: Mapping[str | None, Candidate]  # for each scaling
    free: frozenset[str]

    @classmethod
    def of(cls, grid: Grid, gammas: Mapping[str | None, float]) -> "Lattice":
        """`gammas` has each scaling's "scale"."""
        start = grid.start
        return cls(
            {
                scale: start._replace(
                    scale=scale, gamma=rounded(gamma) if "gamma" in grid.free else start.gamma
                )
                for scale, gamma in gammas.items()
            },
            grid.free,
        )

    def moved(self, candidate: Candidate, move: Move) -> Candidate | None:
        if not move.keys() <= self.free:
            return None
        values: dict[str, Any] = {}
        for name, step in move.items():
            unit = getattr(self.starts[candidate.scale], name)
            factor = 2.0 ** (round(math.log2(getattr(candidate, name) / unit)) + step)
            values[name] = rounded(unit * factor)
            if not 1 / _REACH <= factor <= _REACH or (name == "nu" and values[name] >= 1):
                return None
        return candidate._replace(**values)


class _Walk(NamedTuple):
    end: Candidate
    met: list[Candidate]  # in their order
    wanted: list[Candidate]  # without a score yet: the next, and those that follow if it is worse


def _walk(
    start: Candidate,
    lattice: Lattice,
    moves: Sequence[Move],
    errors: Mapping[Candidate, float],
    trivial: float,
) -> _Walk:
    """To the first better neighbour, again and again, as far as `errors` are known.

    So the way does not depend on how many were scored side by side.
    """
    at, met, last = start, [start], list[Move]()
    while True:
        stuck = errors.get(at, 0) >= trivial  # on a plateau, no neighbour shows the way
        around = {
            it: move for move in (*last, *moves, *_LEAPS * stuck) if (it := lattice.moved(at, move))
        }
        for neighbour, move in around.items():
            if at not in errors or neighbour not in errors:
                return _Walk(at, met, [it for it in (at, *around) if it not in errors])
            met.append(neighbour)
            if errors[neighbour] < (1 - _GAIN) * errors[at]:
                at, last = neighbour, [move]
                break
        else:
            return _Walk(at, met, [at] * (at not in errors))


def climb(
    lattice: Lattice, legs: Sequence[Leg], stages: Iterator[Stage], trials: Trials, trivial: float
) -> list[Trial]:
    """Each candidate's last trial. The first is where the climb ended, or where its time did."""
    rules, began = trials.rules, time.time()
    leaders, last = [*lattice.starts.values()], dict[Candidate, Trial]()
    trivial = rules.error(trivial)
    pace = 0.0  # seconds for a candidate, on the last stage
    for number, leg in enumerate(legs):
        if number and rules.deadline is not None:
            needed = leg.candidates * pace * (leg.rows / legs[number - 1].rows) ** _TIME_POWER
            if time.time() + needed - began > _SEARCH_SHARE * (rules.deadline - began):
                break
        stage, stage_began, found = next(stages), time.time(), dict[Candidate, Trial]()
        moves, on_time = (_ALL, _FINE, _ONWARD)[min(number, 2)], True
        while True:
            errors = {it: rules.error(trial.score) for it, trial in found.items()}
            walks = [_walk(it, lattice, moves, errors, trivial) for it in leaders]
            if not (on_time and (going := [it for it in walks if it.wanted])):
                break
            each = math.ceil(trials.abreast(stage) / len(going))
            wanted = [candidate for it in going for candidate in it.wanted[:each]]
            found |= {trial.candidate: trial for trial in trials(stage, wanted)}
            on_time = all(it in found for it in wanted)
        if leaders[0] not in found:  # more rows rank higher, so the others would unseat it unfairly
            break
        last |= {it: found[it] for walk in walks for it in walk.met if it in found}
        ends = sorted((it.end for it in walks if it.end in found), key=errors.__getitem__)
        rivals = [it for it in ends[1:2] if errors[it] <= _RIVALS * errors[ends[0]]]
        leaders = [ends[0], *rivals * (number == 0)]
        pace = (time.time() - stage_began) / len(found)
        if not on_time:
            break
    return sorted(rules.ranked(last.values()), key=lambda it: it.candidate != leaders[0])
