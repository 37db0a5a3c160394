"""Output that appears whole or not at all: it is written under another name, and then moved."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from dsvm.errors import DsvmError, StorageError
from dsvm.stores import metadata
from dsvm.stores.location import TEMPORARY, Location
from dsvm.stores.lock import Lock


def suffixed(location: Location, suffix: str) -> Location:
    path, mark, query = (location.url, "", "") if location.is_local else location.url.partition("?")
    return Location(path + suffix + mark + query, location.storage_options)


def beside(location: Location, tag: str) -> Location:
    """A temporary name in the same folder."""
    return suffixed(location, f".{tag}{TEMPORARY}")


def alone(location: Location) -> Lock:
    """For a path on a disk that is removed or replaced whole, and so cannot hold its own lock."""
    return Lock(beside(location, "lock"), guards=location)


@contextmanager
def once(location: Location) -> Iterator[None]:
    """A failure to write becomes a StorageError. A stream cannot be tried again."""
    try:
        yield
    except DsvmError:
        raise
    except OSError as error:
        cause = error.strerror if location.is_local and error.strerror else type(error).__name__
        raise StorageError(
            f"Cannot write {location} ({cause}). Check the path, its permissions and free space."
        ) from None


@contextmanager
def _drafted(location: Location, last: str = "") -> Iterator[Location]:
    with alone(location):
        location.remove_drafts()
        with location.replacing(last) as draft, once(location):
            yield draft


@contextmanager
def whole_file(location: Location) -> Iterator[IO[bytes]]:
    with _drafted(location) as draft:
        draft.write(b"")  # makes its folder, and waits for storage that is not up
        filesystem, path = draft.resolve()
        with filesystem.open(path, "wb") as file:
            yield file


@contextmanager
def whole_folder(location: Location) -> Iterator[Location]:
    """For a Zarr group. Object storage moves file by file, so the group's document goes last."""
    with _drafted(location, metadata.DOCUMENT) as draft:
        yield draft
        (location / metadata.DOCUMENT).remove()
        location.remove()
