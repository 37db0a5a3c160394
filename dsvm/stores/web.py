"""Files behind HTTP addresses, where fsspec hides the cause of a failure or counts on ranges."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from dsvm.errors import InputError
from dsvm.stores.location import PATIENCE, Location


def is_address(location: Location) -> bool:
    return location.url.startswith(("http://", "https://"))


def default_options() -> dict[str, Any]:
    """A download may outlast aiohttp's five minutes. Only silence ends it."""
    import aiohttp

    timeout = aiohttp.ClientTimeout(sock_connect=PATIENCE, sock_read=PATIENCE)
    return {"client_kwargs": {"timeout": timeout}}


def info(filesystem: Any, url: str, shown: str) -> dict[str, Any]:
    """fsspec calls every failure a missing file. Its text has the query, which may be a secret."""
    try:
        return dict(filesystem.info(url))
    except FileNotFoundError as error:
        cause: Any = error.__cause__
    if getattr(cause, "status", 0) in (429, 500, 502, 503, 504):
        raise ConnectionError(f"the server answers {cause.status} {cause.message}")  # for a retry
    if hasattr(cause, "status"):
        problem = f"the server answers {cause.status} {cause.message}"
    else:
        problem = f"no answer ({getattr(cause, 'strerror', None) or type(cause).__name__})"
    raise InputError(
        f"{shown}: {problem}. Check the address, and that its token or signature is valid."
    )


def serves_ranges(filesystem: Any, url: str, size: int) -> bool:
    """Only asking tells: many servers that do, and many that do not, have no Accept-Ranges."""
    with filesystem.open(url, "rb", cache_type="none", size=size) as file:
        try:
            file.seek(1)
            file.read(1)
        except ValueError:
            return False
    return True


@contextmanager
def stream(filesystem: Any, url: str) -> Iterator[IO[bytes]]:
    """The file in one request."""
    import aiohttp

    try:
        with filesystem.open(url, "rb", block_size=0) as file:
            yield io.BufferedReader(file)  # else a read ends with the packets that have come
    except aiohttp.ClientError as error:
        raise ConnectionError(f"the download broke off ({type(error).__name__})") from None
