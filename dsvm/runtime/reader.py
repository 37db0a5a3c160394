"""The passes of `solver.primal` on a job's workers.

Workers keep nothing from one call to the next but resident chunks, so a lost one costs that call.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from dsvm.kernels.threads import Threads
from dsvm.runtime.job import Places
from dsvm.runtime.operator import ShardedOperator
from dsvm.runtime.shard import Place
from dsvm.runtime.snapshots import PartTally
from dsvm.runtime.worker import Request, Worker
from dsvm.solver.ids import NONE
from dsvm.solver.primal.iterate import Iterate
from dsvm.solver.primal.newton import Errand, next_trial
from dsvm.solver.primal.sampling import SURPLUS, PrioritySample
from dsvm.solver.primal.spread import Spread
from dsvm.solver.primal.tally import PassTally, Question, pieces
from dsvm.solver.problem import LabelledRows

_RATE = 3e9  # values a second that one thread measures for one problem: only to size calls


class ShardedReader:
    """Meets `solver.primal.passes.Reader`."""

    def __init__(self, operator: ShardedOperator) -> None:
        self._operator, self._job, self._journal = operator, operator.job, operator.journal
        self.batch = operator.batch

    def sample_rows(self, growth: int) -> int:
        plan = self._operator.plan
        return min(plan.sample_rows, growth * plan.own_sample_rows)

    def tally(self, question: Question, floor: float) -> PassTally:
        plan, state = self._operator.plan, self._journal.state
        room = min(plan.sample_rows, question.rows)
        blank = question.blank(PrioritySample(room, floor * (room < plan.rows)))
        self._journal.begin_tally(PartTally(question.key, frozenset(), blank))
        del blank

        def so_far() -> PartTally:
            assert state.tally is not None
            return state.tally

        def call(places: Places) -> PassTally:
            sample = PrioritySample(room, so_far().tally.sample.floor)
            count = sum(map(len, places.values()))
            shares = {name: (own, len(own) / count) for name, own in places.items()}
            return self._job.call(TallyChunks(question, sample), shares)

        seconds = len(question.problems) * (plan.profile.length + 16) / _RATE
        waiting = set(range(plan.chunks)) - so_far().done
        for numbers, found in self._job.over_chunks(call, waiting, seconds):
            found = so_far().tally.within(room).merge(found)
            state.tally = PartTally(question.key, so_far().done | {*numbers}, found)
            del found
            self._journal.moved_on()
        state.tally = so_far()._replace(tally=so_far().tally.within(room).cut())
        return so_far().tally

    def next_trials(
        self, errands: Sequence[Errand], sample: PrioritySample, spread: Spread
    ) -> list[Iterate]:
        if len(errands) == 1:  # sending the sample back to a worker would gain nothing
            return [next_trial(errands[0], self.batch, sample, spread, Threads(1, self._job.watch))]
        sizes = [min(it.rows, it.size) + 1 for it in errands]
        found = self._operator.spread(NextTrials(sample, spread), errands, sizes, NONE)
        return [found[at] for at in range(len(errands))]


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
