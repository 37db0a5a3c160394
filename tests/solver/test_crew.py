"""Scripted failures, at moments that real ones would hit only by chance."""

from collections import Counter
from unittest import mock

import pytest

import dsvm
from dsvm.runtime.crew import Crew
from dsvm.runtime.shards import Shards
from tests.solver.scripted import Scripted, assert_optimal, planned, rings, total

pytestmark = pytest.mark.usefixtures("many_rounds")

X, y = rings(5000)


def fit(transport, **options):
    with planned(transport, chunk_rows=400, deal_rows=500):
        return dsvm.SVC(**{"C": 10, "gamma": 0.5} | options).fit(X, y)


@pytest.mark.parametrize("everyone", [False, True])
@pytest.mark.parametrize("task", ["measure", "scan", "optimise", "cross", "certify"])
def test_workers_lost_during_any_task_leave_the_optimum(task, everyone):
    seen = Counter()

    def strike(transport, worker, envelope):
        seen[envelope.request.name] += 1
        if envelope.request.name == task and seen[task] == (5 if task == "scan" else 2):
            for name in list(transport.crew) if everyone else [worker]:
                del transport.crew[name]
            transport.add("newcomer")

    model = fit(Scripted(3, strike))
    assert model.history_[-1].lost_workers == (3 if everyone else 1)
    assert_optimal(model, X, y)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_tasks_that_run_twice_do_no_harm(kernel):
    once, twice = (fit(Scripted(2, repeats=count), kernel=kernel) for count in (1, 2))
    assert twice.n_iter_ <= once.n_iter_ + 1
    assert_optimal(twice, X, y)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_no_message_holds_more_rows_than_a_parcel(kernel):
    sent, received = [], []

    class Counting(Scripted):
        def wait(self, watch):
            (ending,) = super().wait(watch)
            result = ending.reply.result
            if self.handled[-1][1] in ("scan", "certify", "fetch"):
                received.append(sum(map(len, getattr(result, "rows", result))))
            return [ending]

    transport = Counting(2, lambda _, worker, envelope: sent.append(len(envelope.rows or ())))
    with planned(transport, chunk_rows=400, parcel_rows=150, resident_bytes=0):
        model = dsvm.SVC(C=10, gamma=0.5, kernel=kernel).fit(X, y)
    assert max(sent) == max(received) == 150
    assert {"stock", "fetch"} <= {task for _, task in transport.handled}
    assert_optimal(model, X, y)


@pytest.mark.parametrize("answers", [False, True])
def test_a_worker_lost_between_two_parcels_leaves_the_optimum(answers):
    """One that is paused may be given up for lost, and still answer."""
    struck = []

    class Striking(Scripted):
        def wait(self, watch):
            endings = super().wait(watch)
            name, task = self.handled[-1]
            if task == "stock" and not struck and any(it == "optimise" for _, it in self.handled):
                struck.append(name)
                del self.crew[name]
                if answers:
                    crews[0].resources()  # a look at who is there
                self.add("newcomer")
            return endings

    crews, begin = [], Crew.begin
    with (
        mock.patch.object(Crew, "begin", lambda it, *rest: crews.append(it) or begin(it, *rest)),
        planned(Striking(2), chunk_rows=400, parcel_rows=150),
    ):
        model = dsvm.SVC(C=10, gamma=0.5).fit(X, y)
    assert model.history_[-1].lost_workers == 1
    assert_optimal(model, X, y)


def test_a_late_worker_gets_a_share():
    transport = Scripted(1)
    model = fit(transport, callback=lambda record: record.number == 1 and transport.add("late"))
    assert [worker.rows > 2000 for worker in model.history_[-1].workers] == [True, True]
    assert_optimal(model, X, y)


def test_workers_that_die_at_every_task_end_in_an_error():
    def strike(transport, worker, envelope):
        del transport.crew[worker]
        transport.add(worker + "+")

    with pytest.raises(dsvm.ClusterError, match="in a row were lost"):
        fit(Scripted(1, strike))


def test_sixteen_workers_need_about_as_many_scans_as_one():
    one, sixteen = fit(Scripted(1)), fit(Scripted(16))
    assert sixteen.n_iter_ + 1 <= 1.5 * (one.n_iter_ + 1)
    assert total(sixteen, "deals")
    assert_optimal(sixteen, X, y)


def test_a_slow_worker_is_given_less():
    shards, threads = Shards(rows=6000, chunk_rows=100), {"slow": 1, "quick": 1}
    for _ in range(5):
        shards.balance(threads)
        for name, seconds in ("slow", 0.4), ("quick", 0.1):
            shards.timed(name, list(shards.owned[name]), seconds * len(shards.owned[name]))
    assert shards.rows_of("slow") + shards.rows_of("quick") == 6000
    assert 1000 <= shards.rows_of("slow") <= 1600
