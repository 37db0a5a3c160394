"""A file behind a URL, whose reads outlast a failure of the server."""

import io
import os
from functools import partial
from typing import Any

from dsvm.stores import web
from dsvm.stores.location import Location


class PatientFile(io.RawIOBase):
    """`location` tries each read again, and keeps credentials out of the error."""

    def __init__(self, location: Location, filesystem: Any, path: str, size: int) -> None:
        known = {"size": size} if web.is_address(location) else {}  # or it would ask again
        self._attempt, self._size, self._at = partial(location.attempt, "read"), size, 0
        self._file: Any = io.BytesIO()  # to close, should the real one not open
        self._file = self._attempt(partial(filesystem.open, path, "rb", **known))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        def read() -> bytes:
            self._file.seek(self._at)
            return bytes(self._file.read(len(buffer)))

        content = self._attempt(read)
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)

    def close(self) -> None:
        self._file.close()
        super().close()
