"""Fits of ever larger samples, on one thread of one worker, for as long as they stay cheap."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numba.core import event

from dsvm.cluster.blas import one_blas_thread
from dsvm.inputs.sources import DataSource
from dsvm.runtime.coordinator.fit import solve
from dsvm.runtime.coordinator.job import Job, OutOfTime
from dsvm.runtime.executor import ThreadExecutor, Watch
from dsvm.runtime.plan import Resources
from dsvm.runtime.settings import Settings
from dsvm.runtime.worker.requests import Visit
from dsvm.runtime.worker.scan import ScanChunks, Select
from dsvm.runtime.worker.state import Request
from dsvm.runtime.worker.tallies import TallyChunks
from dsvm.training.formulations import formulate
from dsvm.training.samples import sampled
from dsvm.training.setup import Setup
from dsvm.training.train import Run
from dsvm.tuning.cost.laws import Kind, Pilot, extrapolate

FEWEST_ROWS = 500
_SHARE = 1 / 15  # of a job's seconds may go to samples; drawing them takes some more
_OVERRUN = 1.2  # times the allowance: a fit that is not done by then is given up


@dataclass(frozen=True)
class Probe:
    """One choice of parameters, to be tried on samples."""

    setup: Setup  # of all rows, whose kernel and preparation the samples keep
    kind: Kind
    rows: int
    least_seconds: float  # it may take these, however short the whole fit is


def fit_samples(resources: Resources, probe: Probe, watch: Watch) -> list[Pilot]:
    """The fits that ended in time, the smallest first. The setup's source is the largest sample."""
    pilots: list[Pilot] = []
    allowed, clock = probe.least_seconds, _Clock()
    with one_blas_thread(), event.install_listener("numba:compiler_lock", clock):
        for sample in _halves(probe.setup, resources.budget):
            if len(pilots) > 1:
                whole = extrapolate(pilots, probe.kind, probe.rows).seconds(resources)
                allowed = max(probe.least_seconds, _SHARE * whole)
                growth = min(max(pilots[-1].seconds / pilots[-2].seconds, 2), 3)
                if clock() + growth * pilots[-1].seconds > allowed:
                    break
            job = _TimedJob(sample, resources.budget, clock, _OVERRUN * allowed, watch)
            if (pilot := _fit(job, replace(probe.setup, source=sample))) is None:
                break
            pilots.append(pilot)
    return pilots


def _halves(setup: Setup, budget: int) -> Sequence[DataSource]:
    samples = [setup.source]
    while (rows := samples[0].shape.rows // 2) >= max(
        FEWEST_ROWS, 4 * setup.labeller.stratum_count
    ):
        samples.insert(0, sampled(samples[0], rows, setup.parameters, Run(memory=budget)))
    return samples


def _fit(job: "_TimedJob", setup: Setup) -> Pilot | None:
    try:
        task = setup.task(formulate(setup.parameters, setup.labeller.totals(job.fold)))
        began = job.clock()
        solution = solve(job, task, Settings(setup.tol, deadline=math.inf))
    finally:
        job.executor.release()
    if solution.reason == "max_time":
        return None
    counts = (
        solution.support_count,
        int((solution.free + solution.bound).sum()),
        int(solution.free.sum()),
    )
    one_pass, rest = max(job.passes.values(), default=0.0), job.clock() - began - job.scanning
    return Pilot(
        min(setup.source.shape.rows, setup.survey.rows), *counts, one_pass, job.scanning, rest
    )


class _Clock(event.Listener):
    """Seconds of CPU, less those in which Numba compiled or loaded code."""

    def __init__(self) -> None:
        self._zero, self._depth, self._paused_at = time.process_time(), 0, 0.0

    def __call__(self) -> float:
        return (self._paused_at if self._depth else time.process_time()) - self._zero

    def on_start(self, _: Any) -> None:
        if not self._depth:
            self._paused_at = time.process_time()
        self._depth += 1

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if not self._depth:
            self._zero += time.process_time() - self._paused_at


class _TimedJob(Job):
    """It times the calls that all workers would share, and its deadline is on the CPU's clock."""

    def __init__(
        self, source: DataSource, budget: int, clock: _Clock, until: float, watch: Watch
    ) -> None:
        super().__init__(source, ThreadExecutor(1, budget))
        self.clock, self._until, self._watch = clock, until, watch
        self.scanning = 0.0
        self.passes: Any = Counter()  # seconds of each scan in float64

    def watch(self) -> None:
        self._watch()
        if self.deadline is not None and self.clock() > self._until:
            raise OutOfTime

    def call(self, request: Request, work: Mapping[str, Any], *told: Any, **pools: Any) -> Any:
        began = self.clock()
        result = super().call(request, work, *told, **pools)
        if isinstance(request, ScanChunks | Select | Visit | TallyChunks):
            self.scanning += self.clock() - began
        if isinstance(request, ScanChunks) and request.change.exact:
            self.passes[request.scan] += self.clock() - began
        if isinstance(request, TallyChunks):  # the later passes are the usual ones
            seed = request.question.seed
            self.passes = Counter({seed: self.passes[seed]})
            self.passes[seed] += self.clock() - began
        return result
