"""Zarr stores that other programs wrote."""

import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
import zarr

from dsvm.errors import InputError, StorageError
from dsvm.inputs.sources import open_source
from tests.stores.helpers import assert_holds, make_data, read_all

X, y = make_data()


def write_group(path, values=X, labels=y, zarr_format=3, **layout):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("X", data=values, **{"chunks": (10, 6), **layout})
    group.create_array("y", data=labels, chunks=(33,))
    return group


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"zarr_format": 2},
        {"zarr_format": 2, "order": "F"},
        {"chunks": (5, 3), "shards": (50, 6)},
        {"chunks": (2, 6)},
        {"chunks": (103, 1)},
        {"chunks": (1000, 100)},
        *({"values": X.astype(dtype)} for dtype in ("f2", "u1", "i8")),
    ],
)
def test_a_group_is_read_as_it_is(tmp_path, layout):
    write_group(tmp_path, **layout)
    source = open_source(tmp_path)
    assert (source.lazy, source.identity) == (True, None)
    assert_holds(source, X, y, step=41)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zeros_stay_zeros_in_a_store_written_by_xarray(tmp_path, zarr_format):
    xarray = pytest.importorskip("xarray")
    data = xarray.Dataset({"values": (("row", "column"), X), "kind": ("row", y)}).chunk(row=10)
    encoding = {"values": {"_FillValue": 0.0}}
    data.to_zarr(tmp_path / "store", zarr_format=zarr_format, encoding=encoding)
    assert_holds(open_source(tmp_path / "store", x_name="values", y_name="kind"), X, y)
    assert_holds(open_source(data["values"], data["kind"]), X, y)


def test_a_bare_array_takes_labels_from_anywhere(tmp_path):
    group = write_group(tmp_path)
    assert not open_source(tmp_path / "X").has_labels
    assert_holds(open_source(group), X, y)
    assert_holds(open_source(group, y + 1), X, y + 1)
    for features in (group["X"], tmp_path / "X"):
        for labels in (group["y"], str(tmp_path / "y"), y):
            assert_holds(open_source(features, labels), X, y, step=60)


def test_text_labels_are_read(tmp_path):
    labels = np.array(["cat", "dog", "émeu"], "T")[y]
    write_group(tmp_path, labels=labels)
    assert read_all(open_source(tmp_path)).y.tolist() == labels.tolist()


def test_a_relative_path_holds_in_another_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = open_source(write_group("store"))
    monkeypatch.chdir("/")
    assert_holds(source, X, y)


def test_a_part_of_an_array_in_memory_does_not_carry_the_store():
    values = np.random.default_rng(0).random((20_000, 4))
    part = pickle.dumps(open_source(zarr.array(values, chunks=(5000, 4))).part(10, 20))
    assert len(part) < 2000
    np.testing.assert_array_equal(pickle.loads(part).read().X, values[10:20])


@pytest.mark.parametrize("chunks", [(40_000, 50), (40_000, 5), (500, 50)])
def test_a_read_stays_within_its_stated_cost(tmp_path, chunks):
    values = np.random.default_rng(0).random((40_000, 50), "f4")
    zarr.create_array(tmp_path, data=values, chunks=chunks)
    source = open_source(tmp_path)
    tracemalloc.start()
    chunk = source.part(100, 30_000).read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.shape.stored_rows == chunks[0]
    assert source.shape.read_bytes / 4 < peak - chunk.X.nbytes < source.shape.read_bytes


@pytest.mark.parametrize(
    ("layout", "key"),
    [
        ({}, "X/c/7/0"),
        ({"compressors": None}, "X/c/7/0"),
        ({"zarr_format": 2}, "X/7.0"),
        ({"compressors": zarr.codecs.BloscCodec()}, "X/c/7/0"),
        ({"compressors": zarr.codecs.GzipCodec()}, "X/c/7/0"),
        ({"chunks": (5, 3), "shards": (50, 6)}, "X/c/1/0"),
    ],
)
def test_a_truncated_chunk_is_named(tmp_path, layout, key):
    write_group(tmp_path, **layout)
    (tmp_path / key).write_bytes((tmp_path / key).read_bytes()[:-9])
    with pytest.raises(StorageError, match=f"{key} is damaged"):
        open_source(tmp_path).part(0, 103).read()


def test_a_path_that_a_worker_cannot_see_is_an_error_not_zeros(tmp_path):
    part = open_source(write_group(tmp_path / "store")).part(0, 10)
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(StorageError, match="store/X does not exist"):
        part.read()


def test_an_array_that_was_resized_meanwhile_is_refused(tmp_path):
    group = write_group(tmp_path)
    part = open_source(tmp_path).part(0, 10)
    group["X"].resize((50, 6))
    with pytest.raises(StorageError, match="rewritten"):
        part.read()


def test_wrong_paths_and_names_are_explained(tmp_path):
    write_group(tmp_path / "store")
    (tmp_path / "rows.csv").write_text("1,2\n")
    with pytest.raises(StorageError, match="does not exist"):
        open_source(tmp_path / "nothing")
    for path in (tmp_path / "rows.csv", tmp_path):
        with pytest.raises(StorageError, match=r"not a Zarr store.*dsvm ingest"):
            open_source(path)
    for names in ({"x_name": "data"}, {"y_name": "data"}):
        with pytest.raises(InputError, match=r"""no array "data".*\['X', 'y'\]"""):
            open_source(tmp_path / "store", **names)
    with pytest.raises(InputError, match="y is a Zarr group"):
        open_source(X, tmp_path / "store")
    assert not (tmp_path / "nothing").exists()


@pytest.mark.parametrize("rows", [(0, 103), (55, 60)])  # Zarr reads a whole shard, or its index
@pytest.mark.parametrize(
    ("layout", "key"),
    [
        ({"chunks": (5, 3), "shards": (50, 6)}, "X/c/1/0"),
        ({"chunks": (5, 3), "shards": (50, 6), "compressors": zarr.codecs.BloscCodec()}, "X/c/1/0"),
        ({"zarr_format": 2}, "X/5.0"),
        ({}, "X/c/5/0"),
    ],
)
def test_a_shard_or_chunk_of_no_bytes_is_named(tmp_path, layout, key, rows):
    write_group(tmp_path, **layout)
    (tmp_path / key).write_bytes(b"")
    with pytest.raises(StorageError, match=f"{key} is damaged"):
        open_source(tmp_path).part(*rows).read()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_stale_consolidated_metadata_is_not_believed(tmp_path, zarr_format, scheme):
    path = f"{scheme}{tmp_path}"
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    features = group.create_array("X", data=X[:40], chunks=(10, 6))
    zarr.consolidate_metadata(path)
    features.append(X[40:])
    group.create_array("y", data=y)
    stale = zarr.open_group(path, mode="r")
    assert stale["X"].shape == (40, 6)
    for given in ((path,), (stale,), (stale["X"], y)):
        assert_holds(open_source(*given), X, y, step=60)


@pytest.mark.parametrize(
    ("shape", "what"), [((10**12, 2), "rows"), ((2, 10**9), "columns"), ((10**9, 10**6), "values")]
)
def test_a_shape_past_the_limits_is_refused_at_once(tmp_path, shape, what):
    zarr.open_group(tmp_path, mode="w").create_array("X", shape=shape, chunks=(2, 2), dtype="f4")
    for path in (tmp_path, tmp_path / "X"):
        with pytest.raises(InputError, match=rf"X declares [\d,]+ {what}, and dsvm reads at most"):
            open_source(path)
