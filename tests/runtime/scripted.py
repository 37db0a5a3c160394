"""Fits with a plan of the test's choosing, on workers whose failures the test scripts.

The workers are real `Worker`s in this process. All that they get and give is pickled.
"""

import asyncio
import pickle
import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np

from dsvm.cluster import jobs
from dsvm.cluster.jobs import open_job
from dsvm.kernels.threads import Threads
from dsvm.runtime import profile, relay
from dsvm.runtime.coordinator import job
from dsvm.runtime.coordinator.journal import Journal
from dsvm.runtime.executor import Capacity, checked
from dsvm.runtime.messages import Reply, dumps
from dsvm.runtime.worker.state import Worker
from dsvm.solver.thresholds import Thresholds
from dsvm.training.setup import check_source, set_up
from tests import oracle


class Scripted:
    """`before(executor, worker, call)` sees each call that reaches a worker."""

    in_process, budget = False, 2_000_000_000

    def __init__(self, workers, before=lambda *_: None, repeats=1):
        self.alive = {str(number): Worker(Threads()) for number in range(workers)}
        self.before, self.repeats = before, repeats
        self.budgets, self.handled, self.replies, self.traffic = {}, [], [], Counter()
        self.loop = asyncio.new_event_loop()
        weakref.finalize(self, self.loop.close)

    def add(self, name):
        self.alive[name] = Worker(Threads())

    def workers(self, watch):
        return {name: Capacity(1, self.budgets.get(name, self.budget)) for name in self.alive}

    def call(self, call, watch, under_way):
        for _ in range(self.repeats):
            reply = checked(self.loop.run_until_complete(self.send(call)))
        return reply

    async def send(self, call):
        link = "coordinator" if call.root else "peers"
        call, name = self.sent(call, link), call.shares[0].worker
        self.before(self, name, call)
        if (worker := self.alive.get(name)) is None:
            return Reply(lost=(name,))
        reply = await relay.answer(worker, call, self.compute, self.send)
        self.handled.append((name, call.name))
        if self.alive.get(name) is not worker:  # it died while it waited for its peers
            return Reply(lost=(name,))
        self.replies += [] if call.root else [reply]
        return self.sent(reply, link)

    async def compute(self, function, own):
        return function()

    def sent(self, message, link):
        pickled = dumps(message)
        self.traffic[link] += len(pickled)
        return pickle.loads(pickled)

    def release(self):
        for worker in self.alive.values():
            worker.close()

    def fit(self, subject):
        return nullcontext(lambda record: None)


def split_thresholds(fields):
    """Those of `Thresholds`, and the others."""
    names = vars(Thresholds()).keys()
    return ({k: it for k, it in fields.items() if (k in names) == own} for own in (True, False))


@contextmanager
def planned(executor=None, **fields):
    """Every fit within runs on the executor, with these fields of its plan and its thresholds."""
    own, sizes = split_thresholds(fields)
    make_plan, thresholds_for = job.make_plan, profile.thresholds_for
    with (
        mock.patch.object(job, "make_plan", lambda *it: replace(make_plan(*it), **sizes)),
        mock.patch.object(profile, "thresholds_for", lambda it: replace(thresholds_for(it), **own)),
        mock.patch.object(jobs, "executor_on", return_value=executor)
        if executor
        else nullcontext(),
    ):
        yield


def in_groups(rows):
    """Thresholds with which groups always seem the quicker way."""
    return {"group_rows": rows, "draw_seconds": -np.inf}


@contextmanager
def as_local(local=True):
    """Every fit within takes its kernel for a local one, or for none."""
    judge = profile.traits
    with mock.patch.object(profile, "traits", lambda *it: replace(judge(*it), local=local)):
        yield


def rings(rows, columns=4, noise=0.3, seed=0):
    """Two classes with a curved border, which overlap."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, X[:, 0] ** 2 + X[:, 1] ** 2 + noise * random.normal(size=rows) > 1.4


def assert_optimal(model, X, y, weight=1.0):
    """The gap is within tol, recomputed independently, and no round claimed too much."""
    found = oracle.certificate(model, X, y, weight)
    assert model.converged_
    assert found.gap <= model.tol
    assert abs(found.gap - model.kkt_gap_) < 1e-6
    np.testing.assert_allclose(np.sum(model.objective_), found.objective, rtol=1e-9, atol=1e-12)
    claimed = max(record.objective for record in model.history_)
    assert claimed <= found.objective + 1e-6 * abs(found.objective) + 1e-12


@contextmanager
def never_falling(model, X, y):
    """Asserts that no move of an SVC or SVR lowers its true objective beyond float32's rounding."""
    seen, moved_on = [], Journal.moved_on

    def note(journal):
        seen.append(journal.problems())
        moved_on(journal)

    def objective(progress):
        ids, beta = progress.ids, progress.beta
        if not len(ids):
            return 0.0
        size = np.abs(beta).sum()
        linear = y[ids] @ beta - model.epsilon * size if hasattr(model, "epsilon") else size
        return (
            linear
            - beta @ oracle.expansion(model, X[ids], np.arange(len(ids)), beta[:, None])[:, 0] / 2
        )

    with mock.patch.object(Journal, "moved_on", note):
        yield
    objectives = np.array([[*map(objective, problems)] for problems in seen])
    assert np.ptp(objectives) > 0
    rounding = np.array([[2.0**-24 * it.beta @ it.beta for it in problems] for problems in seen])
    assert np.all(np.diff(objectives, axis=0) >= -rounding[1:])


def total(model, figure):
    return sum(getattr(record, figure) for record in model.history_)


def surveyed_plan(source, parameters, run):
    """The memory plan of a fit, after the survey's pass."""
    check_source(source, parameters, run.budget)
    with open_job(source, run.client, run.memory) as job:
        return job.plan(set_up(source, job.fold, parameters, advise=run.advise).task())
