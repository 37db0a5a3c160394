"""A machine of a test's own: a network, host name and processes that end with the test."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

import dsvm

DEPLOY = Path(__file__).parents[2] / "deploy"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
_UNSHARE = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
_ENTER = ["--net", "--uts", "--pid", "--mount"]
_BOOT = """
hostname node
mount --bind hosts /etc/hosts
ip link set lo up
ip link add eth0 type veth peer name nowhere
ip address add 10.77.0.1/24 dev eth0
ip link set nowhere up
ip link set eth0 up
ip route add default dev eth0
echo up
while true; do sleep 1000 & wait; done
"""


def require(*programs):
    programs = ("unshare", "nsenter", "ip", *programs)
    if missing := [name for name in programs if not shutil.which(name, path=PATH)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if os.geteuid() != 0 or subprocess.run([*_UNSHARE, "true"]).returncode:
        pytest.skip("needs root, and the right to make namespaces")


class Sandbox:
    def __init__(self, folder, init):
        self.folder, self.init, self.started = folder, init, []
        self.environment = {**os.environ, "PATH": PATH, "TMPDIR": str(folder)}

    def start(self, *command, log, **variables):
        with (self.folder / log).open("a") as output:
            process = subprocess.Popen(
                ["nsenter", f"-t{self.init.pid}", *_ENTER, f"-w{self.folder}", *map(str, command)],
                env={**self.environment, **variables},
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self.started.append(process)
        return process

    def run(self, *command):
        (self.folder / "last.log").write_text("")
        status = self.start(*command, log="last.log").wait(120)
        assert status == 0, self.read("last.log")
        return self.read("last.log")

    def read(self, log):
        return (self.folder / log).read_text() if (self.folder / log).exists() else ""


@contextmanager
def sandbox(folder, names=()):
    """Its one interface leads nowhere. The host `node`, and each of `names`, is itself."""
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n10.77.0.1 node {' '.join(names)}\n")
    command, environment = [*_UNSHARE, "bash", "-ec", _BOOT], {"PATH": PATH}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as outer:
        started = []
        try:
            assert outer.stdout.readline() == b"up\n"
            box = Sandbox(folder, psutil.Process(outer.pid).children()[0])
            started = box.started
            yield box
        finally:
            outer.kill()
            for process in started:
                process.kill()
                process.wait()
            for log in sorted(folder.glob("*.log")):  # shown if the test fails
                print(f"--- {log.name}\n{log.read_text()[-4000:]}")


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def write_store(path, rows):
    """Two overlapping classes, which take several rounds. Returns the optimum's objective."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 8))
    y = X[:, 0] * X[:, 1] + 0.3 * random.normal(size=rows) > 0
    dsvm.ingest(X, path, target=y)
    return dsvm.SVC().fit(X, y).objective_


def assert_optimal(path, objective):
    model = dsvm.load(path)
    assert model.converged_
    assert model.certified_
    assert model.objective_ == pytest.approx(objective, rel=1e-5)
    return model
