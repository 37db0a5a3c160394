import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from dsvm import SVC


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("ingest shop.csv out --weight left --weight region", "--weight"),
        ("ingest shop.csv out --header --no-header", "--header/--no-header"),
        ("ingest shop.csv out --storage-option a=1 --storage-option a=2", "--storage-option"),
        ("train shop.csv out -C 1 --cost=2", "--cost"),
        ("train shop.csv out --class-weight no=1 --class-weight no=2", "--class-weight"),
        ("export model out --format libsvm --format sklearn", "--format"),
    ],
)
def test_an_option_with_two_values_is_wrong_usage(here, dsvm, arguments, named):
    status, _, err = dsvm(*arguments.split())
    assert status == 2
    assert named in err.splitlines()[-1]
    assert not (here / "out").exists()


def test_repeats_that_lose_nothing_are_taken(here, dsvm):
    repeats = ["--target", "left", "--target", "left", "--drop", "customer", "--drop", "age"]
    assert dsvm.json("ingest", "shop.csv", "out", *repeats, "--json")["features"] == 2


def test_text_that_stdout_cannot_encode_is_escaped(here):
    (here / "menu.csv").write_bytes("a,y\n1,café\n2,NA\n".encode())
    command = [sys.executable, "-m", "dsvm", "ingest", "menu.csv", "out", "--target", "y"]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    out = subprocess.check_output([*command, "--na-values", ""], env=environment)
    assert rb'"NA", "caf\xe9"' in out


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_a_file_has_the_categories_and_labels_of_a_frame_in_its_own_spelling(here, dsvm, name):
    band, old = np.tile([1.0, 2.0, 3.0], 20), np.tile([True, False], 30)
    y = (band == 2) ^ old
    frame = pd.DataFrame({"band": band, "old": old}).astype("category").assign(y=y.astype(str))
    SVC(C=100).fit(frame, "y").save("model")
    new = pd.DataFrame({"band": band.astype(int), "old": old, "y": y})
    new.to_parquet("new.parquet")
    (here / "new.csv").write_text(new.to_csv(index=False).lower())
    assert dsvm.json("evaluate", "model", name)["accuracy"] == 1


def test_libsvms_precomputed_form_gives_the_model_of_the_matrix(here, dsvm):
    X = np.random.default_rng(0).normal(size=(60, 3))
    K, y = X @ X[:40].T, np.where(X[:, 0] > X[:, 1] ** 2 - 1, 1, -1)
    rows = [" ".join(f"{at}:{value}" for at, value in enumerate(row, 1)) for row in K]
    lines = [f"{y[at]} 0:{at + 1 if at < 40 else 0} {row}\n" for at, row in enumerate(rows)]
    (here / "train").write_text("".join(lines[:40]))
    (here / "test").write_text("".join(lines[40:]))
    dsvm.train("train", "model", "--kernel", "precomputed")
    dsvm.json("predict", "model", "test", "out.csv", "--decision")
    expected = SVC(kernel="precomputed").fit(K[:40], y[:40]).decision_function(K[40:])
    assert pd.read_csv("out.csv").decision.to_numpy() == pytest.approx(expected)
    (here / "short").write_text("1 0:1 1:2 2:3\n")
    assert "2 kernel values, where 40" in dsvm.refusal("predict", "model", "short", "out.csv")
