"""The estimate of `--plan` beside the real job.

    DSVM_DATA=... python -m tests.benchmarks.cost [CASE ...] [--workers N] [--tune] [--plan-only]

A case is as in `speed`. Both run from a store, on a running cluster of one-thread workers, or with
`--workers 0` on threads. `--tune` compares the default search. The constants of the estimate were
chosen on flights100k, covtype100k, noise50k and fashion20k; other problems check it.
"""

import argparse
import tempfile
from contextlib import nullcontext
from pathlib import Path

import dsvm
from dsvm.inputs.sources import open_source
from dsvm.model.parameters import Parameters
from dsvm.sizes import parse_bytes
from dsvm.training.train import Run, train
from dsvm.tuning.cost.estimate import plan_fit, plan_search
from dsvm.tuning.search import Search, tune
from tests.benchmarks.speed import load
from tests.benchmarks.watch import hardware, header, row, timed
from tests.clusters import start

CASES = ("noise50k", "delay100k", "flights100k-nu")


def with_range(estimate, name, unit=1, digits=0):
    figures = getattr(estimate, name), *getattr(estimate, f"{name}_range")
    return "{} ({} to {})".format(*(f"{it / unit:,.{digits}f}" for it in figures))


def compare(case, client, store, given):
    problem = load(case)
    params = dict(problem.params)
    memory = parse_bytes(params.pop("memory", "4GB"))
    task = "nu-" * ("nu" in params) + ("regress" if problem.regression else "classify")
    if given.tune:
        params.pop("gamma")  # the default grid lies around "scale"
    dsvm.ingest(problem.X, store, target=problem.y)
    job = open_source(store), Parameters(task, **params), Run(client, memory)
    job += (Search(),) * given.tune
    (_, estimate), planning = timed(plan_search if given.tune else plan_fit, *job)
    if estimate is None:
        return row(case, f"{planning:.1f}", "no estimate")
    real = [""] * 4
    if not given.plan_only:
        result, seconds = timed(tune if given.tune else train, *job)
        model = result[1] if given.tune else result
        solution = model.solution
        size = len(solution.support) * model.vectors.row_bytes + solution.support.nbytes
        size += solution.beta.data.nbytes + solution.beta.indices.nbytes
        ratio = estimate.seconds / seconds
        real = f"{seconds:.1f}", f"{ratio:.2f}", f"{len(solution.support):,}", f"{size / 1e6:.1f}"
    return row(
        *(case, f"{planning:.1f}", f"{estimate.sample_rows:,}"),
        *(with_range(estimate, "seconds", digits=1), *real[:2]),
        *(with_range(estimate, "support_vectors"), real[2]),
        *(with_range(estimate, "model_bytes", 1e6, 1), real[3]),
        estimate.workers_worth_having,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--plan-only", action="store_true")
    given = parser.parse_args()
    print(hardware())
    figures = "Seconds", "Real", "Ratio", "Support vectors", "Real", "Model, MB", "Real"
    header("Case", "Plan, s", "Largest sample", *figures, "Workers worth having")
    cluster = start(given.workers, memory_limit="6GB") if given.workers else nullcontext()
    with cluster as client, tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(given.cases):
            compare(case, client, str(Path(folder, f"{number}.zarr")), given)


if __name__ == "__main__":
    main()
