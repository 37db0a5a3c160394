"""No command replaces what it could not have written, unless it is told to."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline

from dsvm import StorageError, load, to_libsvm, to_onnx
from tests.cli.tables import files, points


@pytest.fixture
def trained(dsvm, here):
    points().to_csv("day1.csv", index=False)
    dsvm.train("day1.csv", "m.zarr", "--target", "y", "--scale", "standard")


WRITERS = {
    "report": ["report", "m.zarr", "keep.csv"],
    "predict": ["predict", "m.zarr", "day1.csv", "keep.csv"],
    "export": ["export", "m.zarr", "keep.csv"],
    "onnx": ["export", "m.zarr", "keep.csv", "--format", "onnx"],
    "pickle": ["export", "m.zarr", "keep.csv", "--format", "sklearn"],
    "train": ["train", "day1.csv", "keep.csv", "--target", "y", "--workers", 0],
    "tune": ["tune", "day1.csv", "keep.csv", "--target=y", "-C1", "--gamma=1", "--workers=0"],
    "compress": ["compress", "m.zarr", "day1.csv", "keep.csv", "--vectors", 5],
    "ingest": ["ingest", "day1.csv", "keep.csv"],
}


@pytest.mark.parametrize("command", WRITERS.values(), ids=WRITERS)
def test_data_is_replaced_only_when_asked_and_a_commands_own_output_always(dsvm, trained, command):
    shutil.copy("day1.csv", "keep.csv")
    assert "--overwrite" in dsvm.refusal(*command)
    assert Path("keep.csv").read_bytes() == Path("day1.csv").read_bytes()
    assert dsvm(*command, "--overwrite")[0] == dsvm(*command)[0] == 0
    assert os.path.isdir("keep.csv") or not Path("keep.csv").read_bytes().startswith(b"a,b")


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet"])
def test_predictions_replace_any_predictions_but_not_data_that_has_some(dsvm, trained, name):
    Path(name).touch()
    for options in ["--id", "y", "--decision", "--top", 2], [], ["--id=a", "--id=b", "--id=c"]:
        assert dsvm("predict", "m.zarr", "day1.csv", name, *options)[0] == 0
    assert "is the input too" in dsvm.refusal("predict", "m.zarr", f"{name[:2]}*", name)
    assert "not a table of predictions" in dsvm.refusal("predict", "m.zarr", "day1.csv", name)


def test_predictions_with_a_column_of_the_users_own_are_kept(dsvm, trained):
    pd.DataFrame({"prediction": [1], "checked": ["yes"]}).to_csv("out.csv", index=False)
    assert "--overwrite" in dsvm.refusal("predict", "m.zarr", "day1.csv", "out.csv")


def test_exports_spare_other_models_and_the_file_beside_theirs(dsvm, trained):
    Path("other.pkl").write_bytes(pickle.dumps(make_pipeline(DummyClassifier())))
    assert "not an exported model" in dsvm.refusal("export", "m.zarr", "other.pkl")
    Path("m.txt.range").write_text("notes")
    assert "m.txt.range exists" in dsvm.refusal("export", "m.zarr", "m.txt")
    assert "device" in dsvm.refusal("export", "m.zarr", os.devnull, "--overwrite")
    for write in to_onnx, to_libsvm:
        with pytest.raises(StorageError, match="not overwritten"):
            write(load("m.zarr"), "day1.csv")
    to_onnx(load("m.zarr"), "other.pkl", overwrite=True)


def test_a_compressed_model_does_not_replace_an_exact_one(dsvm, trained):
    shutil.copytree("m.zarr", "other.zarr")
    for output in "m.zarr", "other.zarr":
        assert "is an exact model" in dsvm.refusal("compress", "m.zarr", "day1.csv", output)


def test_overwrite_removes_a_store_but_no_plain_folder_and_no_input(dsvm, trained):
    zarr.save_group("theirs.zarr", X=np.eye(2), y=np.arange(2))
    for output, why in (".", "is an input"), ("theirs.zarr", "is an input"):
        assert why in dsvm.refusal("train", "theirs.zarr", output, "--overwrite")
    os.makedirs("folder/inside")
    assert "no Zarr store" in dsvm.refusal("ingest", "day1.csv", "folder", "--overwrite")
    assert os.listdir("folder") == ["inside"]
    assert dsvm("predict", "m.zarr", "day1.csv", "theirs.zarr", "--overwrite")[0] == 0
    assert list(zarr.open_group("theirs.zarr")) == ["prediction"]


def test_a_fit_without_a_round_writes_nothing_and_an_unconverged_model_says_so(dsvm, trained):
    before, again = dsvm.json("inspect", "m.zarr"), ["day1.csv", "m.zarr", "--target=y"]
    status, _, err = dsvm("train", *again, "--max-time=0", "--workers=0")
    assert (status, dsvm.json("inspect", "m.zarr")) == (3, before)
    assert "No model was written" in err
    assert "not converged" not in dsvm("predict", "m.zarr", "day1.csv", "out.csv")[2]
    points(20_000).to_csv("day1.csv", index=False)
    dsvm.train(*again, "--max-iter=1", status=3)
    for command in ["predict", "day1.csv", "out.csv"], ["evaluate", "day1.csv"], ["export", "m"]:
        assert "has not converged" in dsvm(command[0], "m.zarr", *command[1:])[2]


KILLED = """import os, sys
from dsvm.stores.location import Location
from dsvm.stores import whole
with getattr(whole, sys.argv[1])(Location(sys.argv[2])) as draft:
    isinstance(draft, Location) and (draft / "chunk").write(b"")
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize(("how", "name"), [("whole_file", "p.csv"), ("whole_folder", "p.zarr")])
def test_the_next_run_clears_what_a_killed_one_left(dsvm, trained, how, name):
    before = files()
    assert subprocess.call([sys.executable, "-c", KILLED, how, name]) == -signal.SIGKILL
    assert files() != before
    assert dsvm("predict", "m.zarr", "day1.csv", name)[0] == 0
    assert files() == sorted([*before, name])
