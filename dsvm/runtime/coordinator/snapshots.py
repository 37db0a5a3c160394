"""A fit's state as JSON fields and named arrays, and back. docs/internals.md lists them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.rows import Rows
from dsvm.solver.primal import ramps
from dsvm.solver.primal.iterate import Iterate
from dsvm.solver.primal.sampling import PrioritySample, Sampled
from dsvm.solver.primal.spread import Spread
from dsvm.solver.primal.tally import PassTally
from dsvm.solver.problem import LabelledRows, Labels
from dsvm.solver.progress import Progress
from dsvm.solver.records import Round, Snapshot, history_from_json, history_to_json
from dsvm.solver.violators import Criteria, Violators

_FIGURES: dict[str, type] = {  # of a problem. They are the format, whatever else `Progress` has.
    **dict.fromkeys(("w0", "epsilon", "objective", "assured", "norm"), float),
    **dict.fromkeys(("gap", "first_gap", "best_gap"), float),
    **dict.fromkeys(("rows", "free", "violators", "outside", "idle_steps", "idle_rounds"), int),
    "certified": bool,
}
_RAMPS, _ARRAYS = ("best", "trial", "retreat"), ("normal", "probes")  # of an iterate
_NUMBERS: dict[str, type] = {
    **dict.fromkeys(("damping", "merit", "floor", "idle"), float),
    **dict.fromkeys(("support", "passes", "misses", "setbacks"), int),
    "rounded": bool,
}
_PASSES_VERSION = 4  # of a checkpoint that has iterates


@dataclass
class Pass:
    """A scan as far as it has come."""

    findings: dict[int, Violators]
    exact: bool
    complete: bool = True  # no row was shrunk
    done: set[int] = field(default_factory=set)  # chunks
    whole: bool = True  # false while findings are being added, where an interrupt may land

    @classmethod
    def blank(cls, criteria_of: Mapping[int, Criteria], exact: bool) -> "Pass":
        return cls({at: Violators(it.quotas) for at, it in criteria_of.items()}, exact)

    def add(self, findings: dict[int, Violators], complete: bool, chunks: set[int]) -> None:
        self.whole = False
        for problem, found in findings.items():
            self.findings[problem].merge(found)
        self.complete &= complete
        self.done |= chunks
        self.whole = True


class PartTally(NamedTuple):
    """A pass of `solver.primal` as far as it has come."""

    key: tuple[int, ...]  # of its question
    done: frozenset[int]  # chunks
    tally: PassTally


@dataclass
class State:
    problems: list[Progress | None]  # None until a problem is started
    history: list[Round] = field(default_factory=list)
    seconds: float = 0.0
    scan: Pass | None = None  # of the present multipliers, if one is under way or just done
    tally: PartTally | None = None  # the same, of the present iterates
    cut: tuple[int, int, int] = (0, 0, 0)  # its first problem, their count, and a chunk's rows


def pack(state: State) -> Snapshot:
    started = {at: it for at, it in enumerate(state.problems) if it is not None}
    arrays = {
        "problems": np.array(list(started), np.int64),
        "counts": np.array([len(it.ids) for it in started.values()], np.int64),
        "ids": np.concatenate([np.empty(0, np.int64), *(it.ids for it in started.values())]),
        "beta": np.concatenate([np.empty(0), *(it.beta for it in started.values())]),
    }
    for name in _FIGURES:
        arrays[name] = np.array([getattr(it, name) for it in started.values()], float)
    described = {"seconds": state.seconds, **history_to_json(state.history)}
    if (scan := state.scan) is not None and scan.whole and scan.done:
        found = scan.findings
        tables = [findings.prune() for findings in found.values()]
        described["scan"] = {
            "cut": list(state.cut),
            "exact": scan.exact,
            "complete": scan.complete,
            "problems": list(found),
            "counts": [len(table) for table in tables],
        }
        arrays["scan_chunks"] = np.array(sorted(scan.done))
        arrays["scan_candidates"] = np.concatenate(tables)
        arrays["scan_totals"] = np.stack([it.totals for it in found.values()])
        arrays["scan_worst"] = np.concatenate([it.worst for it in found.values()])
    iterates = {at: it.iterate for at, it in started.items() if it.iterate}
    if not iterates:
        return Snapshot(described, arrays)
    arrays |= _of_iterates(iterates)
    if (part := state.tally) is not None and part.done:
        described["tally"] = {
            "cut": list(state.cut),
            "key": list(part.key),
            "floor": (tally := part.tally.cut()).sample.floor,
        }
        arrays |= {"tally_chunks": np.array(sorted(part.done)), **_of_tally(tally)}
    return Snapshot(described, arrays, _PASSES_VERSION)


def _of_iterates(iterates: dict[int, Iterate]) -> dict[str, Array]:
    arrays = {"iterate_problems": np.array(list(iterates))}
    for name in (*_RAMPS, *_ARRAYS, *_NUMBERS):
        each = [getattr(it, name) for it in iterates.values()]
        arrays[f"iterate_{name}"] = (
            ramps.as_table(each) if name in _RAMPS else np.array(each, float)
        )
    return arrays


def _iterates(arrays: dict[str, Array]) -> dict[int, Iterate]:
    if not (own := _named("iterate_", arrays)):
        return {}
    each: dict[str, Any] = {name: ramps.from_table(own[name]) for name in _RAMPS}
    each |= {name: own[name] for name in _ARRAYS}
    each |= {name: [*map(kind, own[name])] for name, kind in _NUMBERS.items()}
    return {
        problem: Iterate(**{name: it[at] for name, it in each.items()})
        for at, problem in enumerate(own["problems"].tolist())
    }


def _of_tally(tally: PassTally) -> dict[str, Array]:
    arrays = tally.totals._asdict() | (tally.spread._asdict() if tally.spread else {})
    if len(tally.plays):
        arrays["plays"] = tally.plays
    for held, scores, priorities in tally.sample.parts:
        arrays |= {name: it.T for name, it in held.labels._asdict().items()}
        arrays |= {"X": held.rows.block(), "ids": held.rows.ids}
        arrays |= {"scores": scores, "priorities": priorities}
    return {f"tally_{name}": it for name, it in arrays.items()}


def _tally(own: dict[str, Array], floor: float) -> PassTally:
    parts: tuple[Sampled, ...] = ()
    if "X" in own:
        labels = Labels(*(np.ascontiguousarray(own[name].T) for name in Labels._fields))
        held = LabelledRows(Rows.of(own["X"], own["ids"]), labels)
        parts = (Sampled(held, own["scores"], own["priorities"]),)
    size = own["pull"].shape[-1]
    return PassTally(
        ramps.RampSums(own["pull"], own["figures"]),
        own.get("plays", np.zeros((0, size + 1, size))),
        Spread(*(own[name] for name in Spread._fields)) if "sums" in own else None,
        PrioritySample(len(own.get("ids", ())), floor, parts),
    )


def _named(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): it for name, it in arrays.items() if name.startswith(prefix)}


def unpack(snapshot: Snapshot, count: int) -> State:
    described, arrays = snapshot.fields, snapshot.arrays
    state = State([None] * count, history_from_json(described), described["seconds"])
    cuts = np.cumsum(arrays["counts"])[:-1]
    ids, beta = np.split(arrays["ids"], cuts), np.split(arrays["beta"], cuts)
    iterates = _iterates(arrays)
    for at, problem in enumerate(arrays["problems"].tolist()):
        figures = {name: kind(arrays[name][at]) for name, kind in _FIGURES.items()}
        state.problems[problem] = Progress(
            ids[at], beta[at], iterate=iterates.get(problem), **figures
        )
    if scan := described.get("scan"):
        tables = np.split(arrays["scan_candidates"], np.cumsum(scan["counts"])[:-1])
        worst = np.split(arrays["scan_worst"], len(tables))
        found = {
            problem: Violators(
                (0, 0, 0), totals=arrays["scan_totals"][at], worst=worst[at], tables=[tables[at]]
            )
            for at, problem in enumerate(scan["problems"])
        }
        state.scan = Pass(
            found, scan["exact"], scan["complete"], set(arrays["scan_chunks"].tolist())
        )
        state.cut = tuple(scan["cut"])
    if part := described.get("tally"):
        tally = _tally(_named("tally_", arrays), part["floor"])
        done = frozenset(arrays["tally_chunks"].tolist())
        state.tally, state.cut = PartTally(tuple(part["key"]), done, tally), tuple(part["cut"])
    return state
