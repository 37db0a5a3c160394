"""A search's deadline that passes after a count of fits, however fast the machine is."""

from dsvm.tuning.ledger import Ledger
from dsvm.tuning.paths import Rules


def time_runs_out(monkeypatch, after):
    add, fits = Ledger.add, []

    def counting(self, rows, scores):
        add(self, rows, scores)
        fits.extend(scores)

    monkeypatch.setattr(Ledger, "add", counting)
    expired = property(lambda rules: rules.deadline is not None and len(fits) >= after)
    monkeypatch.setattr(Rules, "expired", expired)
