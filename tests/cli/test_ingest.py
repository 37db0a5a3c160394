import json
import subprocess
import sys

import pytest

from dsvm.cli.options import storage_options
from tests.ingestion.readers.stored import as_columns, read_back, saved


def test_the_options_reach_the_reader(tmp_path, dsvm):
    path = saved(tmp_path, "x;x;x;x\na;b;c;é\n1,500;7;8;no\n".encode("cp1252"))
    options = ["--skip-rows", 1, "--decimal", ",", "--encoding", "cp1252", "--target", "é"]
    options += ["--drop", "b", "--categorical", "c", "--memory", "100MB", "--json"]
    status, out, _ = dsvm("ingest", path, tmp_path / "s.zarr", *options)
    assert (status, json.loads(out)["rows"]) == (0, 1)
    assert as_columns(*read_back(tmp_path / "s.zarr")) == {"a": [1.5], "c": ["8"], "é": ["no"]}


def test_names_and_labels_are_printed_as_they_are(tmp_path, dsvm):
    path = saved(tmp_path, "[/bold],it's; --\n1,[red]:smile:\n2,\x1b[2J\n", "o'clock.csv")
    status, out, _ = dsvm("ingest", path, tmp_path / "s.zarr", "--target", "it's; --")
    assert status == 0
    assert all(text in out for text in ["[/bold]", "it's; --", "[red]:smile:", r"\x1b[2J"])


def test_bad_input_is_one_message_and_status_1(tmp_path, dsvm):
    path = saved(tmp_path, "a,b\n1,2\n3,4\n5\n")
    status, out, err = dsvm("ingest", path, tmp_path / "s.zarr")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith(f"Error: {path}, line 4")
    assert not (tmp_path / "s.zarr").exists()


def test_a_forgotten_store_does_not_overwrite_the_last_file(tmp_path, dsvm):
    paths = [saved(tmp_path, "a,b\n1,2\n", name) for name in ("1.csv", "2.csv")]
    assert dsvm("ingest", *paths)[0] == 1
    assert paths[1].read_text() == "a,b\n1,2\n"


@pytest.mark.parametrize(
    "wrong", [["--memory", "lots"], ["--workers", "-1"], ["--storage-option", "[/x]"], ["--[/x]"]]
)
def test_wrong_usage_is_status_2(tmp_path, dsvm, wrong):
    assert dsvm("ingest", saved(tmp_path, "a,b\n1,2\n"), tmp_path / "s.zarr", *wrong)[0] == 2


def test_storage_options_are_typed_but_secrets_stay_text():
    pairs = ["anon=True", "port=22", "secret=1e5", "endpoint_url=a=b", 'extra={"a": 1}']
    expected = {"anon": True, "port": 22, "secret": "1e5", "endpoint_url": "a=b", "extra": {"a": 1}}
    assert storage_options(pairs) == expected


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "dsvm", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "ingest" in shown.stdout
    assert not {"numpy", "dask", "pyarrow"} & {*shown.stderr.split()}
