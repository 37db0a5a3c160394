"""The open pages, which must hear that the cluster closes while it can still say so."""

import asyncio
import math
import time
from contextlib import suppress

_HOLD_SECONDS = 1.0  # between two updates of a page
_FAREWELL_SECONDS = 1.0  # for a page that is between two requests


class Audience:
    """The server paces the pages: a browser slows the timers of a hidden tab to one a minute."""

    def __init__(self) -> None:
        self._closing = asyncio.Event()
        self._asked = -math.inf

    @property
    def closing(self) -> bool:
        return self._closing.is_set()

    async def hold(self) -> None:
        """Until a page's next update is due."""
        self._asked = time.monotonic()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closing.wait(), _HOLD_SECONDS)

    async def dismiss(self) -> None:
        self._closing.set()
        if time.monotonic() < self._asked + 5 * _HOLD_SECONDS:  # else nobody watches
            await asyncio.sleep(_FAREWELL_SECONDS)
