"""One writer at a time in a folder on a disk. The kernel frees the lock of a killed process."""

import errno
import os
import time
import weakref
from contextlib import suppress
from typing import Any, Self

from dsvm.errors import Contested
from dsvm.stores.location import Location

NAME = "writer.lock"
WAIT = 2.0  # seconds: outlasts the write of a checkpoint or a small model
# As on Lustre without `-o flock`. 524 is the kernel's own ENOTSUPP, which Cray's DVS lets out.
_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524}


class Lock:
    """Makes the folder if need be, and removes it again if it stays empty.

    Behind a URL or on Windows it holds nothing, and neither does a pickled copy. With `guards`, the
    folder serves only to lock that other path.
    """

    def __init__(self, folder: Location | None, guards: Location | None = None) -> None:
        self._release: Any = lambda: None
        if folder is None or not folder.is_local or os.name != "posix":
            return
        path, made = (folder / NAME).url, guards is not None or not os.path.exists(folder.url)
        shown = guards or folder
        deadline = time.monotonic() + WAIT
        while (descriptor := shown.attempt("write", lambda: _take(path))) is None:
            if time.monotonic() > deadline:
                raise Contested(
                    f"Another writer is at work on {shown}, so nothing was written. Run again "
                    "when it has finished, or choose another path."
                )
            time.sleep(0.02)
        self._release = weakref.finalize(self, _free, path, descriptor, made, os.getpid())

    def release(self) -> None:
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, (None,)


def _take(path: str) -> int | None:
    """The locked file's descriptor; None if another holds it, or removed it just now."""
    import fcntl

    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:  # for writing, or NFS would not lock it
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)
    except FileNotFoundError:
        return None
    with suppress(OSError):  # whatever the umask: if this process is killed, another user's is next
        os.fchmod(descriptor, 0o666)
    taken = False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        taken = _is_at(path, descriptor)
    except BlockingIOError:
        pass
    except OSError as error:
        if not (taken := error.errno in _UNSUPPORTED):
            raise
    finally:
        if not taken:
            os.close(descriptor)
    return descriptor if taken else None


def _is_at(path: str, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.stat(path), os.fstat(descriptor))
    return False


def _free(path: str, descriptor: int, made_folder: bool, owner: int) -> None:
    with suppress(OSError):
        if os.getpid() == owner and _is_at(path, descriptor):  # not a fork's, nor moved away
            os.unlink(path)  # while it is held, so that whoever waits for it tries anew
    os.close(descriptor)
    if made_folder:
        with suppress(OSError):
            os.rmdir(os.path.dirname(path))
