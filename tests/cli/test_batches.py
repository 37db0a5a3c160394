"""Appending, and the batches that it makes."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dsvm import InputError, ingest, remove
from dsvm.inputs.sources import open_source
from dsvm.stores import metadata
from dsvm.stores.location import Location
from tests.cli.tables import points
from tests.ingestion.readers.stored import as_columns, read_back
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
        del fields["batches"], fields["notes"], fields["checksum"]
        metadata.write_group(Location("s.zarr"), fields)
    assert "50 rows would be lost" in dsvm.refusal("ingest", "mar.csv", "s.zarr", "--target=y")
    assert batches(dsvm) == {"1": 30, "2": 20}
    for more in ["--overwrite"], []:
        assert dsvm.json("ingest", "mar.csv", "s.zarr", "--target=y", *more)["rows"] == 10


def test_a_batch_is_replaced_or_removed_without_rewriting_the_others(dsvm, months):
    dsvm.json("ingest", "mar.csv", "s.zarr", "--append", "--batch", "march")
    kept = {it: it.stat().st_mtime_ns for it in Path("s.zarr").glob("part-3-*/**/*")}
    dsvm.json("ingest", "jan.csv", "s.zarr", "--append", "--batch", "2", "--overwrite")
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


def test_a_number_that_dsvm_chose_is_never_taken_for_a_users_name(dsvm, here):
    for seed, name in enumerate(["--batch=20240301", "", "--batch=20240302", "--batch=2", ""]):
        points(10, seed=seed).to_csv("day.csv", index=False)
        dsvm.json("ingest", "day.csv", "s.zarr", "--append", "--target=y", *name.split())
    assert [*batches(dsvm)] == ["20240301", "1", "20240302", "2", "3"]
    assert "one that dsvm chose" in dsvm.refusal(
        "ingest", "day.csv", "s.zarr", "--append", "--batch=1"
    )
    assert sum(batches(dsvm).values()) == 50


@pytest.mark.parametrize("named", [[], ["--batch=3"]], ids=["chosen", "given"])
def test_a_number_is_not_used_twice(dsvm, months, named):
    dsvm.json("ingest", "mar.csv", "s.zarr", "--append", *named)
    assert dsvm.json("remove", "s.zarr", "3")["removed_batches"] == ["3"]
    assert dsvm.json("ingest", "mar.csv", "s.zarr", "--append")["batch"] == "4"
    assert dsvm.json("remove", "s.zarr", "3")["rows"] == 60


def test_a_named_batch_without_append_replaces_only_itself(dsvm, months):
    command = "ingest", "mar.csv", "t.zarr", "--target=y"
    dsvm.json(*command, "--batch=day-1")
    assert 'Replaced 10 rows: batch "day-1"' in dsvm(*command, "--batch=day-1")[1]
    for more in ["--batch=day-2"], []:
        assert "10 rows would be lost" in dsvm.refusal(*command, *more)
    found = dsvm.json(*command, "--batch=day-2", "--overwrite")
    assert (found["batch"], found["replaced_batches"]) == ("day-2", ["day-1"])


def test_a_header_alone_does_not_replace_a_day(dsvm, months):
    command = "s.zarr", "--append", "--batch=day-2"
    assert 'Added 10 rows: batch "day-2"' in dsvm("ingest", "mar.csv", *command)[1]
    Path("empty.csv").write_text("a,b,c,y\n")
    assert 'replace the 10 rows of batch "day-2"' in dsvm.refusal("ingest", "empty.csv", *command)
    assert batches(dsvm)["day-2"] == 10
    assert dsvm.json("ingest", "empty.csv", *command, "--overwrite")["replaced_rows"] == 10
    assert batches(dsvm)["day-2"] == 0


def test_keep_last_drops_all_older_batches(dsvm, months):
    dsvm.json("ingest", "mar.csv", "s.zarr", "--append")
    assert "Removed nothing" in dsvm("remove", "s.zarr", "--keep-last=3")[1]
    assert 'Removed 50 rows: batch "1", "2"' in dsvm("remove", "s.zarr", "--keep-last=1")[1]
    assert remove("s.zarr", keep_last=1) == 10
    for wrong in [], ["3", "--keep-last=1"], ["--keep-last=0"]:
        assert dsvm("remove", "s.zarr", *wrong)[0] == 2
    with pytest.raises(InputError, match="above 0"):
        remove("s.zarr", keep_last=0)


@pytest.mark.parametrize(
    ("old", "texts"),
    [([1.5, 2], ["1.5", "2"]), ([True, False], ["true", "false"]), (["2024-03-01"] * 2, None)],
    ids=["numbers", "booleans", "dates"],
)
@pytest.mark.parametrize("option", ["--categorical", "--drop"])
def test_the_way_out_of_a_kind_that_the_store_has_fixed_works(dsvm, here, old, texts, option):
    for name, values in {"one": old, "two": old[::-1], "new": [old[0], "maybe"]}.items():
        table = pd.DataFrame({"x": values, "day": len(name) + ord(name[0]), "y": [0, 1]})
        table.to_csv(f"{name}.csv", index=False)
    for name in "one", "two":
        dsvm.json("ingest", f"{name}.csv", "s.zarr", "--append", "--target=y", "--batch", name)
    error = dsvm.refusal("ingest", "new.csv", "s.zarr", "--append")
    assert '"maybe" is not a' in error
    assert "The store has fixed" in error
    assert f"{option} comes too late" in dsvm.refusal(
        "ingest", "new.csv", "s.zarr", "--append", option, "x"
    )
    advice = shlex.split(error.split("`")[1].replace("--categorical", option))
    dsvm.json(*advice[1:])
    assert dsvm.json("ingest", "new.csv", "NEW", "--append", option, "x")["rows"] == 6
    assert [it["name"] for it in dsvm.json("inspect", "NEW")["batches"]] == ["one", "two", "1"]
    texts = texts or old
    expected = [*texts, *texts[::-1], texts[0], "maybe"] if option == "--categorical" else None
    assert as_columns(*read_back("NEW")).get("x") == expected
