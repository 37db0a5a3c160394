"""How every compiled function is compiled, and how its machine code is kept between processes.

Numba's private names are used for that here, and pyproject.toml bounds its version.
"""

import inspect
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import locket
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

# No function may assume finite values: infinities mark bounds, and overflow must be seen.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^(?:from|import) (dsvm[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)
_DIGITS = 20  # of a digest
_PATIENCE = 30  # seconds to wait for another process's compiler, which may have been stopped


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, and cache on disk if any folder is writable."""
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no folder is writable, or the source is not a file
        compiled._cache = _Cache(function)
        compiled.compile = compiled._cache.taking_turns(compiled.compile)
    return compiled


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls; it is cached as part of its callers."""
    options: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    return numba.njit(**options)(function)


def in_order(function: Callable[..., Any]) -> Any:
    """As `inner`, but each operation is rounded as written, and so alike on every processor."""
    return numba.njit(**{**_OPTIONS, "no_cpython_wrapper": True, "fastmath": False})(function)


class _Cache(FunctionCache):
    """Numba's, in the folder that Numba chooses, but with files of our own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source = Path(inspect.getfile(function))
        name = f"{source.stem}.{function.__name__}-{function.__code__.co_firstlineno}"
        folders = Path(self.cache_path), source.parent / "__pycache__"
        self._cache_file: Any = _Files(folders, name, _sources_digest(source))

    def taking_turns(self, load_or_compile: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Of processes that share the folder and lack the same code, only the first compiles."""

        def in_turn(signature: Any) -> Any:
            with global_compiler_lock, self._cache_file.turn:
                return load_or_compile(signature)

        return in_turn

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # on a full disk, the next process compiles again
            super().save_overload(sig, data)


class _Files:
    """One file for each key, which is a signature and a processor. It begins with its checksum.

    Numba numbers its files in an index. Two processes that compile at once take the same number,
    and a failed write leaves the number on an old file: either way, one key gets another's code.
    """

    def __init__(self, folders: tuple[Path, Path], function: str, sources: str) -> None:
        """The second is only read: an image may have code beside its source, which is read-only."""
        (self._folder, self._installed), self._function, self._sources = folders, function, sources
        self.turn = ExitStack()  # holds the lock from a miss until the code is saved

    def load(self, key: Any) -> Any:
        for path in self._path(key), self._installed / self._path(key).name:
            if (code := self._read(path)) is not None:
                return code
        with suppress(OSError, locket.LockError):
            path = self._path(key).with_suffix(".lock")
            self.turn.enter_context(locket.lock_file(str(path), timeout=_PATIENCE))
        if (code := self._read(self._path(key))) is not None:
            self.turn.close()
        return code

    def _read(self, path: Path) -> Any:
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, code = content[:_DIGITS], content[_DIGITS:]
        return pickle.loads(code) if checksum == _digest(code).encode() else None

    def save(self, key: Any, data: Any) -> None:
        code = dumps(data)
        self._path(key).write_bytes(_digest(code).encode() + code)
        for path in self._folder.glob(f"{self._function}.*"):
            if self._sources not in path.name:
                path.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        tools = sys.implementation.cache_tag, numba.__version__, np.__version__
        variant = _digest(repr((key, tools)).encode())
        return self._folder / f"{self._function}.{self._sources}.{variant}.nbc"


@cache
def _sources_digest(source: Path) -> str:
    """Of a file and all of dsvm that it imports, at any remove: it may inline their functions and
    constants. Numba looks at the one file alone.
    """
    found, waiting = {source}, [source]
    while waiting:
        new = _imports(waiting.pop()) - found
        found |= new
        waiting += new
    return _digest(b"".join(path.read_bytes() for path in sorted(found)))


@cache
def _imports(source: Path) -> frozenset[Path]:
    paths = []
    for module, names in _IMPORT.findall(source.read_text("utf-8")):
        base = _ROOT.joinpath(*module.split("."))
        paths += [base.with_suffix(".py"), *(base / f"{n}.py" for n in re.findall(r"\w+", names))]
    return frozenset(filter(Path.is_file, paths))


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:_DIGITS]
