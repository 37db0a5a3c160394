"""The threads that one worker computes on."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its cgroup's quota."""
    from joblib import cpu_count

    return int(cpu_count())


class Cancelled(Exception):
    """The job that this work belongs to has ended."""


@cache
def _helpers(count: int) -> tuple[ThreadPoolExecutor, threading.Semaphore]:
    """Jobs in one process share their helpers, so that together they stay within its cores."""
    return ThreadPoolExecutor(count, "dsvm"), threading.Semaphore(count - 1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)


class Threads:
    """Runs short pieces of work on up to `count` threads, and gives up between them if told to."""

    def __init__(self, count: int = 1, watch: Callable[[], None] = lambda: None) -> None:
        self.count, self.watch = count, watch  # `watch` may raise
        self.cancelled = threading.Event()
        # Signs of life, for those who watch a long task. Threads may miss each other's additions.
        self.checks = self.kernel_values = 0

    def check(self) -> None:
        self.checks += 1
        if self.cancelled.is_set():
            raise Cancelled
        self.watch()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of each item, in order. Calls may nest: inner ones take the idle threads."""
        queue = list(enumerate(items))[::-1]
        results: dict[int, Result] = {}

        def drain() -> None:
            try:
                while True:
                    self.check()
                    try:
                        number, item = queue.pop()
                    except IndexError:
                        return
                    results[number] = function(item)
            finally:
                queue.clear()

        def assist() -> None:
            try:
                drain()
            finally:
                idle.release()

        pool, idle = _helpers(self.count)
        wanted = range(min(self.count, len(queue)) - 1)
        helpers = [pool.submit(assist) for _ in wanted if idle.acquire(blocking=False)]
        try:
            drain()
        finally:
            # A helper that has not begun may never: every thread of the pool could be waiting here.
            begun = [helper for helper in helpers if not helper.cancel()]
            for _ in helpers[len(begun) :]:
                idle.release()
            if not all(helper.done() for helper in begun):
                idle.release()  # this thread only waits now, so another may compute
                wait(begun)
                idle.acquire()
        for helper in begun:
            helper.result()
        return [results[number] for number in range(len(results))]
