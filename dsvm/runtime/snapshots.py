"""A fit's state as JSON fields and named arrays, and back. docs/formats.md lists them."""

from dataclasses import asdict, dataclass, field, fields

import numpy as np

from dsvm.runtime.settings import Snapshot
from dsvm.solver.progress import Progress
from dsvm.solver.records import Round, WorkerRecord
from dsvm.solver.violators import Violators

_FIGURES = [it for it in fields(Progress) if it.name not in ("ids", "beta")]


@dataclass
class Pass:
    """A scan as far as it has come."""

    findings: dict[int, Violators]
    exact: bool
    complete: bool = True  # no row was shrunk
    done: set[int] = field(default_factory=set)  # chunks
    whole: bool = True  # false while findings are being added, where an interrupt may land

    def add(self, findings: dict[int, Violators], complete: bool, chunks: set[int]) -> None:
        self.whole = False
        for problem, found in findings.items():
            self.findings[problem].merge(found)
        self.complete &= complete
        self.done |= chunks
        self.whole = True


@dataclass
class State:
    problems: list[Progress | None]  # None until a problem is started
    history: list[Round] = field(default_factory=list)
    seconds: float = 0.0
    scan: Pass | None = None  # of the present multipliers, if one is under way or just done
    cut: tuple[int, int, int] = (0, 0, 0)  # its first problem, their count, and a chunk's rows


def pack(state: State) -> Snapshot:
    started = {at: it for at, it in enumerate(state.problems) if it is not None}
    arrays = {
        "problems": np.array(list(started), np.int64),
        "counts": np.array([len(it.ids) for it in started.values()], np.int64),
        "ids": np.concatenate([np.empty(0, np.int64), *(it.ids for it in started.values())]),
        "beta": np.concatenate([np.empty(0), *(it.beta for it in started.values())]),
    }
    for figure in _FIGURES:
        arrays[figure.name] = np.array([getattr(it, figure.name) for it in started.values()], float)
    described = {"seconds": state.seconds, "history": [asdict(it) for it in state.history]}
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
    return Snapshot(described, arrays)


def unpack(snapshot: Snapshot, count: int) -> State:
    described, arrays = snapshot.fields, snapshot.arrays
    state = State(
        [None] * count, [_round(**it) for it in described["history"]], described["seconds"]
    )
    cuts = np.cumsum(arrays["counts"])[:-1]
    ids, beta = np.split(arrays["ids"], cuts), np.split(arrays["beta"], cuts)
    for at, problem in enumerate(arrays["problems"]):
        figures = {it.name: it.type(arrays[it.name][at]) for it in _FIGURES}  # type: ignore[operator]
        state.problems[problem] = Progress(ids[at], beta[at], **figures)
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
    return state


def _round(gaps: list[float | None], workers: list[dict], **figures: float) -> Round:
    records = tuple(WorkerRecord(**worker) for worker in workers)
    return Round(gaps=tuple(gaps), workers=records, **figures)  # type: ignore[arg-type]
