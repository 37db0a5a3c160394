"""Starting a cluster on this machine, or joining one that runs."""

import json
import logging
import os
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dsvm.errors import ClusterError, InputError

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("dsvm")

LOOPBACK = "127.0.0.1"
DASHBOARD_PORT = 8787  # Dask's usual one; it takes a free port if this is in use
CONNECT_SECONDS = 5
FILE_SECONDS = 60  # for a scheduler's file: NFS may hide a new file for so long
NANNY_VARIABLES = ("PYTHONHASHSEED", "__DASK_PARENT_PID")  # beside those in its configuration
# Else a local cluster closes, for good, a worker that is restarting 15 s after any of its deaths.
_PATIENCE = {"distributed.deploy.lost-worker-timeout": "1h"}


@contextmanager
def connect(
    workers: int | None = None,
    scheduler: str | None = None,
    scheduler_file: str | None = None,
    memory: int | str | None = None,
    *,
    dashboard: bool = True,
    one_fit: bool = False,
) -> Iterator["Client | None"]:
    """A client of the named cluster, or of local workers; None for `workers=0`.

    `memory` is dsvm's budget for each worker. TLS is set in Dask's own configuration.
    For `one_fit` without other wishes, a single worker gets all cores: its threads share their rows
    and their kernel cache, of which separate workers would each make their own.
    """
    if sum(choice is not None for choice in (workers, scheduler, scheduler_file)) > 1:
        raise InputError("Pass only one of --workers, --scheduler and --scheduler-file.")
    if workers == 0:
        yield None
    elif scheduler is not None:
        with _join(scheduler) as client:
            yield client
    elif scheduler_file is not None:
        with _join(_address_in(scheduler_file)) as client:
            yield client
    else:
        from dask.system import CPU_COUNT

        together = one_fit and workers is memory is None
        shape = (1, CPU_COUNT) if together else (workers or CPU_COUNT, 1)
        with hosting_workers(), _start(*shape, memory, dashboard) as client:
            yield client


def _address_in(scheduler_file: str) -> str:
    """Waits for a scheduler that is still starting. Dask's own reading would wait for ever."""
    deadline, announced = time.monotonic() + FILE_SECONDS, False
    while True:
        try:
            return str(json.loads(Path(scheduler_file).read_bytes())["address"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            unwritten = isinstance(error, FileNotFoundError | json.JSONDecodeError)
            if not unwritten or time.monotonic() > deadline:
                raise ClusterError(
                    f"Cannot read a scheduler's address from {scheduler_file} ({error}). "
                    "Check the path, and that `dask scheduler --scheduler-file` has started."
                ) from error
        if not announced:
            log.info("Waiting up to %g s for a scheduler to write %s", FILE_SECONDS, scheduler_file)
            announced = True
        time.sleep(0.2)


def _join(address: str) -> "Client":
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Check the address, that "
            "the scheduler runs, and any TLS settings in Dask's configuration."
        ) from error


@contextmanager
def _start(
    workers: int, threads: int, memory: int | str | None, dashboard: bool
) -> Iterator["Client"]:
    from distributed import Client, LocalCluster

    from dsvm.budget import limit_for, memory_limits
    from dsvm.dask_internals import machine_memory
    from dsvm.sizes import parse_bytes

    total = min([machine_memory(), *memory_limits()])  # Dask reads only the topmost cgroup
    limit = total // workers
    if memory is not None:
        limit = min(limit_for(parse_bytes(memory)), total)
    if dashboard:
        import bokeh  # noqa: F401  (it adds warning filters, which must not override ours)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Port \d+ is already in use")
        # A tab of an earlier run reconnects to this port, and sends Bokeh the old run's plots.
        warnings.filterwarnings("ignore", "reference already known")
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            processes=True,
            memory_limit=limit,
            host=LOOPBACK,
            preload=[__name__],
            dashboard_address=f"{LOOPBACK}:{DASHBOARD_PORT if dashboard else 0}",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL,  # a task's failure reaches the user as an exception
        )
        with cluster, Client(cluster) as client:
            yield client


@contextmanager
def hosting_workers() -> Iterator[None]:
    """Around a local cluster. Its nannies set the workers' variables in this process too."""
    import dask
    import distributed  # noqa: F401  (importing it loads the defaults read below)

    names = [*dask.config.get("distributed.nanny.pre-spawn-environ"), *NANNY_VARIABLES]
    before = {name: os.environ.get(name) for name in names}
    try:
        with dask.config.set(_PATIENCE):
            yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def dask_setup(worker: object) -> None:
    """Dask calls this in each worker of a local cluster.

    A terminal sends Ctrl-C to the workers too. The command saves its work, then closes them.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
