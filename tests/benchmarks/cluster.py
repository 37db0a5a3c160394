"""What Dask costs and gains: fits from Zarr on running clusters.

    DSVM_DATA=... python -m tests.benchmarks.cluster [overhead] [streamed]

Every cluster first does a small fit, which loads the code. Times are medians of up to five fits.
"""

import tempfile
from contextlib import contextmanager
from statistics import median

import dsvm
from tests import clusters, problems
from tests.benchmarks.speed import estimator, repeated
from tests.benchmarks.watch import header, row, run_parts
from tests.runtime.scripted import planned, total

PROBLEMS = "ijcnn1", "a9a", "cadata", "w8a", "shirt20k", "noise50k", "covtype100k", "letter"
SECONDS = 4


@contextmanager
def stored(name):
    problem = problems.load(name)
    with tempfile.TemporaryDirectory() as folder:
        dsvm.ingest(problem.X, f"{folder}/data.zarr", target=problem.y)
        yield problem, f"{folder}/data.zarr"


@contextmanager
def running(workers, threads=1):
    with clusters.start(workers, threads, memory_limit=f"{8 * threads}GB") as client:
        yield client


def warm_up(problem, client):
    step = max(1, len(problem.y) // 5000)
    estimator("dsvm", problem).set_params(client=client).fit(problem.X[::step], problem.y[::step])


def timed(problem, client, *data, seconds=SECONDS):
    warm_up(problem, client)
    model = estimator("dsvm", problem).set_params(client=client)

    times, _ = repeated(lambda: model.fit(*data), seconds)
    assert model.converged_
    return median(times), model


def overhead():
    shapes = "One worker of two threads, s", "Two workers, s"
    header("Problem", "In-process, s", "1.25 x + 1", *shapes)
    with running(1, threads=2) as single, running(2) as pair:
        for name in (*PROBLEMS, "fashion20k"):
            with stored(name) as (problem, store):
                alone, _ = timed(problem, None, problem.X, problem.y)
                times = [timed(problem, client, store)[0] for client in (single, pair)]
            row(name, *(f"{it:.2f}" for it in (alone, 1.25 * alone + 1, *times)))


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
    run_parts(__doc__, overhead, streamed)
