"""Lets glibc reuse freed memory while a job runs.

Dask's nanny sets MALLOC_TRIM_THRESHOLD_, under which every array or message of over 128 kB gets
fresh pages. That took a fifth of the time of a fit in parallel steps.
"""

import ctypes
import os
import platform

_TRIM, _MMAP = -1, -3  # parameters of mallopt
_WITH_JOBS = {_TRIM: 2**25, _MMAP: 2**23}  # less than glibc would grow them to by itself
_DEFAULT_MMAP = 2**17


def adjust(has_jobs: bool) -> None:
    given = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not given.isdecimal() or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        return
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        values = _WITH_JOBS if has_jobs else {_TRIM: int(given), _MMAP: _DEFAULT_MMAP}
        for parameter, value in values.items():
            libc.mallopt(parameter, value)
        if not has_jobs:
            libc.malloc_trim(0)
