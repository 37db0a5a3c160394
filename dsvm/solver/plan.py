"""How a memory budget is spent, worked out before anything is allocated."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from dsvm.errors import InputError
from dsvm.kernels.functions import Traits
from dsvm.solver.budget import format_bytes, usable
from dsvm.solver.source import Shape
from dsvm.solver.steps import MOST_ROWS

_CHUNK_BYTES = 32 << 20  # of a streamed chunk: larger ones read no faster
_CHUNK_ROWS = 1 << 18
_LEAST_ROWS = 128  # of a core and a working set; a chunk may have a quarter
_ENTRY_BYTES = 500  # for each row of a working set: candidates, multipliers, steps, messages
_DEAL_LOCAL = 4096  # with a local kernel, groups hardly interact and dealing pays from here
_DEAL_FAR = 12_000  # with any other, only if it brings in more workers
_MOST_GROUPS = 64  # the programme that mixes their steps grows with the cube


class Resources(NamedTuple):
    budget: int  # of the smallest worker, and of the coordinator
    workers: int
    threads: int  # of the largest worker
    in_process: bool


@dataclass(frozen=True)
class Profile:
    """The prepared rows, judged from a sample."""

    width: int
    sparse: bool  # the form that is fastest to compute on, whatever the store's
    length: float  # values in a row, in that form
    row_bytes: float
    label_bytes: float  # of a row while it is being prepared
    traits: Traits


@dataclass(frozen=True)
class Plan:
    """Sizes are for one worker. The coordinator needs only the working set's share."""

    resources: Resources
    profile: Profile
    rows: int
    chunk_rows: int
    read_ahead: int  # chunks
    problems: int  # that advance together
    pool_rows: int  # in all working sets together
    working_rows: int  # in one working set
    core_rows: int
    deal_rows: int  # a larger working set is dealt in groups
    groups: int
    reading_bytes: int
    tile_bytes: int
    working_bytes: int
    residual_bytes: int  # more go to scratch files
    resident_bytes: int
    column_bytes: int
    gram_bytes: int

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.chunk_rows)

    @property
    def resident_share(self) -> float:
        shard = self.rows / self.resources.workers * resident_row_bytes(self.profile)
        return min(1.0, self.resident_bytes / shard)

    def lines(self) -> list[tuple[str, str, str]]:
        """For people: each use of memory, its size, and what that holds."""
        budget, workers, threads, _ = self.resources
        residuals = self.rows / workers * _residual_row_bytes(self.problems)
        lines = [
            ("budget", budget, f"for each of {workers} workers with {threads} threads"),
            ("interpreter", budget - usable(budget), "Python and its libraries"),
            (
                "reading",
                self.reading_bytes,
                f"{self.chunks:,} chunks of {self.chunk_rows:,} rows, {self.read_ahead} read ahead",
            ),
            ("tiles", self.tile_bytes, f"kernel matrices of up to {self.core_rows:,} rows"),
            (
                "working set",
                self.working_bytes,
                f"{self.working_rows:,} rows for each of {self.problems:,} problems at a time, "
                f"in up to {self.groups} groups",
            ),
            (
                "residuals",
                self.residual_bytes,
                "all in memory"
                if residuals <= self.residual_bytes
                else "the rest in scratch files",
            ),
            ("resident chunks", self.resident_bytes, f"{self.resident_share:.0%} of the rows"),
            ("caches", self.column_bytes + self.gram_bytes, "kernel values, at most"),
        ]
        return [(name, format_bytes(size), note) for name, size, note in lines]


def resident_row_bytes(profile: Profile) -> float:
    return profile.row_bytes + 56  # labels, numbers and order


def _residual_row_bytes(problems: int) -> int:
    return 8 * problems + 8


def chunk_rows(shape: Shape, resources: Resources, row_bytes: float, room: float) -> int:
    """As large as fits `room`, shared evenly, and cut where the store's own chunks end."""
    most = min(room / row_bytes, _CHUNK_ROWS)
    if not (shape.in_memory and resources.in_process):
        most = min(most, max(_CHUNK_BYTES / max(shape.row_bytes, 1), shape.stored_rows))
    most = max(1, int(most))
    slots = resources.workers * (min(2, resources.threads) if shape.rows > 8192 else 1)
    count = -(-shape.rows // most)
    count = -(-count // slots) * slots if shape.rows > 64 * slots else count
    rows = max(1, -(-shape.rows // max(1, count)))
    if rows >= shape.stored_rows and count > 4 * slots:
        return rows - rows % shape.stored_rows
    return rows


def reading_rows(shape: Shape, resources: Resources) -> int:
    """The chunk of a pass that only reads, such as the one that learns the scaling."""
    row_bytes = 3 * shape.row_bytes + 8 * shape.columns * (not shape.sparse) + 200
    room = usable(resources.budget) - 2 * shape.read_bytes
    return chunk_rows(shape, resources, row_bytes, max(room / 4, _LEAST_ROWS * row_bytes))


def make_plan(shape: Shape, profile: Profile, problems: int, resources: Resources) -> Plan:
    """The plan; or a refusal that names the smallest budget that would do."""
    if plan := _plan(shape, profile, problems, resources):
        return plan
    enough = max(resources.budget, 1_000_000)
    while not _plan(shape, profile, problems, resources._replace(budget=enough)):
        enough += 10 ** (len(str(enough)) - 2) - enough % 10 ** (len(str(enough)) - 2)
    advice = ""
    if 4 * shape.read_bytes > usable(enough):
        advice = (
            f" Reading one of the store's chunks takes {format_bytes(shape.read_bytes)}: "
            "rechunk it into blocks of whole rows of a few MB, as dsvm.ingest does."
        )
    raise InputError(
        f"A memory budget of {format_bytes(resources.budget)} is too small for this fit. "
        f"The smallest that will do is {format_bytes(enough).replace(' ', '')}.{advice}"
    )


def _plan(shape: Shape, profile: Profile, problems: int, resources: Resources) -> Plan | None:
    budget, workers, threads, in_process = resources
    rows, width = shape.rows, profile.width
    read_ahead = min(2, threads)
    panel = 512 * min(width, max(2048, 128 * profile.length)) + 40 * width
    fixed = read_ahead * shape.read_bytes + threads * panel
    room = usable(budget) - fixed
    if room <= 0:
        return None

    # A pooled row also lies in a report, in a message and its pickle, and packed in float64.
    pooled = (4 if in_process else 6) * profile.row_bytes + 12 * profile.length + 64
    least = min(rows, _LEAST_ROWS)
    # Rows and entries share half of the room. Wide rows need few entries, and get nearly all of it.
    pool_rows = min(rows, int(room / min(4 * pooled, 2 * (pooled + problems * _ENTRY_BYTES))))
    entries = min(0.25 * room, 0.5 * room - pool_rows * pooled) / _ENTRY_BYTES
    together = entries if pool_rows == rows else min(entries, pool_rows)
    batches = math.ceil(problems / max(1, together // min(rows, 8 * _LEAST_ROWS)))
    problems = math.ceil(problems / batches)
    working_rows = min(rows, int(together / problems))
    core_rows = min(MOST_ROWS, rows, math.isqrt(int(0.15 * room / threads / 8)) - 128)
    in_flight = (read_ahead + 1) * (shape.row_bytes + profile.label_bytes + profile.row_bytes)
    in_flight += 3 * _residual_row_bytes(problems) + 300
    if min(working_rows, core_rows) < least or 0.2 * room / in_flight < least / 4:
        return None

    chunk = chunk_rows(shape, resources, in_flight, 0.2 * room)
    shard = -(-rows // chunk // workers) * chunk if rows > chunk else rows
    shard = rows if workers == 1 else min(rows, 2 * max(shard, chunk))  # shards grow after a loss
    reading = int(chunk * in_flight + read_ahead * shape.read_bytes)
    tiles = int(threads * (panel + 8 * (core_rows + 128) ** 2))
    working = int(pool_rows * pooled + problems * working_rows * _ENTRY_BYTES)
    left = usable(budget) - reading - tiles - working
    residuals = min(shard * _residual_row_bytes(problems), int(0.7 * left))
    left -= residuals
    resident = min(int(1.2 * shard * resident_row_bytes(profile)), left)
    caches = left - resident if profile.traits.dear else 0
    groups = min(workers * threads, _MOST_GROUPS)
    deal_rows = _DEAL_LOCAL if profile.traits.local else _DEAL_FAR if workers > 1 else rows
    return Plan(
        resources, profile, rows, chunk, read_ahead, problems, pool_rows, working_rows, core_rows,
        deal_rows, groups, reading, tiles, working, residuals, resident, caches // 2, caches // 2,
    )  # fmt: skip
