"""A place on a local disk or behind an fsspec URL, and the few file operations done there."""

import errno
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any, TypeVar
from urllib.parse import unquote

from dsvm.errors import DsvmError, Forbidden, StorageError
from dsvm.stores.conditional import REPLACERS, conditional_write

T = TypeVar("T")

PATIENCE = 60.0  # seconds of retrying: outlasts the restart of a storage server
TEMPORARY = ".dsvm-tmp"  # ends the name of a file or folder that is still being written

_PASSING_LOCALLY = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN}  # network disks
_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_LASTING = (*_ABSENT, ValueError, TypeError, ImportError, NotImplementedError)
# On Azure, a name without a password is the container, as in abfss://container@account.
_NOT_AZURE = "".join(f"(?<!{it}://)" for it in ("az", "abfs", "abfss", "wasb", "wasbs"))
_USER = re.compile(rf"(?<=://)([^/]*:[^@]*|{_NOT_AZURE}[^/]*)@")
_QUERY = re.compile(r"\?[^\s'\":]*")
_DRAFT = r"\.[0-9a-f]{8}" + re.escape(TEMPORARY)
_REQUESTS = 16  # at once, where object storage takes one for each file
_SWAPPING = threading.Lock()


class Location:
    """A file or folder. `location / name` is one inside it; `str` shows no credentials.

    A pickled location does carry them, because workers need them.
    """

    def __init__(
        self,
        path: "str | os.PathLike[str] | Location",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(path, Location):
            storage_options = storage_options or path.storage_options
            path = path.url
        text = os.fspath(path).removeprefix("file://")
        if not text:
            raise StorageError("The path is empty. Name a folder or a URL.")
        self.is_local = "://" not in text
        self.storage_options: dict[str, Any] = {} if self.is_local else dict(storage_options or {})
        # Object storage would keep listings for good. As an option, it binds Zarr and readers too.
        if not self.is_local and text.partition("://")[0] in REPLACERS:
            self.storage_options["use_listings_cache"] = False
        if text.startswith(("s3://", "s3a://")):  # or s3fs asks for each file's size before reading
            self.storage_options.setdefault("max_concurrency", 1)
        if self.is_local:
            self._path, self._query = os.path.abspath(os.path.expanduser(text)), ""
        else:
            base, mark, query = text.partition("?")
            self._path, self._query = base.rstrip("/"), mark + query

    @property
    def url(self) -> str:
        """The whole address, credentials included: never show or store it."""
        return self._path + self._query

    def __truediv__(self, name: str) -> "Location":
        child = copy(self)
        child._path = f"{self._path}/{name}"
        return child

    def __str__(self) -> str:
        return self._path if self.is_local else _USER.sub("", self._path)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def read(self, first: int | None = None) -> bytes | None:
        """The file's content, or its `first` bytes; None if there is no such file."""

        def read() -> bytes | None:
            with suppress(*_ABSENT):
                if not self.is_local:
                    return self._call("cat_file", **({"start": 0, "end": first} if first else {}))
                with open(self.url, "rb") as file:
                    return file.read(first)
            return None

        return self.attempt("read", read)

    def write(self, content: bytes | memoryview) -> None:
        """Replace the file in one step. A power cut spares it once its folder is synced."""

        def write() -> None:
            os.makedirs(os.path.dirname(self.url), exist_ok=True)
            with self.replacing() as draft, open(draft.url, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())

        put = write if self.is_local else lambda: self._call("pipe_file", bytes(content))
        self.attempt("write", put)

    @contextmanager
    def replacing(self, last: str = "") -> Iterator["Location"]:
        """A draft beside this file or folder, which is moved into its place or else removed."""
        draft = copy(self)
        draft._path += f".{os.urandom(4).hex()}{TEMPORARY}"
        try:
            yield draft
            draft.move(self, last)
        except BaseException:
            with suppress(StorageError):
                draft.remove()
            raise

    def remove_drafts(self) -> None:
        """Those that `replacing` left when it was killed. No other writer may be at work."""
        folder = copy(self)
        folder._path, _, name = self._path.rpartition("/")
        with suppress(StorageError):
            for found in folder.names() or ():
                if re.fullmatch(re.escape(name) + _DRAFT, found):
                    (folder / found).remove()

    def swap(self, old: bytes | None, new: bytes) -> bool:
        """Write `new` only if the file holds `old`, where None is no file. Says whether it did.

        That is one step on object storage, and among the threads of a process. No two writers may
        have the same `new`: finding it there is taken for a success whose answer was lost.
        """

        def swap() -> bool:
            if (protocol := self.url.partition("://")[0]) not in REPLACERS:
                with _SWAPPING:
                    if self.read() == old:
                        self.write(new)
                        return True
                return False
            # The version first, so that it is no newer than the content.
            write = conditional_write(protocol, *self.resolve(), exists=old is not None)
            if (found := self.read()) != old:
                return found == new
            try:
                write(new)
            except Exception as error:
                if getattr(error, "errno", 0) == errno.ENOSYS:  # a server that has no conditions
                    self.write(new)
                elif (found := self.read()) != old:
                    return found == new
                else:
                    raise
            return True

        return self.attempt("write", swap)

    def sync(self) -> None:
        """Make the entries of a local folder durable, where the file system can."""
        if self.is_local:
            with suppress(OSError):
                descriptor = os.open(self.url, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def names(self) -> list[str] | None:
        """What the folder holds, or None if nothing is here. A file holds its own name."""

        def names() -> list[str] | None:
            with suppress(FileNotFoundError):
                if not self.is_local:
                    listed = self._call("ls", detail=False)
                    own = self.resolve()[1].rstrip("/") + "/"  # how S3's console marks a folder
                    paths = [path for path in listed if path != own]
                elif os.path.isfile(self.url):
                    paths = [self.url]
                else:
                    paths = os.listdir(self.url)
                return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
            return None

        return self.attempt("list", names)

    def remove(self) -> None:
        """Delete the file, or the folder with all that it holds, if it exists."""

        def remove() -> None:
            with suppress(FileNotFoundError):
                if not self.is_local:
                    _remove_tree(*self.resolve())
                elif os.path.isdir(self.url):
                    shutil.rmtree(self.url)
                else:
                    os.unlink(self.url)

        self.attempt("remove", remove)

    def move(self, target: "Location", last: str = "") -> None:
        """Rename the file or folder. Object storage copies file by file, and the file `last` last.

        A file replaces one at `target`; a folder needs the place free.
        """

        def copy_all() -> None:
            (filesystem, path), to = self.resolve(), target.resolve()[1]
            for name in sorted(filesystem.find(path), key=f"{path}/{last}".__eq__):
                filesystem.cp_file(name, to + name.removeprefix(path))

        if self.is_local:
            target.attempt("write", lambda: os.replace(self.url, target.url))
        else:
            target.attempt("write", copy_all)
            self.remove()

    def resolve(self) -> tuple[Any, str]:
        """The fsspec file system, and the path in it. Its `rm`, `mv`, `copy` and `cat` would take
        the path as a pattern: call only those that take one file.
        """
        from fsspec import filesystem, url_to_fs

        if self.is_local:
            return filesystem("file"), self.url
        system, path = url_to_fs(self.url, **self.storage_options)
        system.invalidate_cache()  # other processes write here too
        return system, path

    def attempt(self, verb: str, action: Callable[[], T]) -> T:
        """Run `action`, again while its failure may pass; then raise a `StorageError`."""
        # Not tenacity: each use leaves a `threading.local` to the collector. On Python 3.11.7,
        # freeing one while Dask's profiler samples the threads hangs the worker for good.
        deadline, pause = time.monotonic() + PATIENCE, 0.1
        while True:
            try:
                return action()
            except (DsvmError, MemoryError):
                raise
            except Exception as error:
                passing = self._may_pass(error)
                if not passing or time.monotonic() + pause > deadline:
                    cause = self._redact(f"{type(error).__name__}: {error}")
                    advice = _advice(error, passing)
                    kind = Forbidden if _is_refusal(error) else StorageError
                    break
            time.sleep(pause)
            pause = min(2 * pause, 5.0)
        # Raised out here, so that no traceback chains the library's unredacted error.
        raise kind(f"Cannot {verb} {self} ({cause}). {advice}")

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        filesystem, path = self.resolve()
        return getattr(filesystem, method)(path, *args, **options)

    def _may_pass(self, error: Exception) -> bool:
        number = getattr(error, "errno", None)
        if self.is_local:
            return number in _PASSING_LOCALLY
        lasting = _is_refusal(error) or isinstance(error, _LASTING)
        return not (lasting or number in {*_FULL, errno.EINVAL})

    def _redact(self, message: str) -> str:
        if self.is_local:
            return message
        user = _USER.search(self._path)
        secrets = [*_texts(self.storage_options), *(user[1].split(":") if user else ())]
        message = _QUERY.sub("", _USER.sub("", message))
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            message = message.replace(secret, "***").replace(unquote(secret), "***")
        return message


def _is_refusal(error: Exception) -> bool:
    statuses = [getattr(error, name, 0) for name in ("status", "status_code", "code")]
    refused = 401 in statuses or 403 in statuses or "Credentials" in type(error).__name__
    return refused or isinstance(error, PermissionError) or str(error).startswith("Forbidden")


def _remove_tree(filesystem: Any, path: str) -> None:
    def remove(name: str) -> None:
        with suppress(FileNotFoundError):
            filesystem.rm_file(name)

    found = filesystem.find(path, withdirs=True, detail=True)
    folders = {name for name, info in found.items() if info.get("type") == "directory"}
    with ThreadPoolExecutor(_REQUESTS if filesystem.async_impl else 1) as pool:
        list(pool.map(remove, found.keys() - folders))
    for name in sorted(folders, reverse=True):
        with suppress(OSError):  # where folders are real
            filesystem.rmdir(name)
        with suppress(OSError):  # some S3 servers keep an emptied folder as an object
            filesystem.rm_file(name)


def _texts(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _texts(value)
        elif isinstance(value, str) and name != "endpoint_url":
            yield value


def _advice(error: Exception, passing: bool) -> str:
    if passing:
        return f"It kept failing for {PATIENCE:g} s. Check that the storage is up, and run again."
    if getattr(error, "errno", None) in _FULL:
        return "The disk is full. Free some space, or write somewhere else."
    if isinstance(error, ImportError):
        return "Install the package for this kind of URL; for S3, pip install 'dsvm[s3]'."
    return "Check the path, its permissions and any storage options."
