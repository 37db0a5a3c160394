"""What Dask costs and gains: fits from Zarr on running clusters of one-thread workers.

    DSVM_DATA=... python -m tests.benchmarks.cluster [overhead] [workers] [growth] [streamed]

Every cluster first does a small fit, which loads the code. Times are medians of up to five fits.
"""

import tempfile
import time
from contextlib import contextmanager
from statistics import median

import dsvm
from tests import clusters, oracle, problems
from tests.benchmarks.speed import estimator, repeated
from tests.benchmarks.watch import header, row, run_parts
from tests.solver.scripted import planned, total

PROBLEMS = "ijcnn1", "a9a", "cadata", "w8a", "shirt20k", "noise50k", "covtype100k", "letter"
SECONDS = 10


@contextmanager
def stored(name):
    problem = problems.load(name)
    with tempfile.TemporaryDirectory() as folder:
        dsvm.ingest(problem.X, f"{folder}/data.zarr", target=problem.y)
        yield problem, f"{folder}/data.zarr"


@contextmanager
def running(workers):
    with clusters.start(workers, memory_limit="8GB") as client:
        yield client


def warm_up(problem, client):
    step = max(1, len(problem.y) // 5000)
    estimator("dsvm", problem).set_params(client=client).fit(problem.X[::step], problem.y[::step])


def timed(problem, client, *data, seconds=SECONDS):
    warm_up(problem, client)
    model = estimator("dsvm", problem).set_params(client=client)

    def fit():
        before = time.thread_time(), time.process_time()
        model.fit(*data)
        model.own_seconds = time.thread_time() - before[0]
        model.process_seconds = time.process_time() - before[1]

    times, _ = repeated(fit, seconds)
    assert model.converged_
    return median(times), model


def overhead():
    header("Problem", "In-process, s", "Two workers, s", "1.25 x + 1", "Scans")
    with running(2) as client:
        for name in (*PROBLEMS, "fashion20k"):
            with stored(name) as (problem, store):
                alone, _ = timed(problem, None, problem.X, problem.y)
                shared, model = timed(problem, client, store)
            times = (f"{it:.2f}" for it in (alone, shared, 1.25 * alone + 1))
            row(name, *times, model.n_iter_ + 1)


def workers():
    """The scheduler runs on another thread of the coordinator's process."""
    shares = "Coordinator's CPU", "With scheduler and client"
    header("Workers", "Seconds", "Objective", "Scans", *shares, "Tasks a round", "MB a round")
    with stored("covtype100k") as (problem, store):
        for count in (1, 2, 16):
            with running(count) as client:
                seconds, model = timed(problem, client, store, seconds=2 * SECONDS)
            own, process = model.own_seconds, model.process_seconds
            every = process + total(model, "worker_seconds")
            row(
                count,
                f"{seconds:.1f}",
                f"{model.objective_:.1f}",
                model.n_iter_ + 1,
                *(f"{it / every:.1%}" for it in (own, process)),
                f"{total(model, 'tasks') / model.n_iter_:.0f}",
                f"{total(model, 'bytes_sent') / model.n_iter_ / 1e6:.0f}",
            )


def growth():
    answer = "Objective", "Gap", "Accuracy", "Support vectors", "Free"
    costs = "Scans", "Deals", "Kernel values, 1e9", "MB read", "MB sent", "Coordinator's CPU, s"
    header("Rows", "Seconds", *answer, *costs)
    with running(2) as client:
        for name in ("covtype10k", "covtype100k", "covtype"):
            with stored(name) as (problem, store):
                seconds, model = timed(problem, client, store)
            found = oracle.certificate(model, problem.X, problem.y)
            row(
                f"{len(problem.y):,}",
                f"{seconds:.1f}",
                f"{found.objective:.1f}",
                f"{found.gap:.4f}",
                f"{problem.score(model.predict(problem.X_test)):.4f}",
                f"{len(model.support_):,}",
                f"{model.history_[-1].free:,}",
                model.n_iter_ + 1,
                total(model, "deals"),
                f"{total(model, 'entries') / 1e9:.1f}",
                *(f"{total(model, it) / 1e6:.0f}" for it in ("bytes_read", "bytes_sent")),
                f"{model.own_seconds:.2f}",
            )


def streamed():
    header("Problem", "Resident, s", "No chunk resident, s", "Ratio", "MB read", "Objectives")
    with running(2) as client:
        for name in ("covtype100k", "shirt20k"):
            with stored(name) as (problem, store):
                resident, first = timed(problem, client, store)
                with planned(resident_bytes=0):
                    streaming, second = timed(problem, client, store)
            row(
                name,
                *(f"{it:.2f}" for it in (resident, streaming, streaming / resident)),
                ", ".join(f"{total(it, 'bytes_read') / 1e6:.0f}" for it in (first, second)),
                ", ".join(f"{it.objective_:.2f}" for it in (first, second)),
            )


if __name__ == "__main__":
    run_parts(__doc__, overhead, workers, growth, streamed)
