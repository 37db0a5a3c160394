"""A real S3 server on loopback: SeaweedFS. Import `s3` and `s3_server` to use them in a test."""

import json
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

SERVICES = ("master", "volume", "filer", "s3")
BUCKET = "dsvm"


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.key, self.secret = secrets.token_hex(10), secrets.token_hex(20)
        flags = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
        self.ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
        identity = {
            "name": "tester",
            "credentials": [{"accessKey": self.key, "secretKey": self.secret}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.process = None

    @property
    def options(self):
        endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        return {"key": self.key, "secret": self.secret, "endpoint_url": endpoint}

    def start(self):
        """Start, on the same ports and data as before, and wait until a file can be stored."""
        command = [
            *("weed", "server", "-s3", "-dir=.", "-s3.config=s3.json"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=100"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"-{flag}={port}" for flag, port in self.ports.items()),
        ]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 90
        while not self._serves():
            if self.process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(
                    f"SeaweedFS did not start:\n{(self.folder / 'log').read_text()[-3000:]}"
                )
            time.sleep(0.2)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None
            for port in self.ports.values():  # no option moves these
                for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    leftover.unlink()

    def _serves(self):
        import s3fs

        try:
            socket.create_connection(("127.0.0.1", self.ports["s3.port"])).close()
            files = s3fs.S3FileSystem(**self.options, skip_instance_cache=True)
            files.makedirs(BUCKET, exist_ok=True)
            files.pipe_file(f"{BUCKET}/ready", b"ready" * 1000)
        except OSError:
            return False
        return True


@dataclass(frozen=True)
class Folder:
    url: str
    options: dict
    server: Server


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    pytest.importorskip("s3fs")
    if shutil.which("weed") is None:
        pytest.skip("SeaweedFS (`weed`) is not on PATH")
    server = Server(tmp_path_factory.mktemp("seaweedfs"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            yield server
        finally:
            server.kill()


@pytest.fixture
def s3(s3_server):
    """An empty folder of the test's own. A test may `kill` and `start` its server."""
    if s3_server.process is None:
        s3_server.start()
    return Folder(f"s3://{BUCKET}/{secrets.token_hex(4)}", s3_server.options, s3_server)
