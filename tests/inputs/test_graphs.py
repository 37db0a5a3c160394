"""Dask arrays and data frames."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from scipy import sparse

from dsvm.errors import ClusterError, InputError
from dsvm.inputs import persisted
from dsvm.inputs.sources import open_source
from tests.clusters import start
from tests.stores.helpers import assert_holds, make_data, read_all

X, y = make_data()


@pytest.fixture(scope="module")
def cluster_client():
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", scheduler_port=0, set_as_default=False, **options) as client:
        yield client


@pytest.fixture
def client(cluster_client):
    with cluster_client.as_current():
        yield cluster_client


@pytest.mark.parametrize("chunks", [(10, 6), (1, 6), (103, 6), (40, 4), ((0, 50, 0, 0, 53, 0), 1)])
@pytest.mark.parametrize("block", [np.asarray, sparse.csr_matrix, sparse.coo_array])
def test_any_chunks_of_dense_or_sparse_blocks_give_the_same_rows(chunks, block):
    # The declared block type is dense even where the blocks are not, as after from_delayed.
    blocks = da.from_array(X, chunks).map_blocks(block, meta=X[:0, :0])
    source = open_source(blocks, da.from_array(y, 33))
    assert (source.lazy, source.shape.sparse) == (True, block is not np.asarray)
    assert_holds(source, X, y)


def test_unknown_chunks_are_measured_without_changing_the_callers_array():
    kept = X.any(axis=1)
    rows = da.from_array(X, (10, 4))[da.from_array(kept, 10)]
    labels = da.from_array(y, 7)[da.from_array(kept, 7)]
    assert_holds(open_source(rows, labels), X[kept], y[kept])
    assert np.isnan(rows.shape[0])


def test_a_part_carries_only_its_own_blocks():
    source = open_source(da.from_array(np.ones((50_000, 4)), (100, 2)) * 2)
    assert len(pickle.dumps(source.part(1000, 1100))) < 10_000


def test_a_huge_block_shows_in_the_cost_of_a_read():
    shape = open_source(da.ones((20_000, 10), chunks=((10, 19_990), 5))).shape
    assert shape.stored_rows == 19_990
    assert shape.read_bytes >= 19_990 * 10 * 8


def test_a_result_that_all_blocks_share_is_computed_once():
    rows = da.from_array(np.arange(200_000.0).reshape(-1, 4), (500, 2))
    part = open_source(rows - rows.min(axis=0)).part(1000, 1002)
    assert part.read().X.tolist() == [[4000] * 4, [4004] * 4]
    assert len(pickle.dumps(part)) < 30_000


def test_a_huge_block_behind_a_rechunk_shows_in_the_cost_of_a_read():
    source = open_source(da.arange(10**6, chunks=-1).reshape(-1, 10).rechunk((10_000, 10)))
    assert source.shape.read_bytes >= 8 * 10**6
    assert source.part(20_000, 20_001).read().X[0, 0] == 200_000


def test_wrongly_declared_chunks_are_refused():
    source = open_source(da.from_delayed(dask.delayed(X[:90]), X.shape, X.dtype))
    with pytest.raises(InputError, match="has 90 rows, where 103 were declared"):
        read_all(source)


@pytest.mark.parametrize("shape", [(), (5,), (5, 2, 2), (0, 3), (3, 0)])
def test_an_array_without_rows_and_columns_is_refused(shape):
    with pytest.raises(InputError, match=r"two dimensions|no rows|no columns"):
        open_source(da.ones(shape))


def test_a_dask_frame_reads_as_the_pandas_frame_does():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    frame["town"] = [None] * 30 + ["Oslo"] * 72 + ["Bern"]
    frame["seen"] = pd.date_range("2020-01-01", periods=103)
    frame["label"] = np.array(["x", "yy", "z"])[y]
    lazy = dd.from_pandas(frame, npartitions=9)
    source = open_source(lazy[lazy.a > 0], "label", "b")
    expected = open_source(frame[frame.a > 0], "label", "b")
    assert source.schema == expected.schema
    assert_holds(source, read_all(expected).X, read_all(expected).y)
    np.testing.assert_array_equal(read_all(source).weight, X[X[:, 0] > 0, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda client: da.from_array(X, (30, 4)).rechunk(25),
        lambda client: client.persist(da.from_array(X, (30, 4)) + 0),
        lambda client: client.persist(da.from_array(X / 2, 30))[:, :6] * 2,
        lambda client: (rows := client.persist(da.from_array(X + 5, 30))) - rows.min(),
        lambda client: client.persist(dd.from_pandas(pd.DataFrame(X), npartitions=3)),
        lambda client: da.from_delayed(client.scatter(X, hash=False), X.shape, X.dtype),
        lambda client: da.from_delayed(
            dask.delayed(np.abs)(client.scatter(-X, hash=False)), X.shape, X.dtype
        ),
    ],
)
def test_parts_are_read_inside_a_task_on_a_worker_with_one_thread(client, make):
    def read_ahead(part):
        with ThreadPoolExecutor(1) as helper:
            return helper.submit(part.read).result()

    source = open_source(make(client), client.persist(da.from_array(y, 50)))
    for read in (lambda part: part.read(), read_ahead):
        chunk = client.submit(read, source.part(20, 70), pure=False).result(timeout=30)
        np.testing.assert_array_equal(chunk.X, X[20:70])
        np.testing.assert_array_equal(chunk.y, y[20:70])
    assert_holds(source, X, y, step=60)


def test_a_lost_block_is_computed_again_while_the_only_thread_waits_for_it(client):
    def lose_and_read(part, keys):
        from distributed import get_worker

        worker = get_worker()
        message = {"op": "release-worker-data", "worker": worker.address, "stimulus_id": "test"}
        for key in keys:
            worker.loop.add_callback(worker.batched_send, {**message, "key": key})
        time.sleep(0.3)
        return part.read()

    array = client.persist(da.from_array(X, 200) + 1)
    source = open_source(array)
    keys = pickle.dumps(array.__dask_keys__()[0])
    task = client.submit(lambda part: lose_and_read(part, pickle.loads(keys)), source.part(0, 9))
    np.testing.assert_array_equal(task.result(timeout=30).X, X[:9] + 1)
    story = client.run_on_scheduler(
        lambda dask_scheduler: [step[1:3] for step in dask_scheduler.story(*pickle.loads(keys))]
    )
    assert ("memory", "released") in map(tuple, story)


def test_a_block_that_is_gone_for_good_is_an_error_not_a_hang(client, monkeypatch):
    monkeypatch.setattr(persisted, "PATIENCE", 0.3)
    with pytest.raises(ClusterError, match="block gone is lost"):
        persisted.Persisted(client.scheduler.address, ("gone",)).fetch()


@pytest.mark.slow
def test_persisted_blocks_are_read_under_tls():
    def read_ahead(part):
        with ThreadPoolExecutor(1) as helper:
            return helper.submit(part.read).result()

    pytest.importorskip("cryptography")
    with start(workers=1, security=True, protocol="tls") as client:
        source = open_source(*client.persist([da.from_array(it, 30) + 0 for it in (X, y)]))
        assert client.scheduler.address.startswith("tls://")
        assert_holds(source, X, y, step=60)
        for read in (read_ahead, lambda part: part.read()):
            chunk = client.submit(read, source.part(20, 70), pure=False).result(timeout=30)
            np.testing.assert_array_equal(chunk.X, X[20:70])


def test_a_client_that_reaches_no_worker_reads_persisted_blocks(client, monkeypatch):
    """As behind Dask Gateway."""
    source, connect = open_source(client.persist(da.from_array(X, 30) + 0), y), client.rpc.connect

    async def only_to_the_scheduler(address, *args, **options):
        assert address == client.scheduler.address
        return await connect(address, *args, **options)

    monkeypatch.setattr(client.rpc, "connect", only_to_the_scheduler)
    assert_holds(source, X, y, step=60)
