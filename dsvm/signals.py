"""A batch system's SIGTERM takes the path of Ctrl-C, so that a fit first writes its checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    """SIGTERM came."""


@contextmanager
def terminable() -> Iterator[None]:
    """Does nothing off the main thread, or where the program has a handler of its own."""

    def terminate(*_: object) -> None:
        # SLURM and wrappers send a second one at once, which must not cut the checkpoint short.
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise Terminated

    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
