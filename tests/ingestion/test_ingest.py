import os
import signal
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dsvm.cluster.connect import connect
from dsvm.errors import InputError, StorageError
from dsvm.ingestion.job import ingest
from tests.ingestion.readers.stored import as_columns, ingested, read_back, saved
from tests.problems import DATA, libsvm

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="DSVM_DATA is not set")

COLUMNS = {
    "a": [None, *range(1, 400)],
    "b": ["x"] * 200 + ["late"] + ["x"] * 198 + ["last"],
    "y": [0, 1] * 200,
}
TEXT = pd.DataFrame(COLUMNS).to_csv(index=False)
SMALL = {"target": "y", "batch_bytes": 300, "part_bytes": 800}
KILLED_AFTER_TWO_PARTS = f"""
import os, signal, sys
from dsvm.ingestion.job import ingest
def progress(done, total):
    if done == 2:
        os.kill(os.getpid(), signal.SIGKILL)
ingest(*sys.argv[1:], progress=progress, **{SMALL})
"""


@pytest.mark.slow
def test_a_killed_ingest_is_refused_as_incomplete_and_then_resumed(tmp_path):
    path, store = saved(tmp_path, TEXT), tmp_path / "store.zarr"
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_TWO_PARTS, path, store])
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(StorageError, match="incomplete"):
        read_back(store)
    summary = ingest(path, store, **SMALL)
    assert summary.resumed_parts >= 2
    fresh = ingest(path, tmp_path / "other.zarr", **SMALL)
    assert (fresh.columns, fresh.resumed_parts) == (summary.columns, 0)
    assert as_columns(*read_back(store)) == COLUMNS


def interrupt(done, total):
    raise KeyboardInterrupt


def test_an_interrupted_ingest_spares_the_old_store_and_a_changed_file_is_read_anew(tmp_path):
    before = as_columns(*ingested(tmp_path, saved(tmp_path, "a,b\n1,2\n")))
    with pytest.raises(KeyboardInterrupt):
        ingested(tmp_path, saved(tmp_path, TEXT.replace("x", "z")), progress=interrupt, **SMALL)
    assert as_columns(*read_back(tmp_path / "store.zarr")) == before
    assert as_columns(*ingested(tmp_path, saved(tmp_path, TEXT), **SMALL)) == COLUMNS


def test_appended_rows_take_the_stores_roles_and_keep_its_codes(tmp_path):
    first = saved(tmp_path, "id,b,w,y\n1,m,2,yes\n")
    ingested(tmp_path, first, target="y", weight="w", aside="id", append=True)
    more = saved(tmp_path, "Y;b;id;w\n1;a;2;3\n", "more.csv")
    schema, chunk = ingested(tmp_path, more, append=True)
    assert as_columns(schema, chunk) == {"b": ["m", "a"], "y": ["yes", "1"]}
    assert (chunk.weight.tolist(), chunk.aside["id"].tolist()) == ([2, 3], ["1", "2"])
    with pytest.raises(InputError, match="not the store's --target"):
        ingested(tmp_path, more, append=True, target="b")
    with pytest.raises(InputError, match="another kind of input"):
        ingested(tmp_path, saved(tmp_path, "1 1:1\n", "text"), append=True)


def test_the_summary_says_what_became_of_each_column(tmp_path):
    seen = []
    summary = ingest(
        saved(tmp_path, TEXT), tmp_path / "s.zarr", progress=lambda *at: seen.append(at), **SMALL
    )
    assert [(c.name, c.became, c.gaps, c.detail) for c in summary.columns] == [
        ("a", "number", 1, "1 to 399"),
        ("b", "category", 0, '"x", "last", "late"'),
        ("y", "target", 0, '"0", "1"'),
    ]
    assert seen[: summary.parts] == [(done + 1, summary.parts) for done in range(summary.parts)]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, 7)])
def test_arrays_are_stored_with_their_labels_and_weights(tmp_path, form):
    X, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 3
    _, chunk = ingested(tmp_path, form(X), target=y, weight=y + 0.5, part_bytes=400)
    assert np.array_equal(sparse.csr_array(chunk.X).toarray(), X)
    assert np.array_equal(chunk.y, y)
    assert np.array_equal(chunk.weight, y + 0.5)


def test_files_are_read_from_a_url(tmp_path):
    with fsspec.open(f"memory://{tmp_path.name}/data.csv", "w") as file:
        file.write(TEXT)
    assert as_columns(*ingested(tmp_path, f"memory://{tmp_path.name}/*.csv", **SMALL)) == COLUMNS


@pytest.fixture(scope="module")
def client():
    with connect(2, dashboard=False) as client:
        yield client


def test_workers_write_the_same_rows_side_by_side(tmp_path, client):
    assert as_columns(*ingested(tmp_path, saved(tmp_path, TEXT), client=client, **SMALL)) == COLUMNS


def test_workers_report_the_first_bad_line_and_leave_nothing(tmp_path, client):
    path = saved(tmp_path, TEXT.replace("late", "a,b").replace("last", "a,b"))
    with pytest.raises(InputError, match="line 202 has 4 cells"):
        ingested(tmp_path, path, client=client, **SMALL)
    assert not (tmp_path / "store.zarr").exists()


@pytest.mark.slow
def test_workers_write_dask_collections(tmp_path, client):
    frame = dd.from_pandas(pd.DataFrame(COLUMNS), npartitions=7)
    assert as_columns(*ingested(tmp_path, frame, client=client, target="y")) == COLUMNS
    X = np.arange(60.0).reshape(20, 3)
    _, chunk = ingested(tmp_path, da.from_array(X, 6), client=client, part_bytes=200)
    assert np.array_equal(chunk.X, X)


@pytest.mark.slow
def test_ingest_goes_on_when_a_worker_is_killed(tmp_path):
    with connect(1, dashboard=False) as client:
        (victim,) = client.run(os.getpid).values()

        def kill(done, total):
            if done == 1 and total > 2:
                os.kill(victim, signal.SIGKILL)

        stored = ingested(tmp_path, saved(tmp_path, TEXT), client=client, progress=kill, **SMALL)
        assert victim not in client.run(os.getpid).values()
    assert as_columns(*stored) == COLUMNS


@needs_data
@pytest.mark.parametrize(
    ("name", "target", "drop"),
    [
        ("penguins.csv", "species", []),
        ("titanic.csv", "Survived", ["PassengerId", "Name", "Ticket", "Cabin"]),
        ("winequality-red.csv", "quality", []),
        ("housing.csv.xz", "median_house_value", []),
    ],
)
def test_published_tables_are_read_as_pandas_reads_them(tmp_path, name, target, drop):
    separator = ";" if name.startswith("wine") else ","
    frame = pd.read_csv(DATA / name, sep=separator).drop(columns=drop)
    expected = frame.astype(object).where(frame.notna(), None).to_dict("list")
    assert as_columns(*ingested(tmp_path, DATA / name, target=target, drop=drop)) == expected


@needs_data
def test_published_libsvm_text_is_read_as_scikit_learn_reads_it(tmp_path):
    X, y = libsvm("svmguide1", 4)
    _, chunk = ingested(tmp_path, DATA / "svmguide1", part_bytes=50_000)
    assert np.array_equal(chunk.X.toarray(), X)
    assert np.array_equal(chunk.y, y)


@pytest.mark.parametrize("typed", ["RED", "red.", "\uff52ed"])
def test_texts_that_look_alike_are_pointed_out(tmp_path, caplog, typed):
    path = tmp_path / "table.csv"
    path.write_text(f"colour,shape,label\nred,box,yes\n{typed},ball,no\nblue,box,Yes\n", "utf-8")
    ingest(path, tmp_path / "data.zarr", target="label")
    colour, label = caplog.messages
    assert all(f'"{it}"' in colour for it in ("colour", "red", typed))
    assert label.startswith('Column "label": "Yes", "yes" count as different values.')
