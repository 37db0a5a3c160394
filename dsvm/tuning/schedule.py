"""The stages of a search, as far as they are known before any score. `--plan` reads them too."""

import math
from collections.abc import Callable
from typing import NamedTuple

GROWTH = 3  # each stage has this many times the rows of the last; a race keeps that share
FEWEST_ROWS = 2000  # of a subsample: on fewer, chance decides the ranking
FINALISTS = 3
FOLDS = 3
# A climb is scored on about so many rows, and so many of a rare class, however few it trains on:
# predicting costs little. Further folds would add little but time.
_SCORED_ROWS, _SCORED_RARE = 8000, 200
_LEAST_GROWTH = 1.8  # from the last subsample to all rows
_BOLDER = 2  # neighbours of a race's best finalist that are scored too
_FIRST_CLIMB, _LATER_CLIMB = 9, 6  # candidates that a climb usually meets in a stage


class Leg(NamedTuple):
    """One stage."""

    share: float  # of the rows
    rows: int
    candidates: int  # as expected
    folds: int  # the first so many are used
    scored: float  # the share of their held-out rows that is scored


def kept(candidates: int) -> int:
    """By a race, after a subsample."""
    return min(candidates, max(FINALISTS, math.ceil(candidates / GROWTH)))


def of_race(rows: int, candidates: int, folds: int, held: Callable[[float], bool]) -> list[Leg]:
    """Subsamples enough to leave the finalists, and the largest that can be `held` in memory."""
    shares = (float(GROWTH) ** -power for power in range(1, 40))
    usable = [it for it in shares if it * rows >= FEWEST_ROWS and held(it * rows)]
    legs, left = [], candidates
    for share in usable[: max(0, math.ceil(math.log(candidates / FINALISTS, GROWTH)))][::-1]:
        legs.append(Leg(share, round(share * rows), left, folds, share))
        left = kept(left)
    return [*legs, Leg(1.0, rows, min(candidates, left + _BOLDER), folds, 1.0)]


def of_climb(
    rows: int, starts: int, folds: int, rare: float | None, held: Callable[[float], bool]
) -> list[Leg]:
    """`rare` is the rarer class's share of the rows, or 1; None if every fold must be used."""
    wanted = max(_SCORED_ROWS, _SCORED_RARE / (rare or 1))
    used = folds if rare is None else min(folds, math.ceil(folds * wanted / rows))
    scored = min(1.0, _SCORED_ROWS * folds / used / rows)
    sizes = (FEWEST_ROWS * GROWTH**power for power in range(40))
    sizes = (
        it for it in sizes if _LEAST_GROWTH * it <= rows and held(it + scored * rows * used / folds)
    )
    legs = [Leg(it / rows, it, _LATER_CLIMB, used, scored) for it in sizes]
    first, *later = *legs, Leg(1.0, rows, _LATER_CLIMB, used, 1.0)
    return [first._replace(candidates=starts * _FIRST_CLIMB), *later]
