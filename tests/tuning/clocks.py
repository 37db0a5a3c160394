"""Deadlines that pass by counts of fits and of rows, however fast the machine is."""

from dataclasses import replace
from types import SimpleNamespace

from dsvm.tuning import final
from dsvm.tuning.ledger import Ledger
from dsvm.tuning.paths import Rules


def time_runs_out(monkeypatch, after):
    """On one core, so that fits end one at a time."""
    monkeypatch.setattr("dsvm.cluster.jobs.usable_cores", lambda: 1)
    add, fits = Ledger.add, []

    def counting(self, rows, scores):
        add(self, rows, scores)
        fits.extend(scores)

    monkeypatch.setattr(Ledger, "add", counting)
    expired = property(lambda rules: rules.deadline is not None and len(fits) >= after)
    monkeypatch.setattr(Rules, "expired", expired)


def fits_take(monkeypatch, seconds):
    """The final fits, of so many rows, take `seconds(rows)` on a clock of their own."""
    clock, train = SimpleNamespace(now=0.0), final.train

    def timed(source, parameters, run, **options):
        late = (took := seconds(source.shape.rows)) > run.max_seconds
        clock.now += min(took, run.max_seconds)
        return train(source, parameters, replace(run, max_seconds=0 if late else None), **options)

    monkeypatch.setattr(final, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(final, "train", timed)
    monkeypatch.setattr("dsvm.tuning.search.AMPLE", 0)
