"""Tells the scheduler about a job: for those who watch, and so that an adaptive cluster grows."""

import asyncio
import json
import logging
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import urljoin
from weakref import WeakSet

from distributed import Client

from dsvm import dask_internals as internals
from dsvm.cluster.dashboard.plugin import NEWS, Monitor
from dsvm.cluster.dashboard.searches import Leaderboard
from dsvm.errors import DsvmError

log = logging.getLogger("dsvm")

_MOST_WAITING = 100  # messages; a scheduler that does not answer misses the older ones
_FAREWELL_SECONDS = 1.0  # the client may close right after the fit, and cut its last message off
_INSTALL_SECONDS = 10.0  # an outside scheduler first imports dsvm
_installed: WeakSet[Client] = WeakSet()
_refused: WeakSet[Client] = WeakSet()


Tell = Callable[[Any], None]  # of one of the records that `Board.hear` knows
# Calls outside any fit, such as those of a search's survey, count as the search's.
SEARCH: ContextVar[Tell] = ContextVar("search", default=lambda news: None)


@contextmanager
def watching_search(client: Client, table: Leaderboard) -> Iterator[Tell]:
    """Fits within belong to the search."""
    with watching(client, table.id, table, at_once=True) as tell:  # or its fits might overtake it
        token = SEARCH.set(tell)
        try:
            yield tell
        finally:
            SEARCH.reset(token)


@contextmanager
def watching(client: Client, job: str, first: Any, at_once: bool = False) -> Iterator[Tell]:
    """The last message says how the job has ended. `at_once` waits for the first to arrive."""
    line, state, reason = _Channel(client), "ended", ""

    def tell(news: Any) -> None:
        line.send(type(news).__name__, job, news)

    tell(first)
    if at_once:
        line.flush()
    try:
        yield tell
    except KeyboardInterrupt:
        state = "interrupted"
        raise
    except BaseException as error:
        # Only dsvm's own messages are known to hold no credentials.
        state = "failed"
        reason = str(error) if isinstance(error, DsvmError) else type(error).__name__
        raise
    finally:
        line.send("end", job, {"state": state, "reason": reason})
        line.flush()


def tell_written(client: Client, name: str) -> None:
    """The model of the client's last job has been saved under this name."""
    line = _Channel(client)
    line.send("Written", record={"name": name})
    line.flush()


def page_link(client: Client) -> str:
    """The address of the dsvm page, which exists by now; else that of Dask's dashboard."""
    line = _Channel(client)
    line.send("hello")
    line.flush(_INSTALL_SECONDS)
    link: str = client.dashboard_link
    return urljoin(link, "dsvm") if client in _installed else link


class _Channel:
    """Delivers messages in order, from the client's event loop. Sending never waits or raises."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: deque[dict[str, Any]] = deque(maxlen=_MOST_WAITING)
        self._turn = asyncio.Lock()
        self._last: Future[None] | None = None

    def send(self, kind: str, job: str = "", record: Any = None) -> None:
        if self._client in _refused or self._client.status != "running":
            return
        self._waiting.append(
            {"kind": kind, "job": job, "client": self._client.id, "record": record}
        )
        with suppress(RuntimeError):  # the client has just closed
            self._last = internals.start(self._client, self._deliver)

    def flush(self, seconds: float = _FAREWELL_SECONDS) -> None:
        if self._last is not None:
            wait([self._last], seconds)

    async def _deliver(self) -> None:
        async with self._turn:
            with suppress(Exception):  # if the scheduler is lost, the executor says so
                if await _install(self._client):
                    while self._waiting:
                        message = json.dumps(self._waiting.popleft(), default=_plain)
                        await internals.ask_scheduler(self._client, NEWS, message=message)


async def _install(client: Client) -> bool:
    if client not in _installed and client not in _refused:
        try:
            await client.register_plugin(Monitor())
            _installed.add(client)
        except OSError:
            raise
        except Exception as error:
            _refused.add(client)
            log.warning("The scheduler cannot show this fit (%r). Training goes on.", error)
    return client in _installed


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else vars(value)
