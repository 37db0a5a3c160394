"""Dask preloads this into each worker of the cluster that a command starts."""

import signal


def dask_setup(worker: object) -> None:
    """A terminal sends Ctrl-C to the workers too. The command saves its work, then closes them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
