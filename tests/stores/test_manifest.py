"""Whole or not at all."""

import errno
import json
import os
import signal
import subprocess
import sys
from itertools import count

import numpy as np
import pytest
import zarr

from dsvm.columns.schema import Schema
from dsvm.errors import StorageError
from dsvm.inputs.sources import open_source
from dsvm.source import Chunk
from dsvm.stores.dataset_writer import DatasetWriter
from dsvm.stores.location import Location
from dsvm.stores.manifest import Manifest, Writer, check_writable
from tests.stores.helpers import assert_holds, make_data, read_all, write_store

X, y = make_data()

# Forks one writer for each step of a write, kills it there, and keeps what it left behind.
KILLED_AT_EVERY_STEP = """
import itertools, os, shutil, signal, sys, zarr
from tests.stores.helpers import make_data, write_store

X, y = make_data()
for step in itertools.count():
    path = f"{sys.argv[1]}/{step}"
    if sys.argv[2] == "replace":
        write_store(path, X + 1, y)
    if (child := os.fork()) == 0:
        steps = itertools.count()
        os.fsync = lambda _: next(steps) == step and os.kill(os.getpid(), signal.SIGKILL)
        write_store(path, X, y, cuts=[50])
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(status, flush=True)
    if status != -signal.SIGKILL:
        break
"""


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def save(path, values):
    with Writer(Location(path), "model") as writer:
        writer.append("values", values)
        return writer.commit({"C": np.inf})


@pytest.mark.parametrize("mode", ["create", "replace"])
@pytest.mark.slow
def test_kill_9_at_any_step_leaves_the_old_store_the_new_one_or_a_refusal(tmp_path, mode, request):
    command = [sys.executable, "-c", KILLED_AT_EVERY_STEP, tmp_path, mode]
    output = subprocess.check_output(command, cwd=request.config.rootpath)
    *killed, last = map(int, output.split())
    assert (set(killed), last) == ({-signal.SIGKILL}, 0)
    states = []
    for step in range(len(killed)):
        path = tmp_path / str(step)
        try:
            rows = read_all(open_source(path), step=103).X
            states.append({X.tobytes(): "new", (X + 1).tobytes(): "old"}[rows.tobytes()])
        except StorageError as error:
            states.append("incomplete" if "incomplete" in str(error) else "unclaimed")
        write_store(path, X, y)
        assert len(os.listdir(path)) == 2  # the manifest and one part: nothing is left over
    expected = ["old", "new"] if mode == "replace" else ["unclaimed", "incomplete", "new"]
    assert states == sorted(states, key=expected.index)
    assert set(states) == set(expected)


def test_a_part_that_a_stopped_writer_finished_is_reused(tmp_path):
    DatasetWriter(Location(tmp_path)).write_part("first", [Chunk(0, X[:50], y[:50])])
    writer = DatasetWriter(Location(tmp_path))
    assert writer.finished_part("second") is None
    parts = [writer.finished_part("first"), writer.write_part("second", [Chunk(0, X[50:], y[50:])])]
    assert_holds(writer.commit(parts, Schema(6)), X, y)


def test_a_part_written_where_the_committer_cannot_see_it_is_not_committed(tmp_path):
    here, elsewhere = (DatasetWriter(Location(tmp_path / name)) for name in "ab")
    with pytest.raises(StorageError, match="every worker sees this path"):
        here.commit([elsewhere.write_part("only", [Chunk(0, X, y)])], Schema(6))


@pytest.mark.parametrize("replacing", [False, True])
def test_a_disk_that_fills_at_any_file_leaves_everything_as_it_was(tmp_path, replacing):
    if replacing:
        save(tmp_path / "model", X)
    before, fsync = files_in(tmp_path), os.fsync
    for room in count():
        written = count()

        def fill_up(descriptor, room=room, written=written):
            if os.fstat(descriptor).st_mode & 0o100000 and next(written) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fsync(descriptor)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", fill_up)
            try:
                save(tmp_path / "model", X + 1)
                break
            except StorageError as error:
                message = str(error)
        assert "The disk is full" in message
        assert files_in(tmp_path) == before
        assert (tmp_path / "model").exists() == replacing
    assert room >= 4


def test_a_write_that_the_kernel_cuts_short_is_reported_and_undone(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(StorageError, match="The disk is full"):
            save(tmp_path / "model", np.random.default_rng(0).random((50_000, 4)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == []


def test_attributes_hold_infinity_in_strict_json(tmp_path):
    save(tmp_path, X)
    json.loads((tmp_path / "zarr.json").read_text(), parse_constant=pytest.fail)
    manifest = Manifest.open(Location(tmp_path), "model")
    assert manifest.attributes == {"C": np.inf}
    np.testing.assert_array_equal(manifest.arrays["values"].read(), X)


def test_what_is_not_ours_is_never_overwritten(tmp_path):
    zarr.create_array(tmp_path / "foreign", data=X)
    (tmp_path / "file").write_text("mine")
    save(tmp_path / "model", X)
    before = files_in(tmp_path)
    for name in ("foreign", "file", "model", ""):
        with pytest.raises(StorageError, match=r"not a (dsvm )?dataset"):
            write_store(tmp_path / name, X, y)
    assert files_in(tmp_path) == before


def test_checking_a_path_finds_its_faults_and_leaves_no_trace(tmp_path):
    save(tmp_path / "old", X)
    before = files_in(tmp_path)
    for name in ("old", "new"):
        check_writable(Location(tmp_path / name), "model")
    with pytest.raises(StorageError, match="Cannot"):
        check_writable(Location(tmp_path / "old/zarr.json/model"), "model")
    assert (files_in(tmp_path), os.listdir(tmp_path)) == (before, ["old"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"rows": 103', '"rows": 102', "damaged or was edited"),
        ('"version": 1', '"version": 5', "version 5.*Upgrade dsvm"),
        ('"}}}', "", "zarr.json.* damaged"),
    ],
)
def test_an_edited_truncated_or_newer_manifest_is_refused(tmp_path, old, new, message):
    write_store(tmp_path, X, y)
    document = tmp_path / "zarr.json"
    document.write_text(document.read_text().replace(old, new))
    with pytest.raises(StorageError, match=message):
        open_source(tmp_path)
