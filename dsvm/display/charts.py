"""Lays out the curves of a fit's rounds, for a template to draw as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dsvm.display.markup import brief
from dsvm.solver.records import Round

RIGHT, TOP, BOTTOM = 328, 10, 160  # the plot's edges, in a picture of 340 x 196
_MOST_TICKS = 5


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    round: int
    value: float


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    curves: dict[str, list[Point]]
    x_ticks: dict[float, str]  # by their place in the picture
    y_ticks: dict[float, str]
    tol: float | None  # its place
    left: float

    right, top, bottom = RIGHT, TOP, BOTTOM


def convergence(history: Sequence[Round], tol: float) -> list[Chart]:
    if not history:
        return []
    multipliers = {"on the margin": "free", "at the bound": "bound"}
    swaps = {"found": "violators", "rows swapped in": "swapped"}
    return [
        _chart("gap", "Gap", history, {"the worst gap": "gap"}, tol=tol),
        _chart("objective", "Objective", history, {"summed over problems": "objective"}),
        _chart("support", "Multipliers", history, multipliers, from_zero=True),
        _chart("swaps", "Violators", history, swaps, from_zero=True),
    ]


def _chart(
    name: str,
    title: str,
    history: Sequence[Round],
    fields: Mapping[str, str],
    tol: float | None = None,
    from_zero: bool = False,
) -> Chart:
    """With `tol`, the scale is logarithmic, and a gap of zero lies on its lower edge."""
    series = {
        label: [(it.number, getattr(it, field)) for it in history]
        for label, field in fields.items()
    }
    series = {
        label: [it for it in pairs if math.isfinite(it[1])] for label, pairs in series.items()
    }
    values = [value for pairs in series.values() for _, value in pairs]
    if tol is None:
        ticks = round_numbers(
            [*values, 0, 1] if from_zero or not values else values, whole=from_zero
        )
        labels, height = [brief(tick, 6) for tick in ticks], float
    else:
        floor = tol / 100
        ticks = round_numbers([math.log10(max(it, floor)) for it in (*values, tol / 2)], whole=True)
        labels = [f"{10.0**tick:g}" for tick in ticks]

        def height(value: float) -> float:  # type: ignore[misc]
            return math.log10(max(value, floor))

    first, last = history[0].number, max(history[-1].number, history[0].number + 1)
    left = axis_width(labels)
    x, y = scale(first, last, left, RIGHT), scale(ticks[0], ticks[-1], BOTTOM, TOP)
    return Chart(
        name,
        title,
        {
            label: [Point(x(number), y(height(value)), number, value) for number, value in pairs]
            for label, pairs in series.items()
        },
        {
            x(at): f"{at:.0f}"
            for at in round_numbers([first, last], whole=True)
            if first <= at <= last
        },
        {y(tick): label for tick, label in zip(ticks, labels, strict=True)},
        None if tol is None else y(math.log10(tol)),
        left,
    )


def axis_width(labels: Sequence[str]) -> float:
    """Room for the longest, in the widest of the usual fonts."""
    return max(52, 8 + 7.7 * max(map(len, labels)))


def scale(low: float, high: float, start: float, stop: float) -> Callable[[float], float]:
    return lambda value: round(start + (value - low) / (high - low) * (stop - start), 1)


def round_numbers(values: Sequence[float], whole: bool) -> list[float]:
    """Two or more round numbers that enclose the values."""
    low, high = min(values), max(values)
    least = max(high - low, 1e-3 * abs(high), 1e-12) / _MOST_TICKS
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    step = max(step, 1) if whole else step
    first = math.floor(low / step)
    return [at * step for at in range(first, max(math.ceil(high / step), first + 1) + 1)]
