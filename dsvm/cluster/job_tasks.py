"""The Dask tasks in which a job's calls are computed: see `worker_plugin`."""

import time
import uuid
from collections import Counter
from collections.abc import Callable, Container, Iterable
from operator import itemgetter
from typing import Any

import dask
from dask.task_spec import Task
from distributed import Client, get_worker

from dsvm.cluster.roster import require_scheduler
from dsvm.cluster.worker_plugin import NAME, ROUND, TaskKey
from dsvm.errors import ClusterError
from dsvm.runtime.messages import Call

_PRIORITY = 1000  # they need a thread only for a moment, so they go before a queue of other tasks
_FINISH_SECONDS = 0.2


class JobTasks:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.job = self._token = uuid.uuid4().hex
        self._futures: dict[TaskKey, Any] = {}
        self._after_long = False

    def regroup(self) -> None:
        """Later tasks are in groups of their own: Dask puts a whole group into one span."""
        self._token, self._after_long = uuid.uuid4().hex, False

    def workers(self) -> set[str]:
        """Those with a round task that has not ended."""
        return {key.worker for key in self._pending() if key.is_round}

    def has_finished(self, call: Call) -> set[str]:
        ended = self._futures.keys() - self._pending()
        return {key.worker for key in ended if key.serial == call.serial and not key.is_round}

    def submit(self, call: Call) -> None:
        """The call's own tasks, if it is long; and with a round's first such call, round tasks."""
        rounds = Counter(key.worker for key in self._pending() if key.is_round)
        names = [share.worker for share in call.shares]
        most = 1 if call.long and not self._after_long else 0  # a second waits for a thread
        kinds = [(ROUND, name) for name in names if rounds[name] <= most]
        if call.long:
            kinds += [(f"dsvm-{call.name}", it.worker) for it in call.shares if it.work is not None]
        self._after_long = call.long
        if not kinds:
            return
        require_scheduler(self._client)
        ended = self._futures.keys() - self._pending()
        keys = [(f"{kind}-{self._token}", self.job, call.serial, name) for kind, name in kinds]
        body = _body(NAME)
        # Pinned strictly: with `allow_other_workers`, tasks also leave a worker that is well.
        # They claim none of the user's resources: a round task would keep them from its successor.
        pinned = {"workers": itemgetter(slice(3, 4)), "allow_other_workers": False}
        with dask.annotate(priority=_PRIORITY, resources={}, **pinned):
            graph = {key: Task(key, body, key) for key in keys}
            futures = self._client.get(graph, keys, sync=False)
        self._futures.update(zip((TaskKey(*key) for key in keys), futures, strict=True))
        self._release(ended)

    def check(self) -> None:
        if any(future.cancelled() for future in self._futures.values()):
            require_scheduler(self._client)
            raise ClusterError(
                "The fit's tasks were cancelled on the Dask cluster. Run this again: with a "
                "checkpoint, the fit goes on where it stopped."
            )

    def keep(self, workers: Container[str]) -> None:
        """All others free what they hold. A dead worker's tasks would wait for ever."""
        self._release([key for key in self._futures if key.worker not in workers])

    def close(self, ended: bool) -> None:
        """Tasks that were told to end get a moment to finish, so the task stream has them."""
        deadline = time.monotonic() + _FINISH_SECONDS * ended
        while self._pending() and time.monotonic() < deadline:
            time.sleep(0.002)
        self._release(list(self._futures))

    def _pending(self) -> list[TaskKey]:
        return [key for key, future in self._futures.items() if future.status == "pending"]

    def _release(self, keys: Iterable[TaskKey]) -> None:
        for key in keys:
            self._futures.pop(key).release()


def _body(plugin: str) -> Callable[[Any], None]:
    """A local function travels by value, so the scheduler need not import dsvm."""

    def serve(key: Any) -> None:
        found: Any = get_worker().plugins.get(plugin)
        if found is not None:  # a restarted worker may be given old tasks
            found.serve(key)

    return serve
