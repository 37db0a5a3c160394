"""The running and recent jobs of a scheduler, and the news that changes them."""

from typing import Any

from dsvm.cluster.dashboard.fits import Fit
from dsvm.cluster.dashboard.searches import Attempt, Entry, Leaderboard, WatchedSearch
from dsvm.cluster.dashboard.watched import Activity
from dsvm.runtime.standing import FitStatus, RoundsBegin, Subject
from dsvm.solver.records import Round, WorkerRecord

MOST_ENDED = 20  # fits, and searches


class Board:
    """The fits and the searches by their ids, oldest first."""

    def __init__(self) -> None:
        self.fits: dict[str, Fit] = {}
        self.searches: dict[str, WatchedSearch] = {}

    def running(self) -> list[Fit | WatchedSearch]:
        jobs: list[Fit | WatchedSearch] = [*self.fits.values(), *self.searches.values()]
        return [job for job in jobs if job.running]

    def fit_of(self, search: WatchedSearch) -> Fit | None:
        """The one that runs on all workers; after the search, its last."""
        own = [it for it in self.fits.values() if it.search is search]
        return own[-1] if own and (own[-1].running or search.table.best) else None

    def hear(self, kind: str, job: str, client: str, record: dict[str, Any]) -> None:
        """`kind` is the record's class, or "end"."""
        fit, search = self.fits.get(job), self.searches.get(job)
        watched = fit or search
        match kind:
            case "Subject":
                self._begin(job, client, Subject(**record))
            case "Leaderboard":
                entries = tuple(Entry(**it) for it in record["entries"])
                table = Leaderboard(**{**record, "entries": entries})
                self.searches.setdefault(job, WatchedSearch(job, client, table.title)).tabulate(
                    table
                )
            case "RoundsBegin" if fit:
                fit.begin_stage(
                    RoundsBegin(**{**record, "earlier": ()}), [*map(_round, record["earlier"])]
                )
            case "Round" if fit:
                fit.add(_round(record))
            case "FitStatus" if fit:
                fit.stand(FitStatus(**record))
            case "Attempt" if search:
                search.note(Attempt(**record))
            case "Activity" if watched:
                watched.work(Activity(**record))
            case "Loss" if watched:
                watched.lose(record["worker"])
            case "Written":
                self._note_written(client, record["name"])
            case "end":
                self.end(job, **record)

    def _begin(self, job: str, client: str, subject: Subject) -> None:
        fit = self.fits[job] = Fit(job, client, subject.title, subject=subject)
        for search in self.searches.values():
            if search.running and search.client == client:
                fit.search = search

    def _note_written(self, client: str, name: str) -> None:
        """Of the client's last fit, and the search that it is a part of."""
        if own := [it for it in self.fits.values() if it.client == client]:
            (own[-1].search or own[-1]).written = name

    def end(self, job: str, state: str, reason: str = "") -> None:
        for jobs in (self.fits, self.searches):
            if job in jobs:
                jobs[job].end(state, reason)
            ended = sorted((it.ended, key) for key, it in jobs.items() if it.ended is not None)
            for _, key in ended[:-MOST_ENDED]:
                del jobs[key]

    def abandon(self, client: str) -> None:
        for job in self.running():
            if job.client == client:
                self.end(job.id, "abandoned")


def _round(record: dict[str, Any]) -> Round:
    return Round(**{**record, "workers": tuple(WorkerRecord(**it) for it in record["workers"])})
