"""A call's way down a tree of workers, and the replies' way up.

The coordinator speaks to one worker, the root. Each worker passes the call on to a few others and
merges their replies into its own, so no process speaks to more than `FAN_OUT` + 1 others. Every
worker's share of the call still passes through the root, so its messages grow with the workers.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from dsvm.kernels.threads import Cancelled
from dsvm.runtime.messages import Call, Reply, Share
from dsvm.runtime.worker.state import Worker

FAN_OUT = 4  # each peer costs its parent about 2 ms, and each level about 5

# Runs a function where it does not hold up messages. The flag marks the worker's own share.
Compute = Callable[[Callable[[], Any], bool], Awaitable[Any]]
# To the first worker of the call. A failure is in the reply.
Send = Callable[[Call], Awaitable[Reply]]


def branches(shares: Sequence[Share]) -> list[Sequence[Share]]:
    """The shares after the first, in even parts. The first of each part passes it on."""
    others = shares[1:]
    return [others[at::FAN_OUT] for at in range(min(FAN_OUT, len(others)))]


async def answer(worker: Worker, call: Call, compute: Compute, send: Send) -> Reply:
    """An error goes back in the reply: raising it would print a traceback in the worker's log."""
    name = call.shares[0].worker
    try:
        return await _answer(worker, call, compute, send)
    except Exception as error:
        # What fails in a worker that is closing says nothing about the fit.
        if isinstance(error, Cancelled) or worker.threads.cancelled.is_set():
            return Reply(lost=(name,))
        return Reply.of_error(error, name)


async def _answer(worker: Worker, call: Call, compute: Compute, send: Send) -> Reply:
    if not (parts := branches(call.shares)):
        return await compute(partial(worker.answer, call), True)
    rows = call.rows
    if call.publish is not None:
        rows = await compute(partial(worker.published, call), False)
    onward = call._replace(root=False, root_keeps=None, publish=None, rows=rows)
    passed = [asyncio.ensure_future(send(onward._replace(shares=it))) for it in parts]
    try:
        for _ in range(2):  # let the peers' messages out, before this worker's work takes the GIL
            await asyncio.sleep(0)
        own = await compute(partial(worker.work, call), True)
        below = await asyncio.gather(*passed)
    finally:
        for each in passed:
            each.cancel()
    if any(it.failed for it in below):
        reply = Reply(
            lost=sum((it.lost for it in below), ()),
            busy=sum((it.busy for it in below), ()),
            error=next((it.error for it in below if it.error), None),
        )
    else:
        reply = await compute(partial(worker.merge, call, [own, *below]), False)
    reply.detours = sum((it.detours for it in below), ())
    reply.peer_bytes = sum(it.peer_bytes for it in below)
    return reply
