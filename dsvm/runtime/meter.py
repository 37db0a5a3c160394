"""What a worker spent on its share of a call."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Meter:
    entries: int = 0  # kernel values computed
    bytes_read: int = 0
    seconds: Counter[str] = field(default_factory=Counter)  # "read", "kernel", "solve"
    wall: float = 0.0  # seconds in all
    cpu: float = 0.0
    memory: int = 0  # of the process, afterwards
    resident: tuple[int, ...] | None = None  # its chunks in memory, if that has changed

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - start  # type: ignore[assignment]
