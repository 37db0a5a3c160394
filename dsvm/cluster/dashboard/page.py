"""What the /dsvm page shows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from distributed import Scheduler

from dsvm.cluster.dashboard import activity
from dsvm.cluster.dashboard.board import MOST_ENDED, Board
from dsvm.cluster.dashboard.fits import Fit
from dsvm.cluster.dashboard.searches import WatchedSearch
from dsvm.display.charts import convergence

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
    job = next((it for it in jobs + fits if it.name == chosen or not chosen), None)
    shown = {"jobs": jobs, "workerless": not scheduler.workers, "waiting": activity.WAITING}
    shown |= {"most": MOST_LISTED, "most_ended": MOST_ENDED}
    if job is None:
        return shown | {"unknown": chosen[:40]}
    fit = job
    if isinstance(job, WatchedSearch):
        fit = board.fit_of(job)
        shown |= {"search": job, "search_left": activity.search_left(scheduler, job, fit)}
    return shown | _of_workers(scheduler, fit or job) | (_of_fit(scheduler, fit) if fit else {})


def _of_workers(scheduler: Scheduler, job: Fit | WatchedSearch) -> dict[str, Any]:
    workers = activity.stations(scheduler, job)
    # Those that need a look come first, and among busy ones the longest at its task.
    if len(workers) > MOST_LISTED:
        workers.sort(key=lambda it: (it.doing not in activity.UNWELL, -(it.task_seconds or 0)))
    diagnosis = activity.diagnose(scheduler, job, workers) if job.running else None
    return {"workers": workers, "diagnosis": diagnosis}


def _of_fit(scheduler: Scheduler, fit: Fit) -> dict[str, Any]:
    return {
        "fit": fit,
        "left": activity.seconds_left(scheduler, fit),
        "charts": convergence(fit.history, fit.tol) if fit.stage else [],
        "problems": _problems(fit),
    }


def _problems(fit: Fit) -> list[ProblemLine]:
    """The slowest first: by the last round in which it was over `tol`, then by its gap."""
    if fit.last is None or fit.stage is None:
        return []
    tol = fit.tol
    widest = max([2 * tol, *(it.gap for it in fit.history if math.isfinite(it.gap))])

    def share(gap: float | None) -> float:
        if gap is None or not gap < widest:
            return 0.0
        return math.log(widest / max(gap, tol)) / math.log(widest / tol)

    def slowness(at: int) -> tuple[float, float]:
        gap = lines[at].gap
        return (-1, 0) if gap is None else (fit.open_until.get(at, 0), gap)

    pairs = zip(fit.stage.names, fit.last.gaps, strict=False)
    lines = [ProblemLine(name, gap, share(gap)) for name, gap in pairs]
    return [lines[at] for at in sorted(range(len(lines)), key=slowness, reverse=True)]
