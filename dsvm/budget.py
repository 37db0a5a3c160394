"""A memory budget: where it comes from, and how much of it arrays may take."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

INTERPRETER = 400_000_000  # Python with Dask, Numba and scikit-learn, before any data
_SAFE_SHARE = 0.7  # of a worker's limit: Dask pauses a worker at 0.8, and cannot spill a shard
# By controller: version 2 of cgroups names none, and version 1 has a tree for each.
_LIMIT_FILES = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}


def format_bytes(size: float) -> str:
    """In powers of ten: Dask's would tell a user who gave 2GB of a budget of "1.86 GiB"."""
    power = min(4, int(math.log10(max(size, 1) * 1.0005)) // 3)
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def default_memory() -> int:
    """The budget of a process that was given none: half of what is free, within its limits."""
    return min([psutil.virtual_memory().available // 2, *map(budget_within, memory_limits())])


def memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """What Linux allows this process: RLIMIT_RSS, and the limits of its cgroup and all above it.

    Dask's `memory_limit` reads only the topmost cgroup, which is a container's. A SLURM job or a
    systemd unit has its limit further down.
    """
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return
    if (resident := psutil.Process().rlimit(psutil.RLIMIT_RSS)[0]) > 0:
        yield resident
    for line in membership.read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        group = Path(own.lstrip("/"))
        for name, folder in product(_LIMIT_FILES.get(controllers, ()), (group, *group.parents)):
            with suppress(OSError, ValueError):  # no such level in this container, or "max"
                yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


def usable(budget: int) -> int:
    """What dsvm's arrays may take. A budget too small for the interpreter bounds only them."""
    return max(budget - INTERPRETER, budget // 4)


def budget_within(limit: int) -> int:
    """The largest budget that keeps a whole process safely under `limit`."""
    arrays = max(int(_SAFE_SHARE * limit) - INTERPRETER, 16_000_000)
    return min(arrays + INTERPRETER, 4 * arrays)


def limit_for(budget: int) -> int:
    """The limit of a worker that is started for this budget, with an interpreter to spare."""
    return int((budget + INTERPRETER) / _SAFE_SHARE)
