"""Blocks of a Dask collection that lie in the workers' memory, fetched without running a task."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from dask.task_spec import TaskRef
from dask.typing import Key

from dsvm import dask_internals as internals
from dsvm.errors import ClusterError

PATIENCE = 120.0  # seconds for Dask to compute a block again after its worker is lost

# A new client cannot be made from an address alone: TLS and Dask Gateway need credentials.
_CLIENTS: WeakValueDictionary[str, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class Persisted:
    """Keys, not futures: a future in a task's arguments is fetched whole before the task runs."""

    scheduler: str
    keys: tuple[Key, ...]

    @classmethod
    def of(cls, graph: Mapping[Key, Any]) -> "Persisted | None":
        """The futures in a graph, once they are finished; None if it has none."""
        futures: dict[Key, Any] = {}
        stack = list(graph.values())
        while stack:
            node = stack.pop()
            if isinstance(node, TaskRef):
                if hasattr(node, "client"):
                    futures[node.key] = node
            elif isinstance(node, list | tuple):
                stack += node
            elif getattr(node, "dependencies", None):
                stack += [*getattr(node, "args", ()), *getattr(node, "kwargs", {}).values()]
        if not futures:
            return None

        from distributed import wait

        client = next(iter(futures.values())).client
        with client.as_current():
            wait(list(futures.values()))
        for future in futures.values():
            if future.status == "error":
                future.result()
        _CLIENTS[client.scheduler.address] = client
        return cls(client.scheduler.address, tuple(futures))

    @property
    def client(self) -> Any:
        """The one that persisted the blocks; None in another process."""
        return _CLIENTS.get(self.scheduler)

    def only(self, keys: Collection[Key]) -> "Persisted | None":
        return Persisted(self.scheduler, tuple(keys)) if keys else None

    def fetch(self) -> dict[Key, Any]:
        from distributed import worker_client

        gather = self._route()
        blocks = gather()
        if len(blocks) == len(self.keys):
            return blocks
        with ExitStack() as stack:
            if (
                internals.in_task()
            ):  # give up the thread: the lost block may need it to be computed again
                stack.enter_context(worker_client())
            deadline = time.monotonic() + PATIENCE
            while len(blocks) < len(self.keys) and time.monotonic() < deadline:
                time.sleep(0.2)
                blocks = gather()
        if lost := [key for key in self.keys if key not in blocks]:
            raise ClusterError(
                f"The persisted Dask block {lost[0]} is lost, and was not computed again within "
                f"{PATIENCE:g} s. Write the data to a Zarr store, and train from that."
            )
        return blocks

    def _route(self) -> Callable[[], dict[Key, Any]]:
        """Over connections that this process has. `get_worker` knows none in a helper thread."""
        from distributed import get_client

        client = self.client
        if client is None or client.status != "running":
            if (worker := internals.running_worker()) is not None:
                return partial(internals.blocks_from_workers, worker, self.keys)
            client = get_client(self.scheduler)
        return partial(internals.blocks_through_scheduler, client, self.keys)
