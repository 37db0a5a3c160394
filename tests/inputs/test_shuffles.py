"""Dask collections whose rows change from one computation to the next."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dsvm
from dsvm.errors import InputError
from dsvm.inputs.sources import open_source
from tests.stores.helpers import read_all

KEYS = np.random.default_rng(0).permutation(400)
LEFT = pd.DataFrame({"k": KEYS, "a": KEYS / 400, "b": KEYS % 7 / 7})
RIGHT = pd.DataFrame({"k": np.arange(400), "y": np.arange(400.0), "w": np.arange(400.0) + 1})


def merged():
    return dd.from_pandas(LEFT, npartitions=5).merge(dd.from_pandas(RIGHT, npartitions=4))


def assert_matched(source):
    """Read twice, since a fit reads many times."""
    rows, again = read_all(source, step=150), read_all(source, step=400)
    np.testing.assert_allclose(rows.X[:, 0] * 400, rows.y)
    np.testing.assert_array_equal(np.sort(rows.y), np.arange(400))
    np.testing.assert_array_equal(rows.y, again.y)
    return rows


@pytest.fixture(params=["disk", "tasks", pytest.param("p2p", marks=pytest.mark.slow)])
def shuffle(request):
    """Chooses the method, and gives the client that it needs, if any."""
    if request.param == "p2p":
        with request.getfixturevalue("client").as_current():
            yield request.getfixturevalue("client")
    else:
        with dask.config.set({"dataframe.shuffle.method": request.param}):
            yield


@pytest.mark.parametrize(
    "reorder",
    [
        lambda m: m,
        lambda m: m.set_index("b"),
        lambda m: m.sort_values("b"),
        lambda m: m[m.a >= 0].repartition(npartitions=8),
    ],
)
def test_columns_of_a_shuffled_frame_stay_matched(shuffle, reorder, caplog):
    m = reorder(merged())
    rows = assert_matched(open_source(m[["a"]] * 1, m["y"], m["w"]))
    np.testing.assert_array_equal(rows.weight, rows.y + 1)
    assert "computed once and held in memory" in caplog.text


def test_a_named_target_and_slices_of_one_array_stay_matched(shuffle):
    assert_matched(open_source(merged()[["a", "b", "y"]], "y", 2.0))
    array = merged()[["a", "y"]].values
    assert_matched(open_source(array[:, :1], array[:, 1]))


def test_rows_that_are_shuffled_apart_are_refused(shuffle):
    m = merged()
    for X, y in [
        (m[["a"]].values, m["y"].values),
        (m[["a"]], np.arange(400)),
        (LEFT, m["y"]),
        (m[["a"]], m.shuffle("b")["y"]),
    ]:
        with pytest.raises(InputError, match=r"cannot be matched.*persist"):
            open_source(X, y)
    m = m.persist()
    assert_matched(open_source(m[["a"]].values, m["y"].compute()))


def test_a_shuffle_that_only_gives_a_number_changes_no_order(shuffle, caplog):
    left = dd.from_pandas(LEFT, npartitions=5, sort=False)
    assert_matched(open_source(left[["k"]] / left.k.nunique(), KEYS))
    assert "held in memory" not in caplog.text


def test_a_fit_on_a_merge_is_the_fit_in_memory():
    m, whole = merged(), LEFT.merge(RIGHT)
    model = dsvm.SVC(gamma=1, tol=1e-6).fit(m[["a", "b"]], m["y"] > 200)
    expected = dsvm.SVC(gamma=1, tol=1e-6).fit(whole[["a", "b"]], whole["y"] > 200)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-6)


def test_an_ingest_of_a_shuffled_frame_holds_each_row_once(shuffle, tmp_path):
    frame = merged()[["a", "y"]].repartition(npartitions=15)
    dsvm.ingest(frame, tmp_path, target="y", client=shuffle)
    assert_matched(open_source(tmp_path))


@pytest.mark.slow
def test_a_peer_to_peer_rechunk_is_read(client):
    with client.as_current():
        X = da.from_array(LEFT[["a", "b"]].to_numpy(), (400, 1)).rechunk((50, 2), method="p2p")
        assert_matched(open_source(X, KEYS))


def test_rows_that_a_function_reorders_are_refused():
    def reorder(rows):
        return getattr(rows, "iloc", rows)[np.random.default_rng().permutation(len(rows))]

    frame = dd.from_pandas(LEFT, npartitions=3).map_partitions(reorder)
    array = da.from_array(LEFT.to_numpy(), 100).map_blocks(reorder)
    shared = da.from_delayed(dask.delayed(reorder)(np.arange(50.0)), (50,), float)
    for X in (frame, array, da.ones((400, 50), chunks=100) * shared):
        with pytest.raises(InputError, match=r"another order.*Persist"):
            open_source(X).part(0, 400).read()
        assert len(open_source(X.persist()).part(0, 400).read().X) == 400


@pytest.mark.parametrize("random", [da.random.default_rng(0), da.random.RandomState(0)])
def test_seeded_random_arrays_are_not_refused(random):
    X, y = random.normal(size=(90, 3), chunks=30), random.poisson(5, size=90, chunks=30)
    source = open_source(X, y)
    np.testing.assert_array_equal(read_all(source).X, X.compute())
    np.testing.assert_array_equal(read_all(source).y, y.compute())
