"""Seeded fits on workers that fail between any two messages. The tests run a few, a benchmark many.

Workers, the relay and the coordinator are the product's. Only the network and the clock are made
up: time is the turns of one event loop, and messages that were given up still arrive later.
"""

import asyncio
import logging
from collections import Counter

import numpy as np
from scipy import sparse

import dsvm
from dsvm.kernels.threads import Cancelled
from dsvm.runtime import relay
from dsvm.runtime.executor import checked
from dsvm.runtime.messages import Reply
from tests.runtime.scripted import (
    Scripted,
    assert_optimal,
    in_groups,
    never_falling,
    planned,
    rings,
)

FAULTS = ("kill", "restart", "pause", "delay", "cut off", "resend")
_MOST_FAULTS = 12  # in one fit
_SILENT_TURNS = 60  # after which the coordinator gives a call up


class Simulated(Scripted):
    def __init__(self, workers, random):
        super().__init__(workers)
        self.random, self.rate = random, 10 ** random.uniform(-2.8, -1.5)
        self.faults, self.relayed = Counter(), 0
        self.away = {}  # by worker: for how many more calls
        self.cut = set()  # these go on computing, but no message passes

    def workers(self, watch):
        self.mishap()
        self.away = {name: left - 1 for name, left in self.away.items() if left > 0}
        self.cut &= self.away.keys()
        if not self.alive.keys() - self.away.keys():
            self.add(f"spare {self.faults.total()}")
        return {name: it for name, it in super().workers(watch).items() if name not in self.away}

    def call(self, call, watch, under_way):
        return checked(self.loop.run_until_complete(self.coordinate(call)))

    async def coordinate(self, call):
        sending = asyncio.ensure_future(self.send(call))
        for turn in range(100 * _SILENT_TURNS):
            await asyncio.sleep(0)
            if sending.done():
                return sending.result()
            names = {share.worker for share in call.shares}
            if turn > _SILENT_TURNS and (gone := names - (self.alive.keys() - self.away.keys())):
                sending.cancel()
                return Reply(lost=tuple(gone))
        raise AssertionError("a call hangs, though all its workers are well")

    async def send(self, call):
        """A sender that loses interest does not stop the receiver."""
        call = self.sent(call, "peers")
        if self.happens("resend"):  # a connection broke, and the first try had got through
            asyncio.ensure_future(self.deliver(call))  # noqa: RUF006
        return await asyncio.shield(self.deliver(call))

    async def deliver(self, call):
        name = call.shares[0].worker
        lost = Reply(lost=(name,))
        self.relayed += not call.root and len(call.shares) > 1
        if not await self.travel(name) or (worker := self.alive.get(name)) is None:
            return lost

        async def compute(function, own):
            await self.wait(3)
            if self.alive.get(name) is not worker:
                raise Cancelled
            return function()

        reply = await relay.answer(worker, self.sent(call, "peers"), compute, self.send)
        passed = await self.travel(name)
        return self.sent(reply, "peers") if passed and self.alive.get(name) is worker else lost

    async def travel(self, name):
        """Whether a message to or from this worker arrives."""
        self.mishap()
        if self.happens("delay"):  # long enough for the worker to count as silent
            self.away[name] = self.random.integers(3)
            await self.wait(4 * _SILENT_TURNS)
        await self.wait(3)
        if name in self.cut:
            await self.wait(2 * _SILENT_TURNS)
            return False
        return True

    async def wait(self, most):
        for _ in range(self.random.integers(most)):
            await asyncio.sleep(0)

    def happens(self, fault):
        if self.faults.total() >= _MOST_FAULTS or self.random.random() > self.rate / 3:
            return False
        self.faults[fault] += 1
        return True

    def mishap(self):
        for fault in ("kill", "restart", "pause", "cut off"):
            if self.alive and self.happens(fault):
                # The first is often the root.
                names = list(self.alive)
                name = names[self.random.integers(len(names)) * (self.random.random() < 0.7)]
                if fault == "kill":
                    del self.alive[name]
                    self.add(f"{name}+")
                elif fault == "cut off":
                    self.cut.add(name)
                else:  # either way it has nothing left, and may be back before anyone looks
                    self.add(name)
                if fault in ("pause", "cut off"):
                    self.away[name] = self.random.integers(6)

    def finish(self):
        while pending := asyncio.all_tasks(self.loop):
            self.loop.run_until_complete(asyncio.wait(pending))


def run(seed):
    """Asserts that the fit ends at the optimum. Returns the executor, which counts the faults."""
    random = np.random.default_rng(seed)
    X, y = rings(400, seed=seed)
    options = {"C": 3, "gamma": 0.5, "tol": 0.01, "kernel": "linear" if seed % 7 == 6 else "rbf"}
    estimator = dsvm.SVR if seed % 3 == 2 else dsvm.SVC
    y = [y, y + (X[:, 2] > 0.5).astype(int), y + X[:, 2]][seed % 3]
    fields = {"chunk_rows": int(random.integers(20, 51)), "first_rows": 150}
    fields |= [{}, {"step_rows": 60}, in_groups(40)][random.integers(3)]
    if random.random() < 0.4:
        fields |= {"pool_rows": 300, "working_rows": 300 // (3 if seed % 3 == 1 else 1)}
        fields |= {"message_rows": 70}
    if random.random() < 0.3:
        fields |= {"resident_bytes": 0}
    executor, log = Simulated(int(random.integers(6, 9)), random), logging.getLogger("dsvm")
    log.disabled = True
    try:
        with planned(executor, **fields), never_falling(model := estimator(**options), X, y):
            model.fit(sparse.csr_array(X) if seed % 5 == 4 else X, y)
    finally:
        log.disabled = False
        executor.finish()
    assert_optimal(model, X, y)
    return executor
