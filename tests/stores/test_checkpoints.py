import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import dsvm
from dsvm.runtime.coordinator import snapshots
from dsvm.stores.checkpoints import Checkpoints
from dsvm.stores.location import Location
from dsvm.stores.manifest import Writer
from tests.estimators.helpers import blobs
from tests.runtime.scripted import Scripted, assert_optimal, planned, rings

ROOT = Path(__file__).parents[2]
X, y = rings(9000, noise=1.0)


def stop_after(rounds):
    def callback(record):
        if record.number == rounds:
            raise KeyboardInterrupt

    return callback


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_kill_within_a_write_leaves_the_checkpoint_before(tmp_path):
    script = f"""
import os, dsvm
from dsvm.stores.manifest import Writer
from tests.runtime.scripted import rings
def arm(record):
    if record.number == 3:
        Writer.commit = lambda *_: os.kill(os.getpid(), 9)
model = dsvm.SVC(C=10, gamma=0.5, checkpoint={str(tmp_path)!r}, checkpoint_every=0, callback=arm)
model.fit(*rings(9000, noise=1.0))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == -signal.SIGKILL
    rounds = []
    with planned(Scripted(3)):
        model = dsvm.SVC(C=10, gamma=0.5, checkpoint=tmp_path, callback=rounds.append).fit(X, y)
    assert rounds[0].number == 3
    assert_optimal(model, X, y)


def test_finished_classes_are_not_trained_again(tmp_path):
    X, y = blobs(600, classes=4)
    with planned(problems=2):
        with pytest.raises(KeyboardInterrupt):
            dsvm.SVC(gamma=0.3, checkpoint=tmp_path, callback=stop_after(1)).fit(X, y)
        rounds = []
        model = dsvm.SVC(gamma=0.3, checkpoint=tmp_path, callback=rounds.append).fit(X, y)
        whole = dsvm.SVC(gamma=0.3).fit(X, y)
    assert [it.entries for it in rounds] == [it.entries for it in whole.history_[1:]]
    assert_optimal(model, X, y)


def test_another_fits_checkpoint_is_described_and_left_alone(tmp_path, caplog):
    dsvm.SVC(C=1, checkpoint=tmp_path).fit(X[:200], y[:200])
    before = contents(tmp_path)
    model = dsvm.SVC(C=2, checkpoint=tmp_path).fit(X[:200], y[:200])
    assert "C is 1 there and 2 here" in caplog.text
    assert before.items() < contents(tmp_path).items()
    assert model.objective_ == dsvm.SVC(C=2).fit(X[:200], y[:200]).objective_


def test_other_data_is_named_without_its_digest(tmp_path, caplog):
    for rows in 200, 201:
        dsvm.ingest(X[:rows], tmp_path / "data", target=y[:rows])
        dsvm.SVC(checkpoint=tmp_path / "kept").fit(tmp_path / "data")
    assert "In the nearest, data differs." in caplog.text


def test_a_fit_finishes_though_no_job_lasts_one_scan(tmp_path, monkeypatch):
    monkeypatch.setattr("dsvm.runtime.coordinator.job.TASK_SECONDS", 0)  # a task for each chunk
    tasks = Counter()

    def stop(executor, worker, call):
        tasks["scans"] += call.name in ("scan", "certify")
        if tasks["scans"] > 4:
            tasks["scans"], tasks["jobs"] = 0, tasks["jobs"] + 1
            raise KeyboardInterrupt

    model = dsvm.SVC(gamma=0.5, checkpoint=tmp_path)
    while not hasattr(model, "converged_"):
        assert tasks["jobs"] < 60
        try:
            with planned(Scripted(1, stop), chunk_rows=1500):
                model.fit(X, y)
        except KeyboardInterrupt:
            continue
    assert tasks["jobs"] > model.n_iter_
    assert_optimal(model, X, y)


def test_writes_are_spaced_to_take_under_a_twentieth_of_the_time(tmp_path, monkeypatch):
    clock = iter([0, 10, 12, 12 + 19 * 2, 12 + 40 * 2])
    monkeypatch.setattr("dsvm.stores.checkpoints.monotonic", lambda: next(clock))
    keeper = Checkpoints(Location(tmp_path), {}, every=1)
    keeper.save(snapshots.pack(snapshots.State([None])))  # takes two seconds
    assert [keeper.due(), keeper.due()] == [False, True]


def sample_problem():
    """tests/samples/checkpoint-1 holds this fit, stopped within the scan after its first round."""
    X = (np.arange(400)[:, None] * [37, 61] % [101, 103]) / 50 - 1
    return X, (X[:, 0] * X[:, 1] > 0) ^ (np.arange(400) % 9 == 0)


def test_a_checkpoint_of_format_1_is_resumed(tmp_path):
    X, y = sample_problem()
    shutil.copytree(ROOT / "tests/samples/checkpoint-1", tmp_path / "kept")
    rounds = []
    with planned(chunk_rows=100, working_rows=100):
        model = dsvm.SVC(gamma=2, checkpoint=tmp_path / "kept", callback=rounds.append).fit(X, y)
    assert rounds[0].number == 2
    assert len(list((tmp_path / "kept").iterdir())) == 1
    assert_optimal(model, X, y)


def test_an_exception_in_the_callback_leaves_a_checkpoint(tmp_path):
    model, rounds = dsvm.SVC(C=10, gamma=0.5, checkpoint=tmp_path), []
    with pytest.raises(ZeroDivisionError):
        model.set_params(callback=lambda record: 1 / (record.number - 2)).fit(X, y)
    assert_optimal(model.set_params(callback=rounds.append).fit(X, y), X, y)
    assert rounds[0].number == 3


def test_a_second_sigterm_does_not_cut_the_checkpoint_short(tmp_path):
    def terminate(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return commit(*arguments)

    model, commit, rounds = dsvm.SVC(C=10, gamma=0.5, checkpoint=tmp_path), Writer.commit, []
    with mock.patch.object(Writer, "commit", terminate), pytest.raises(KeyboardInterrupt):
        model.set_params(callback=terminate).fit(X, y)
    assert_optimal(model.set_params(callback=rounds.append).fit(X, y), X, y)
    assert rounds[0].number == 2
