"""Opens the pickles of 00c232d, which name the modules that their objects were in at the time.

Those of a search do, and those of a model that streams its support vectors from where they lie.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FOLDERS = ("dsvm.storage", "dsvm.workflows", "dsvm.workflows.tuning")
_STORES = ("csr", "dataset", "dense", "location", "manifest", "parts")
_INPUTS = ("foreign", "frames", "graphs", "in_memory", "numpy_files", "rows", "sources")
_MOVED = {
    "dsvm.runtime.source": "dsvm.source",
    **{f"dsvm.model.{name}": f"dsvm.columns.{name}" for name in ("schema", "preparation")},
    "dsvm.workflows.tuning.estimator": "dsvm.tuning.estimator",
    **{f"dsvm.estimators.{name}": f"dsvm.training.{name}" for name in ("sealing", "setup")},
    **{f"dsvm.storage.{name}": f"dsvm.stores.{name}" for name in _STORES},
    **{f"dsvm.storage.{name}": f"dsvm.inputs.{name}" for name in _INPUTS},
}


class _Importer:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        known = name in _MOVED or name in _FOLDERS
        return ModuleSpec(name, loader, is_package=name in _FOLDERS) if known else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _MOVED:
            sys.modules[module.__name__] = import_module(_MOVED[module.__name__])


def find_moved_modules() -> None:
    sys.meta_path.append(_Importer())
