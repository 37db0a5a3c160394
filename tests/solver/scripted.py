"""Fits with a plan of the test's choosing, on workers whose failures the test scripts.

The workers are real `Worker`s in this process. All that they get and give is pickled.
"""

import pickle
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest import mock

import cloudpickle
import numpy as np

from dsvm.kernels.threads import Threads
from dsvm.runtime.crew import Capacity, Ending
from dsvm.runtime.plan import make_plan
from dsvm.runtime.worker import Worker
from tests import oracle


class Scripted:
    in_process, budget = False, 2_000_000_000

    def __init__(self, workers, before=lambda transport, worker, envelope: None, repeats=1):
        self.crew = {str(number): Worker(Threads()) for number in range(workers)}
        self.before, self.repeats = before, repeats
        self.slowness, self.handled, self._queue = {}, [], []

    def add(self, name):
        self.crew[name] = Worker(Threads())

    def workers(self, watch):
        return dict.fromkeys(self.crew, Capacity(1, self.budget))

    def submit(self, worker, envelope):
        self._queue.append((worker, cloudpickle.dumps(envelope)))

    def wait(self, watch):
        name, message = self._queue.pop(0)
        self.before(self, name, pickle.loads(message))
        if name not in self.crew:
            return [Ending(name, None)]
        for _ in range(self.repeats):
            envelope = pickle.loads(message)
            reply = pickle.loads(cloudpickle.dumps(self.crew[name].handle(envelope)))
        self.handled.append((name, envelope.request.name))
        if name in self.slowness:
            reply = replace(reply, seconds=self.slowness[name] * reply.meter.seconds.total() + 1e-9)
        return [Ending(name, reply, len(message))]

    def release(self):
        for worker in self.crew.values():
            worker.close()
        self._queue.clear()

    def fit(self, task, settings):
        return nullcontext(lambda record: None)


@contextmanager
def planned(transport=None, **fields):
    """Every fit within runs on the transport, with these fields of its plan replaced."""
    local = mock.patch("dsvm.cluster.jobs.Local", return_value=transport)
    with (
        mock.patch("dsvm.runtime.crew.make_plan", lambda *it: replace(make_plan(*it), **fields)),
        local if transport else nullcontext(),
    ):
        yield


def rings(rows, columns=4, noise=0.3, seed=0):
    """Two classes with a curved border, which overlap."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, X[:, 0] ** 2 + X[:, 1] ** 2 + noise * random.normal(size=rows) > 1.4


def assert_optimal(model, X, y, weight=1.0):
    """The gap is within tol, recomputed independently, and the objective never fell."""
    found = oracle.certificate(model, X, y, weight)
    assert model.converged_
    assert found.gap <= model.tol
    assert abs(found.gap - model.kkt_gap_) < 1e-6
    np.testing.assert_allclose(np.sum(model.objective_), found.objective, rtol=1e-9, atol=1e-12)
    objectives = np.array([record.objective for record in model.history_])
    assert np.all(np.diff(objectives) >= -1e-12 * abs(objectives[-1]))


def total(model, figure):
    return sum(getattr(record, figure) for record in model.history_)
