"""A worker's side of `solver.primal`: its share of a pass, and the steps between two."""

from dataclasses import dataclass
from functools import partial, reduce

from dsvm.runtime.worker.shard import Place
from dsvm.runtime.worker.state import Request, Worker
from dsvm.solver.primal.iterate import Iterate
from dsvm.solver.primal.newton import Errand, next_trial
from dsvm.solver.primal.sampling import SURPLUS, PrioritySample
from dsvm.solver.primal.spread import Spread
from dsvm.solver.primal.tally import PassTally, Question, pieces
from dsvm.solver.problem import LabelledRows


@dataclass(frozen=True)
class TallyChunks(Request):
    """A share is some chunks, and their share of the call's."""

    name, long = "scan", True
    question: Question
    sample: PrioritySample  # empty

    def run(self, worker: Worker, share: tuple[tuple[Place, ...], float]) -> PassTally:
        (places, part), threads, room = share, worker.threads, self.sample.room
        if room < worker.shard.plan.rows:
            room = min(room, int(SURPLUS * part * room / threads.count) + 16)
        tallies = [self.question.blank(self.sample).within(room) for _ in range(threads.count)]

        def add(waiting: list[LabelledRows], thread: int) -> None:
            for piece in waiting[thread :: threads.count]:
                threads.check()
                tallies[thread].add(self.question, worker.shard.task.batch, piece)

        for _, held in worker.shard.chunks(places, worker.meter):
            with worker.meter.timing("kernel"):
                threads.map(partial(add, [*pieces(held, threads.count)]), range(threads.count))
        return self.merge(worker, tallies).cut()  # many small parts are slow to send

    def merge(self, worker: Worker, results: list[PassTally]) -> PassTally:
        return reduce(PassTally.merge, results[1:], results[0].within(self.sample.room))


@dataclass(frozen=True)
class NextTrials(Request):
    name = "optimise"
    sample: PrioritySample
    spread: Spread

    def run(self, worker: Worker, share: dict[int, Errand]) -> dict[int, Iterate]:
        batch, threads = worker.shard.task.batch, worker.threads
        with worker.meter.timing("solve"):
            found = threads.map(
                lambda it: next_trial(it, batch, self.sample, self.spread, threads), share.values()
            )
        return dict(zip(share, found, strict=True))
