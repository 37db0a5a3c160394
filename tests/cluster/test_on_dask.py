"""A fit is real work to Dask, and shares a cluster with other users."""

import asyncio
import os
import signal
import threading
import time
from contextlib import contextmanager
from unittest import mock

import dask
import dask.array as da
import pytest
from distributed import Client, Event, Future, wait

import dsvm
from dsvm.errors import Stopped
from tests.cluster.test_faults import OPTIONS, X, after_round, holds_nothing, y
from tests.clusters import start, until
from tests.runtime.scripted import assert_optimal

pytestmark = pytest.mark.usefixtures("many_rounds")

IN_PROCESS = {"processes": False, "protocol": "tcp://"}
X, y = X[:4000], y[:4000]


def fit(client, callback=None, X=X):
    return dsvm.SVC(client=client, callback=callback, **OPTIONS).fit(X, y)


def round_tasks(client):
    return [key for keys in client.processing().values() for key in keys if "round" in key[0]]


@contextmanager
def occupied(client, worker):
    """Another user's task has the worker's thread until the yielded function is called."""
    began, gate = Event(client=client), Event(client=client)

    def hold(began, gate):
        began.set()
        gate.wait(120)

    task = client.submit(hold, began, gate, workers=[worker], pure=False)
    began.wait(30)
    try:
        yield gate.set
    finally:
        gate.set()
        task.result()


def test_every_worker_has_a_task_while_a_fit_runs_and_none_after_it(client):
    seen = []
    fit(client, lambda _: seen.append({key[-1] for key in round_tasks(client)}))
    assert seen == [set(client.nthreads())] * len(seen)
    until(lambda: not any(client.processing().values()), 5)


def test_an_annotated_fit_runs_on_the_workers_that_have_the_resource():
    with start(workers=2, **IN_PROCESS) as client:
        big, _ = client.nthreads()

        async def enlarge(dask_worker):
            await dask_worker.set_resources(BIG=1)

        client.run(enlarge, workers=[big])
        with dask.annotate(resources={"BIG": 1}):
            model = dsvm.SVC(client=client, max_time=30, **OPTIONS).fit(X, y)
        with dask.annotate(resources={"BIG": 2}), pytest.raises(Stopped, match="no worker"):
            dsvm.SVC(client=client, max_time=0.5).fit(X, y)
    assert {it.name for record in model.history_ for it in record.workers} == {big}
    assert_optimal(model, X, y)


def test_cancelling_a_fits_task_ends_it(client):
    def cancel():
        with Client(client.scheduler.address, set_as_default=False) as other:
            other.cancel([Future(key, other) for key in round_tasks(other)[:1]], force=True)

    with pytest.raises(dsvm.ClusterError, match="tasks were cancelled"):
        fit(client, after_round(1, cancel))
    until(lambda: holds_nothing(client), 5)


@pytest.mark.slow
def test_a_scheduler_closes_as_idle_only_after_the_fit():
    with start(workers=1, **IN_PROCESS) as client:
        scheduler, closings = client.cluster.scheduler, []

        def dawdle():
            scheduler.idle_timeout = 0.3
            time.sleep(1.5)
            closings.append(close.called)

        with mock.patch.object(scheduler, "close") as close:
            assert fit(client, after_round(1, dawdle)).converged_
            until(lambda: close.called, 10)
            scheduler.idle_timeout = None
    assert closings == [False]


def test_a_callback_may_use_the_workers(client):
    results = []
    fit(client, after_round(1, lambda: results.append(client.submit(abs, -1).result(20))))
    assert results == [1]


@pytest.mark.slow
def test_a_fit_goes_on_without_a_busy_worker_names_it_and_takes_it_later(client, caplog):
    busy = max(client.nthreads())
    with occupied(client, busy) as free:
        model = fit(client, after_round(1, lambda: (free(), time.sleep(1))))
    assert f"The worker {busy} is busy with other tasks" in caplog.text
    assert [len(model.history_[at].workers) for at in (0, -1)] == [1, 2]
    assert model.history_[-1].lost_workers == 0
    assert_optimal(model, X, y)


@pytest.mark.slow
def test_a_fit_names_the_only_worker_while_it_waits_for_it(caplog):
    with start(workers=1, **IN_PROCESS) as client:
        (worker,) = client.nthreads()
        with occupied(client, worker) as free:
            waiting = f"Waiting for the worker {worker}"
            threading.Thread(target=lambda: (until(lambda: waiting in caplog.text), free())).start()
            assert fit(client).converged_
    assert waiting in caplog.text


def test_a_long_task_that_comes_during_a_fit_does_not_hold_it_up(client):
    holding = occupied(client, min(client.nthreads()))
    try:
        model = fit(client, after_round(1, holding.__enter__))
        assert any("hold" in str(key) for key in client.processing()[min(client.nthreads())])
    finally:
        holding.__exit__(None, None, None)
    assert model.history_[-1].lost_workers == 0
    assert_optimal(model, X, y)


@pytest.mark.slow
def test_a_fit_does_not_wait_for_a_queue_of_other_tasks(client):
    queue = client.map(lambda _: time.sleep(1), range(300), pure=False)
    try:
        assert_optimal(fit(client), X, y)
        assert sum(it.done() for it in queue) < 100
    finally:
        client.cancel(queue)
        until(lambda: not any(client.processing().values()))


@pytest.mark.slow
def test_persisted_blocks_are_computed_again_when_their_worker_is_killed():
    with start(workers=2) as client:
        blocks = client.persist(da.from_array(X, (40, -1)) + 0)
        with client.as_current():
            wait(blocks)
        victim = min(client.run(os.getpid).values())
        model = fit(client, after_round(1, lambda: os.kill(victim, signal.SIGKILL)), blocks)
    assert blocks.npartitions == 100
    assert model.history_[-1].lost_workers == 1
    assert_optimal(model, X, y)


@pytest.mark.parametrize("trouble", ["pickling", "unpickling"])
def test_an_error_that_cannot_travel_is_told_in_words(client, trouble):
    here = os.getpid()

    def kernel(A, B):
        class Odd(Exception):
            def __init__(self, text, lock):
                super().__init__(text)
                self.lock = lock

        if os.getpid() != here:
            raise Odd("no such table", threading.Lock() if trouble == "pickling" else None)
        return A @ B.T

    with pytest.raises(dsvm.ClusterError, match=r"worker tcp://.*: Odd: no such table") as caught:
        dsvm.SVC(kernel=kernel, client=client).fit(X[:200], y[:200])
    assert "in kernel" in caught.value.__notes__[0]


def test_a_fit_on_an_asynchronous_clients_loop_is_refused_and_works_on_a_thread(client):
    async def main():
        async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as own:
            with pytest.raises(dsvm.InputError, match=r"asyncio\.to_thread"):
                fit(own)
            return await asyncio.to_thread(fit, own)

    assert_optimal(asyncio.run(main()), X, y)


@pytest.mark.parametrize("kind", [StopIteration, SystemExit])
def test_an_error_that_no_future_can_hold_ends_the_fit(client, kind):
    here = os.getpid()

    def kernel(A, B):
        if os.getpid() != here:
            raise kind
        return A @ B.T

    with pytest.raises(RuntimeError, match=kind.__name__):
        dsvm.SVC(kernel=kernel, client=client).fit(X[:200], y[:200])
