"""One worker's chunks, and what it remembers of them. All of it can be rebuilt from the store."""

import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import StorageError
from dsvm.kernels.cells import cell_order
from dsvm.kernels.rows import Rows
from dsvm.runtime.meter import Meter
from dsvm.runtime.plan import Plan
from dsvm.runtime.task import Task
from dsvm.solver.problem import LabelledRows, Labels
from dsvm.source import Chunk, Part

Loaded = TypeVar("Loaded")


class Place(NamedTuple):
    number: int  # of the chunk
    part: Part | None  # left out where the worker is known to hold the chunk


def read_ahead(
    load: Callable[[Place], Loaded], places: Sequence[Place], depth: int, meter: Meter
) -> Iterator[tuple[int, Loaded]]:
    """Each chunk in turn, while the next `depth` are read on other threads."""
    if sum(place.part is not None for place in places) <= 1:
        for place in places:
            with meter.timing("read"):
                loaded = load(place)
            yield place.number, loaded
        return
    pending: deque[Future[Loaded]] = deque()
    readers = ThreadPoolExecutor(depth, "dsvm-read")
    try:
        pending.extend(readers.submit(load, place) for place in places[:depth])
        for at, place in enumerate(places):
            with meter.timing("read"):
                loaded = pending.popleft().result()
            pending.extend(readers.submit(load, it) for it in places[at + depth : at + depth + 1])
            yield place.number, loaded
    finally:
        readers.shutdown(wait=False, cancel_futures=True)


def read(part: Part, meter: Meter) -> Chunk:
    chunk = part.read()
    meter.bytes_read += Rows.bytes_of(chunk.X)
    return chunk


@dataclass
class HeldChunk(LabelledRows):
    """A chunk in the form that is computed on."""

    order: Array | None = None  # its rows that have weight; nearby ones together, if that pays

    @property
    def nbytes(self) -> int:
        return sum(it.nbytes for it in (*self.rows.flat[:3], *self.labels)) + 32 * len(self.rows)


class Sums(NamedTuple):
    """K beta at a chunk's active rows, for the multipliers that `version` stands for."""

    version: int
    active: Array
    values: Array  # problems x active
    complete: bool  # no row is shrunk

    @property
    def nbytes(self) -> int:
        return self.active.nbytes + self.values.nbytes


class Shard:
    def __init__(self, task: Task, plan: Plan, scratch: str | None) -> None:
        self.task, self.plan, self.scratch = task, plan, scratch
        self.resident: dict[int, HeldChunk] = {}
        self._sums: dict[int, Sums] = {}
        self._versions: dict[int, int] = {}  # also of the sums that lie in files
        self._sums_bytes = self._resident_bytes = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def chunks(self, places: Sequence[Place], meter: Meter) -> Iterator[tuple[int, HeldChunk]]:
        """The chunks in turn. Those that fit stay resident."""
        places = [Place(at, None if at in self.resident else part) for at, part in places]
        for number, held in read_ahead(
            lambda place: self._load(place, meter), places, self.plan.read_ahead, meter
        ):
            room = self.plan.resident_bytes - self._resident_bytes
            if number not in self.resident and held.nbytes <= room:
                self.resident[number] = held
                self._resident_bytes += held.nbytes
            yield number, held

    def _load(self, place: Place, meter: Meter) -> HeldChunk:
        if place.part is None:
            return self.resident[place.number]
        chunk = read(place.part, meter)
        labelled = self.task.label(chunk)
        rows = Rows.of(labelled.X, np.arange(chunk.start, chunk.start + labelled.X.shape[0]))
        labels = Labels(
            np.array(labelled.kind, np.int64),
            np.array(labelled.value, np.float64),
            np.array(labelled.weight, np.float64),
        )
        held = HeldChunk(rows.as_form(self.plan.profile.sparse), labels)
        if place.number not in self._versions and not self.plan.profile.by_passes:
            self.order(held)  # here it runs beside the other chunks' work
        return held

    def order(self, held: HeldChunk) -> Array:
        if held.order is None:
            batch = self.task.batch
            takes_part = np.asarray((batch.low < batch.high).any(axis=0))[held.labels.kind]
            order = np.flatnonzero(np.atleast_2d(takes_part & (held.labels.weight > 0)).any(axis=0))
            thresholds = self.plan.profile.thresholds
            if thresholds.skips_tiles and self.plan.rows > thresholds.group_rows:
                order = order[cell_order(held.rows[order], 128)]
            held.order = order
        return held.order

    def version(self, number: int) -> int | None:
        return self._versions.get(number)

    def take(self, number: int) -> Sums:
        """The sums, forgotten until `put`: a task that breaks off leaves no half update."""
        del self._versions[number]
        if number in self._sums:
            self._sums_bytes -= self._sums[number].nbytes
            return self._sums.pop(number)
        return pickle.loads(self._file(number).read_bytes())

    def put(self, number: int, sums: Sums) -> None:
        self._forget_sums(number)
        if self._sums_bytes + sums.nbytes <= self.plan.residual_bytes:
            self._sums[number] = sums
            self._sums_bytes += sums.nbytes
        else:
            try:
                with self._file(number).open("wb") as file:
                    pickle.dump(sums, file, protocol=5)
            except OSError as error:
                raise StorageError(
                    f"Cannot write residuals to the scratch folder ({error}). Free some space "
                    "there, point TMPDIR or the workers' --local-directory elsewhere, or raise "
                    "the memory budget."
                ) from error
        self._versions[number] = sums.version

    def drop(self, numbers: Sequence[int]) -> None:
        """Forget chunks that another worker has taken over."""
        for number in numbers:
            self._forget_sums(number)
            if number in self.resident:
                self._resident_bytes -= self.resident.pop(number).nbytes

    def close(self) -> None:
        if self._folder is not None:
            self._folder.cleanup()

    def _forget_sums(self, number: int) -> None:
        self._versions.pop(number, None)
        if number in self._sums:
            self._sums_bytes -= self._sums.pop(number).nbytes

    def _file(self, number: int) -> Path:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="dsvm-", dir=self.scratch)
        return Path(self._folder.name, str(number))
