"""Stores on a real S3 server."""

import pickle
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import s3fs
import zarr
from scipy import sparse
from sklearn.model_selection import GridSearchCV

import dsvm
from dsvm import SVC
from dsvm.errors import StorageError
from dsvm.inputs.sources import open_source
from dsvm.stores import location
from dsvm.stores.dataset_writer import DatasetWriter
from dsvm.stores.location import Location
from dsvm.stores.manifest import check_writable
from tests.s3 import s3, s3_server  # noqa: F401
from tests.stores.helpers import assert_holds, make_data, write_store

# ruff: noqa: F811
pytestmark = pytest.mark.slow
X, y = make_data()


def both_sources(s3):
    """The same rows in a dsvm store and in a foreign one."""
    write_store(f"{s3.url}/own", X, y, options=s3.options)
    group = zarr.open_group(f"{s3.url}/foreign", mode="w", storage_options=s3.options)
    group.create_array("X", data=X, chunks=(30, 4))
    group.create_array("y", data=y)
    names = "own", "foreign"
    return [open_source(f"{s3.url}/{name}", storage_options=s3.options) for name in names]


def test_the_test_server_listens_on_loopback_only(s3):
    sockets = psutil.Process(s3.server.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_own_and_foreign_stores_read_back(s3):
    for source in both_sources(s3):
        assert_holds(source, X, y, step=60)
    with pytest.raises(StorageError, match="does not exist"):
        open_source(f"{s3.url}/nothing", storage_options=s3.options)


def test_a_store_is_replaced_and_appended_to_and_holds_no_credentials(s3):
    check_writable(Location(s3.url, s3.options), "dataset")
    write_store(s3.url, X + 1, y, options=s3.options)
    write_store(s3.url, sparse.csr_array(X[:50]), y[:50], options=s3.options)
    write_store(s3.url, sparse.csr_array(X[50:]), y[50:], append=True, options=s3.options)
    assert_holds(open_source(s3.url, storage_options=s3.options), X, y, step=60)
    bucket = s3fs.S3FileSystem(**s3.options, skip_instance_cache=True)
    files = bucket.cat(bucket.find(s3.url))
    assert len({name.split("/")[2] for name in files}) == 3  # the manifest and two parts
    for secret in (s3.server.key, s3.server.secret):
        assert secret.encode() not in b"".join(files.values())


def test_an_uncommitted_store_and_a_missing_chunk_are_refused(s3):
    DatasetWriter(Location(s3.url, s3.options))
    with pytest.raises(StorageError, match="incomplete"):
        open_source(s3.url, storage_options=s3.options)
    source = write_store(s3.url, X, y, options=s3.options)
    source.manifest.arrays["X"].file(0).remove()
    with pytest.raises(StorageError, match=r"X/c\.0\.0 is missing"):
        source.part(0, 10).read()


def test_wrong_credentials_fail_at_once_and_are_not_shown(s3):
    write_store(s3.url, X, y, options=s3.options)
    wrong = {**s3.options, "secret": s3.server.secret[::-1]}
    began = time.monotonic()
    with pytest.raises(StorageError, match="storage options") as caught:
        open_source(s3.url, storage_options=wrong)
    assert time.monotonic() - began < 10
    shown = "".join(traceback.format_exception(caught.value))
    assert wrong["secret"] not in shown
    assert wrong["key"] not in shown


def test_reads_and_writes_outlast_a_restart_of_the_server(s3):
    sources = both_sources(s3)
    s3.server.kill()
    with ThreadPoolExecutor(3) as pool:
        reads = [pool.submit(source.part(0, 103).read) for source in sources]
        write = pool.submit(write_store, f"{s3.url}/new", X, y, options=s3.options)
        time.sleep(2)
        assert not any(job.done() for job in (*reads, write))
        s3.server.start()
    for read in reads:
        np.testing.assert_array_equal(read.result().X, X)
    assert_holds(write.result(), X, y, step=103)


def test_an_outage_that_lasts_is_an_error_not_zeros_or_a_hang(s3, monkeypatch):
    sources = both_sources(s3)
    monkeypatch.setattr(location, "PATIENCE", 1.0)
    s3.server.kill()
    with ThreadPoolExecutor(2) as pool:
        reads = [pool.submit(source.part(0, 103).read) for source in sources]
    for read in reads:
        with pytest.raises(StorageError, match=f"{s3.url}.*the storage is up") as caught:
            read.result()
        assert s3.server.secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("rows", [(0, 103), (55, 60)])
def test_a_shard_of_no_bytes_is_named(s3, rows):
    layout = {"chunks": (5, 3), "shards": (50, 6)}
    zarr.create_array(s3.url, data=X, storage_options=s3.options, **layout)
    Location(f"{s3.url}/c/1/0", s3.options).write(b"")
    with pytest.raises(StorageError, match="c/1/0"):
        open_source(s3.url, storage_options=s3.options).part(*rows).read()


def test_a_search_in_other_processes_reaches_the_store_and_its_model_keeps_no_secret(s3):
    model = SVC(checkpoint=f"{s3.url}/kept", storage_options=s3.options)
    search = GridSearchCV(model, {"C": [1, 2]}, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    assert len(Location(f"{s3.url}/kept", s3.options).names()) == 5
    assert s3.server.secret.encode() not in pickle.dumps(search.best_estimator_)


def test_reading_a_file_takes_one_request(s3, monkeypatch):
    (place := Location(s3.url + "/file", s3.options)).write(b"content")
    asked, call = [], s3fs.S3FileSystem._call_s3
    monkeypatch.setattr(
        s3fs.S3FileSystem, "_call_s3", lambda *it, **more: asked.append(it[1]) or call(*it, **more)
    )
    assert place.read() == b"content"
    assert asked == ["get_object"]


def test_an_empty_folder_from_the_console_takes_a_store(s3):
    place, files = Location(s3.url + "/made", s3.options), s3fs.S3FileSystem(**s3.options)
    bucket, key, _ = files.split_path(place.url)
    files.call_s3("put_object", Bucket=bucket, Key=key + "/", Body=b"")
    assert not place.names()
    dsvm.ingest(X, place.url, target=y, storage_options=s3.options)
    assert_holds(open_source(place), X, y)


def test_a_file_is_read_by_one_who_may_only_get_objects(s3, tmp_path, monkeypatch):
    """AWS then answers 403 for what is not there, where this server would say 404."""
    Location(s3.url + "/rows.csv", s3.options).write(b"a,y\n1,0\n2,1\n")
    call = s3fs.S3FileSystem._call_s3

    async def only_get(self, method, *more, **named):
        if method.startswith("list") or not named["Key"].endswith("rows.csv"):
            raise PermissionError("Access Denied")
        return await call(self, method, *more, **named)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", only_get)
    options = {"target": "y", "storage_options": s3.options}
    assert dsvm.ingest(s3.url + "/rows.csv", tmp_path / "store.zarr", **options).rows == 2
    with pytest.raises(StorageError, match="Access Denied"):
        dsvm.ingest(s3.url + "/other.csv", tmp_path / "store.zarr", **options)
