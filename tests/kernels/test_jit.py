"""The cache of compiled code, in real processes on a copy of the package."""

import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dsvm

CALLEE = """
from dsvm.kernels.jit import inner
from dsvm.solver.constant import STEP

@inner
def step(x):
    return x + STEP
"""
CALLER = """
from dsvm.kernels.jit import jit
from dsvm.solver import (
    callee,
)

@jit
def twice(x):
    return 2 * callee.step(x)
"""


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "dsvm"
    shutil.copytree(Path(dsvm.__file__).parent, package, ignore=shutil.ignore_patterns("__pyc*"))
    (package / "solver/constant.py").write_text("STEP = 1\n")
    (package / "solver/callee.py").write_text(CALLEE)
    (package / "runtime/caller.py").write_text(CALLER)
    return package


def run(package, argument="1", full_disk=False, **variables):
    """The result as text, and whether the code came from the cache."""
    script = (
        "from dsvm.runtime.caller import twice\n"
        f"print(twice({argument}), len(twice.stats.cache_hits))"
    )
    variables.setdefault("NUMBA_CACHE_DIR", f"{package.parent}/cache")
    variables["PYTHONPATH"] = str(package.parent)

    def limit():  # an index of files would fit, and no machine code
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    result, hits = subprocess.check_output(
        [sys.executable, "-B", "-c", script],
        cwd=package.parent,
        env=os.environ | variables,
        preexec_fn=limit if full_disk else None,
        text=True,
    ).split()
    return result, hits == "1"


def cached(package):
    return set(package.parent.glob("cache/*/*.nbc"))


def test_the_cache_outlasts_only_edits_that_the_code_cannot_depend_on(package):
    assert run(package) == ("4", False)
    (package / "solver/unrelated.py").write_text("NEW = 1\n")
    assert run(package) == ("4", True)
    (package / "solver/callee.py").write_text(CALLEE.replace("x + STEP", "x + 10 * STEP"))
    assert run(package) == ("22", False)
    (package / "solver/constant.py").write_text("STEP = 2\n")
    assert run(package) == ("42", False)
    assert len(cached(package)) == 1


@pytest.mark.slow
def test_a_full_disk_costs_only_the_cache(package):
    assert run(package, full_disk=True) == ("4", False)
    assert [path.stat().st_size for path in cached(package)] == [3000]
    assert run(package) == ("4", False)
    assert run(package) == ("4", True)


@pytest.mark.slow
def test_of_processes_that_share_a_folder_only_one_compiles(package):
    slow = """
import time
from numba.core import event

class Slow(event.Listener):
    def on_start(self, _): time.sleep(0.7)
    def on_end(self, _): pass

event.register("numba:compile", Slow())
"""
    (package / "runtime/caller.py").write_text(CALLER + slow)
    with ThreadPoolExecutor(3) as pool:
        results = sorted(pool.map(run, [package] * 3))
    assert results == [("4", False), ("4", True), ("4", True)]


@pytest.mark.slow
def test_processes_that_start_together_never_write_one_file(package):
    """Each finds the folder empty, as on the nodes of a new cluster."""
    names = []
    for argument, variables in [("1", {}), ("1.0", {}), ("1", {"NUMBA_CPU_NAME": "generic"})]:
        shutil.rmtree(package.parent / "cache", ignore_errors=True)
        run(package, argument, **variables)
        names += cached(package)
    assert len(set(names)) == len(names) == 3


def test_code_beside_the_source_serves_though_another_folder_takes_new_code(package):
    assert run(package, NUMBA_CACHE_DIR="") == ("4", False)
    assert run(package) == ("4", True)
