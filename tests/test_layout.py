"""Imports point downwards, and the mathematics knows neither Dask nor Zarr."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import dsvm

PACKAGE = Path(dsvm.__file__).parent
MODULES = [*PACKAGE.rglob("*.py")]
LAYERS = [
    *("kernels", "solver", "columns", "model", "display", "stores", "inputs", "runtime"),
    *("cluster", "ingestion", "training", "estimators", "export", "report", "tuning", "cli"),
]
MATHEMATICS = ["kernels", "solver", "columns", "model", "runtime"]


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind)]


def imports_of(path):
    for node in nodes(path, ast.Import | ast.ImportFrom):
        module = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
        yield from ([*module, *alias.name.split(".")] for alias in node.names)


def imports(layer):
    return [name for path in (PACKAGE / layer).rglob("*.py") for name in imports_of(path)]


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_downwards(layer):
    found = imports(layer)
    above = LAYERS[LAYERS.index(layer) + 1 :]
    assert not [name for name in found if name[0] == "dsvm" and set(name[1:2]) & set(above)]
    if layer in MATHEMATICS:
        assert not {name[0] for name in found} & {"dask", "distributed", "zarr", "fsspec"}


def test_workers_know_nothing_of_the_coordinator():
    assert not [name for name in imports("runtime/worker") if "coordinator" in name]


def test_no_modules_import_each_other_even_for_types():
    paths = {path.relative_to(PACKAGE.parent).with_suffix("").parts: path for path in MODULES}
    graph = {
        module: {(*name[:end],) for name in imports_of(path) for end in (-1, None)} & paths.keys()
        for module, path in paths.items()
    }
    assert len([*TopologicalSorter(graph).static_order()]) == len(MODULES)


def test_no_two_classes_have_one_name():
    names = Counter(it.name.lstrip("_") for path in MODULES for it in nodes(path, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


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
