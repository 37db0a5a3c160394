"""Folders, object storage and web servers."""

import gzip
import itertools
import re
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from dsvm.errors import InputError, StorageError
from dsvm.ingestion.data import Data
from dsvm.ingestion.job import ingest
from dsvm.ingestion.readers.like import read_like
from dsvm.ingestion.readers.options import ReadOptions
from tests.ingestion.readers.stored import as_columns, ingested, saved
from tests.s3 import s3, s3_server  # noqa: F401

# ruff: noqa: F811
COLUMNS = {"a": list(range(3000)), "b": [0.5] * 3000}
CSV, PARQUET = pd.DataFrame(COLUMNS).to_csv(index=False), pd.DataFrame(COLUMNS).to_parquet()
SERVED = {"t.csv": CSV.encode(), "t.csv.gz": gzip.compress(CSV.encode()), "t.parquet": PARQUET}


@pytest.mark.parametrize("given", ["", "sales", "sales/year=2024", "sales/*/*.parquet"])
def test_a_delta_table_is_refused_unless_its_files_are_named(tmp_path, given):
    part = saved(tmp_path, PARQUET, "lake/sales/year=2024/part-0.parquet")
    saved(tmp_path, "{}", "lake/sales/_delta_log/00000000000000000000.json")
    with pytest.raises(InputError, match="a Delta table, which keeps deleted"):
        ingested(tmp_path, tmp_path / "lake" / given)
    assert as_columns(*ingested(tmp_path, part)) == COLUMNS


@pytest.mark.parametrize(
    ("log", "kind"),
    [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_other_tables_with_a_log_are_refused_by_name(tmp_path, log, kind):
    saved(tmp_path, PARQUET, "sales/part-0.parquet")
    saved(tmp_path, "{}", f"sales/{log}")
    with pytest.raises(InputError, match=f"{kind} table"):
        ingested(tmp_path, tmp_path / "sales")


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["", "/*.csv"])
def test_a_folder_on_s3_is_listed_afresh(tmp_path, s3, pattern):
    import s3fs

    other = s3fs.S3FileSystem(**s3.options, skip_instance_cache=True)
    for count in 1, 2:
        other.pipe_file(f"{s3.url}/{count}.csv", f"a,b\n{count},0\n".encode())
        _, chunk = ingested(tmp_path, s3.url + pattern, storage_options=s3.options)
        assert chunk.X[:, 0].tolist() == [1, 2][:count]


FAILURES = iter(())  # for each request to /flaky/NAME, whether it fails


class Signed(BaseHTTPRequestHandler):
    """Serves /ranges/NAME, /whole/NAME and /broken/NAME, and only with their signature."""

    def do_GET(self):
        found = re.fullmatch(r"/(\w+)/([\w.]+)\?sig=s3cret", self.path)
        if not found or found[2] not in SERVED:
            self.send_error(404 if found else 403)
            return
        content = SERVED[found[2]]
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if found[1] == "flaky" and next(FAILURES, False):
            self.send_error(503)
            return
        if wanted and found[1] in ("ranges", "flaky"):
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {wanted[1]}-{wanted[2]}/{len(content)}")
            content = content[int(wanted[1]) : int(wanted[2]) + 1]
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: 9000 if found[1] == "broken" else None])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site():
    pytest.importorskip("aiohttp")
    with ThreadingHTTPServer(("127.0.0.1", 0), Signed) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    "path", ["ranges/t.csv", "ranges/t.csv.gz", "ranges/t.parquet", "whole/t.csv", "whole/t.csv.gz"]
)
def test_an_address_with_a_query_is_read_with_or_without_ranges(tmp_path, site, path):
    address = f"{site}/{path}?sig=s3cret"
    schema, chunk = ingested(tmp_path, address, part_bytes=5000)
    assert as_columns(schema, chunk) == COLUMNS
    assert Data((address,)).store is None
    chunks = read_like(address, schema, options=ReadOptions(batch_bytes=5000))
    assert [value for it in chunks for value in it.X[:, 0]] == COLUMNS["a"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("ranges/t.csv?sig=s3cret-of-old", "403 Forbidden"),
        ("ranges/absent.csv?sig=s3cret", "404 Not Found"),
        ("whole/t.parquet?sig=s3cret", "sends only whole files"),
        ("broken/t.csv?sig=s3cret", "broke off"),
    ],
)
def test_an_address_that_cannot_be_read_is_refused_with_the_cause(tmp_path, site, path, cause):
    with pytest.raises(StorageError if "broken" in path else InputError, match=cause) as refusal:
        ingested(tmp_path, f"{site}/{path}")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_any_one_request_may_fail(tmp_path, site, name, monkeypatch):
    monkeypatch.setattr("dsvm.stores.location.time.sleep", lambda _: None)
    for failing in itertools.count():
        monkeypatch.setitem(globals(), "FAILURES", iter([False] * failing + [True]))
        found = ingested(tmp_path, f"{site}/flaky/{name}?sig=s3cret", part_bytes=10**6)
        assert as_columns(*found) == COLUMNS
        if any(FAILURES):
            break
    assert failing > 3


def test_a_server_that_stays_down_leaves_the_finished_parts(tmp_path, site, monkeypatch):
    def go_down(done, total):
        monkeypatch.setitem(globals(), "FAILURES", itertools.repeat(True))

    monkeypatch.setattr("dsvm.stores.location.PATIENCE", 0.2)
    arguments, options = (f"{site}/flaky/t.csv?sig=s3cret", tmp_path / "s"), {"part_bytes": 1000}
    with pytest.raises(StorageError, match="503") as failure:
        ingest(*arguments, progress=go_down, **options)
    assert "s3cret" not in "".join(traceback.format_exception(failure.value))
    monkeypatch.setitem(globals(), "FAILURES", iter(()))
    assert ingest(*arguments, **options).resumed_parts


@pytest.mark.parametrize("pattern", ["", "/*/*.csv", "/**/*.csv"])
def test_linked_folders_are_read_once_and_a_loop_of_links_ends(tmp_path, pattern):
    saved(tmp_path, "x\n1\n", "data/2024/a.csv")
    saved(tmp_path, "x\n2\n", "elsewhere/b.csv")
    for link, target in {
        "data/2025": "elsewhere",
        "data/latest": "data/2024",
        "elsewhere/back": "data",
        "data/2024/self": "data/2024",
    }.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert as_columns(*ingested(tmp_path, f"{tmp_path}/data{pattern}")) == {"x": [1, 2]}
