import logging
import time
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import make_classification

from dsvm.inputs.sources import open_source
from dsvm.kernels.functions import Traits
from dsvm.model.parameters import Parameters
from dsvm.runtime.plan import Resources
from dsvm.training.train import Run, train
from dsvm.tuning import schedule
from dsvm.tuning.cost.estimate import plan_fit
from dsvm.tuning.cost.laws import LEANS, Kind, Pilot, Work, extrapolate, workers_worth_having
from dsvm.tuning.search import Search, tune

PLAIN = Kind(1, False, Traits())


def noisy(rows):
    return make_classification(rows, 8, n_informative=5, flip_y=0.2, random_state=0)


def on(workers):
    return Resources(10**9, workers, 1, False)


def test_powers_and_rates_are_carried_from_the_samples_to_all_rows():
    # S = n / 2 and F = sqrt(n); a pass takes 1e-9 n S, and sub-problems 1e-6 S F.
    pilots = [
        Pilot(n, n // 2, n // 2, int(n**0.5), 5e-10 * n**2, 5e-10 * n**2, 5e-7 * n**1.5)
        for n in (2500, 10_000)
    ]
    likely, low, high = (extrapolate(pilots, PLAIN, 10**6, lean) for lean in LEANS)
    assert (likely.support, likely.free) == pytest.approx((500_000, 1000))
    assert (likely.scan_seconds, likely.solve_seconds) == pytest.approx((3 * 500, 500))
    assert low.seconds(on(4)) < likely.seconds(on(4)) < high.seconds(on(4))
    assert high.support <= 500_000  # their share of the rows never grows
    linear = extrapolate(pilots, PLAIN._replace(linear=True), 10**6)
    assert linear.scan_seconds == pytest.approx(100 * pilots[-1].scan_seconds)


def test_a_fixed_cost_does_not_grow_and_small_problems_take_one_scan():
    pilots = [Pilot(n, n, n, n, 1e-6 * n**2, 1e-6 * n**2, 1 + 1e-6 * n**2) for n in (1000, 2000)]
    work = extrapolate(pilots, PLAIN._replace(whole_rows=10_000), 10_000)
    assert (work.scan_seconds, work.solve_seconds) == pytest.approx((100, 101))


def test_workers_share_scans_and_problems_but_not_one_sub_problem():
    work = Work(PLAIN, 0, 0, 0, scan_seconds=1000, solve_seconds=100)
    assert work.seconds(on(10)) == pytest.approx(200)
    assert replace(work, kind=PLAIN._replace(problems=5)).seconds(on(10)) == pytest.approx(120)
    # 1000 / 39 + 100 is the last that is above 1.25 x (1000 / 10,000 + 100).
    assert workers_worth_having(lambda count: work.seconds(on(count)), 10_000) == 40
    serial = replace(work, scan_seconds=1)
    assert workers_worth_having(lambda count: serial.seconds(on(count)), 10_000) == 1


def test_workers_share_a_sub_problem_if_many_of_its_support_vectors_are_free():
    many = Work(PLAIN, 30_000, 30_000, 20_000, scan_seconds=0, solve_seconds=1000)
    assert many.seconds(on(1)) == pytest.approx(1000, rel=0.01)
    assert many.seconds(on(20)) == pytest.approx(100, rel=0.05)
    assert replace(many, multipliers=300_000).seconds(on(20)) > 1000


@pytest.mark.parametrize("task", ["classify", "nu-classify", "regress", "one-class"])
def test_the_estimated_model_is_near_to_the_real_one(task, client):
    source, parameters = open_source(*noisy(6000)), Parameters(task)
    run = Run(client if task == "classify" else None)
    _, estimate = plan_fit(source, parameters, run)
    vectors = len(train(source, parameters, Run()).solution.support)
    assert estimate.sample_rows == 2000
    assert estimate.workers == (2 if run.client else 1)
    assert estimate.support_vectors == pytest.approx(vectors, rel=0.15)
    assert estimate.model_bytes == pytest.approx(vectors * (8 * 8 + 8 + 8 + 4), rel=0.15)
    assert 0 < estimate.seconds_range[0] < estimate.seconds < estimate.seconds_range[1]


def test_the_schedule_is_that_of_a_real_search():
    fits = {}
    search = Search({"C": [0.01, 0.02, 0.04, 0.08, 0.16, 0.32]}, folds=2)
    real = replace(search, progress=lambda rows, done, total: fits.setdefault(rows, total))
    tune(open_source(*noisy(6600)), Parameters(kernel="linear"), Run(), real)
    small, whole = schedule.of_race(6600, 6, 2, lambda rows: True)
    assert list(fits) == pytest.approx([small.rows, whole.rows], rel=0.1)
    assert [*fits.values()] == [2 * small.candidates, 2 * (whole.candidates - 2)]  # and bolder ones


def test_a_precomputed_kernel_gets_a_plan_and_the_reason_for_no_estimate(caplog):
    X, y = noisy(100)
    with caplog.at_level(logging.WARNING, "dsvm"):
        plan, estimate = plan_fit(open_source(X @ X.T, y), Parameters(kernel="precomputed"), Run())
    assert (plan.rows, estimate) == (100, None)
    assert "precomputed" in caplog.text


@pytest.mark.slow
def test_a_sample_that_takes_too_long_is_given_up(caplog):
    def slow_kernel(left, right):
        until = time.process_time() + 2.5
        while time.process_time() < until:
            pass
        return np.exp(-((left[:, None] - right) ** 2).sum(axis=2))

    with caplog.at_level(logging.WARNING, "dsvm"):
        _, estimate = plan_fit(open_source(*noisy(900)), Parameters(kernel=slow_kernel), Run())
    assert estimate is None
    assert "not fitted in time" in caplog.text


@pytest.mark.slow
def test_free_rows_that_outgrow_the_budget_are_pointed_out(caplog):
    source, narrow = open_source(*noisy(100_000)), Parameters(C=100, gamma=100)
    with caplog.at_level(logging.WARNING, "dsvm"):
        plan, estimate = plan_fit(source, narrow, Run(memory=450_000_000))
    assert estimate.support_vectors > plan.working_rows
    assert estimate.seconds_range[1] > 5 * estimate.seconds
    assert "more --memory" in caplog.text


def test_a_power_that_has_been_falling_falls_once_more():
    counts = {1000: 1000, 2000: 1000 * 2**0.8, 4000: 1000 * 2 ** (0.8 + 0.75)}
    pilots = [Pilot(rows, it, it, it, 1, 1, 1) for rows, it in counts.items()]
    assert extrapolate(pilots, PLAIN, 40_000).support == pytest.approx(counts[4000] * 10**0.7)


def test_a_fit_in_passes_grows_with_its_rows_and_its_steps_do_not():
    pilots = [Pilot(n, n // 3, n // 3, 30, 1e-7 * n, 5e-7 * n, 0.2) for n in (64_000, 128_000)]
    work = extrapolate(pilots, PLAIN._replace(linear=True, sample_rows=32_000), 10**9)
    assert (work.scan_seconds, work.solve_seconds) == pytest.approx((600, 0.2))
    assert work.seconds(on(100)) == pytest.approx(6.2)
