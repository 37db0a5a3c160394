"""Scripted failures, at moments that real ones would hit only by chance."""

from collections import Counter

import numpy as np
import pytest

import dsvm
from dsvm.kernels.rows import Rows
from dsvm.runtime.coordinator.placement import Placement
from dsvm.runtime.worker.pool import Pool
from dsvm.runtime.worker.report import Report
from tests.runtime.scripted import Scripted, assert_optimal, planned, rings, total

pytestmark = pytest.mark.usefixtures("many_rounds")

X, y = rings(3600)
IN_STEPS, IN_GROUPS = {"step_rows": 300}, {"group_rows": 500}


def fit(executor, way=IN_STEPS, **options):
    local = "group_rows" in way
    with planned(executor, **{"chunk_rows": 400} | way):
        return dsvm.SVC(**{"C": 10, "gamma": 8 if local else 0.5} | options).fit(X, y)


@pytest.mark.parametrize("victims", ["one", pytest.param("root", marks=pytest.mark.slow), "all"])
@pytest.mark.parametrize(
    "task", ["survey", "scan", "select", "partition", "optimise", "groups", "certify"]
)
def test_workers_lost_during_any_task_leave_the_optimum(task, victims):
    seen = Counter()

    def strike(executor, worker, call):
        seen[call.name] += 1
        if call.name == task and seen[task] == (9 if task in ("scan", "select") else 2):
            for name in {"one": [worker], "root": ["0"], "all": [*executor.alive]}[victims]:
                del executor.alive[name]
            executor.add("newcomer")

    model = fit(
        Scripted(3, strike), IN_STEPS if task in ("scan", "select", "optimise") else IN_GROUPS
    )
    assert model.history_[-1].lost_workers == (3 if victims == "all" else 1)
    assert_optimal(model, X, y)


def test_a_worker_that_dies_with_its_groups_costs_no_round_and_no_progress():
    def strike(executor, worker, call):
        if executor.handled.count(("2", "groups")) == 3:
            executor.alive.pop("2", None)

    calm, struck = fit(Scripted(3), IN_GROUPS), fit(Scripted(3, strike), IN_GROUPS)
    assert struck.history_[-1].lost_workers == 1
    assert struck.n_iter_ <= calm.n_iter_ + 1
    assert total(struck, "deals") <= 1.3 * total(calm, "deals")
    assert_optimal(struck, X, y)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_worker_lost_while_it_relays_rows_leaves_the_optimum(moment):
    """Of eight workers, "1" passes calls on to "5", which gets the rows or does not."""
    selects = Counter()

    def strike(executor, worker, call):
        selects[worker] += call.name == "select" and call.rows is not None
        if selects["1" if moment == "before" else "5"] == 2:
            executor.alive.pop("1", None)

    model = fit(Scripted(8, strike))
    assert model.history_[-1].lost_workers == 1
    assert_optimal(model, X, y)


@pytest.mark.parametrize(
    ("kernel", "way"), [("rbf", IN_STEPS), ("rbf", IN_GROUPS), ("linear", IN_STEPS)]
)
def test_tasks_that_run_twice_do_no_harm(kernel, way):
    once, twice = (fit(Scripted(2, repeats=count), way, kernel=kernel) for count in (1, 2))
    assert twice.n_iter_ <= once.n_iter_ + 1
    assert_optimal(twice, X, y)


def test_no_message_holds_more_rows_than_a_message():
    down = []
    executor = Scripted(3, lambda _, __, call: call.rows and down.append(len(call.rows.open())))
    model = fit(executor, IN_STEPS | {"message_rows": 150, "resident_bytes": 0})
    reports = (it.result for it in executor.replies if isinstance(it.result, Report))
    up = [sum(map(len, report.rows)) for report in reports]
    assert max(down) == 150 >= max(up) > 0
    assert {"stock", "fetch"} <= {task for _, task in executor.handled}
    assert_optimal(model, X, y)


def test_a_worker_lost_between_two_messages_leaves_the_optimum():
    def strike(executor, worker, call):
        if executor.handled.count(("1", "stock")) == 1:
            executor.alive.pop("1", None)
            executor.alive.get("newcomer") or executor.add("newcomer")

    model = fit(Scripted(2, strike), IN_STEPS | {"message_rows": 100})
    assert model.history_[-1].lost_workers == 1
    assert_optimal(model, X, y)


def test_a_working_set_may_be_larger_than_any_process_holds():
    sizes = {"pool_rows": 400, "working_rows": 400, "step_rows": 200, "shard_set_bytes": 200_000}
    executor, held = Scripted(8), []

    def measure(record):
        held.extend(len(it.working_set) + len(it.pool.ids) for it in executor.alive.values())

    model = fit(executor, sizes | {"chunk_rows": 625}, callback=measure)
    assert max(record.working_set for record in model.history_) > 2 * max(held)
    assert_optimal(model, X, y)


def test_a_late_worker_gets_a_share():
    executor = Scripted(1)
    model = fit(executor, callback=lambda record: record.number == 1 and executor.add("late"))
    assert [worker.rows > 0.38 * len(X) for worker in model.history_[-1].workers] == [True, True]
    assert_optimal(model, X, y)


@pytest.mark.parametrize("change", ["one joins", "one is lost", "the root is lost"])
def test_no_row_is_sent_twice_to_a_worker_that_stays(change):
    def note(executor, worker, call):
        if call.rows is not None:
            received.update((worker, it) for it in call.rows.open().ids.tolist())

    def befall(record):
        if record.number == 2:
            assert received
            executor.add("late") if "joins" in change else executor.alive.pop(
                "01"["root" not in change]
            )

    executor, received = Scripted(4, note), Counter()
    model = fit(executor, callback=befall)
    assert model.n_iter_ > 3
    assert max(received.values()) == 1
    assert any(worker == "late" for worker, _ in received) == ("joins" in change)
    assert_optimal(model, X, y)


def test_a_pool_refuses_a_row_that_it_lacks():
    pool = Pool(10)
    pool.add(Rows.of(X[:3], np.array([2, 5, 9])))
    np.testing.assert_array_equal(pool.get(np.array([9, 2])).block(), X[[2, 0]])
    with pytest.raises(LookupError, match="row 6"):
        pool.get(np.array([5, 6]))


@pytest.mark.parametrize("alone", [False, True])
def test_a_smaller_late_worker_is_never_given_the_larger_plan(alone):
    def arrive(record):
        if record.number == 1:
            executor.budgets["small"] = 100_000_000
            executor.add("small")
            alone and executor.alive.pop("0")

    def note(executor, worker, call):
        if worker == "small" and call.setup:
            budgets.add(call.setup.open()[1].resources.budget)

    executor, budgets = Scripted(1, note), set()
    assert_optimal(fit(executor, callback=arrive), X, y)
    assert budgets == ({100_000_000} if alone else set())


def test_workers_that_die_at_every_task_end_in_an_error():
    def strike(executor, worker, *_):
        del executor.alive[worker]
        executor.add(worker + "+")

    with pytest.raises(dsvm.ClusterError, match="in a row were lost"):
        fit(Scripted(1, strike))


def test_workers_that_cannot_help_are_left_idle():
    executor = Scripted(40)
    fit(executor)
    assert len({name for name, _ in executor.handled}) == 8


@pytest.mark.slow
def test_the_coordinators_bytes_do_not_grow_with_the_workers(tmp_path):
    X, y = rings(100_000, noise=0.1)
    dsvm.ingest(X, tmp_path / "data", target=y)
    few, many = Scripted(4), Scripted(32)
    for executor in few, many:
        with planned(executor):
            model = dsvm.SVC(gamma=0.5).fit(tmp_path / "data")
        assert model.converged_
    assert np.count_nonzero([it.rows for it in model.history_[-1].workers]) == 32
    assert many.traffic["coordinator"] < 1.5 * few.traffic["coordinator"]
    assert many.traffic["peers"] > 3 * few.traffic["peers"]


def test_eight_groups_need_about_as_many_scans_as_one():
    one, eight = fit(Scripted(1), IN_GROUPS), fit(Scripted(8), IN_GROUPS)
    assert eight.n_iter_ + 1 <= 1.5 * (one.n_iter_ + 1)
    assert total(eight, "deals")
    assert_optimal(eight, X, y)


def test_a_slow_worker_is_given_less():
    placement = Placement(rows=6000, chunk_rows=100)
    placement.staff({"slow": 1, "quick": 1})
    for _ in range(5):
        placement.balance()
        for name, seconds in ("slow", 0.4), ("quick", 0.1):
            chunks = len(placement.owned[name])
            placement.timed(name, chunks, seconds * chunks)
    assert placement.rows_of("slow") + placement.rows_of("quick") == 6000
    assert 1000 <= placement.rows_of("slow") <= 1600
