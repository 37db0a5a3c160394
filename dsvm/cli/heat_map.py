"""A search's findings, for a terminal."""

import math

from rich.table import Column, Table
from rich.text import Text

from dsvm.cli.console import console, print_table, shown
from dsvm.report.metrics import ERRORS
from dsvm.report.words import number
from dsvm.tuning import grid
from dsvm.tuning.paths import Trial
from dsvm.tuning.search import SearchResult

_BEST_LISTED = 15
_SHADES = " ░▒▓█"  # they carry the map where there is no colour
_COLOURS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")  # viridis


def print_trials(findings: SearchResult) -> None:
    trials = findings.trials
    headings = [*trials[0].candidate.values, "rows", findings.metric, "deviation", ""]
    rows = (
        [
            *map(grid.shown, trial.candidate.values.values()),
            shown(trial.rows),
            number(trial.score, 5),
            number(trial.deviation, 2),
            "" if trial.converged else "unconverged",
        ]
        for trial in trials[:_BEST_LISTED]
    )
    print_table(headings, rows)
    if len(trials) > _BEST_LISTED:
        print(f"... and {len(trials) - _BEST_LISTED} more candidates; --json lists them all.")
    print()


def print_heat_map(findings: SearchResult) -> None:
    """C or else nu down, and gamma across. A cell shows its best over all else but the scaling."""
    scale = findings.trials[0].candidate.scale
    candidates = [it for it in findings.candidates if it.scale == scale]
    down = "nu" if candidates[0].C is None else "C"
    costs, gammas = (sorted({getattr(it, name) for it in candidates}) for name in (down, "gamma"))
    cells = {
        (getattr(trial.candidate, down), trial.candidate.gamma): trial
        for trial in reversed(findings.trials)
        if trial.candidate.scale == scale
    }
    sign, best = -1 if findings.metric in ERRORS else 1, findings.trials[0]
    scores = sorted(sign * trial.score for trial in cells.values() if not math.isnan(trial.score))

    def cell(trial: Trial | None) -> Text:
        if trial is None:
            return Text("  ?")
        # By rank: on a linear scale, one hopeless corner would flatten all the rest.
        at_most = sum(score <= sign * trial.score for score in scores)
        level = max(0, math.ceil(len(_SHADES) * at_most / len(scores)) - 1)
        figure = number(trial.score, 4)
        figure = f"({figure})" if trial.rows < best.rows else figure + "*" * (trial is best)
        return Text.assemble((_SHADES[level] * 2, _COLOURS[level]), figure)

    headings = [f"{down} \\ gamma", *("-" if gamma is None else f"{gamma:.3g}" for gamma in gammas)]
    columns = (Column(Text(heading), overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False, collapse_padding=True)
    for C in costs:
        table.add_row(Text(shown(C)), *(cell(cells.get((C, gamma))) for gamma in gammas))
    console().print(table)
    untried = "; ? was not tried" * (len(cells) < len(costs) * len(gammas))
    under = f", with --scale {scale}" * (scale is not None)
    print(f"{findings.metric}{under}: * is the best; in brackets, scored on fewer rows{untried}.\n")
