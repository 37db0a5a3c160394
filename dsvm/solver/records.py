"""What a fit gives back, and what it leaves to go on from."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from dsvm.arrays import Array, Block
from dsvm.solver.primal.ramps import Ramp

# Why a fit ended. "stalled": the gap stopped falling short of `tol`, as on unscaled columns.
Reason = Literal["converged", "max_iter", "max_time", "stalled", "compressed"]
_MOST_GAPS = 1000


@dataclass(frozen=True)
class WorkerRecord:
    name: str
    rows: int  # in its shard
    entries_per_second: float  # kernel values, while it was busy
    memory: int  # resident bytes of its process
    budget: int


@dataclass(frozen=True)
class Round:
    """The state after a round, which ends with a scan. Every field is plain enough for JSON."""

    number: int  # from 1; one more scan comes before the first round
    seconds: float  # since the fit began, earlier runs of a resumed one included
    gap: float  # the worst of all problems
    objective: float  # their sum; a little less until it is certified
    certified: bool  # the gap was computed in float64 over all rows
    support: int  # rows with a multiplier in any problem
    free: int  # multipliers on the margin, over all problems
    bound: int  # multipliers at the bound
    violators: int
    swapped: int  # rows that entered the working sets before this scan
    working_set: int
    deals: int  # parallel steps
    # Of each problem; None until it has been started. See `thinned`.
    gaps: tuple[float | None, ...]
    tasks: int  # in this round, as are the next four
    entries: int  # kernel values
    bytes_read: int
    bytes_sent: int  # between coordinator and workers, both ways
    worker_seconds: float  # of CPU
    workers: tuple[WorkerRecord, ...]
    lost_workers: int  # so far
    checkpoints: int  # so far
    way: str = ""  # how most of its sub-problems were solved, and why; empty if it only scanned


def thinned(history: Sequence[Round]) -> list[Round]:
    """With many problems only the last round keeps its `gaps`, which would outweigh the model."""
    return [
        *(replace(it, gaps=()) if len(it.gaps) > _MOST_GAPS else it for it in history[:-1]),
        *history[-1:],
    ]


def history_to_json(history: Sequence[Round]) -> dict[str, Any]:
    """The ways stand apart, where a reader of the first format does not mind them."""
    records = [asdict(replace(it, gaps=())) | {"gaps": it.gaps} for it in thinned(history)]
    return {"ways": [record.pop("way") for record in records], "history": records}


def history_from_json(stored: Mapping[str, Any]) -> list[Round]:
    history = []
    for at, record in enumerate(stored["history"]):
        workers = tuple(WorkerRecord(**it) for it in record["workers"])
        way = stored["ways"][at] if "ways" in stored else ""
        history.append(
            Round(**record | {"gaps": tuple(record["gaps"]), "workers": workers}, way=way)
        )
    return history


@dataclass(frozen=True)
class Solution:
    """Arrays without a stated shape have one value for each problem."""

    support: Array  # the sorted numbers of the rows with a multiplier in any problem
    beta: Any  # CSR array, problems x support
    rows: Block | None  # the support rows, prepared; None if they do not fit the budget
    normals: Block | None  # w of a linear kernel, problems x width; sparse only if it must be
    w0: Array  # the decision value is K beta + w0
    epsilon: Array  # as given or as found
    objective: Array  # L; without the epsilon term where epsilon is found
    norm: Array  # |w|^2 = beta' K beta; NaN unless certified
    gap: Array
    free: Array  # how many multipliers are on the margin
    bound: Array
    certified: bool
    reason: Reason
    history: list[Round] = field(default_factory=list)
    # The rule that gives each row's multiplier, where `beta` is too large to keep, and so is empty,
    # or where the passes of `primal` were stopped, and it does not add up to `normals`.
    ramps: list[Ramp] | None = None

    @property
    def has_multipliers(self) -> bool:
        return bool(self.beta.nnz or not (self.free + self.bound).any())

    @property
    def support_count(self) -> int:
        """Without the multipliers, that of the problem with the most."""
        return len(self.support) if self.has_multipliers else int((self.free + self.bound).max())


@dataclass(frozen=True)
class Snapshot:
    """All that a stopped fit needs to go on: JSON fields and named arrays."""

    fields: dict[str, Any]
    arrays: dict[str, Array]
    version: int = 1  # of the oldest format that can hold it
