"""Real worker processes, schedulers and signals."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import psutil
import pytest
from distributed import Client
from threadpoolctl import threadpool_info

import dsvm
from dsvm.runtime.coordinator.job import Job
from tests.cluster import faults, host_faults
from tests.clusters import start
from tests.deploy.sandbox import require, until
from tests.runtime.scripted import assert_optimal, planned, rings, total
from tests.s3 import s3, s3_server  # noqa: F401

X, y = rings(12_000, noise=1.0)
OPTIONS = {"C": 10, "gamma": 0.5}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "data.zarr"
    dsvm.ingest(X, path, target=y)
    return path


@pytest.fixture(scope="module")
def doomed():
    with start(faults.WORKERS) as client:
        yield client


def after_round(number, action):
    return lambda record: record.number == number and action()


def holds_nothing(client):
    def jobs(dask_worker):
        return "dsvm" in dask_worker.plugins and len(dask_worker.plugins["dsvm"].jobs)

    return not any(client.run(jobs).values())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(faults.FAULTS)), ids=faults.FAULTS)
def test_a_fault_at_a_random_moment_leaves_the_optimum(doomed, tmp_path, seed):
    faults.run(doomed, tmp_path, seed)
    until(lambda: holds_nothing(doomed), 20)


@pytest.mark.slow
def test_a_paused_worker_is_worked_around(doomed, store):
    victim = [min(faults.worker_ids(doomed))]

    def pause_at(fraction):
        def pause(dask_worker):
            dask_worker.memory_manager.memory_pause_fraction = fraction

        doomed.run(pause, workers=victim)
        time.sleep(1)

    try:
        model = dsvm.SVC(client=doomed, callback=after_round(1, lambda: pause_at(1e-9)), **OPTIONS)
        assert_optimal(model.fit(store), X, y)
    finally:
        pause_at(0.8)
    assert model.history_[-1].lost_workers == 1


@pytest.mark.slow
def test_a_frozen_worker_is_given_up(doomed, store, monkeypatch):
    monkeypatch.setattr("dsvm.cluster.roster.SILENCE_SECONDS", 4.0)
    pid = min(faults.worker_ids(doomed).values())
    freeze = after_round(1, lambda: os.kill(pid, signal.SIGSTOP))
    try:
        model = dsvm.SVC(client=doomed, callback=freeze, **OPTIONS).fit(store)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert model.history_[-1].lost_workers >= 1
    assert_optimal(model, X, y)


@pytest.mark.slow
def test_a_fit_says_that_it_waits_and_uses_all_who_come(store, caplog):
    with start(workers=0) as client:

        def six_more():
            client.cluster.scale(7)
            client.wait_for_workers(7, timeout=200)

        threading.Timer(1, client.cluster.scale, [1]).start()
        model = dsvm.SVC(client=client, callback=after_round(1, six_more), **OPTIONS)
        with planned(chunk_rows=800):
            model.fit(store)
    assert "Waiting for a worker" in caplog.text
    assert [worker.rows > 0 for worker in model.history_[-1].workers] == [True] * 7
    assert_optimal(model, X, y)


@pytest.mark.slow
def test_a_lost_scheduler_is_an_error_that_leaves_a_checkpoint(store, tmp_path):
    dask, file = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json"
    options = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={file}"]
    scheduler = subprocess.Popen([*dask, "scheduler", "--port=0", *options])
    worker = subprocess.Popen([*dask, "worker", "--no-nanny", "--nthreads=1", *options])
    model = dsvm.SVC(
        checkpoint=tmp_path / "kept", callback=after_round(2, scheduler.kill), **OPTIONS
    )
    try:
        client = Client(scheduler_file=file, set_as_default=False, timeout=60)
        with pytest.raises(dsvm.ClusterError, match="scheduler is lost"):
            model.set_params(client=client).fit(store)
        client.close(timeout=2)
    finally:
        for process in scheduler, worker:
            process.kill()
            process.wait()
    rounds = []
    assert_optimal(model.set_params(client=None, callback=rounds.append).fit(store), X, y)
    assert rounds[0].number >= 3


def test_a_worker_with_another_version_is_named(client, store):
    with (
        mock.patch.object(dsvm, "__version__", "0.0"),
        pytest.raises(dsvm.ClusterError, match=r"worker tcp://.* this process has 0\.0"),
    ):
        dsvm.SVC(client=client).fit(store)


def test_a_store_that_workers_cannot_see_is_named_with_the_worker(client, tmp_path):
    dsvm.ingest(X, tmp_path / "local.zarr", target=y)
    fold = Job.fold

    def hide_then_fold(*arguments):
        (tmp_path / "local.zarr").rename(tmp_path / "elsewhere")
        return fold(*arguments)

    with (
        mock.patch.object(Job, "fold", hide_then_fold),
        pytest.raises(dsvm.StorageError, match=r"worker tcp://.*local\.zarr"),
    ):
        dsvm.SVC(client=client).fit(tmp_path / "local.zarr")


def test_two_fits_at_once_do_not_mix(client, store):
    models = [dsvm.SVC(C=C, gamma=0.5, client=client) for C in (1, 3)]
    with ThreadPoolExecutor(2) as pool:
        for model in pool.map(lambda model: model.fit(store), models):
            assert_optimal(model, X, y)
    assert holds_nothing(client)


@pytest.mark.slow
def test_fifty_fits_leave_no_memory_behind(client, store):
    def sizes():
        return np.array(
            [psutil.Process(it).memory_info().rss for it in client.run(os.getpid).values()]
        )

    wide = np.tile(X[:250], 1000), y[:250]  # 8 MB, of which each fit's workers hold copies
    for number in range(50):
        if number == 10:
            before = sizes()
        dsvm.SVC(client=client).fit(*wide)
    assert holds_nothing(client)
    until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)), 5)
    assert (sizes() - before).max() < 100e6


def test_an_interrupt_frees_the_workers_and_logs_nothing(client, store, caplog):
    interrupt = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        dsvm.SVC(C=1e3, gamma=3, client=client, callback=after_round(1, interrupt.start)).fit(store)
    assert holds_nothing(client)
    time.sleep(0.3)
    assert not [it for it in caplog.records if it.levelname != "INFO"]


def test_blas_has_one_thread_only_while_a_fit_runs():
    def threads():
        return {it["num_threads"] for it in threadpool_info() if it["user_api"] == "blas"}

    before, during = threads(), []
    dsvm.SVC(callback=lambda _: during.append(threads())).fit(X[:100], y[:100])
    assert (during[0], threads()) == ({1}, before)


@pytest.mark.slow
def test_a_fit_on_object_storage_outlasts_an_outage_and_tells_no_secret(client, s3, caplog):  # noqa: F811
    caplog.set_level("INFO")
    dsvm.ingest(X, f"{s3.url}/data", target=y, storage_options=s3.options)
    restart = threading.Timer(1, s3.server.start)
    model = dsvm.SVC(client=client, storage_options=s3.options, **OPTIONS)
    model.set_params(checkpoint=f"{s3.url}/kept", checkpoint_every=1)
    model.set_params(callback=after_round(2, lambda: (s3.server.kill(), restart.start())))
    with planned(resident_bytes=0):
        model.fit(f"{s3.url}/data").save(f"{s3.url}/model")
    restart.join()
    assert total(model, "bytes_read") > 4 * X.nbytes
    assert model.history_[-1].checkpoints
    assert_optimal(dsvm.load(f"{s3.url}/model", storage_options=s3.options), X, y)

    import s3fs

    files = s3fs.S3FileSystem(**s3.options, skip_instance_cache=True)
    seen = [caplog.text, client.get_events(), client.get_worker_logs(), client.get_scheduler_logs()]
    seen += files.cat(files.find(s3.url)).values()
    assert s3.options["secret"] not in json.dumps(seen, default=repr)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_real_worker_may_fail_while_it_relays_and_holds_part_of_the_working_set(
    store, fault, monkeypatch
):
    """The second of six workers passes calls on to the sixth. It fails within such a call."""
    monkeypatch.setattr("dsvm.cluster.roster.SILENCE_SECONDS", 12.0)  # six share two cores

    def arm(dask_worker):
        connect = dask_worker.rpc.connect

        async def failing(address):
            jobs = dask_worker.plugins["dsvm"].jobs.values()
            if address != dask_worker.scheduler.address and any(
                len(it.worker.working_set) for it in jobs
            ):
                os.kill(os.getpid(), fault)
            return await connect(address)

        dask_worker.rpc.connect = failing
        return os.getpid()

    with start(workers=6) as client, planned(step_rows=500, first_rows=500):
        armed, relay = {}, sorted(client.nthreads())[1]
        strike = after_round(1, lambda: armed.update(client.run(arm, workers=[relay])))
        try:
            model = dsvm.SVC(client=client, callback=strike, **OPTIONS).fit(store)
        finally:
            if fault == signal.SIGSTOP:
                os.kill(armed[relay], signal.SIGKILL)
    assert model.history_[-1].lost_workers == 1
    assert_optimal(model, X, y)


@pytest.mark.slow
def test_six_hosts_reach_the_optimum_through_each_fault_of_a_shared_cluster():
    require()
    command = [sys.executable, "-m", "tests.cluster.host_faults", str(len(host_faults.FAULTS))]
    table = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert all(f"| {fault} | 1 |" in table for fault in host_faults.FAULTS)
