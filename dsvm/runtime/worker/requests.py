"""The work that a coordinator asks of its workers, scans apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from dsvm.arrays import Array
from dsvm.kernels.products import Expansion
from dsvm.runtime.worker.groups import SentSubtask, Stepped
from dsvm.runtime.worker.matrix import SubMatrix
from dsvm.runtime.worker.report import Report, Reporting
from dsvm.runtime.worker.shard import Place, read, read_ahead
from dsvm.runtime.worker.state import Request, Worker
from dsvm.solver import bundles, descent
from dsvm.solver.bundles import Bundle, Solved
from dsvm.solver.decomposition import optimise
from dsvm.solver.ids import Table, union
from dsvm.solver.operator import Draw
from dsvm.solver.problem import LabelledRows
from dsvm.solver.subproblem import SubSolution, Subtask


@dataclass(frozen=True)
class _Reducing(Request):
    function: Callable[[Any], Any]
    combine: Callable[[Any, Any], Any]

    def merge(self, worker: Worker, results: Iterable[Any]) -> Any:
        return reduce(self.combine, results)


class Measure(_Reducing):
    """A pass over raw chunks: see `source.Fold`."""

    name, long = "survey", True

    def run(self, worker: Worker, share: tuple[Place, ...]) -> Any:
        def load(place: Place) -> Any:
            worker.threads.check()
            assert place.part is not None
            return self.function(read(place.part, worker.meter))

        results = read_ahead(load, share, min(2, worker.threads.count), worker.meter)
        return self.merge(worker, (result for _, result in results))


@dataclass(frozen=True)
class Visit(_Reducing):
    """A pass over prepared chunks: see `Operator.reduce`."""

    name: str

    @property
    def long(self) -> bool:  # type: ignore[override]
        return self.name == "certify"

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
    """Nothing to do: the call brings a message of the rows that a later one needs."""

    name = "stock"


@dataclass(frozen=True)
class OnRoot(Request):
    """A function of some rows in the root's pool. The share is their ids."""

    name: str
    function: Callable[..., Any]

    def run(self, worker: Worker, share: Array) -> Any:
        return self.function(worker.pool.get(share))


class Optimise(Request):
    name = "optimise"

    def run(self, worker: Worker, share: dict[int, Subtask]) -> dict[int, SubSolution]:
        matrices, meter = worker.matrices, worker.meter
        matrices.for_blocks()
        if matrices.cache.most:
            ids = union(subtask.rows.ids for subtask in share.values())
            with meter.timing("kernel"):
                meter.entries += matrices.cache.cover(ids, worker.pool, worker.threads)

        def solve(subtask: Subtask) -> SubSolution:
            rows = worker.pool.get(subtask.rows.ids)
            if subtask.by_descent:
                with meter.timing("solve"):
                    return descent.optimise(subtask, rows, worker.threads)
            with matrices.block() as room:
                matrix = SubMatrix(matrices, rows, subtask, meter, room)
                return optimise(subtask, matrix, worker.threads, partial(meter.timing, "solve"))

        return dict(zip(share, worker.threads.map(solve, share.values()), strict=True))


class SolveBundles(Request):
    name = "optimise"

    def run(self, worker: Worker, share: dict[int, Bundle]) -> dict[int, Solved]:
        matrices, meter = worker.matrices, worker.meter
        matrices.for_blocks()

        def solve(bundle: Bundle) -> Solved:
            with matrices.block() as room:
                with meter.timing("kernel"):
                    gram = matrices.whole(worker.pool.get(bundle.ids), room)
                meter.entries += len(gram) ** 2
                with meter.timing("solve"):
                    return bundles.solve(bundle, worker.shard.task.batch, gram)

        return dict(zip(share, worker.threads.map(solve, share.values()), strict=True))


@dataclass(frozen=True)
class Step(Request):
    """See `Operator.step`. A share has the subtasks of some groups.

    The draw is sent with its first step, and again if a worker lacks it.
    """

    name = "groups"
    serial: int  # of the draw
    draw: Draw | None

    def run(self, worker: Worker, share: dict[int, SentSubtask]) -> Stepped:
        held = worker.matrices.for_draw(self.serial, self.draw, sorted(share))
        if held is None:
            return Stepped({})
        return held.step(worker.pool.get(held.draw.ids), share, worker.meter)

    def merge(self, worker: Worker, results: list[Stepped]) -> Stepped:
        steps, effects = zip(*results, strict=True)
        return Stepped(super().merge(worker, list(steps)), sum(effects))
