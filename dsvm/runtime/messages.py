"""What the coordinator and its workers send: a call, with a share for each, and a reply."""

import pickle
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle

from dsvm.arrays import Array
from dsvm.errors import ClusterError, DsvmError, StorageError
from dsvm.runtime.meter import Meter


def dumps(value: Any) -> bytes:
    return cloudpickle.dumps(value, protocol=5)


class Pickled:
    """A value that is pickled once, and opened only where it is used. Workers on the way pass it
    on as bytes, and no log shows what it holds.
    """

    def __init__(self, value: Any = None, pickled: bytes | None = None) -> None:
        self._value, self._pickled = value, pickled

    def open(self) -> Any:
        if self._value is None and self._pickled is not None:
            self._value = pickle.loads(self._pickled)
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        self._pickled = self._pickled or dumps(self._value)
        return Pickled, (None, self._pickled)


class Share(NamedTuple):
    """One worker's part of a call."""

    worker: str
    # What the worker called its state in its last reply; with None it starts afresh. An address is
    # not enough to know it by: it may have restarted, or let go of all that it held.
    state: str | None
    work: Pickled | None = None  # without any, it only takes the rows and passes the call on
    dropped: tuple[int, ...] = ()  # chunks that are no longer its own


class Call(NamedTuple):
    """A request for some workers. The first of them passes it on to the others."""

    serial: int  # a call that was given up may still arrive after a later one
    name: str
    long: bool  # see `Request`
    request: Pickled
    shares: Sequence[Share]
    setup: Pickled | None = None  # the task and its plan, if any worker starts afresh
    keep: Array | None = None  # all other rows leave the pools, but for the root's
    root_keeps: Array | None = None
    publish: Array | None = None  # rows that the root sends along to all others
    rows: Pickled | None = None  # those rows
    root: bool = True  # the first worker is the root


@dataclass
class Reply:
    """Of a worker and all below it. It has a result only if none of them failed."""

    result: Any = None
    states: dict[str, str] = field(default_factory=dict)  # see `Share`
    meters: dict[str, Meter] = field(default_factory=dict)  # of those who had work
    lost: tuple[str, ...] = ()
    busy: tuple[str, ...] = ()  # other users' tasks have all their threads
    error: tuple[bytes, str] | None = None  # pickled if it can be, and in words
    detours: tuple[tuple[str, str], ...] = ()  # a worker, and a peer that it could not reach
    peer_bytes: int = 0  # that passed between workers

    @property
    def failed(self) -> bool:
        return bool(self.lost or self.busy or self.error)

    @staticmethod
    def of_error(error: Exception, worker: str) -> "Reply":
        where, pickled = f"On the worker {worker}", b""
        trace = "".join(traceback.format_exception(error))
        if isinstance(error, StorageError):
            error = StorageError(f"{where}: {error}")
        elif not isinstance(error, DsvmError):
            error.add_note(f"{where}:\n{trace}")
        with suppress(Exception):
            pickled = dumps(error)
        return Reply(error=(pickled, f"{where}: {type(error).__name__}: {error}\n{trace}"))

    def exception(self) -> Exception | None:
        if self.error is None:
            return None
        with suppress(Exception):
            return pickle.loads(self.error[0])
        summary, _, trace = self.error[1].partition("\nTraceback")
        error = ClusterError(summary)
        error.add_note(f"Traceback{trace}")
        return error
