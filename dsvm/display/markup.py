"""The templates of the page and of the report, which escape every value, and their filters."""

import math

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader


def environment(*own: BaseLoader) -> Environment:
    templates = Environment(
        loader=ChoiceLoader([*own, PackageLoader(__package__)]),
        autoescape=True,
        lstrip_blocks=True,  # but no trim_blocks, which would run sentences together
    )
    templates.filters.update(count=count, figure=figure, brief=brief, size=size, span=span)
    templates.filters.update(kept=kept)
    return templates


def kept(rounds: int) -> str:
    """What a checkpoint of so many rounds holds."""
    return f"the work up to round {rounds}" if rounds else "the start of round 1"


def count(value: float) -> str:
    return f"{value:,.0f}"


def figure(value: float, digits: int = 3) -> str:
    return "unknown" if math.isnan(value) else f"{value:,.{digits}g}"


def brief(value: float, digits: int = 3) -> str:
    """1.2 M for 1,200,000."""
    for power, prefix in ((12, " T"), (9, " G"), (6, " M"), (3, " k")):
        if abs(value) >= 0.9995 * 10**power:
            return f"{value / 10**power:.{digits}g}{prefix}"
    return f"{value:.{digits}g}"


def size(value: float) -> str:
    return brief(value) + ("B" if value >= 1000 else " B")


def span(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if minutes else f"{rest} s"
    return f"{minutes // 60} h {minutes % 60} min"
