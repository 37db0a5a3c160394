"""The work that a coordinator asks of its workers, scans apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.kernels.cells import cell_order
from dsvm.kernels.products import Evaluator, Expansion
from dsvm.runtime.matrix import SubMatrix
from dsvm.runtime.report import Report, Reporting
from dsvm.runtime.shard import Place, read, read_ahead
from dsvm.runtime.worker import Request, Worker
from dsvm.solver.decomposition import optimise
from dsvm.solver.ids import Table, union
from dsvm.solver.problem import LabelledRows
from dsvm.solver.subproblem import Order, Outcome


@dataclass(frozen=True)
class _Fold(Request):
    function: Callable[[Any], Any]
    combine: Callable[[Any, Any], Any]

    def merge(self, worker: Worker, results: Iterable[Any]) -> Any:
        return reduce(self.combine, results)


class Measure(_Fold):
    """A pass over raw chunks: see `source.Fold`."""

    name = "measure"

    def run(self, worker: Worker, share: tuple[Place, ...]) -> Any:
        def load(place: Place) -> Any:
            worker.threads.check()
            assert place.part is not None
            return self.function(read(place.part, worker.meter))

        results = read_ahead(load, share, min(2, worker.threads.count), worker.meter)
        return self.merge(worker, (result for _, result in results))


class Visit(_Fold):
    """A pass over prepared chunks: see `Operator.reduce`."""

    name = "start"

    def run(self, worker: Worker, share: tuple[Place, ...]) -> Any:
        resident = [worker.shard.resident.get(place.number) for place in share]
        if None not in resident:
            return self.merge(worker, worker.threads.map(self.function, resident))

        def visit(held: LabelledRows) -> Any:
            worker.threads.check()
            return self.function(held)

        chunks = worker.shard.chunks(share, worker.meter)
        return self.merge(worker, (visit(held) for _, held in chunks))


def sum_rows(table: Table, held: LabelledRows) -> Any:
    """The chunk's share of w."""
    ids, coefficients = table.cut(held.within(table.ids))
    return Expansion(held.rows[ids - held.first], coefficients).normals()


class Fetch(Reporting):
    """Brings rows to the root. A share is the chunks, and the sorted ids that each has."""

    name = "fetch"

    def run(self, worker: Worker, share: list[tuple[Place, Array]]) -> Report:
        at_hand, wanted = worker.working_set.pool, {place.number: ids for place, ids in share}
        known = union(ids for _, ids in share if at_hand.holds(ids).all())
        rows = [at_hand.get(known)] if len(known) else []
        unread = [place for place, ids in share if not at_hand.holds(ids).all()]
        for number, held in worker.shard.chunks(unread, worker.meter):
            worker.threads.check()
            rows.append(held.rows[wanted[number] - held.first].copy())
        return Report(rows=rows)

    def room(self, worker: Worker) -> int | None:
        return None  # the coordinator has made it


class Publish(Request):
    """Nothing to do: the call brings a parcel of the rows that a later one needs."""

    name = "stock"


@dataclass(frozen=True)
class OnRoot(Request):
    """A function of some rows in the root's pool. The share is their ids."""

    name: str
    function: Callable[..., Any]

    def run(self, worker: Worker, share: Array) -> Any:
        return self.function(worker.pool.get(share))


@dataclass(frozen=True)
class Arrange(Request):
    name = "partition"
    ids: Array
    cell: int

    def run(self, worker: Worker, share: dict[int, int]) -> dict[int, Array]:
        arrange = partial(cell_order, worker.pool.get(self.ids), self.cell)
        orders = worker.threads.map(arrange, share.values())
        return {at: order.astype(np.int32) for at, order in zip(share, orders, strict=True)}


class Optimise(Request):
    name = "optimise"

    def run(self, worker: Worker, share: dict[int, Order]) -> dict[int, Outcome]:
        matrices, meter = worker.matrices, worker.meter
        if matrices.cache.most:
            ids = union(order.rows.ids for order in share.values())
            with meter.timing("kernel"):
                meter.entries += matrices.cache.cover(ids, worker.pool, worker.threads)

        def solve(order: Order) -> Outcome:
            matrix = SubMatrix(matrices, worker.pool.get(order.rows.ids), order, meter)
            return optimise(order, matrix, worker.threads, partial(meter.timing, "solve"))

        return dict(zip(share, worker.threads.map(solve, share.values()), strict=True))


@dataclass(frozen=True)
class Product(Request):
    """See `Operator.product`. A share has the ids of some parts."""

    name = "cross"
    ids: Array
    step: Array
    negligible: float

    def run(self, worker: Worker, share: dict[int, Array]) -> dict[int, Array]:
        kernel, local = worker.matrices.kernel, worker.matrices.traits.local
        expansion = Expansion.single(worker.pool.get(self.ids), self.step)
        with worker.meter.timing("kernel"):
            evaluator = Evaluator(kernel, expansion, self.step.dtype, local, False, self.negligible)
            found = {
                at: evaluator(worker.pool.get(it), worker.threads)[0] for at, it in share.items()
            }
        worker.meter.entries += evaluator.computed
        return found


class Moved(NamedTuple):
    """The rows that the groups of a parallel step have moved, group after group."""

    ids: Array
    steps: Array  # rows x prices
    starts: Array  # where each group's rows begin, and the last one's end


@dataclass(frozen=True)
class Couple(Request):
    """What the other groups' steps do to each group. The effects stay for `Multiply`.

    A share has, for each of its groups, all their ids, and which of those have moved.
    """

    name = "cross"
    serial: int
    moved: Moved
    negligible: float

    def run(self, worker: Worker, share: dict[int, tuple[Array, Array]]) -> dict[int, Array]:
        ids, steps, starts = self.moved
        groups, prices, local = len(starts) - 1, steps.shape[1], worker.matrices.traits.local
        columns = np.arange(groups * prices, dtype=np.int32).reshape(groups, prices)
        columns, right = columns.repeat(np.diff(starts), axis=0), worker.pool.get(ids)

        def effects(group: int) -> Array:
            others = np.r_[: starts[group], starts[group + 1] : len(ids)]
            cuts = np.arange(len(others) + 1, dtype=np.int32) * prices
            table = sparse.csr_array(
                (steps[others].ravel(), columns[others].ravel(), cuts),
                shape=(len(others), groups * prices),
            )
            expansion = Expansion(right[others], table)
            evaluator = Evaluator(
                worker.matrices.kernel, expansion, steps.dtype, local, True, self.negligible
            )
            values = evaluator(worker.pool.get(share[group][0]), worker.threads)
            worker.meter.entries += evaluator.computed
            return values

        with worker.meter.timing("kernel"):
            found = dict(zip(share, worker.threads.map(effects, share), strict=True))
        worker.effects = self.serial, found
        return {
            at: (found[at][:, moved] @ steps[starts[at] : starts[at + 1]].astype(np.float64)).T
            for at, (_, moved) in share.items()
        }


@dataclass(frozen=True)
class Multiply(Request):
    name = "mix"
    serial: int
    weights: Array

    def run(self, worker: Worker, share: Any) -> dict[int, Array]:
        serial, found = worker.effects or (None, {})
        return {at: self.weights @ it for at, it in found.items() if serial == self.serial}
