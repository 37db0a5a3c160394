"""What commands print. Results go to stdout, all else to stderr, and no text is read as markup."""

import json
import logging
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

FAILED = 1
NOT_CONVERGED = 3  # 2 is Typer's, for wrong usage
MOST_SHOWN = 20  # values of one list

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    """Spells out control characters, with which a file's cell could steer the terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", str(text))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("dsvm"), _Stderr()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 200  # a log file should get whole lines
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def print_json(result: Any) -> None:
    print(json.dumps(_plain(result), indent=2))


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity: they become null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def shown(value: Any) -> str:
    """A value as people read it. A long list is cut short: --json has all of it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={shown(it)}" for name, it in value.items() if it is not None)
    if isinstance(value, list | tuple):
        more = f" and {len(value) - MOST_SHOWN:,} more" if len(value) > MOST_SHOWN else ""
        return ", ".join(map(shown, value[:MOST_SHOWN])) + more
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.6g}"
    return "-" if value is None else str(value)


def print_facts(
    facts: Mapping[str, Any], as_json: bool = False, words: Mapping[str, Any] | None = None
) -> None:
    """One line for each, under the words of its JSON key. People read `words` in their place."""
    if as_json:
        print_json(facts)
        return
    width = max(map(len, facts))
    for name, value in {**facts, **(words or {})}.items():
        if value is not None and (text := shown(value)):
            print(printable(f"{name.replace('_', ' '):{width}}  {text}"))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(printable(heading)), overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console().print(table)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float, float | None], None]]:
    """Yields `show(done, total)`. The bar is drawn only on a terminal."""
    from rich import progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
