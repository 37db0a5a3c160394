"""How far the workers are within a call that takes long."""

import time
from concurrent.futures import Future
from functools import partial
from typing import Any

from distributed import Client

from dsvm import dask_internals as internals
from dsvm.cluster.roster import begin
from dsvm.cluster.worker_plugin import PULSE
from dsvm.runtime.messages import Call

_FIRST_SECONDS, _SECONDS = 4.0, 2.0  # before the first question, and between two


class Pulse:
    def __init__(self, client: Client, job: str, call: Call) -> None:
        workers = [share.worker for share in call.shares if share.work is not None]
        self._ask = partial(
            internals.ask_workers, client, workers, PULSE, job=job, serial=call.serial
        )
        self._client, self._next = client, time.monotonic() + _FIRST_SECONDS
        self._asking: Future[Any] | None = None
        self._counts: dict[str, tuple[int, int]] = {}

    @property
    def kernel_values(self) -> int:
        return sum(values for _, values in self._counts.values())

    def has_moved(self) -> bool:
        """Whether an answer has come that shows work since the one before. It never waits."""
        before = self._counts
        if (asking := self._asking) is not None and asking.done():
            self._asking, self._next = None, time.monotonic() + _SECONDS
            if not asking.cancelled() and asking.exception() is None:
                self._counts = before | {name: it for name, it in asking.result().items() if it}
        elif asking is None and time.monotonic() > self._next:
            self._asking = begin(self._client, self._ask)
        return any(it != self._counts[name] for name, it in before.items())
