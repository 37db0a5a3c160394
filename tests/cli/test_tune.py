import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dsvm import SVC, SearchCV, load
from dsvm.tuning.ledger import Ledger
from tests.cli.tables import SHOP, files, points
from tests.problems import DATA
from tests.tuning.clocks import fits_take, time_runs_out

pytestmark = pytest.mark.usefixtures("here")

GRID = ["-C", "0.01,1", "-C", "100", "--gamma", "0.1,1"]
TUNE = ["tune", "shop.csv", "m.zarr", *SHOP, *GRID, "--workers", 0]


def test_the_best_of_the_table_is_refitted_and_marked_on_the_heat_map(dsvm):
    found = dsvm.json(*TUNE)
    assert len(found["candidates"]) == 6
    assert found["score"] == max(each["score"] for each in found["candidates"])
    model = load("m.zarr")
    assert ({"C": model.C, "gamma": model.gamma}, model.shape_fit_[0]) == (found["best"], 240)
    out = dsvm(*TUNE)[1]
    assert "C \\ gamma" in out
    assert f"██{found['score']:.4g}*" in out
    assert files() == ["m.zarr", "shop.csv"]


def test_a_regressions_default_ranges_follow_the_size_of_its_targets(dsvm):
    points(150, classes=0).eval("y = 1e4 * y").to_csv("large.csv", index=False)
    options = ["--target", "y", "--task", "regress", "--gamma", 0.3, "--workers", 0]
    found = dsvm.json("tune", "large.csv", "m.zarr", *options)
    assert found["metric"] == "rmse"
    assert found["score"] == min(each["score"] for each in found["candidates"]) < 5000


def test_with_rare_positives_the_model_that_always_says_no_loses(dsvm):
    random = np.random.default_rng(0)
    y = np.arange(12_000) % 500 == 0
    X = random.normal(size=(len(y), 2)) * np.where(y, 0.5, 1)[:, None] + 2.3 * y[:, None]
    pd.DataFrame(X, columns=[*"ab"]).assign(y=y).to_csv("rare.csv", index=False)
    options = ["--target", "y", "-C", "0.01,0.1,1,100", "--gamma", "0.01,1", "--workers", 0]
    found = dsvm.json("tune", "rare.csv", "m.zarr", *options, "--class-weight", "none")
    assert found["candidates"][-1]["score"] == 0.5
    assert dsvm.json("evaluate", "m.zarr", "rare.csv")["per_class"][1]["recall"] > 0.25


def test_groups_keep_a_model_from_scoring_by_memory(dsvm):
    random = np.random.default_rng(0)
    people = points(60).assign(person=np.arange(60), y=random.integers(2, size=60))
    pd.concat([people] * 6).to_csv("visits.csv", index=False)
    command = ["tune", "visits.csv", "m.zarr", "--target", "y", "-C", 10, "--gamma", 30]
    assert dsvm.json(*command, "--drop", "person", "--workers", 0)["score"] > 0.95
    assert dsvm.json(*command, "--group", "person", "--workers", 0)["score"] < 0.65
    assert load("m.zarr").n_features_in_ == 3


def test_time_folds_score_each_period_by_its_past(dsvm):
    table = points(400).assign(day=pd.date_range("2024", periods=400))
    table.loc[300:, "y"] = 1 - table.y[300:]
    table.sample(frac=1, random_state=0).to_csv("days.csv", index=False)
    options = ["--target", "y", "--time", "day", "-C", 1, "--gamma", 0.3, "--workers", 0]
    first, second, last = dsvm.json("tune", "days.csv", "m.zarr", *options)["candidates"][0][
        "folds"
    ]
    assert min(first, second) > 0.75 > 0.25 > last


def test_an_interrupted_search_resumes_with_the_same_table(dsvm, monkeypatch):
    expected, add, added = dsvm.json(*TUNE)["candidates"], Ledger.add, []

    def add_until_the_fourth(self, rows, scores):
        add(self, rows, scores)
        added.extend(scores)
        if len(added) - len(scores) < 4 <= len(added):
            raise KeyboardInterrupt

    monkeypatch.setattr(Ledger, "add", add_until_the_fourth)
    assert dsvm(*TUNE)[0] == 3
    assert dsvm(*TUNE, "--max-time", "0s")[0] == 3
    assert dsvm.json(*TUNE)["candidates"] == expected
    assert len(added) == 6 * 3
    assert files() == ["m.zarr", "shop.csv"]


def test_at_max_time_the_best_so_far_is_written_and_the_same_command_goes_on(dsvm, monkeypatch):
    expected = dsvm.json(*TUNE)
    with monkeypatch.context() as patch:
        time_runs_out(patch, after=4 * 3)
        status, out, err = dsvm(*TUNE, "--max-time", "1h")
        found = dsvm.json(*TUNE, "--max-time", "1h", status=3)
    assert (status, "? was not tried" in out, "Not tried, of 6 candidates" in err) == (
        3,
        True,
        True,
    )
    assert (len(found["candidates"]), len(found["untried"]), found["converged"]) == (4, 2, True)
    assert found["score"] == max(each["score"] for each in found["candidates"])
    assert dsvm.json("inspect", "m.zarr")["validation"]["untried"] == 2
    assert dsvm.json(*TUNE, "--max-time", "1h")["candidates"] == expected["candidates"]
    assert files() == ["m.zarr", "shop.csv"]


def test_search_cv_finds_the_commands_table(dsvm):
    table = dsvm.json(*TUNE)["candidates"]
    rows, grid = pd.read_csv("shop.csv"), {"C": [0.01, 1, 100], "gamma": [0.1, 1]}
    found = SearchCV(SVC(scale="standard"), grid, "balanced_accuracy")
    results = found.fit(rows[["age", "spent", "region"]], rows.left).cv_results_
    assert sorted(results["mean_test_score"]) == sorted(each["score"] for each in table)
    assert found.best_params_ == {name: table[0][name] for name in grid}


@pytest.mark.slow
def test_a_killed_search_resumes(dsvm):
    points(3000).to_csv("many.csv", index=False)
    command = [
        "tune",
        "many.csv",
        "m.zarr",
        "--target",
        "y",
        "--gamma",
        "0.1,1",
        "--checkpoint",
        "kept",
        "--workers",
        "0",
    ]
    with subprocess.Popen([sys.executable, "-m", "dsvm", *command]) as process:
        while process.poll() is None and not any(Path("kept").glob("search-*.json")):
            time.sleep(0.01)
        process.kill()
    assert (process.returncode, os.path.exists("m.zarr")) == (-signal.SIGKILL, False)
    status, _, err = dsvm(*command)
    assert (status, "Resuming the search" in err) == (0, True)
    assert files() == ["kept", "m.zarr", "many.csv", "shop.csv"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--metric rmse", "balanced_accuracy"),
        ("--group region --folds 4", "3 groups"),
        ("--time region", "neither dates nor numbers"),
        ("--group nobody", '"nobody"'),
    ],
)
def test_a_search_that_cannot_be_made_is_refused_and_leaves_nothing(dsvm, options, words):
    assert words in dsvm.refusal(*TUNE, *options.split())
    assert files() == ["shop.csv"]


@pytest.mark.parametrize("wrong", ["-C -1", "-C a,b", "--epsilon 1", "--gap 7d"])
def test_wrong_usage_is_status_2(dsvm, wrong):
    assert dsvm(*TUNE, *wrong.split())[0] == 2


@pytest.mark.slow
@pytest.mark.skipif(not DATA.exists(), reason="needs DSVM_DATA")
@pytest.mark.parametrize("options", [[], ["--scale", "standard"], ["--scale", "minmax"]])
def test_svmguide1_reaches_the_guides_accuracy_from_its_raw_files(dsvm, options):
    dsvm.json("tune", DATA / "svmguide1", "m.zarr", *options, "--metric=accuracy", "--workers", 0)
    assert dsvm.json("evaluate", "m.zarr", DATA / "svmguide1.t")["accuracy"] >= 0.967


def test_weights_nu_gaps_and_one_class_are_tuned_from_the_command_line(dsvm):
    table = points(400, 10).assign(day=np.arange(400) // 4, shop=np.arange(400) % 23)
    table.assign(y=table["y"] == 9).to_csv("rows.csv", index=False)
    command = ["tune", "rows.csv", "m.zarr", "--target=y", "--gamma=0.3", "--workers=0"]
    command += ["--time=day", "--gap=3", "--group=shop", "--folds=2"]
    weights = ["-C0.01", "--class-weight=none,balanced", "--class-weight=true=2,3"]
    found = dsvm.json(*command, *weights)
    tried = [it["class_weight"] for it in found["candidates"]]
    assert tried == ["balanced", {"true": 2}, {"true": 3}, None]
    assert (found["parameters"]["class_weight"], found["features"]) == ("balanced", 3)
    assert "true=3" in dsvm(*command, *weights)[1]
    assert len(dsvm.json(*command, "--task=nu-classify", "--nu=0.05,0.1")["candidates"]) == 2
    unweighed = "--task=nu-classify", "--class-weight=none"
    assert "infeasible" in dsvm.refusal(*command, *unweighed, "--nu=0.05,0.9")
    found = dsvm.json(*command, "--task=one-class", "--metric=roc_auc")
    assert len(found["candidates"]) > 2
    assert found["best"]["nu"] == found["parameters"]["nu"]
    assert "nu \\ gamma" in dsvm(*command, "--task=one-class")[1]
    assert dsvm.json(*command, "--task=one-class", "--plan")["estimate"]


def test_a_time_limit_that_leaves_rows_out_is_a_success_that_says_so(dsvm, monkeypatch):
    points(6000).to_csv("many.csv", index=False)
    fits_take(monkeypatch, lambda rows: 1000 * (rows / 3000) ** 2)
    command = ["tune", "many.csv", "m.zarr", "--target=y", "--workers=0", "--max-time=40m", "-C1"]
    status, _, err = dsvm(*command, "--gamma=0.3")
    found = dsvm.json("inspect", "m.zarr")
    assert (status, found["converged"], found["sample_of_rows"]) == (0, True, 6000)
    assert f"fit of {found['rows']:,} of the 6,000 rows. All of them would take about 1 h" in err
    assert dsvm.json("verify", "m.zarr", "many.csv")["converged"]
    assert files() == ["m.zarr", "many.csv", "shop.csv"]


def test_without_values_it_chooses_the_scaling_and_weighs_the_classes(dsvm):
    command = ["tune", "shop.csv", "m.zarr", "--target=left", "--drop=customer", "--workers=0"]
    found = dsvm.json(*command)
    assert found["parameters"]["scale"] == found["best"]["scale"] != None  # noqa: E711
    assert found["parameters"]["class_weight"] == "balanced"
    status, out, err = dsvm(*command)
    assert (status, "with --scale" in out, "differ wildly" in err) == (0, True, False)
    plain = dsvm.json(*command, "--scale=none", "--class-weight=none")["parameters"]
    assert (plain["scale"], plain["class_weight"]) == (None, None)
