"""Appending, and the batches that it makes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from dsvm import InputError, ingest, remove
from dsvm.inputs.sources import open_source
from dsvm.stores import metadata
from dsvm.stores.location import Location
from tests.cli.tables import points
from tests.stores.helpers import read_all

MONTHS = {"jan": 30, "feb": 20, "mar": 10}


@pytest.fixture
def months(dsvm, here):
    for name, rows in MONTHS.items():
        points(rows, seed=rows).to_csv(f"{name}.csv", index=False)
    dsvm.json("ingest", "jan.csv", "s.zarr", "--target", "y")
    dsvm.json("ingest", "feb.csv", "s.zarr", "--append")


def batches(dsvm):
    return {it["name"]: it["rows"] for it in dsvm.json("inspect", "s.zarr")["batches"]}


def test_rows_that_the_store_has_are_not_appended_again(dsvm, months):
    shutil.copy("feb.csv", "again.csv")
    for name in "feb.csv", "again.csv", "jan.csv":
        status, out, err = dsvm("ingest", name, "s.zarr", "--append", "--memory", "20MB")
        assert (status, "50 rows (0 new)" in out) == (0, True)
        assert f"The rows of {name} are in the store already" in err
    assert dsvm.json("ingest", "???.csv", "s.zarr", "--append")["added_rows"] == 10
    assert batches(dsvm) == {"1": 30, "2": 20, "3": 10}
    points(20, seed=1).to_csv("feb.csv", index=False)
    assert dsvm.json("ingest", "feb.csv", "s.zarr", "--append")["added_rows"] == 20
    assert dsvm.json("ingest", "feb.csv", "s.zarr", "--append", "--batch=twice")["rows"] == 100


@pytest.mark.parametrize("data", [points(), points().to_numpy()], ids=["frame", "array"])
def test_nor_are_those_of_a_frame_or_an_array(data, tmp_path):
    parts = data[:100], data[100:], data[100:]
    assert [ingest(it, tmp_path, append=True).rows for it in parts] == [100, 200, 200]


@pytest.mark.parametrize("listed", [True, False])
def test_a_forgotten_append_does_not_replace_the_history(dsvm, months, listed):
    if not listed:
        fields = metadata.read_group(Location("s.zarr"))
        del fields["batches"]
        metadata.write_group(Location("s.zarr"), fields)
    assert "50 rows would be lost" in dsvm.refusal("ingest", "mar.csv", "s.zarr", "--target=y")
    assert batches(dsvm) == {"1": 30, "2": 20}
    for more in ["--overwrite"], []:
        assert dsvm.json("ingest", "mar.csv", "s.zarr", "--target=y", *more)["rows"] == 10


def test_a_batch_is_replaced_or_removed_without_rewriting_the_others(dsvm, months):
    dsvm.json("ingest", "mar.csv", "s.zarr", "--append", "--batch", "march")
    kept = {it: it.stat().st_mtime_ns for it in Path("s.zarr").glob("part-3-*/**/*")}
    dsvm.json("ingest", "jan.csv", "s.zarr", "--append", "--batch", "2")
    assert batches(dsvm) == {"1": 30, "2": 30, "march": 10}
    assert dsvm.json("remove", "s.zarr", "1")["rows"] == 40
    assert 'no batch "1"' in dsvm("remove", "s.zarr", "1")[2]
    expected = np.vstack([points(rows, seed=rows) for rows in (30, 10)])
    np.testing.assert_array_equal(read_all(open_source("s.zarr")).X, expected[:, :3])
    assert kept
    assert kept == {it: it.stat().st_mtime_ns for it in kept}
    assert len(list(Path("s.zarr").glob("part-*"))) == 2
    with pytest.raises(InputError, match="no rows left"):
        remove("s.zarr", ["2", "march"])
