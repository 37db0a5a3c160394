"""Every name of Dask's that dsvm needs and Dask does not document. A new Dask may break only this.

Imports are local: arrays and threads need no `distributed`, which is slow to load.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

# Messages. A node is a client or a worker, and a server is a worker or the scheduler.


def start(node: Any, call: Callable[[], Awaitable[T]]) -> Future[T]:
    """On the node's event loop. A client's own blocking calls could hang, out of our reach."""

    async def run() -> T:
        return await call()

    loop = node.loop.asyncio_loop
    if loop.is_closed():
        raise RuntimeError("The event loop is closed.")
    return asyncio.run_coroutine_threadsafe(run(), loop)


def handle(server: Any, name: str, handler: Callable[..., Any] | None) -> None:
    if handler is None:
        server.handlers.pop(name, None)
    else:
        server.handlers[name] = handler


async def ask_scheduler(node: Any, handler: str, **arguments: Any) -> Any:
    return await getattr(node.scheduler, handler)(**arguments)


async def workers(client: Any) -> dict[str, dict[str, Any]]:
    """`Client.scheduler_info` has no timeout, and on the event loop it gives old news."""
    return (await client.scheduler.identity(n_workers=-1))["workers"]


def as_frame(message: bytes) -> Any:
    """Beside the header, whose format holds no value of 2 GiB."""
    from distributed.protocol import to_serialize

    return to_serialize(message)


async def ask_through_scheduler(node: Any, address: str, handler: str, **arguments: Any) -> Any:
    """None if the worker cannot be reached, or has no such handler."""
    return (await ask_workers(node, [address], handler, **arguments)).get(address)


async def ask_workers(node: Any, addresses: list[str], handler: str, **arguments: Any) -> Any:
    """By way of the scheduler. Gives the answers of those that can be reached, by address."""
    order = {"op": handler, **arguments}
    return await node.scheduler.broadcast(msg=order, workers=addresses, on_error="ignore")


async def ask_peer(
    worker: Any, address: str, handler: str, seconds: float, **arguments: Any
) -> Any:
    """The seconds are for connecting. None if the peer has no such handler."""
    from distributed.core import send_recv

    async with asyncio.timeout(seconds):
        comm = await worker.rpc.connect(address)
    try:
        return await send_recv(comm, op=handler, **arguments)
    finally:
        worker.rpc.reuse(address, comm)


# Workers


async def plugin_of(worker: Any, kind: Any) -> Any:
    """`Client.register_plugin` would wait for every worker, and stop new ones that lack dsvm."""
    if kind.name not in worker.plugins:
        await worker.plugin_add(kind(), name=kind.name, catch_errors=False)
    return worker.plugins[kind.name]


def threads(worker: Any) -> int:
    return worker.state.nthreads


def memory_limit(worker: Any) -> int | None:
    return worker.memory_manager.memory_limit


def machine_memory() -> int:
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def in_task() -> bool:
    from distributed.worker import thread_state

    return hasattr(thread_state, "execution_state")


def running_worker() -> Any:
    """One in this process, or None. `get_worker` knows none in a helper thread."""
    from distributed.worker import WORKER_ANY_RUNNING, Worker

    return next((it for it in list(Worker._instances) if it.status in WORKER_ANY_RUNNING), None)


# Collections


def as_tasks(graph: Mapping[Any, Any], keys: Collection[Any]) -> dict[Any, Any]:
    from dask._task_spec import convert_legacy_graph

    return convert_legacy_graph(graph, keys)


def frame_of(expression: Any) -> Any:
    from dask.dataframe.dask_expr import new_collection

    return new_collection(expression)


def shuffles(part: Any) -> bool:
    """Whether this part of a task is one of those with which Dask shuffles a frame's rows."""
    return callable(part) and "dask.dataframe" in sys.modules and _shuffle_test()(part)


@cache
def _shuffle_test() -> Callable[[Any], bool]:
    from dask.dataframe.dask_expr._shuffle import SimpleShuffle
    from dask.dataframe.shuffle import maybe_buffered_partd as on_disk

    def test(part: Any) -> bool:
        by_peers = _is_barrier(part) and not rechunks(part)
        return by_peers or part is SimpleShuffle._shuffle_group or isinstance(part, on_disk)

    return test


def rechunks(part: Any) -> bool:
    """Whether it is the barrier of a peer-to-peer rechunk."""
    if not _is_barrier(part):
        return False
    from distributed.shuffle._rechunk import ArrayRechunkSpec

    return isinstance(part.spec, ArrayRechunkSpec)


def _is_barrier(part: Any) -> bool:
    core = sys.modules.get("distributed.shuffle._core")
    return core is not None and isinstance(part, core.P2PBarrierTask)


def blocks_from_workers(worker: Any, keys: Collection[Any]) -> dict[Any, Any]:
    from distributed.utils_comm import gather_from_workers

    async def gather() -> dict[Any, Any]:
        holders = await worker.scheduler.who_has(keys=keys)
        return (await gather_from_workers(holders, worker.rpc))[0]

    return start(worker, gather).result()


def blocks_through_scheduler(client: Any, keys: Collection[Any]) -> dict[Any, Any]:
    """Behind a gateway, a client reaches no worker."""

    async def gather() -> dict[Any, Any]:
        holders = await client.scheduler.who_has(keys=keys)
        held = [key for key in keys if holders.get(key)]
        return (await client.scheduler.gather(keys=held)).get("data", {})

    return start(client, gather).result()


# The scheduler and its dashboard


def set_adaptive_target(scheduler: Any, target: Callable[..., int]) -> None:
    """Dask's clusters ask the handler. Dask Gateway and the Kubernetes operator ask the method."""
    scheduler.handlers["adaptive_target"] = scheduler.adaptive_target = target


def heartbeat_seconds(scheduler: Any) -> float:
    from distributed.scheduler import heartbeat_interval

    return heartbeat_interval(len(scheduler.workers))


def add_to_menu(scheduler: Any, page: str) -> dict[str, Any]:
    """Returns the variables of Dask's page frame."""
    # Importing it would load Bokeh into a scheduler that was started without a dashboard.
    if not (dashboard := sys.modules.get("distributed.dashboard.scheduler")):
        return {"pages": [page]}
    variables = dashboard.template_variables(scheduler)
    variables["pages"].append(page)  # every page of Dask's holds this very list
    return variables


def page_frames() -> Any:
    from jinja2 import PackageLoader

    return PackageLoader("distributed.http")


def dashboard_prefix(scheduler: Any) -> str:
    applications = scheduler.http_application.applications  # only Bokeh's knows the prefix
    return next((it.prefix for it in applications if hasattr(it, "prefix")), "")


def add_routes(scheduler: Any, application: Any) -> None:
    scheduler.http_application.add_application(application)
