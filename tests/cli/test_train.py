import os
import re
import signal
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn import svm
from sklearn.metrics.pairwise import laplacian_kernel

from dsvm import SVC, load
from dsvm.runtime.coordinator.job import Job, OutOfTime
from tests.cli.tables import SHOP, files, points
from tests.runtime.scripted import planned

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    ("options", "classes", "peer"),
    [
        ("-C 3 --sigma 0.5", 2, svm.SVC(C=3, gamma=2)),
        ("--kernel linear --class-weight 1=3", 2, svm.SVC(kernel="linear", class_weight={1: 3})),
        ("--kernel poly --degree 2 --coef0 1", 2, svm.SVC(kernel="poly", degree=2, coef0=1)),
        ("--kernel sigmoid --gamma 0.01", 2, svm.SVC(kernel="sigmoid", gamma=0.01)),
        ("--kernel laplacian --gamma auto", 2, svm.SVC(kernel=laplacian_kernel)),
        ("--multiclass ovo --class-weight balanced", 3, svm.SVC(class_weight="balanced")),
        ("--task nu-classify --nu 0.4", 2, svm.NuSVC(nu=0.4)),
        ("--task regress --epsilon 0.3", 0, svm.SVR(epsilon=0.3)),
        ("--task nu-regress --nu 0.3 -C 2", 0, svm.NuSVR(nu=0.3, C=2)),
        ("--task one-class --nu 0.2", 2, svm.OneClassSVM(nu=0.2)),
    ],
)
def test_the_options_give_scikit_learns_model(dsvm, options, classes, peer):
    table = points(classes=classes)
    table.to_csv("points.csv", index=False)
    result = dsvm.train("points.csv", "m.zarr", "--target", "y", "--tol", 1e-6, *options.split())
    X = table[[*"abc"]].to_numpy()
    peer.set_params(tol=1e-6).fit(X, table.y)
    method = "decision_function" if classes else "predict"
    assert getattr(load("m.zarr"), method)(X) == pytest.approx(getattr(peer, method)(X), abs=1e-3)
    assert (result["converged"], result["kkt_gap"] <= 1e-6) == (True, True)
    assert files() == ["m.zarr", "points.csv", "shop.csv"]


def test_a_foreign_store_trains_by_its_names_or_with_labels_elsewhere(dsvm):
    table = points()
    X, y = table[[*"abc"]].to_numpy(np.float16), table.y.to_numpy()
    zarr.save_group("group", vectors=X, kinds=y)
    expected = pytest.approx(SVC().fit(X, y).objective_, rel=1e-5)
    named = dsvm.train("group", "m.zarr", "--x-name", "vectors", "--y-name", "kinds")
    apart = dsvm.train("group/vectors", "m.zarr", "--labels", "group/kinds")
    assert (named["objective"], apart["objective"]) == (expected, expected)


def test_a_running_cluster_is_joined_and_its_dashboard_is_named(dsvm, client):
    address = client.scheduler.address
    status, _, err = dsvm("train", "shop.csv", "m.zarr", *SHOP, "--scheduler", address)
    assert status == 0
    assert re.search(r"^Dashboard: http://127.0.0.1:\d+/dsvm$", err, re.M)
    assert len(load("m.zarr").history_[-1].workers) == 2


def test_each_round_is_a_log_line_and_unlike_scales_get_a_warning(dsvm):
    _, _, err = dsvm("train", "shop.csv", "m.zarr", *SHOP[:4], "--workers", 0)
    assert re.search(r"^round 1: gap .*, objective .*, \d+ support vectors, .* s$", err, re.M)
    assert re.search(r'^Warning: .*"spent".*--scale standard', err, re.M)
    assert "Warning" not in dsvm("train", "shop.csv", "m.zarr", *SHOP, "--workers", 0)[2]


def test_the_plan_is_printed_and_nothing_is_written(dsvm):
    options = [*SHOP, "--plan", "--memory", "1GB"]
    assert dsvm.train("shop.csv", "m.zarr", *options)["budget"] == 10**9
    assert "working set" in dsvm("train", "shop.csv", "m.zarr", *options, "--workers", 0)[1]
    assert files() == ["shop.csv"]


def test_max_time_leaves_an_unconverged_model_and_a_checkpoint_to_go_on_from(dsvm):
    command = ["shop.csv", "m.zarr", *SHOP, "--checkpoint", "kept"]

    def watch(job):
        if job.deadline and rounds.called:
            raise OutOfTime

    with (
        planned(pool_rows=100, working_rows=100, shard_set_bytes=0),
        mock.patch("dsvm.cli.progress.RoundPrinter.__call__", return_value=None) as rounds,
        mock.patch.object(Job, "watch", watch),
    ):
        stopped = dsvm.train(*command, "--max-time", "1h", status=3)
    assert (stopped["converged"], stopped["certified"]) == (False, False)
    assert dsvm.json("inspect", "m.zarr")["stopped_by"] == "max_time"
    assert not dsvm.json("verify", "m.zarr", "shop.csv", "--drop=customer", status=3)["converged"]
    finished = dsvm.train(*command)
    (fit,) = dsvm.json("inspect", "kept")["fits"]
    assert (fit["objective"], fit["key"]["C"]) == (pytest.approx(finished["objective"]), 1)
    err = dsvm("train", *command, "-C", 2, "--workers", 0)[2]
    assert re.search("^Warning: .*C is 1.0 there and 2.0 here", err, re.M)


def test_verify_repeats_the_certificate_and_tells_other_data_and_a_tighter_tol(dsvm):
    dsvm.json("ingest", "shop.csv", "shop.zarr", *SHOP[:4])
    trained = dsvm.train("shop.zarr", "m.zarr", "--scale", "standard", "--tol", 0.1)
    found = dsvm.json("verify", "m.zarr", "shop.zarr")
    for key in ("objective", "kkt_gap", "converged"):
        assert found[key] == pytest.approx(trained[key])
    assert not dsvm.json("verify", "m.zarr", "shop.zarr", "--tol", 1e-9, status=3)["converged"]
    table = pd.read_csv("shop.csv")
    table.assign(age=table.age + 1).to_csv("older.csv", index=False)
    assert dsvm.json("verify", "m.zarr", "older.csv", "--drop", "customer", status=1)["faults"]


def test_inspect_describes_a_store_and_a_model(dsvm):
    dsvm.json("ingest", "shop.csv", "shop.zarr", "--target", "left", "--aside", "customer")
    data = dsvm.json("inspect", "shop.zarr")
    assert [data[key] for key in ("kind", "rows", "aside")] == ["dataset", 240, ["customer"]]
    assert "north" in dsvm("inspect", "shop.zarr")[1]
    trained = dsvm.train("shop.zarr", "m.zarr", "-C", 5)
    del trained["model"]
    assert dsvm.json("inspect", "m.zarr") == {"kind": "model", **trained}
    assert "C=5" in dsvm("inspect", "m.zarr")[1]
    assert "does not exist" in dsvm.refusal("inspect", "nothing")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["shop.csv", "shop.csv/m.zarr", *SHOP], "shop.csv/m.zarr"),
        (["shop.csv", "shop.csv", *SHOP], "not overwritten"),
        (["absent.zarr", "m.zarr"], "does not exist"),
        (["shop.csv", "m.zarr", "--drop", "customer", "--drop", "left"], "--target"),
        (["shop.csv", "m.zarr", *SHOP, "--task", "regress"], "needs numbers"),
        (["shop.csv", "m.zarr", *SHOP, "--class-weight", "Yes=2"], "no class"),
        (["shop.csv", "m.zarr", *SHOP, "--checkpoint", "shop.csv/kept"], "shop.csv/kept"),
    ],
)
def test_bad_input_is_refused_before_any_round_and_leaves_nothing(dsvm, arguments, words):
    err = dsvm.refusal("train", *arguments, "--workers", 0)
    assert words in err
    assert "round 1" not in err
    assert files() == ["shop.csv"]


@pytest.mark.parametrize(
    "wrong",
    ["-C 0", "--gamma wide", "--nu 0.3", "--kernel linear --gamma 1", "--max-time soon",
     "--task guess", "--class-weight heavy", "--checkpoint-every 1m", "--workers 1 --scheduler a"],
)  # fmt: skip
def test_wrong_usage_is_status_2(dsvm, wrong):
    assert dsvm("train", "shop.csv", "m.zarr", *SHOP, *wrong.split())[0] == 2
    assert files() == ["shop.csv"]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "workers"), [(signal.SIGTERM, 2), (signal.SIGINT, 2)])
def test_a_signal_ends_the_fit_with_status_3_and_a_checkpoint(dsvm, number, workers):
    points(40_000).to_csv("many.csv", index=False)
    options = f"many.csv m.zarr --target y -C 100 --gamma 3 --checkpoint kept --workers {workers}"
    command = [sys.executable, "-m", "dsvm", "train", *options.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            assert any(line.startswith("round 1:") for line in process.stderr)
            (os.killpg if number == signal.SIGINT else os.kill)(
                process.pid, number
            )  # as terminals do
            _, err = process.communicate(timeout=20)
        finally:
            process.kill()
    assert process.returncode == 3
    assert files() == ["kept", "many.csv", "shop.csv"]
    rounds = dsvm.json("inspect", "kept")["fits"][0]["rounds"]
    (line,) = (line for line in err.splitlines() if not line.startswith("round "))
    assert f"holds the work up to round {rounds}. Run the same command" in line


def test_every_command_serves_a_linear_model_without_multipliers(dsvm, here):
    points(3000, 2).to_csv("long.csv", index=False)
    dsvm.json("ingest", "long.csv", "long.zarr", "--target", "y")
    with planned(most_multipliers=0):
        trained = dsvm.train("long.zarr", "model", "--kernel", "linear")
        plan = dsvm.train("long.zarr", "model", "--kernel", "linear", "--plan")
    assert plan["estimate"]["model_bytes"] < 200
    assert plan["estimate"]["support_vectors"] == trained["support_vectors"] > 100
    assert dsvm.json("inspect", "model")["support_vectors"] == trained["support_vectors"]
    assert dsvm.json("verify", "model", "long.zarr")["converged"]
    assert dsvm.json("evaluate", "model", "long.csv")["accuracy"] > 0.6
    dsvm.json("export", "model", "model.onnx")
    dsvm.json("calibrate", "model", "long.csv", "served")
    dsvm.json("report", "model", "report.html", "--data", "long.csv")
    assert "No row is a support vector" not in (here / "report.html").read_text()
    again = dsvm.train("long.zarr", "again", "--kernel", "linear", "--warm-start", "model")
    assert again["objective"] == pytest.approx(trained["objective"])


def test_it_says_how_many_rows_are_left_when_gaps_are_dropped(dsvm):
    table = points(100)
    table.iloc[:7, 0] = np.nan
    table.to_csv("gaps.csv", index=False)
    command = "train", "gaps.csv", "m.zarr", "--target=y", "--workers=0"
    assert "Training on 93 of the 100 rows." in dsvm(*command, "--missing=drop")[2]
    assert "Training on" not in dsvm(*command, "--missing=median")[2]
