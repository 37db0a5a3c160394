"""Each shortcut is shown to be active, in a fit whose certificate is recomputed."""

from unittest import mock

import numpy as np
import pytest
import sklearn.svm
from scipy import sparse

import dsvm
from dsvm.runtime.worker.row_file import RowFile
from dsvm.runtime.worker.shard import Shard
from tests.estimators.helpers import blobs
from tests.runtime.scripted import Scripted, assert_optimal, planned, rings, total


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def test_rows_are_shrunk_and_the_certificate_covers_them():
    X, y = rings(900)
    with spy(Shard, "put") as put, planned(small_rows=0, first_rows=300, step_rows=200):
        model = dsvm.SVC(C=10, gamma=0.5).fit(X, y)
    sums = [call.args[2] for call in put.call_args_list]
    assert min(len(it.active) for it in sums) < 0.5 * len(sums[0].active)
    assert sums[-1].complete
    assert_optimal(model, X, y)


def test_rows_that_were_wrongly_shrunk_are_found_by_the_certificate():
    X, y = rings(900)
    with planned(shard_set_bytes=0, small_rows=0, first_rows=50, margin=-0.1):
        model = dsvm.SVC(C=10, gamma=0.5).fit(X, y)
    assert any(record.certified and record.gap > 0.1 for record in model.history_)
    assert_optimal(model, X, y)


def test_far_tiles_are_skipped():
    X, y = rings(7000, columns=2)
    model = dsvm.SVC(C=10, gamma=200).fit(X, y)
    with mock.patch("dsvm.kernels.products.BOXED_WIDTH", 0):
        plain = dsvm.SVC(C=10, gamma=200).fit(X, y)
    assert total(model, "entries") < 0.7 * total(plain, "entries")
    assert_optimal(model, X, y)


@pytest.mark.parametrize("room", [{}, {"gram_bytes": 8_000_000}])
def test_the_cache_saves_kernel_values_and_may_overflow(room):
    X, y = rings(5000, columns=120)
    X[:, 2:], y = X[:, 2:] / 10, y + 2 * (X[:, 0] > 0) + 4 * (X[:, 1] > 0)
    with planned(gram_bytes=0):
        plain = dsvm.SVC(C=10, gamma=0.2).fit(X, y)
    with planned(**room):
        model = dsvm.SVC(C=10, gamma=0.2).fit(X, y)
    assert room or total(model, "entries") < 0.8 * total(plain, "entries")
    assert_optimal(model, X, y)


def test_workers_keep_the_lines_of_rows_that_move_in_groups():
    (X, y), entries = rings(3000, columns=12, noise=1), []
    sizes = {"group_rows": 200, "draw_seconds": -np.inf, "block_rows": 500, "first_rows": 500}
    for room in {"gram_bytes": 0}, {}:
        with planned(Scripted(2), **sizes, **room):
            model = dsvm.SVC(C=10, gamma=0.1).fit(X, y)
        entries.append(total(model, "entries"))
        assert_optimal(model, X, y)
    assert entries[1] < 0.8 * entries[0]


def test_scans_use_the_cache_for_the_rows_that_it_holds():
    X, y = blobs(6000, classes=4)
    X = np.tile(X, 30)
    with planned(first_rows=3000):
        model = dsvm.SVC(gamma=0.01).fit(X, y)
        with planned(scans_cache=False):
            plain = dsvm.SVC(gamma=0.01).fit(X, y)
    assert total(plain, "entries") - total(model, "entries") > len(X) * len(model.support_)
    assert_optimal(model, X, y)


def test_one_vs_one_computes_only_a_rows_own_pairs():
    X, y = blobs(4000, classes=6)
    X[:, 0] += 3 * y  # so that each class has two neighbours
    model = dsvm.SVC(gamma=0.3, multiclass="ovo").fit(X, y)
    with planned(kind_rows=np.inf):
        plain = dsvm.SVC(gamma=0.3, multiclass="ovo").fit(X, y)
    assert total(plain, "entries") - total(model, "entries") > 0.2 * len(X) * len(model.support_)
    assert model.kkt_gap_ == pytest.approx(plain.kkt_gap_, abs=1e-9)
    peer = sklearn.svm.SVC(gamma=0.3, decision_function_shape="ovo").fit(X, y)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=2e-3)


def test_mostly_zero_rows_are_computed_as_sparse_and_full_ones_as_dense():
    X, y = rings(3000, columns=40)
    for values, form in (X * (np.abs(X) > 1.5), np.array), (X, sparse.csr_matrix):
        with spy(Shard, "order") as order:
            model = dsvm.SVC(gamma=0.05).fit(form(values), y)
        assert order.call_args.args[1].rows.sparse == (form is np.array)
        assert_optimal(model, values, y)


def test_float32_gives_way_where_it_cannot_resolve_tol():
    X, y = rings(2500, columns=2)
    model = dsvm.SVC(C=1e4, gamma=0.5, tol=1e-5).fit(X, y)
    assert sum(record.certified for record in model.history_) > 1
    assert_optimal(model, X, y)


def test_residuals_go_to_scratch_files_which_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    X, y, files = *rings(6000), []
    with planned(residual_bytes=20_000, resident_bytes=0, chunk_rows=500):
        model = dsvm.SVC(gamma=0.5, callback=lambda _: files.extend(tmp_path.glob("*/*"))).fit(X, y)
    assert files
    assert not list(tmp_path.iterdir())
    assert model.history_[-1].bytes_read >= X.nbytes
    assert_optimal(model, X, y)


def test_scratch_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with planned(residual_bytes=0), pytest.raises(dsvm.StorageError, match="scratch folder"):
        dsvm.SVC().fit(*rings(3000))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_free_rows_that_outgrow_the_working_set_are_sampled(kernel):
    X, y = rings(1500, columns=500 if kernel == "linear" else 6)
    transport = Scripted(2)
    with planned(transport, pool_rows=200, working_rows=200, block_rows=200, shard_set_bytes=0):
        model = dsvm.SVC(C=0.01 if kernel == "linear" else 10, gamma=1, kernel=kernel).fit(X, y)
    assert model.history_[-1].free > 200 >= max(record.working_set for record in model.history_)
    assert_optimal(model, X, y)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_sampling_from_a_sharded_working_set_spares_scans(kernel):
    X, y = rings(1000, columns=500 if kernel == "linear" else 6)
    model, scans = dsvm.SVC(C=0.01 if kernel == "linear" else 10, gamma=1, kernel=kernel), []
    for sharded in {"shard_set_bytes": 0}, {}:
        with planned(Scripted(2), pool_rows=200, working_rows=200, step_rows=200, **sharded):
            scans.append(model.fit(X, y).n_iter_)
    assert scans[1] < scans[0] / 3
    assert_optimal(model, X, y)


ON_DISK = {"pool_rows": 200, "working_rows": 200, "step_rows": 200, "chunk_rows": 150}
ON_DISK |= {"set_on_disk": True, "resident_bytes": 0, "reading_bytes": 300_000}


@pytest.fixture
def disk(monkeypatch):
    """The folder for temporary files may be in memory."""
    monkeypatch.setattr("dsvm.runtime.worker.working_set.is_disk", lambda _: True)


@pytest.mark.parametrize("density", [1, pytest.param(0.2, marks=pytest.mark.slow)])
def test_a_working_set_on_disk_spares_scans(density, disk):
    X, y = rings(1000, columns=100)
    X *= np.random.default_rng(1).random(X.shape) < density
    model, scans = dsvm.SVC(C=10, gamma=0.01 / density), []
    for on_disk in False, True:
        sizes = ON_DISK | {"set_on_disk": on_disk, "shard_set_bytes": 150_000 * density**0.2}
        with planned(Scripted(2), **sizes), spy(RowFile, "add") as add:
            scans.append(model.fit(X, y).n_iter_)
        assert add.called == on_disk
    assert scans[1] < scans[0] / 2
    assert_optimal(model, X, y)


def test_a_full_disk_leaves_the_working_set_in_memory(disk, monkeypatch, caplog):
    X, y = rings(1500, columns=100)
    monkeypatch.setattr("shutil.disk_usage", lambda _: mock.Mock(free=1_000_000))
    with planned(**ON_DISK):
        model = dsvm.SVC(C=10, gamma=0.01).fit(X, y)
    assert "without the scratch disk" in caplog.text
    assert_optimal(model, X, y)


def test_sampling_rows_that_hardly_interact_takes_few_sweeps():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2000, 400)), random.integers(0, 2, 2000)
    with planned(pool_rows=250, working_rows=250, shard_set_bytes=0):
        model = dsvm.SVC(C=10, gamma=0.01).fit(X, y)
    assert model.history_[-1].free == 2000
    assert model.n_iter_ <= 7 * 2000 / 250
    assert_optimal(model, X, y)
