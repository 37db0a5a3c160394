"""Two writers of one path, and paths that look like patterns."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import dsvm
from dsvm.columns.schema import Schema
from dsvm.errors import InputError, StorageError
from dsvm.ingestion.data import Data
from dsvm.report.tables import writer_for
from dsvm.source import Chunk
from dsvm.stores.dataset import Dataset
from dsvm.stores.dataset_writer import DatasetWriter
from dsvm.stores.location import Location
from dsvm.stores.manifest import check_writable
from dsvm.stores.whole import whole_file
from tests.s3 import s3, s3_server  # noqa: F401
from tests.stores.helpers import assert_holds, make_data, read_all, write_store

# ruff: noqa: F811
X, y = make_data()
S3 = pytest.param("s3", marks=pytest.mark.slow)
on_urls = pytest.mark.parametrize("place", ["memory", S3], indirect=True)
everywhere = pytest.mark.parametrize("place", ["disk", "memory", S3], indirect=True)

HOLDS_THE_STORE = """
import sys
from dsvm.stores.dataset_writer import DatasetWriter
from dsvm.stores.location import Location
writer = DatasetWriter(Location(sys.argv[1]), append=True)
print("writing", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def place(request, tmp_path):
    if request.param == "s3":
        folder = request.getfixturevalue("s3")
        return Location(folder.url, folder.options)
    return Location(tmp_path if request.param == "disk" else f"memory://{os.urandom(4).hex()}")


def begin(place, rows, append=False):
    writer = DatasetWriter(place, append)
    return writer, [writer.write_part("rows", [Chunk(0, rows, y)])]


@pytest.mark.slow
def test_a_live_writer_keeps_others_out_and_a_killed_one_does_not(tmp_path):
    write_store(tmp_path, X, y)
    command = [sys.executable, "-c", HOLDS_THE_STORE, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"writing\n"
        with pytest.raises(StorageError, match="Another writer is at work"):
            dsvm.ingest(X, tmp_path, target=y, append=True)
        other.kill()
    assert other.returncode == -signal.SIGKILL
    assert dsvm.ingest(X + 1, tmp_path, target=y, append=True).rows == 2 * len(X)
    assert len(os.listdir(tmp_path)) == 3  # the manifest and two parts


@everywhere
def test_of_appends_at_once_each_lands_or_is_refused(place):
    write_store(place, X, y)
    start = Barrier(4)

    def append(number):
        start.wait()
        try:
            write_store(place, X + 1000 * number, y, cuts=[50], append=True)
        except StorageError as error:
            return str(error)
        return number

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(append, range(1, 5)))
    landed = [it for it in results if isinstance(it, int)]
    assert landed
    assert all("Another writer" in it for it in results if it not in landed)
    stored = read_all(Dataset.open(place), step=103).X.reshape(-1, *X.shape)
    assert sorted((block - X).mean() / 1000 for block in stored) == [0, *landed]


@on_urls
@pytest.mark.parametrize("first_ends_first", [False, True])
def test_behind_a_url_the_later_writer_lands_and_the_earlier_is_refused(place, first_ends_first):
    write_store(place, X, y)
    (first, lost), (second, parts) = begin(place, X + 1, True), begin(place, X + 2, True)
    check_writable(place, "dataset")  # takes the path from nobody
    if not first_ends_first:
        second.commit(parts, Schema(6))
    with pytest.raises(StorageError, match="Another writer began"):
        first.commit(lost, Schema(6))
    first.abort()
    if first_ends_first:
        second.commit(parts, Schema(6))
    assert_holds(Dataset.open(place), np.vstack([X, X + 2]), np.tile(y, 2), step=103)
    assert len(place.names()) == 3


@on_urls
def test_a_part_that_was_taken_up_outlasts_the_failure_of_its_writer(place):
    first, parts = begin(place, X)
    second = DatasetWriter(place)
    assert second.finished_part("rows") == parts[0]
    first.abort()
    assert_holds(second.commit(parts, Schema(6)), X, y, step=103)


@everywhere
def test_only_one_of_many_conditional_writes_succeeds(place):
    file, old = place / "file", None
    for turn in range(5):
        contents = [f"{turn} {number}".encode() for number in range(6)]
        with ThreadPoolExecutor(6) as pool:
            won = list(pool.map(file.swap, [old] * 6, contents))
        assert won.count(True) == 1
        old = file.read()
        assert old == contents[won.index(True)]


def test_an_interrupted_ingest_lets_the_next_one_in_while_its_traceback_lives(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        dsvm.ingest(X, tmp_path, progress=interrupt)
    assert dsvm.ingest(X, tmp_path).rows == len(X)
    assert caught.traceback


def test_a_second_run_on_raw_files_leaves_the_first_its_rows(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n3,4\n")
    data, scratch = Data([str(tmp_path / "rows.csv")]), Location(tmp_path / "scratch")
    with data.stored(scratch) as source:
        with pytest.raises(StorageError, match="Another writer"), data.stored(scratch):
            pass
        assert read_all(source).X.tolist() == [[1, 2], [3, 4]]
    assert os.listdir(tmp_path) == ["rows.csv"]


@everywhere
@pytest.mark.parametrize("pattern", ["run[1]", "run*"])
def test_an_output_path_is_never_a_pattern(place, pattern):
    def fail(done, total):
        raise InputError("late")

    write_store(place / "run1", X, y)
    with pytest.raises(InputError, match="late"):
        dsvm.ingest(X + 1, place / pattern, progress=fail)
    assert not (place / pattern).names()
    for rows in (X + 1, X + 2):
        write_store(place / pattern, rows, y)
    assert len((place / pattern).names()) == 2
    assert_holds(Dataset.open(place / pattern), X + 2, y, step=103)
    (place / pattern).remove()
    assert not (place / pattern).names()
    assert_holds(Dataset.open(place / "run1"), X, y, step=103)


@everywhere
def test_a_file_or_a_table_of_predictions_is_never_a_pattern(place):
    for name in ("out1", "out[1]", "out[1]"):
        with whole_file(place / f"{name}.txt") as file:
            file.write(name.encode())
        table = place / f"{name}.zarr"
        writer_for(table)(iter([{name[-1]: np.arange(3)}]), table)
    assert place.names() == ["out1.txt", "out1.zarr", "out[1].txt", "out[1].zarr"]
    assert [(place / f"{it}.txt").read() for it in ("out1", "out[1]")] == [b"out1", b"out[1]"]
    assert (place / "out1.zarr").names() == ["1", "zarr.json"]
    assert (place / "out[1].zarr").names() == ["%5D", "zarr.json"]


@pytest.mark.slow
def test_files_that_another_process_added_to_a_folder_are_read(s3, tmp_path):
    import s3fs

    other = s3fs.S3FileSystem(**s3.options, skip_instance_cache=True)
    for count in (1, 2):
        other.pipe_file(f"{s3.url}/in/{count}.csv", b"a,b\n1,2\n3,4\n")
        for given in (f"{s3.url}/in", f"{s3.url}/in/*.csv"):
            assert dsvm.ingest(given, tmp_path, storage_options=s3.options).rows == 2 * count
