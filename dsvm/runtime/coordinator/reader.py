"""The passes of `solver.primal` on a job's workers.

Workers keep nothing from one call to the next but resident chunks, so a lost one costs that call.
"""

from collections.abc import Sequence

from dsvm.kernels.threads import Threads
from dsvm.runtime.coordinator.job import Places
from dsvm.runtime.coordinator.operator import ShardedOperator
from dsvm.runtime.coordinator.snapshots import PartTally
from dsvm.runtime.worker.tallies import NextTrials, TallyChunks
from dsvm.solver.ids import NONE
from dsvm.solver.primal.iterate import Iterate
from dsvm.solver.primal.newton import Errand, next_trial
from dsvm.solver.primal.sampling import PrioritySample
from dsvm.solver.primal.spread import Spread
from dsvm.solver.primal.tally import PassTally, Question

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
