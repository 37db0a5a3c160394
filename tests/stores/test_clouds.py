"""gcsfs and adlfs against a mock of their servers, which holds one object."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from dsvm import StorageError
from dsvm.stores.location import Location

os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"  # it would call Google by gRPC
DATE = "Mon, 01 Jan 2024 00:00:00 GMT"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        own = {"ETag": f'"{self.server.version}"', "Last_Modified": DATE, "Connection": "close"}
        for name, value in {"Content_Length": len(body), **own, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def described(self):
        size, version = len(self.server.content), str(self.server.version)
        return json.dumps({"name": "key", "size": size, "generation": version}).encode()

    def do_GET(self):
        content, path = self.server.content, urlsplit(self.path).path
        if self.server.forbidden:
            self.answer(403, x_ms_error_code="AuthorizationFailure")
        elif content is None or not path.endswith("/key"):
            self.answer(404, x_ms_error_code="BlobNotFound")
        elif path.startswith("/storage"):
            self.answer(200, self.described())
        else:
            whole = f"bytes 0-{len(content) - 1}/{len(content)}"
            self.answer(200, content, Content_Range=whole, x_ms_blob_type="BlockBlob")

    def do_PUT(self):
        server, query = self.server, dict(parse_qsl(urlsplit(self.path).query))
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if query.get("uploadType") == "multipart":
            body = body.split(b"\n\n")[2].rpartition(b"\n--")[0]
        if server.rival:
            server.content, server.version, server.rival = server.rival, server.version + 1, None
        wanted = "0" if self.headers["If-None-Match"] else self.headers["If-Match"]
        wanted = query.get("ifGenerationMatch", wanted)
        if wanted is not None and wanted.strip('"') != str(server.version):
            return self.answer(412, x_ms_error_code="ConditionNotMet")
        server.content, server.version = body, server.version + 1
        self.answer(*((201,) if self.command == "PUT" else (200, self.described())))

    do_HEAD, do_POST = do_GET, do_PUT


@pytest.fixture(params=["gs", "az"])
def cloud(request):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.version, server.rival, server.forbidden = None, 0, None, False
        address = f"http://127.0.0.1:{server.server_port}"
        account = f"AccountName=me;AccountKey=a2V5;BlobEndpoint={address}/me"
        options = {
            "gs": {"token": "anon", "endpoint_url": address, "project": "none"},
            "az": {"connection_string": account},
        }
        server.file = Location(f"{request.param}://bucket/key", options[request.param])
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_writer_that_comes_between_the_look_and_the_write_wins(cloud):
    cloud.rival = b"theirs"
    assert not cloud.file.swap(None, b"ours")
    cloud.rival = b"theirs again"
    assert not cloud.file.swap(b"theirs", b"ours")
    assert (cloud.rival, cloud.content) == (None, b"theirs again")
    assert cloud.file.swap(b"theirs again", b"ours")
    assert cloud.file.read() == b"ours"
    cloud.content, cloud.version = None, 0
    assert cloud.file.swap(None, b"first")
    assert cloud.content == b"first"


def test_a_refusal_is_not_tried_again(cloud, monkeypatch):
    cloud.forbidden = True
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waits to try again"))
    with pytest.raises(StorageError, match="permissions"):
        cloud.file.read()
