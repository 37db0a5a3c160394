"""Finding input files, and reading text from them in blocks of whole lines."""

import codecs
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem

from dsvm.columns.names import folded, quoted
from dsvm.errors import DsvmError, InputError, StorageError
from dsvm.ingestion.readers.options import MAX_LINE_BYTES, ReadOptions
from dsvm.stores import web
from dsvm.stores.location import Location
from dsvm.stores.metadata import ZARR_DOCUMENTS
from dsvm.stores.patient import PatientFile

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}
# In a folder: hidden files, markers such as Spark's _SUCCESS, and stores. _year=2020/ is data.
_NOT_DATA = re.compile(r"/\.|/_(?![^/]*=[^/]*/)|\.zarr/")
# Tables that keep the files of deleted and rewritten rows, by the folder that says which count.
_TABLE_LOGS = {"/_delta_log": "a Delta", "/.hoodie": "a Hudi"}


@dataclass(frozen=True)
class File:
    name: str  # as messages show it
    location: Location  # the input that it was found at
    filesystem: Any
    path: str
    size: int
    version: str  # changes when the file does
    options: ReadOptions
    seekable: bool = True  # False where a web server sends only whole files

    @property
    def key(self) -> str:
        options = self.options
        return str(
            [
                self.path,
                self.size,
                self.version,
                options.encoding,
                options.date_format,
                options.decimal,
                options.na_values,
            ]
        )

    @property
    def suffixes(self) -> list[str]:
        """Of the name, which an address's query is no part of: [".csv", ".gz"]."""
        return PurePosixPath(self.name.lower()).suffixes

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get("".join(self.suffixes[-1:]))

    @property
    def folders(self) -> dict[str, str | None]:
        """The columns that folders such as year=2024 give, as far as the options want them."""
        wanted = self.options.folder_columns
        path = self.path.partition("?")[0] if "://" in self.path else self.path
        pairs = (map(unquote, pair) for pair in re.findall(r"([^/=]+)=([^/]*)(?=/)", path))
        return {
            name: None if value == "__HIVE_DEFAULT_PARTITION__" else value
            for name, value in pairs
            if wanted is True or folded(name) in (wanted or ())
        }

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes. A failure to read them is reported with the file's name."""
        try:
            with ExitStack() as stack:
                self.filesystem.invalidate_cache(self.path)  # a worker may remember an old size
                if self.location.is_local:
                    stream = stack.enter_context(self.filesystem.open(self.path, "rb"))
                elif self.seekable:
                    patient = PatientFile(self.location, self.filesystem, self.path, self.size)
                    stream = stack.enter_context(io.BufferedReader(patient))
                else:
                    stream = stack.enter_context(web.stream(self.filesystem, self.path))
                yield stack.enter_context(self._unpacked(stream))
        except DsvmError:
            raise
        except UnicodeError as error:
            raise self.undecodable() from error
        except (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
            failing = isinstance(error, ConnectionError) or getattr(error, "errno", None)
            raise (StorageError if failing else InputError)(
                f"{self.name} cannot be read: {str(error).replace(self.path, self.name)}. "
                "Check that it is whole, and that every worker can see it."
            ) from None

    def _unpacked(self, stream: IO[bytes]) -> Any:
        if self.compression == "zstd":  # fsspec needs one more package for it
            return pa.CompressedInputStream(stream, "zstd")
        if self.compression != "zip":  # of which fsspec would read the first file alone
            return compr[self.compression](stream, mode="rb")
        self.need_ranges("a zip archive")
        archive = zipfile.ZipFile(stream)
        if any(PurePosixPath(it).name in ZARR_DOCUMENTS for it in archive.namelist()):
            raise InputError(f"{self.name} is a zipped Zarr store. Unpack it, and name the folder.")
        names = [it for it in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", it)]
        if len(names) != 1:
            raise InputError(
                f"{self.name} is a zip archive of {len(names)} files ({quoted(names, 5)}). "
                "Unpack it, and name those that hold the rows."
            )
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # encrypted, or packed in a way that Python lacks
            raise InputError(f"{self.name} cannot be read: {error}. Unpack it first.") from error

    def need_ranges(self, kind: str) -> None:
        if not self.seekable:
            raise InputError(
                f"{self.name} is {kind}, which is read in ranges, and its server sends only whole "
                "files. Download it first."
            )

    @contextmanager
    def open_text(self) -> Iterator[Any]:
        """The text, as UTF-8 bytes."""
        encoding = self.options.encoding
        with self.open() as raw:
            yield raw if encoding == "utf-8" else codecs.EncodedFile(raw, "utf-8", encoding)

    def undecodable(self) -> InputError:
        return InputError(
            f"{self.name} is not {self.options.encoding} text. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16."
        )

    def blocks(
        self, size: int, start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[int, bytes]]:
        """Whole lines, about `size` bytes at a time, each block with its offset in the text."""
        with self.open_text() as stream:
            position, rest = stream.seek(start) if self.can_split else 0, b""
            while data := stream.read(size if stop is None else min(size, stop - position)):
                position += len(data)
                data = rest + data[max(0, len(data) - (position - start)) :]
                end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
                if end:
                    yield start, data[:end]
                elif len(data) > MAX_LINE_BYTES:
                    raise InputError(
                        f"{self.where(start)} is longer than the limit of "
                        f"{MAX_LINE_BYTES // 2**20} MB. Is this a table or LIBSVM text?"
                    )
                start, rest = start + end, data[end:]
            if rest:
                yield start, rest + b"\n"

    def head(self, size: int = 2**18) -> str:
        """The first lines, a byte-order mark included."""
        data = b""
        for _, block in self.blocks(size):
            data += block
            if data.count(b"\n") > 20 or len(data) > 8 * size:
                break
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise self.undecodable() from None

    @property
    def can_split(self) -> bool:
        return self.seekable and self.compression is None and self.options.encoding == "utf-8"

    def ranges(self, start: int, size: int | None) -> list[tuple[int, int | None]]:
        """Runs of whole lines, of about `size` bytes, that can be read side by side."""
        cuts = [start]
        # All readers of a file in fsspec's memory share one position.
        if size and self.can_split and self.filesystem.protocol != "memory":
            with self.open() as stream:
                while cuts[-1] + 1.5 * size < self.size:
                    stream.seek(cuts[-1] + size)
                    if not stream.readline().endswith(b"\n"):
                        break
                    cuts.append(stream.tell())
        return list(zip(cuts, [*cuts[1:], None], strict=True))

    def where(self, offset: int, lines_on: int = 0) -> str:
        """The file and a line, for a message. Lines are only counted when something is wrong."""
        line = 1 + lines_on
        with self.open_text() as stream:
            while offset > 0 and (data := stream.read(min(offset, 2**24))[:offset]):
                line += data.count(b"\n") or data.count(b"\r")
                offset -= len(data)
        return f"{self.name}, line {line}"


def find_files(paths: Paths, options: ReadOptions) -> list[File]:
    """Expand folders and globs. A path that exists is taken as it is, whatever its characters."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not listed:
        raise InputError("No input file was given.")
    files = [file for path in listed for file in _expand(os.fspath(path), options)]
    seen = set()
    for file in files:
        if file.path in seen:
            raise InputError(f"{file.name} is among the inputs twice. Name each file once.")
        seen.add(file.path)
    return files


def require_content(paths: Paths, options: ReadOptions) -> None:
    """Of files without rows: a header says that they are whole."""
    for file in find_files(paths, options):
        if not file.size:
            raise InputError(f"{file.name} has no rows, and no header. Check that it is whole.")


def _expand(given: str, options: ReadOptions) -> list[File]:
    location = Location(given, options.storage_options)
    shown = given if location.is_local else str(location)  # without credentials
    files = location.attempt("list", lambda: list(_list(location, shown, options)))
    if not files:
        raise InputError(
            f"{shown}: no such file, folder or match, or no file in it. Check the path."
        )
    return files


class _FollowingLinks(LocalFileSystem):
    """Lists a linked folder as a folder, unless the way to the link leads through it."""

    def ls(self, path: str, detail: bool = False, **options: Any) -> list[Any]:
        found = super().ls(path, detail=True)
        for info in (it for it in found if it["islink"] and os.path.isdir(it["name"])):
            above = map(os.path.realpath, PurePosixPath(info["name"]).parents)
            if os.path.realpath(info["name"]) not in above:
                info["type"] = "directory"
        return found if detail else [info["name"] for info in found]


def _once(paths: Collection[str]) -> list[str]:
    """A folder that is also reached by a link, such as latest/, counts under its own name."""
    real = {it: f"{os.path.realpath(os.path.dirname(it))}/{os.path.basename(it)}" for it in paths}
    links_first = sorted(paths, key=lambda path: (real[path] == path, path))
    return [*{real[path]: path for path in links_first}.values()]


def _list(location: Location, shown: str, options: ReadOptions) -> Iterator[File]:
    on_web = web.is_address(location)
    if location.is_local:
        filesystem, root = _FollowingLinks(), location.url
    else:
        defaults = web.default_options() if on_web else {}
        filesystem, root = fsspec.url_to_fs(location.url, **defaults | location.storage_options)
    filesystem.invalidate_cache()  # files may have come since this process last looked
    if on_web and not re.search(r"[*\[]", root.partition("?")[0]):
        found = {root: web.info(filesystem, root, shown)}
    elif filesystem.isfile(root):
        found = {root: filesystem.info(root)}
    elif filesystem.isdir(root):
        inside = filesystem.find(root, detail=True).items()
        found = {path: info for path, info in inside if not _NOT_DATA.search(path[len(root) :])}
    else:
        found = filesystem.glob(root, detail=True)
    if root not in found and not on_web:
        _refuse_logged_tables(filesystem, found, shown)
    for path in sorted(_once(found) if location.is_local else found, key=_natural_order):
        info = filesystem.info(path) if found[path].get("islink") else found[path]
        if info["type"] != "directory":
            name = shown.rstrip("/") + path[len(root) :] if path.startswith(root) else path
            stamp = info.get("mtime") or info.get("ETag") or info.get("Last-Modified")
            version, size = str(stamp or filesystem.ukey(path)), info["size"] or 0
            seekable = not on_web or web.serves_ranges(filesystem, path, size)
            yield File(name, location, filesystem, path, size, version, options, seekable)


def _refuse_logged_tables(filesystem: Any, paths: Collection[str], shown: str) -> None:
    """Also where a folder or glob takes only a part of the table, or holds it deeper down."""
    partitions = r"(/[^/]*=[^/]*)*/[^/]*$"
    tables = {re.sub(partitions, "", path) for path in paths if path.endswith(".parquet")}
    kinds = [k for it in tables for log, k in _TABLE_LOGS.items() if filesystem.exists(it + log)]
    kinds += ["an Iceberg" for path in paths if path.endswith(".metadata.json")]
    if kinds:
        raise InputError(
            f"{shown} holds files of {kinds[0]} table, which keeps deleted and old rows too. "
            "Export its current rows as plain Parquet, or name its current files one by one."
        )


def _natural_order(path: str) -> list[tuple[str, int]]:
    """Sorts part-2 before part-10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", path)]
