"""Data stores that dsvm wrote."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from scipy import sparse

from dsvm.columns.schema import Column, Schema
from dsvm.errors import InputError, StorageError
from dsvm.inputs.sources import open_source
from dsvm.source import Chunk
from dsvm.stores import csr, dense
from dsvm.stores.dataset_writer import DatasetWriter
from dsvm.stores.location import Location
from tests.stores.helpers import assert_holds, make_data, read_all, write_store

X, y = make_data()
SAMPLES = Path(__file__).parents[1] / "samples"
both_kinds = pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(dense, "CHUNK_BYTES", 480)
    monkeypatch.setattr(dense, "COLUMN_CHUNK_BYTES", 256)
    monkeypatch.setattr(dense, "SMALL_BYTES", 256)
    monkeypatch.setattr(csr, "CHUNK_ENTRIES", 32)


@both_kinds
@pytest.mark.parametrize("cuts", [(), (20, 45), (1, 1, 50, 102)])
def test_any_range_of_rows_reads_back(tmp_path, kind, cuts):
    write_store(tmp_path, kind(X), y, cuts)
    for step in (1, 10, 17, 103):
        assert_holds(open_source(tmp_path), X, y, step)


@pytest.mark.parametrize(
    "labels",
    [y > 0, y.astype("u1"), y / 3, np.array(["", "é", "long"])[y], y.astype("datetime64[D]")],
)
def test_labels_weights_and_aside_columns_keep_their_values(tmp_path, labels):
    writer = DatasetWriter(Location(tmp_path))
    aside = {"a/b ü": np.arange(103).astype(str)}
    part = writer.write_part("only", [Chunk(0, X.astype("f2"), labels, y, aside)])
    chunk = writer.commit([part], Schema(6)).part(0, 103).read()
    assert (chunk.X.dtype, chunk.y.dtype) == (np.float32, labels.dtype)
    np.testing.assert_equal([chunk.X, chunk.y, chunk.weight, chunk.aside], [X, labels, y, aside])


def test_a_wider_type_late_in_a_part_loses_nothing(tmp_path):
    writer = DatasetWriter(Location(tmp_path))
    early = Chunk(0, X[:90].astype("u1"), np.array(["a"] * 90))
    late = Chunk(0, X[90:] + 0.1, np.array(["longer"] * 13))
    source = writer.commit([writer.write_part("only", [early, late])], Schema(6))
    assert_holds(source, np.vstack([early.X, late.X]), np.concatenate([early.y, late.y]))


@both_kinds
def test_several_writers_with_unaligned_blocks_lose_no_rows(tmp_path, kind):
    writer = DatasetWriter(Location(tmp_path))

    def write(start):
        blocks = [slice(low, low + 7) for low in range(start, min(start + 21, 103), 7)]
        chunks = [Chunk(0, kind(X[rows]), y[rows]) for rows in blocks]
        return pickle.loads(pickle.dumps(writer)).write_part(str(start), chunks)

    with ThreadPoolExecutor(4) as pool:
        writer.commit(list(pool.map(write, range(0, 103, 21))), Schema(6))
    assert_holds(open_source(tmp_path), X, y)


def test_appending_keeps_row_numbers_and_widens_sparse_rows(tmp_path):
    before = write_store(tmp_path, sparse.csr_array(X[:50, :4]), y[:50])
    after = write_store(tmp_path, sparse.csr_array(X[50:]), y[50:], append=True)
    expected = X.copy()
    expected[:50, 4:] = 0
    assert_holds(open_source(tmp_path), expected, y)
    assert_holds(before, X[:50, :4], y[:50])
    assert before.identity != after.identity


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (X[:, :5], y, "5 columns, and the store has 6"),
        (X, None, "All rows of a store must have the same"),
        (X, y.astype(str), r"y \(text\)"),
        (sparse.csr_array(X), y, r"X \(sparse\)"),
    ],
)
def test_rows_of_another_kind_are_not_appended(tmp_path, rows, labels, message):
    write_store(tmp_path, X, y)
    with pytest.raises(InputError, match=message):
        write_store(tmp_path, rows, labels, append=True)
    assert_holds(open_source(tmp_path), X, y)


def test_the_identity_follows_the_content_not_the_place(tmp_path):
    first = write_store(tmp_path / "a", X, y).identity
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert open_source(tmp_path / "b").identity == first
    assert open_source(zarr.open_group(tmp_path / "b", mode="r")).identity == first
    assert write_store(tmp_path / "b", X, y).identity == first
    assert write_store(tmp_path / "b", X, y[::-1]).identity != first


def test_labels_from_elsewhere_replace_the_stored_ones_and_void_the_identity(tmp_path):
    write_store(tmp_path, X, y)
    assert_holds(open_source(tmp_path, y + 1), X, y + 1)
    weighted = open_source(tmp_path, weight=y)
    assert weighted.identity is None
    assert_holds(weighted, X, y)
    np.testing.assert_array_equal(read_all(weighted).weight, y)


@both_kinds
def test_a_part_does_not_carry_the_whole_manifest(tmp_path, kind):
    source = write_store(tmp_path, kind(np.ones((1500, 6))))
    assert len(pickle.dumps(source.part(700, 710))) < len(pickle.dumps(source.part(0, 1500))) - 500


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (Path.unlink, "missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "damaged"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1] + b"\x01"), "damaged"),
        (lambda file: shutil.copy(file.with_name("c.0.0"), file), "damaged"),
    ],
)
def test_a_missing_or_altered_chunk_is_named_even_if_all_zeros(tmp_path, harm, message):
    source = write_store(tmp_path, X, y)
    (file,) = tmp_path.glob("*/X/c.3.0")
    harm(file)
    for check in (lambda: read_all(source), source.manifest.verify):
        with pytest.raises(StorageError, match=f"{file} is {message}"):
            check()


@both_kinds
def test_a_plain_zarr_reader_opens_the_store(tmp_path, kind):
    rows, labels = np.vstack([np.zeros((10, 6)), X]), np.array(["a", "é"] * 56 + ["c"])
    write_store(tmp_path, kind(rows), labels, cuts=[60])
    root = zarr.open_group(tmp_path, mode="r")
    parts = [root[name] for name in root.attrs["dsvm"]["parts"]]

    def matrix(node):
        if isinstance(node, zarr.Array):
            return node[:]
        arrays = tuple(node[name][:] for name in ("data", "indices", "indptr"))
        return sparse.csr_array(arrays, shape=node.attrs["dsvm"]["shape"]).toarray()

    np.testing.assert_array_equal(np.vstack([matrix(part["X"]) for part in parts]), rows)
    assert [label for part in parts for label in part["y"][:]] == labels.tolist()


def test_the_stored_dense_sample_of_format_1_opens():
    source = open_source(SAMPLES / "dataset-1-dense.zarr")
    columns = Column("age"), Column("town", "category", ("Bern", "Oslo")), Column("seen", "date")
    assert source.schema == Schema(3, columns, target="label", weight="count")
    chunk = source.part(0, 3).read()
    np.testing.assert_array_equal(chunk.X, [[30, 1, 0], [np.nan, 0, 365], [50, 1, 730.5]])
    assert (chunk.y.tolist(), chunk.weight.tolist()) == (["no", "yes", "naïve"], [1, 2, 0])
    assert chunk.aside["id"].tolist() == ["a", "b", "c"]


def test_the_stored_sparse_and_compressed_sample_of_format_1_opens():
    source = open_source(SAMPLES / "dataset-1-sparse.zarr")
    assert source.schema == Schema(4, index_base=1)
    assert_holds(source, np.eye(20_000, 4), np.tile([1, -1], 10_000), step=7000)
