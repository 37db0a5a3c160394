import os
import socket
import threading

import numpy as np
import psutil
import pytest
from dask.system import CPU_COUNT

import dsvm
from dsvm.cli.main import main
from dsvm.cluster import connect as connecting
from dsvm.cluster.connect import connect
from dsvm.errors import ClusterError, InputError
from tests import clusters


def listeners():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"}


@pytest.mark.slow
def test_a_local_cluster_stays_on_loopback_can_be_joined_and_leaves_no_trace(tmp_path):
    environment, before = dict(os.environ), listeners()
    with connect(1, memory="200MB") as client:
        assert {address.ip for address in listeners() - before} == {"127.0.0.1"}
        client.write_scheduler_file(tmp_path / "scheduler.json")
        with connect(scheduler_file=str(tmp_path / "scheduler.json")) as joined:
            assert list(joined.nthreads().values()) == [1]
    assert dict(os.environ) == environment


@pytest.mark.slow
def test_one_fit_gets_one_worker_with_every_core():
    with connect(one_fit=True, dashboard=False) as client:
        assert list(client.nthreads().values()) == [CPU_COUNT]


def test_no_workers_means_no_client():
    with connect(0) as client:
        assert client is None


def test_a_scheduler_that_does_not_answer_is_an_error(monkeypatch):
    monkeypatch.setattr(connecting, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ClusterError, match=address), connect(scheduler=address):
            pass


def test_a_missing_scheduler_file_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(connecting, "FILE_SECONDS", 0.3)
    with pytest.raises(ClusterError, match="absent"), connect(None, None, f"{tmp_path}/absent"):
        pass


@pytest.mark.slow
def test_a_scheduler_file_that_comes_late_is_waited_for(tmp_path):
    from distributed import LocalCluster

    path = tmp_path / "scheduler.json"
    with LocalCluster(0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        content = f'{{"address": "{cluster.scheduler_address}"}}'
        threading.Timer(0.3, path.write_text, [content[:9]]).start()
        threading.Timer(0.8, path.write_text, [content]).start()
        with connect(scheduler_file=str(path)) as client:
            assert client.scheduler.address == cluster.scheduler_address


def test_two_ways_to_a_cluster_at_once_are_refused(tmp_path):
    with pytest.raises(InputError, match="only one"), connect(2, None, f"{tmp_path}/file"):
        pass


@pytest.mark.parametrize("command", ["train", "tune"])
def test_a_time_limit_ends_the_wait_for_a_first_worker(command, tmp_path, capsys):
    dsvm.ingest(np.eye(12), data := str(tmp_path / "data"), target=[0, 1] * 6)
    with clusters.start(0) as client, pytest.raises(SystemExit, match="3"):
        main(
            [
                command,
                data,
                f"{data}.model",
                "--max-time=0.3",
                "--scheduler",
                client.scheduler.address,
            ]
        )
    assert "has no worker" in capsys.readouterr().err
    assert not (tmp_path / "data.model").exists()
