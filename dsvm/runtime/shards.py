"""Which worker owns which chunks."""

from collections import defaultdict
from collections.abc import Collection

_UNEVEN = 1.25  # moving a chunk costs a rebuild of its residuals, so smaller imbalances stay
_BACKLOG = 3  # tasks that must wait for a worker before an idle one takes some of them


class Shards:
    def __init__(self, rows: int, chunk_rows: int) -> None:
        self.rows, self.chunk_rows, self.count = rows, chunk_rows, -(-rows // chunk_rows)
        self.owned: dict[str, set[int]] = defaultdict(set)
        self._unowned = set(range(self.count))
        self._given_up: dict[str, set[int]] = defaultdict(set)  # and not yet told so
        self._times: dict[str, tuple[int, float]] = {}  # chunks and seconds in this pass
        self._pace: dict[str, float] = {}  # each worker's speed over the mean, where it was timed

    def bounds(self, number: int) -> tuple[int, int]:
        return number * self.chunk_rows, min(self.rows, (number + 1) * self.chunk_rows)

    def rows_of(self, worker: str) -> int:
        return sum(stop - start for start, stop in map(self.bounds, self.owned.get(worker, ())))

    def timed(self, worker: str, numbers: list[int], seconds: float) -> None:
        chunks, before = self._times.get(worker, (0, 0.0))
        self._times[worker] = chunks + len(numbers), before + seconds

    def speeds(self, threads: dict[str, int]) -> dict[str, float]:
        mean = sum(threads.values()) / len(threads)
        return {name: self._pace.get(name, count / mean) for name, count in threads.items()}

    def balance(self, threads: dict[str, int]) -> None:
        """Before a pass: give each worker a share that suits its speed in the last ones."""
        rates = {name: chunks / seconds for name, (chunks, seconds) in self._times.items()}
        if len(rates) > 1 and max(seconds for _, seconds in self._times.values()) > 1:
            speeds, mean = self.speeds(threads), sum(rates.values()) / len(rates)
            for name in rates.keys() & speeds.keys():
                self._pace[name] = (speeds[name] + rates[name] / mean) / 2
        self._times.clear()
        speeds = self.speeds(threads)

        def load(name: str, more: int = 0) -> float:
            return (len(self.owned[name]) + more) / speeds[name]

        for number in sorted(self._unowned):
            self.owned[min(speeds, key=lambda name: load(name, 1))].add(number)
        self._unowned.clear()
        fair = self.count / sum(speeds.values())
        if max(map(load, speeds)) > _UNEVEN * fair:
            while True:
                giver, taker = max(speeds, key=load), min(speeds, key=lambda name: load(name, 1))
                if load(taker, 1) * 1.05 >= load(giver):
                    break
                self._move(max(self.owned[giver]), giver, taker)

    def take(self, worker: str, waiting: set[int], most: int, crew: Collection[str]) -> list[int]:
        """Up to `most` waiting chunks: its own, else a lost worker's, else an overworked one's."""
        numbers = sorted(waiting & self.owned[worker])[:most]
        if not numbers:
            orphans = sorted(waiting & self._unowned)
            numbers = orphans[: min(most, -(-len(orphans) // len(crew)))]
            self._unowned.difference_update(numbers)
            self.owned[worker].update(numbers)
        if not numbers and waiting:
            giver = max(self.owned, key=lambda name: len(waiting & self.owned[name]))
            if len(backlog := sorted(waiting & self.owned[giver])) >= _BACKLOG * most:
                numbers = backlog[-most:]
                for number in numbers:
                    self._move(number, giver, worker)
        waiting.difference_update(numbers)
        return numbers

    def lose(self, worker: str) -> None:
        self._unowned |= self.owned.pop(worker, set())
        self._given_up.pop(worker, None)

    def given_up(self, worker: str) -> set[int]:
        return self._given_up[worker]

    def hand_over(self, worker: str) -> tuple[int, ...]:
        """The chunks that the worker must now be told to forget."""
        return tuple(self._given_up.pop(worker, ()))

    def _move(self, number: int, giver: str, taker: str) -> None:
        self.owned[giver].remove(number)
        self._given_up[giver].add(number)
        self.owned[taker].add(number)
