import json
from dataclasses import replace

import pytest

from dsvm.runtime.coordinator.time_left import estimate, of_passes
from tests.benchmarks.time_left import SAMPLES, TOL, history, ratios, within_two

RECORDED = json.loads(SAMPLES.read_text())
LONG = {name: it for name, it in RECORDED.items() if it["rounds"][-1][0] > 10}
MISSED = {
    "fashion20k": pytest.mark.xfail(strict=True, reason="its first round is two thirds of the fit"),
    "shifted150k": pytest.mark.xfail(strict=True, reason="it is within for 78% of the time"),
}


@pytest.mark.parametrize("name", [pytest.param(it, marks=MISSED.get(it, ())) for it in LONG])
def test_a_recorded_fit_is_mostly_estimated_within_a_factor_of_two_in_its_second_half(name):
    assert within_two(ratios(LONG[name])) >= 0.8


@pytest.mark.parametrize("name", RECORDED)
def test_time_is_left_until_the_gap_is_certified(name):
    rounds, rows = history(RECORDED[name]), RECORDED[name]["rows"]
    lefts = [estimate(rounds[:count], rows, TOL) for count in range(len(rounds) + 1)]
    assert (lefts[0], lefts[-1]) == (None, 0)
    assert min(lefts[1:-1]) > 0


def test_a_certificate_under_way_is_judged_by_its_own_pace():
    *rounds, _ = history(RECORDED["flights100k"])
    for share, left in (0.25, 300), (0.95, 5.3):
        for gap in TOL / 2, 1.1 * TOL:  # float32's noise may hide that it is closed
            rounds[-1] = replace(rounds[-1], gap=gap)
            assert estimate(rounds, 100_000, TOL, 110, share, 100) == pytest.approx(left, rel=0.05)


def test_problems_that_have_not_started_take_as_long_as_the_others():
    rounds = history(RECORDED["flights100k"])
    first = [replace(it, gaps=(it.gap, None, None), certified=False) for it in rounds]
    whole = rounds[-1].seconds
    assert estimate(first, 100_000, TOL, waited=1) == pytest.approx(2 * whole - 1)
    second = [replace(it, gaps=(0, it.gap, None), seconds=whole + it.seconds) for it in first]
    assert estimate(first + second, 100_000, TOL) == pytest.approx(whole)


def test_passes_are_estimated_within_a_factor_of_two_from_the_start():
    """As recorded on 100 million rows."""
    seconds, gaps = [26.7, 37.8, 48.7, 60.4, 72.3, 84.9], [27.6, 0.92, 0.14, 0.023, 8e-4, 6e-4]
    like = history(RECORDED["flights100k"])[0]
    rounds = [
        replace(like, seconds=at, gap=gap, gaps=(gap,), certified=at == seconds[-1])
        for at, gap in zip(seconds, gaps, strict=True)
    ]
    assert 0.5 < of_passes([], TOL, waited=7, done=0.5) / (seconds[-1] - 7) < 2
    for count, at in enumerate(seconds[:-1], 1):
        assert 0.5 < of_passes(rounds[:count], TOL, 0, 0) / (seconds[-1] - at) < 2
    assert of_passes(rounds, TOL, 0, 0) == 0
