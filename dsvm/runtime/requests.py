"""The work that a coordinator asks of its workers, scans and starts apart."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.products import Evaluator, Expansion
from dsvm.kernels.rows import Rows
from dsvm.runtime.descent import Descent, Order, Outcome
from dsvm.runtime.shard import Held, Place, read, read_ahead
from dsvm.runtime.source import Chunk
from dsvm.runtime.worker import Worker
from dsvm.solver.pool import union


@dataclass(frozen=True)
class OverChunks:
    places: tuple[Place, ...]

    def needs(self) -> Array | None:
        return None


@dataclass(frozen=True)
class Measure(OverChunks):
    """A pass over raw chunks: see `source.Fold`."""

    name: ClassVar[str] = "measure"
    measure: Callable[[Chunk], Any]
    merge: Callable[[Any, Any], Any]

    def run(self, worker: Worker) -> Any:
        def load(place: Place) -> Any:
            worker.threads.check()
            assert place.part is not None
            return self.measure(read(place.part, worker.meter))

        results = read_ahead(load, self.places, min(2, worker.threads.count), worker.meter)
        return reduce(self.merge, (result for _, result in results))


@dataclass(frozen=True)
class Visit(OverChunks):
    """A pass over prepared chunks, which lists what a function makes of each."""

    name: str
    function: Callable[[Held], Any]

    def run(self, worker: Worker) -> list[Any]:
        resident = [worker.shard.resident.get(place.number) for place in self.places]
        if None not in resident:
            return worker.threads.map(self.function, resident)  # type: ignore[arg-type]
        results = []
        for _, held in worker.shard.chunks(self.places, worker.meter):
            worker.threads.check()
            results.append(self.function(held))
        return results


def within(held: Held, ids: Array) -> slice:
    """The stretch of the sorted `ids` that lies in the chunk."""
    return slice(*np.searchsorted(ids, [held.labels.first, held.labels.first + len(held.rows)]))


def pick_rows(ids: Array, held: Held) -> Rows:
    return held.rows[ids[within(held, ids)] - held.labels.first].copy()


def sum_rows(ids: Array, coefficients: Any, held: Held) -> Any:
    """The chunk's share of w."""
    here = within(held, ids)
    return Expansion(held.rows[ids[here] - held.labels.first], coefficients[here]).normals()


@dataclass(frozen=True)
class Stock:
    """Nothing to do: its envelope brings a parcel of the rows that a later request needs."""

    name: ClassVar[str] = "stock"

    def needs(self) -> None:
        return None

    def run(self, worker: Worker) -> None:
        return None


@dataclass(frozen=True)
class Optimise:
    name: ClassVar[str] = "optimise"
    orders: tuple[Order, ...]

    def needs(self) -> Array:
        return union(order.rows.ids for order in self.orders)

    def run(self, worker: Worker) -> list[Outcome]:
        shop, pool = worker.shop, worker.pool
        if shop.cache.most:
            with worker.meter.timing("kernel"):
                worker.meter.entries += shop.cache.cover(self.needs(), pool, worker.threads)
        return worker.threads.map(
            lambda order: Descent(order, pool.get(order.rows.ids), shop).run(), self.orders
        )


@dataclass(frozen=True)
class Crossing:
    """What the other groups' steps do to one group's rows."""

    left: Array
    right: Array
    coefficients: Any  # CSR, right x steps
    dtype: Any
    negligible: float

    def __len__(self) -> int:
        return len(self.left)

    def compute(self, worker: Worker) -> Array:
        shop, left = worker.shop, worker.pool.get(self.left)
        expansion = Expansion(worker.pool.get(self.right), self.coefficients)
        evaluator = Evaluator(
            shop.kernel, expansion, self.dtype, shop.traits.local, True, self.negligible
        )
        values = evaluator(left, worker.threads).astype(self.dtype)
        worker.meter.entries += evaluator.computed
        return values


@dataclass(frozen=True)
class Cross:
    name: ClassVar[str] = "cross"
    crossings: tuple[Crossing, ...]

    def needs(self) -> Array:
        return union(ids for it in self.crossings for ids in (it.left, it.right))

    def run(self, worker: Worker) -> list[Array]:
        with worker.meter.timing("kernel"):
            return worker.threads.map(lambda crossing: crossing.compute(worker), self.crossings)
