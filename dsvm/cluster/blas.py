"""Keeps BLAS from starting threads beside dsvm's own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_users = 0
_limiter: Any = None
_lock = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """dsvm's threads use every core. Jobs may overlap, so the last one out restores BLAS."""
    global _users, _limiter
    with _lock:
        _users += 1
        _limiter = _limiter or _controller().limit(limits=1, user_api="blas")
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limiter.restore_original_limits()
                _limiter = None
