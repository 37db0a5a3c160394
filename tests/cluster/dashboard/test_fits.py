import math
import re
import time
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest
from jinja2 import PackageLoader

from dsvm import SVC
from dsvm.cluster.dashboard import page
from dsvm.cluster.dashboard.activity import QUIET_SECONDS, Station, diagnose, sample_cpu
from dsvm.cluster.dashboard.board import MOST_ENDED, Board
from dsvm.cluster.dashboard.fits import MOST_ROUNDS
from dsvm.cluster.dashboard.searches import Attempt, Leaderboard, WatchedSearch
from dsvm.cluster.dashboard.watched import Activity
from dsvm.display import charts
from dsvm.display.markup import environment
from dsvm.runtime.standing import FitStatus
from dsvm.training.train import title_of
from tests.cluster.dashboard.records import fit_of, round_of


def test_history_is_bounded_and_spans_the_whole_fit():
    fit = fit_of(*(round_of(number, swapped=2) for number in range(1, 5002)))
    numbers = [it.number for it in fit.history]
    assert MOST_ROUNDS / 2 <= len(numbers) <= MOST_ROUNDS
    assert (numbers[0], numbers[-1]) == (1, 5001)
    assert max(b - a for a, b in pairwise(numbers)) <= 64
    assert fit.totals["swapped"] == 2 * 5001


def test_old_fits_are_forgotten_but_never_a_running_one():
    board = Board()
    for number in range(50):
        board.hear("Subject", str(number), "client", {})
        if number:
            board.end(str(number), "ended")
    assert list(board.fits) == ["0", *map(str, range(50 - MOST_ENDED, 50))]


def test_the_clock_and_the_time_left_go_on_from_the_coordinators_news():
    fit = fit_of()
    assert fit.seconds_left() is None
    fit.stand(FitStatus(seconds=500, left=40, resumed=3))
    fit.told -= 15
    assert (fit.seconds, fit.seconds_left()) == pytest.approx((515, 25), abs=1)
    fit.told -= 100
    assert fit.seconds_left() > 0


def test_only_a_fits_own_workers_count_as_lost():
    fit = fit_of()
    fit.crew |= {"a", "b"}
    fit.lose("stranger")
    fit.lose("a")
    found = diagnose(SimpleNamespace(clients={}), fit, [Station("b", None, 0, "scan", 1, 99)])
    assert (fit.lost_workers, found.worrying) == (1, True)
    assert found.text.startswith("Lost the worker a ")


def test_the_slowest_classes_come_first():
    gaps = [(1e-4, 1, 1, 1, None), (1e-4, 1e-5, 1, 1, None), (1e-4, 1e-5, 0.1, 0.5, None)]
    rounds = (round_of(number, gaps=it) for number, it in enumerate(gaps, 1))
    board = Board()
    board.fits["only"] = fit_of(*rounds, names="abcde")
    content = page.content(SimpleNamespace(workers={}, clients={}), board, "")
    assert [line.name for line in content["problems"]] == list("dcbae")


def sampled(fit, cpu):
    fit.doing = {"w": ("certify", 0.0), "left": ("certify", 0.0)}
    percents = {"w": cpu, "another job's": 99}
    workers = {name: SimpleNamespace(metrics={"cpu": it}) for name, it in percents.items()}
    sample_cpu(SimpleNamespace(workers=workers), fit)


@pytest.mark.parametrize(
    ("worker", "idle", "words", "worrying"),
    [
        (Station("w", None, 0, "scan", 1, 0), 1, "Working", False),
        (Station("w", None, 0, "optimise", 100, 99), 100, "Slow, not stuck", False),
        (Station("w", None, 0, "scan", 100, 1), 100, "use no CPU", True),
        (Station("w", None, 0, "idle", None, 99), 100, "sends no tasks", True),
        (Station("w", None, 0, "silent", 5, 99), 1, "Waiting for a worker", True),
    ],
)
def test_slow_is_told_from_stuck(worker, idle, words, worrying):
    fit = fit_of()
    fit.task_ended = time.time() - idle
    if worker.task_seconds:
        sampled(fit, worker.cpu)
    found = diagnose(SimpleNamespace(clients={}), fit, [worker])
    assert words in found.text
    assert found.worrying == worrying


def test_progress_within_a_task_outweighs_its_cpu_and_one_sample_decides_nothing():
    def verdict():
        return diagnose(SimpleNamespace(clients={}), fit, [Station("w", None, 0, "certify", 99, 0)])

    fit = fit_of()
    fit.task_ended -= 100
    for cpu in 50, 0:
        sampled(fit, cpu)
    assert not verdict().worrying
    fit.cpu_used -= QUIET_SECONDS
    assert "It may be stuck" in verdict().text
    fit.work(Activity(moved=True))
    assert "Slow, not stuck" in verdict().text


def text_of(board):
    content = page.content(SimpleNamespace(workers={}, clients={}), board, "")
    html = environment(PackageLoader("dsvm.cluster.dashboard")).get_template("fits.html")
    return " ".join(re.sub(r"<[^>]*>", "", html.render(content)).split())


def test_a_search_counts_its_calibration_and_keeps_its_sentences_apart():
    def left(afterwards):
        table = Leaderboard("s", folds=1, stages=[(100, 2)], stage=1, rows=100, fits=2)
        board.searches["s"] = search = WatchedSearch("s", "client", "")
        search.tabulate(replace(table, afterwards=afterwards, shortfall="And 27 more."))
        search.round_began -= 9
        search.note(Attempt("s", "C = 1", 100, [0], values=[0.5]))
        return search.seconds_left()

    board = Board()
    assert (left(0), left(2.5)) == pytest.approx((18, 40.5), abs=0.5)
    board.end("s", "ended")
    assert "And 27 more. It ran for" in text_of(board)


def test_the_axis_has_room_for_its_longest_label():
    history = [round_of(n, objective=1_234_560.0 + 900 * n) for n in (1, 2)]
    chart = charts.convergence(history, 1e-3)[1]
    assert chart.left - 6 >= 7 * max(map(len, chart.y_ticks.values())) > 46


def test_a_coordinator_without_heartbeats_is_named():
    clients = {"client": SimpleNamespace(last_seen=time.time() - 2 * QUIET_SECONDS)}
    assert "coordinator is silent" in diagnose(SimpleNamespace(clients=clients), fit_of(), []).text


@pytest.mark.parametrize("gaps", [(0.5,), (0, -1e-9), (math.inf, math.nan, 3e8), (1e-30, 1e-30)])
def test_odd_figures_are_drawn_inside_the_picture(gaps):
    history = [round_of(n, gap, objective=gap) for n, gap in enumerate(gaps, 1)]
    for chart in charts.convergence(history, 1e-3):
        points = [point for curve in chart.curves.values() for point in curve]
        assert points
        assert all(chart.left <= it.x <= chart.right for it in points)
        assert all(chart.top <= it.y <= chart.bottom for it in points)


def test_the_gap_is_on_a_log_scale_with_tol():
    gap = charts.convergence([round_of(1, 10), round_of(2, 0.1), round_of(3, 1e-3)], 1e-3)[0]
    top, middle, bottom = (point.y for point in gap.curves["the worst gap"])
    assert middle == pytest.approx((top + bottom) / 2, abs=0.2)
    assert top < bottom == gap.tol


def test_of_very_many_classes_the_widest_gaps_are_listed():
    gaps = (*(n / 1000 for n in range(2, 1000)), None)
    fit, board = fit_of(round_of(1, gaps=gaps), names=[f"c{n}" for n in range(999)]), Board()
    board.fits["only"] = fit
    content = page.content(SimpleNamespace(workers={}, clients={}), board, "")
    html = (
        environment(PackageLoader("dsvm.cluster.dashboard"))
        .get_template("fits.html")
        .render(content)
    )
    assert html.count("<td>c") == page.MOST_LISTED
    assert "<td>c997</td>" in html


@pytest.mark.parametrize(
    "path",
    ["/data/a.zarr/", "s3://key:se/c#ret@bucket/a.zarr", "https://host/a.zarr?token=se/cret"],
)
def test_a_jobs_title_holds_no_credentials(path):
    assert title_of(path, SVC()) == "a.zarr → SVC"
