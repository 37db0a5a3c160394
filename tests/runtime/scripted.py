"""Fits with a plan of the test's choosing, on workers whose failures the test scripts.

The workers are real `Worker`s in this process. All that they get and give is pickled.
"""

import pickle
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest import mock

import cloudpickle
import numpy as np

from dsvm.cluster import jobs
from dsvm.cluster.jobs import open_job
from dsvm.estimators.setup import check_source, set_up
from dsvm.kernels.threads import Threads
from dsvm.runtime import job, profile
from dsvm.runtime.executor import Capacity, WorkersLost, branches
from dsvm.runtime.worker import Worker
from tests import oracle


class Scripted:
    """`before(executor, worker, envelope, post, rows)` sees each message that reaches a worker."""

    in_process, budget = False, 2_000_000_000

    def __init__(self, workers, before=lambda *_: None, repeats=1):
        self.alive = {str(number): Worker(Threads()) for number in range(workers)}
        self.before, self.repeats = before, repeats
        self.budgets, self.handled, self.replies, self.traffic = {}, [], [], Counter()

    def add(self, name):
        self.alive[name] = Worker(Threads())

    def workers(self, watch):
        return {name: Capacity(1, self.budgets.get(name, self.budget)) for name in self.alive}

    def call(self, envelope, posts, watch):
        for _ in range(self.repeats):
            lost = []
            reply = self.relay(self.sent((envelope, posts, None), "coordinator"), lost, root=True)
            if lost:
                raise WorkersLost(lost)
        return self.sent(reply, "coordinator")

    def relay(self, message, lost, root=False):
        envelope, posts, rows = message
        name = posts[0].worker
        self.before(self, name, envelope, posts[0], rows)
        if (worker := self.alive.get(name)) is None:
            return lost.append(name)
        published = worker.open(envelope, posts[0], root)
        onward = [self.sent((envelope, it, published or rows)) for it in branches(posts)]
        own = worker.work(envelope, posts[0], rows)
        self.handled.append((name, envelope.request.name))
        below = [self.sent(self.relay(it, lost)) for it in onward]
        if name not in self.alive:  # it died while it waited for its peers
            lost.append(name)
        self.replies += below
        return None if lost else worker.merge(envelope, [own, *below], root)

    def sent(self, message, link="peers"):
        pickled = cloudpickle.dumps(message)
        self.traffic[link] += len(pickled)
        return pickle.loads(pickled)

    def release(self):
        for worker in self.alive.values():
            worker.close()

    def fit(self, task, settings):
        return nullcontext(lambda record: None)


@contextmanager
def planned(executor=None, **fields):
    """Every fit within runs on the executor, with these fields of its plan replaced."""
    make_plan = job.make_plan
    with (
        mock.patch.object(job, "make_plan", lambda *it: replace(make_plan(*it), **fields)),
        mock.patch.object(jobs, "executor_on", return_value=executor)
        if executor
        else nullcontext(),
    ):
        yield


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


def surveyed_plan(source, parameters, run):
    """The memory plan of a fit, after the survey's pass."""
    check_source(source, parameters, run.budget)
    with open_job(source, run.client, run.memory) as job:
        return job.plan(set_up(source, job.fold, parameters, advise=run.advise).task())
