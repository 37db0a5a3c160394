"""What the /dsvm page shows."""

import math
from dataclasses import dataclass
from typing import Any

from distributed import Scheduler

from dsvm.cluster.dashboard import activity
from dsvm.cluster.dashboard.charts import convergence
from dsvm.cluster.dashboard.fits import Board, Fit

MOST_LISTED = 50  # problems, and workers


@dataclass(frozen=True)
class ProblemLine:
    name: str
    gap: float | None
    share: float  # of the way from the largest gap seen to `tol`, on a log scale


def content(scheduler: Scheduler, board: Board, chosen: str) -> dict[str, Any]:
    """For the chosen fit; by default the newest that runs, or else the newest."""
    fits = sorted(board.fits.values(), key=lambda fit: (fit.running, fit.began), reverse=True)
    if not fits:
        return {"fits": fits}
    fit = next((it for it in fits if it.name == chosen), fits[0])
    workers = activity.stations(scheduler, fit)
    # Those that need a look come first, and among busy ones the longest at its task.
    if len(workers) > MOST_LISTED:
        unwell = ("paused", "silent", "gone")
        workers.sort(key=lambda post: (post.doing not in unwell, -(post.task_seconds or 0)))
    return {
        "fits": fits,
        "fit": fit,
        "charts": convergence(fit.history, fit.heading.tol),
        "problems": _problems(fit),
        "workers": workers,
        "diagnosis": activity.diagnose(scheduler, fit, workers) if fit.running else None,
        "most": MOST_LISTED,
    }


def _problems(fit: Fit) -> list[ProblemLine]:
    if fit.last is None:
        return []
    tol = fit.heading.tol
    widest = max([2 * tol, *(it.gap for it in fit.history if math.isfinite(it.gap))])

    def share(gap: float | None) -> float:
        if gap is None or not gap < widest:
            return 0.0
        return math.log(widest / max(gap, tol)) / math.log(widest / tol)

    pairs = zip(fit.heading.names, fit.last.gaps, strict=False)
    lines = [ProblemLine(name, gap, share(gap)) for name, gap in pairs]
    if len(lines) > MOST_LISTED:
        lines.sort(key=lambda line: math.inf if line.gap is None else -line.gap)
    return lines
