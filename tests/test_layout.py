"""Imports point downwards, and the mathematics knows neither Dask nor Zarr."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import dsvm

PACKAGE = Path(dsvm.__file__).parent
LAYERS = [
    "kernels",
    "solver",
    "runtime",
    "model",
    "storage",
    "cluster",
    "estimators",
    "workflows",
    "cli",
]
MATHEMATICS = LAYERS[:4]


def imports(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_downwards(layer):
    found = list(imports(layer))
    above = LAYERS[LAYERS.index(layer) + 1 :]
    assert not [name for name in found if name[0] == "dsvm" and set(name[1:2]) & set(above)]
    if layer in MATHEMATICS:
        assert not {name[0] for name in found} & {"dask", "distributed", "zarr", "fsspec"}


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("dsvm.cli.main", {"numpy", "numba", "sklearn", "dask"}),
        ("dsvm.cluster.worker_plugin", {"sklearn"}),
    ],
)
def test_help_and_workers_import_only_what_they_need(module, heavy):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert module in loaded
    assert not heavy & set(loaded)


def test_one_file_imports_what_dask_does_not_document():
    documented = {"dask.array", "dask.dataframe", "dask.delayed", "dask.highlevelgraph"}
    documented |= {"dask.sizeof", "dask.system", "dask.task_spec", "dask.typing", "dask.utils"}
    documented |= {"dask", "distributed", "distributed.metrics"}
    found = {
        ".".join(name[:-1] or name)
        for layer in LAYERS
        for name in imports(layer)
        if name[0] in ("dask", "distributed")
    }
    assert "distributed" in found
    assert found <= documented


def test_the_public_names_all_exist():
    assert {"SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM", "load"} <= set(dsvm.__all__)
    assert all(getattr(dsvm, name) for name in dsvm.__all__)
