"""What the /dsvm page shows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from distributed import Scheduler

from dsvm.cluster.dashboard import activity
from dsvm.cluster.dashboard.charts import convergence
from dsvm.cluster.dashboard.fits import Board, Fit
from dsvm.cluster.dashboard.searches import Search

MOST_LISTED = 50  # problems, and workers


@dataclass(frozen=True)
class ProblemLine:
    name: str
    gap: float | None
    share: float  # of the way from the largest gap seen to `tol`, on a log scale


def content(scheduler: Scheduler, board: Board, chosen: str) -> dict[str, Any]:
    """For the chosen fit or search; by default the newest that runs, or else the newest."""

    def newest_first(jobs: Iterable[Any]) -> list[Any]:
        return sorted(jobs, key=lambda job: (job.running, job.began), reverse=True)

    fits = newest_first(board.fits.values())
    jobs = newest_first([*board.searches.values(), *(it for it in fits if it.search is None)])
    job = next((it for it in jobs + fits if it.name == chosen), jobs[0] if jobs else None)
    shown = {"jobs": jobs, "workerless": not scheduler.workers, "waiting": activity.WAITING}
    if isinstance(job, Search):
        shown["search"] = job
        job = next((it for it in fits if it.search is job), None)
    return shown if job is None else shown | _of_fit(scheduler, job)


def _of_fit(scheduler: Scheduler, fit: Fit) -> dict[str, Any]:
    workers = activity.stations(scheduler, fit)
    # Those that need a look come first, and among busy ones the longest at its task.
    if len(workers) > MOST_LISTED:
        workers.sort(key=lambda it: (it.doing not in activity.UNWELL, -(it.task_seconds or 0)))
    return {
        "fit": fit,
        "charts": convergence(fit.history, fit.heading.tol),
        "problems": _problems(fit),
        "workers": workers,
        "diagnosis": activity.diagnose(scheduler, fit, workers) if fit.running else None,
        "most": MOST_LISTED,
    }


def _problems(fit: Fit) -> list[ProblemLine]:
    """The slowest first: by the last round in which it was over `tol`, then by its gap."""
    if fit.last is None:
        return []
    tol = fit.heading.tol
    widest = max([2 * tol, *(it.gap for it in fit.history if math.isfinite(it.gap))])

    def share(gap: float | None) -> float:
        if gap is None or not gap < widest:
            return 0.0
        return math.log(widest / max(gap, tol)) / math.log(widest / tol)

    def slowness(at: int) -> tuple[float, float]:
        gap = lines[at].gap
        return (-1, 0) if gap is None else (fit.open_until.get(at, 0), gap)

    pairs = zip(fit.heading.names, fit.last.gaps, strict=False)
    lines = [ProblemLine(name, gap, share(gap)) for name, gap in pairs]
    return [lines[at] for at in sorted(range(len(lines)), key=slowness, reverse=True)]
