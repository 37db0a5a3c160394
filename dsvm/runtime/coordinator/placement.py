"""Which worker owns which chunks."""

import heapq
from collections.abc import Mapping, Sequence

_UNEVEN = 1.25  # moving a chunk costs a rebuild of its residuals, so smaller imbalances stay
_BACKLOG = 3  # tasks that must wait for a worker before an idle one takes some of them


class Placement:
    def __init__(self, rows: int, chunk_rows: int) -> None:
        self.rows, self.chunk_rows, self.count = rows, chunk_rows, -(-rows // chunk_rows)
        self.owned: dict[str, set[int]] = {}
        self.given_up: dict[str, set[int]] = {}  # and not yet told so
        self._unowned = set(range(self.count))
        self._threads: dict[str, int] = {}
        self._times: dict[str, tuple[int, float]] = {}  # chunks and seconds in this pass
        self._pace: dict[str, float] = {}  # each worker's speed over the mean, where it was timed

    def bounds(self, number: int) -> tuple[int, int]:
        return number * self.chunk_rows, min(self.rows, (number + 1) * self.chunk_rows)

    def rows_of(self, worker: str) -> int:
        return sum(stop - start for start, stop in map(self.bounds, self.owned.get(worker, ())))

    def timed(self, worker: str, chunks: int, seconds: float) -> None:
        before = self._times.get(worker, (0, 0.0))
        self._times[worker] = before[0] + chunks, before[1] + seconds

    def speeds(self) -> dict[str, float]:
        mean = sum(self._threads.values()) / len(self._threads)
        return {name: self._pace.get(name, count / mean) for name, count in self._threads.items()}

    def staff(self, threads: Mapping[str, int]) -> None:
        """These are the workers now. Chunks without an owner go to the least loaded."""
        self._threads = dict(threads)
        for name in threads.keys() - self.owned.keys():
            self.owned[name], self.given_up[name] = set(), set()
        if not self._unowned:
            return
        speeds = self.speeds()
        loads = [((len(self.owned[it]) + 1) / speeds[it], at, it) for at, it in enumerate(speeds)]
        heapq.heapify(loads)
        for number in sorted(self._unowned):
            load, rank, name = loads[0]
            self.owned[name].add(number)
            heapq.heapreplace(loads, (load + 1 / speeds[name], rank, name))
        self._unowned.clear()

    def lose(self, worker: str) -> None:
        self._unowned |= self.owned.pop(worker, set())
        for book in (self.given_up, self._threads, self._times, self._pace):
            book.pop(worker, None)

    def balance(self) -> None:
        """Before a pass: give each worker a share that suits its speed in the last ones."""
        rates = {name: chunks / seconds for name, (chunks, seconds) in self._times.items()}
        if len(rates) > 1 and max(seconds for _, seconds in self._times.values()) > 1:
            speeds, mean = self.speeds(), sum(rates.values()) / len(rates)
            for name in rates:
                self._pace[name] = (speeds[name] + rates[name] / mean) / 2
        self._times.clear()
        speeds = self.speeds()

        def load(name: str, more: int = 0) -> float:
            return (len(self.owned[name]) + more) / speeds[name]

        if max(map(load, speeds)) > _UNEVEN * self.count / sum(speeds.values()):
            while True:
                giver, taker = max(speeds, key=load), min(speeds, key=lambda name: load(name, 1))
                if load(taker, 1) * _UNEVEN >= load(giver):
                    break
                self._move([max(self.owned[giver])], giver, taker)

    def take(self, waiting: set[int], most: Mapping[str, int]) -> dict[str, list[int]]:
        """Up to `most` waiting chunks for each worker: its own, else an overworked one's."""
        queues = {name: sorted(self.owned[name] & waiting) for name in most}
        for name in [name for name in most if not queues[name]]:
            giver = max(queues, key=lambda it: len(queues[it]) / most[it])
            if len(queues[giver]) < _BACKLOG * max(most[giver], most[name]):
                break
            queues[name], queues[giver] = queues[giver][-most[name] :], queues[giver][: -most[name]]
            self._move(queues[name], giver, name)
        return {name: queue[: most[name]] for name, queue in queues.items() if queue}

    def _move(self, numbers: Sequence[int], giver: str, taker: str) -> None:
        self.owned[giver].difference_update(numbers)
        self.given_up[giver].update(numbers)
        self.owned[taker].update(numbers)
