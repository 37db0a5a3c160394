from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from dsvm.kernels.rows import Rows
from dsvm.runtime.worker.row_file import RowFile, is_disk


def dense(rows):
    return rows.as_form(is_sparse=False).block()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("block_bytes", [1, 5000, 10**6])
def test_rows_come_back_in_order_through_additions_and_thinnings(form, block_bytes, tmp_path):
    random = np.random.default_rng(0)
    X = random.integers(0, 9, (600, 7)) * (random.random((600, 7)) < 0.3)
    order = np.empty(0, int)
    with closing(RowFile(600, tmp_path, block_bytes)) as file:
        for number, ids in enumerate(np.split(random.permutation(600), 20)):
            file.add(Rows.of(form(X[ids].astype("f8" if number % 3 else "f4")), ids))
            order = np.r_[order, ids]
            if number % 4 == 3:
                order = order[random.random(len(order)) < 0.7]
                file.retain(np.sort(order))
            assert_array_equal(np.concatenate([rows.ids for rows in file]), order)
            assert_array_equal(np.concatenate([dense(rows) for rows in file]), X[order])
            assert_array_equal(file.holds(np.arange(600)), np.isin(np.arange(600), order))
            some = np.sort(order[::3])
            assert_array_equal(dense(file.get(some)), X[some])
        assert not list(tmp_path.iterdir())  # so a killed worker leaves nothing behind


def test_a_folder_in_memory_is_no_disk(monkeypatch):
    kinds = {"/": "ext4", "/scratch": "tmpfs", "/scratch/local": "xfs"}
    mounts = [SimpleNamespace(mountpoint=at, fstype=kind) for at, kind in kinds.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    assert not is_disk("/scratch/job")
    assert is_disk("/scratch/local/job")
    assert is_disk("/scratchpad")
