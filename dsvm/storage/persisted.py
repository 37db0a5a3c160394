"""Blocks of a Dask collection that lie in the workers' memory, fetched without running a task."""

import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from dask.task_spec import TaskRef
from dask.typing import Key

from dsvm.errors import ClusterError

PATIENCE = 120.0  # seconds for Dask to compute a block again after its worker is lost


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

        wait(list(futures.values()))
        for future in futures.values():
            if future.status == "error":
                future.result()
        return cls(next(iter(futures.values())).client.scheduler.address, tuple(futures))

    def only(self, keys: Collection[Key]) -> "Persisted | None":
        return Persisted(self.scheduler, tuple(keys)) if keys else None

    def fetch(self) -> dict[Key, Any]:
        from distributed import get_client, worker_client
        from distributed.worker import thread_state

        in_task = hasattr(thread_state, "execution_state")
        client = get_client(None if in_task else self.scheduler)
        blocks = client.sync(self._gather, client)
        if len(blocks) == len(self.keys):
            return blocks
        with ExitStack() as stack:
            if in_task:  # give up the thread: the lost block may need it to be computed again
                stack.enter_context(worker_client())
            deadline = time.monotonic() + PATIENCE
            while len(blocks) < len(self.keys) and time.monotonic() < deadline:
                time.sleep(0.2)
                blocks = client.sync(self._gather, client)
        if lost := [key for key in self.keys if key not in blocks]:
            raise ClusterError(
                f"The persisted Dask block {lost[0]} is lost, and was not computed again within "
                f"{PATIENCE:g} s. Write the data to a Zarr store, and train from that."
            )
        return blocks

    async def _gather(self, client: Any) -> dict[Key, Any]:
        from distributed.utils_comm import gather_from_workers

        holders = await client.scheduler.who_has(keys=self.keys)
        return (await gather_from_workers(holders, client.rpc))[0]
