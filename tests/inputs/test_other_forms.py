"""Ordinary inputs in less usual forms are read, or their true cause is named."""

import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import dsvm
from dsvm.inputs.sources import open_source
from tests.cli.tables import points
from tests.stores.helpers import make_data, read_all

X, y = make_data()


def test_a_column_of_tensors_is_an_embedding(tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(len(X), 2, -1))
    pq.write_table(table := pa.table({"v": tensors, "y": y}), tmp_path / "a.parquet")
    np.testing.assert_array_equal(read_all(open_source(table, "y")).X, X)
    for data in table, tmp_path / "a.parquet":
        dsvm.ingest(data, tmp_path / "s", target="y")
        np.testing.assert_array_equal(read_all(open_source(tmp_path / "s")).X, X)


def test_rectilinear_chunks_are_read(tmp_path):
    pytest.importorskip("zarr", "3.2")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        chunks = [[10, 30, len(X) - 40], [2, X.shape[1] - 2]]
        zarr.create_array(tmp_path, shape=X.shape, dtype=X.dtype, chunks=chunks)[:] = X
    np.testing.assert_array_equal(read_all(open_source(tmp_path)).X, X)


def test_a_zipped_store_and_several_libsvm_labels_are_named(tmp_path):
    zarr.save_group(tmp_path / "in", X=X, y=y)
    archive = shutil.make_archive(tmp_path / "in.zarr", "zip", tmp_path / "in")
    with pytest.raises(dsvm.StorageError, match="If it holds a Zarr store, unpack"):
        dsvm.SVC().fit(archive)
    with pytest.raises(dsvm.InputError, match="zipped Zarr store"):
        dsvm.ingest(archive, tmp_path / "s")
    for first in "1 1:1\n", "1,2 1:1\n":
        (tmp_path / "a.txt").write_text(first + "0,2 1:0.5\n")
        with pytest.raises(dsvm.InputError, match="has several labels"):
            dsvm.ingest(tmp_path / "a.txt", tmp_path / "s")


def test_a_folder_that_is_a_column_may_begin_with_an_underscore(tmp_path):
    for folder in "_year=2020", "_year=2021", "_temporary":
        (tmp_path / "in" / folder).mkdir(parents=True)
        points(10).to_csv(tmp_path / "in" / folder / "a.csv", index=False)
    dsvm.ingest(tmp_path / "in", tmp_path / "s", target="_year")
    assert read_all(open_source(tmp_path / "s")).y.tolist() == [2020] * 10 + [2021] * 10


READ = """import resource, sys
from dsvm.inputs.sources import open_source
source, peak = open_source(sys.argv[1]), lambda: resource.getrusage(0).ru_maxrss
before = peak()
source.part(9000, 10_000).read()
print(peak() - before)
"""


def test_rows_of_a_file_in_fortran_order_take_little_more_memory_than_they_fill(tmp_path):
    np.save(tmp_path / "X.npy", values := np.arange(2e7, dtype="f4").reshape(500, -1).T)
    rows = open_source(tmp_path / "X.npy").part(9000, 10_000).read().X
    np.testing.assert_array_equal(rows, values[9000:10_000])
    assert int(subprocess.check_output([sys.executable, "-c", READ, tmp_path / "X.npy"])) < 10_000


@pytest.mark.parametrize("rows", [100, 2_000_000])
def test_an_equal_copy_of_a_numpy_file_serves_and_another_does_not(rows, tmp_path):
    np.save(file := tmp_path / "X.npy", np.ones((rows, 1)))
    source = open_source(file)
    os.replace(shutil.copy(file, tmp_path / "copy"), file)
    os.utime(file, (1, 1))
    assert source.part(0, 5).read().X.sum() == 5
    np.save(file, np.zeros((rows, 1)))
    with pytest.raises(dsvm.StorageError, match="rewritten"):
        source.part(0, 5).read()


def test_a_store_is_written_where_flock_is_refused_as_on_a_cray(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(524, errno.errorcode.get(524, "Unknown error"))

    monkeypatch.setattr("fcntl.flock", flock)
    assert dsvm.ingest(X, tmp_path / "s").rows == len(X)
