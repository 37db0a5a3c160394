"""Made-up rounds and fits."""

from dataclasses import fields

from dsvm.cluster.dashboard.fits import Fit
from dsvm.runtime.standing import RoundsBegin
from dsvm.solver.records import Round


def round_of(number, gap=1.0, **others):
    values = dict.fromkeys((field.name for field in fields(Round)), 0)
    values.update(number=number, seconds=10.0 * number, gap=gap, gaps=(gap,), workers=())
    return Round(**{**values, **others})


def fit_of(*rounds, names=()):
    fit = Fit("0123456789", "client", "", stage=RoundsBegin(1e-3, 2, names))
    for record in rounds:
        fit.add(record)
    return fit
