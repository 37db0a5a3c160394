"""How a memory budget is spent, worked out before anything is allocated.

Each method says what it needs. Here those needs are added up, and sized to the budget.
"""

import math
from bisect import bisect_right
from typing import NamedTuple

from dsvm.budget import format_bytes, usable
from dsvm.errors import InputError
from dsvm.kernels.packing import panel_bytes
from dsvm.kernels.products import STRIP_VALUES
from dsvm.runtime.plan import (
    Plan,
    Profile,
    Resources,
    member_bytes,
    resident_row_bytes,
    residual_row_bytes,
)
from dsvm.solver import decomposition, descent, grouping
from dsvm.solver.primal import passes
from dsvm.solver.progress import MULTIPLIER_BYTES, PROBLEM_BYTES
from dsvm.solver.selection import ENTRY_BYTES
from dsvm.solver.smo import MOST_ROWS
from dsvm.source import Shape

_CHUNK_BYTES = 32 << 20  # of a streamed chunk: larger ones read no faster
_CHUNK_ROWS = 1 << 18
_LEAST_READING = 100_000_000  # a survey may take this, so that the plan can name a budget that does
_LEAST_ROWS = 128  # of a block and a sub-problem; a chunk may have a quarter
# Shares of the room. Residuals, the working set, resident chunks and the cache get what they leave.
_READING, _STORED_CHUNK = 0.2, 0.25  # the larger, if a chunk is then one of the store's own
_BLOCKS = 0.15
_WORKING = 0.55, 0.4, 0.25  # for sub-problems: the first, unless another spares reading
_DESCENT = 0.62  # for those of coordinate descent, whose sweeps over the rows they make fewer
_ENTRIES = 0.25  # at most, within the working share
_MULTIPLIERS = 0.03  # at most: how many there will be is not known
_MODEL = 0.1  # for support vectors that stay in memory after the fit
# Of the working share: rows on their way between workers, and rows packed for tiles.
_MESSAGES, _PACKED = 0.2, 0.15
# A worker's own report and four peers', and a copy of each; and one on its way down.
_MESSAGE_COPIES = 12
_WORKING_SET = 1 / 3  # of what is left, where not all chunks can be resident
_ON_DISK = 8  # sub-problems that a working set on disk should hold
_BLOCK_ROWS = math.isqrt(MOST_ROWS**2 // 2) + 128  # in float64: room for the largest in float32
# Rows in a problem's sample: at least so many, or so many for each column. With fewer than the fair
# number for each column, fewer problems share a pass; with fewer than the least, it is refused.
_SAMPLE, _COLUMN_SAMPLE, _FAIR_SAMPLE, _LEAST_SAMPLE = 32_000, 200, 30, 4
_SAMPLE_COPIES = 3.5, 5  # as it is drawn, merged and joined; and with its messages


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
    if count <= 4 * slots:
        return rows
    if most >= shape.stored_rows:
        return max(1, rows // shape.stored_rows) * shape.stored_rows
    return -(-shape.stored_rows // -(-shape.stored_rows // most))  # a read decodes all it touches


def reading_rows(shape: Shape, resources: Resources) -> int:
    """The chunk of a pass that only reads, such as the one that learns the scaling."""
    row_bytes = 3 * shape.row_bytes + 8 * shape.columns * (not shape.sparse) + 200
    room = usable(resources.budget) - 2 * shape.read_bytes
    if (least := 2 * (shape.read_bytes + row_bytes)) > max(
        usable(resources.budget), _LEAST_READING
    ):
        raise InputError(
            f"A memory budget of {format_bytes(resources.budget)} is too small to read this data: "
            f"one row and one stored chunk take {format_bytes(least)} beside the interpreter. "
            "Raise it, or rechunk into blocks of whole rows of a few MB, as dsvm.ingest does."
        )
    floor = min(_LEAST_ROWS * row_bytes, _LEAST_READING / 4)
    return chunk_rows(shape, resources, row_bytes, max(room / 4, floor))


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
    """Too small a sub-problem costs many scans, and streaming only makes each one slower."""
    if profile.by_descent and (plan := _spend(shape, profile, problems, resources, _DESCENT)):
        return plan
    plans = [_spend(shape, profile, problems, resources, share) for share in _WORKING]
    if plans[0] is None:
        return None
    like = [plan for plan in plans if plan and plan.problems == plans[0].problems]
    resident = [plan for plan in like if plan.resident_share == 1]
    return [*resident, *filter(_spares_scans, like), plans[0]][0]


def _spares_scans(plan: Plan) -> bool:
    """Whether free rows that outgrow a sub-problem can be sampled from the working set."""
    members = plan.resources.workers * plan.shard_rows(plan.problems, True)
    return plan.set_on_disk and members >= min(plan.rows, _ON_DISK * plan.working_rows)


class _Working(NamedTuple):
    """See `Plan`."""

    problems: int
    pool_rows: int
    working_rows: int
    message_rows: int
    packed_rows: int
    working_bytes: int


def _working(
    rows: int, profile: Profile, problems: int, resources: Resources, room: float, share: float
) -> _Working:
    """Only the pool grows with the sub-problems. Their rows travel, and are packed, in pieces."""
    space, row = share * room, profile.row_bytes + 64
    copies = min(_MESSAGE_COPIES, 2 + 2 * resources.workers)
    message_rows = max(1, min(rows, int(_MESSAGES * space / (copies * row))))
    in_messages = message_rows * copies * row
    packed = profile.packed_bytes
    strips = resources.threads * max(1, STRIP_VALUES / profile.length)
    packed_rows = int(max(strips, _PACKED * space / packed))
    if profile.by_descent:
        packed_rows = min(packed_rows, resources.threads * _smo_rows(rows, profile))
    space -= in_messages
    pool = max(space - packed_rows * packed, 0) / (row + ENTRY_BYTES)
    pool_rows = max(0, min(rows, int(max(pool, space / (row + ENTRY_BYTES + packed)))))
    packed_rows = min(packed_rows, pool_rows)
    in_rows = pool_rows * row + packed_rows * packed
    entries = min(_ENTRIES * room, space - in_rows) // ENTRY_BYTES
    together = entries if pool_rows == rows else min(entries, pool_rows)
    batches = math.ceil(problems / max(1, together // min(rows, 8 * _LEAST_ROWS)))
    problems = math.ceil(problems / batches)
    working_rows = min(rows, int(together / problems))
    size = int(in_messages + in_rows + problems * working_rows * ENTRY_BYTES)
    return _Working(problems, pool_rows, working_rows, message_rows, packed_rows, size)


class _Passing(NamedTuple):
    """See `Plan`."""

    problems: int
    sample_rows: int
    own_sample_rows: int
    bytes: int


def _passing(
    rows: int, profile: Profile, problems: int, resources: Resources, space: float
) -> _Passing:
    """Each problem has a matrix of columns x columns in every tally, and a part of the sample."""
    size, threads = profile.width + 2, resources.threads
    copies = 2 if resources.in_process else min(_MESSAGE_COPIES, 2 + 2 * resources.workers)
    matrices = (threads + copies) * passes.tally_bytes(profile.width)
    row = (profile.row_bytes + profile.target_bytes + 64) * _SAMPLE_COPIES[not resources.in_process]
    row += threads * passes.STEP_ROW_BYTES
    steps = min(threads, problems) * passes.step_bytes(rows, profile.width)
    space -= steps

    def sample(together: int) -> int:
        return int(min(rows, max(0, space - together * matrices) / row))

    own = min(rows, max(_SAMPLE, _COLUMN_SAMPLE * size))
    together = bisect_right(
        range(1, problems + 1),
        False,
        key=lambda it: sample(it) < min(rows, it * _FAIR_SAMPLE * size),
    )
    together = math.ceil(problems / math.ceil(problems / max(1, together)))
    shared = min(sample(together), passes.MOST_GROWTH * together * own)
    return _Passing(
        together, shared, min(own, shared), int(steps + together * matrices + shared * row)
    )


def _spend(
    shape: Shape, profile: Profile, problems: int, resources: Resources, share: float
) -> Plan | None:
    budget, workers, threads, _ = resources
    rows, width = shape.rows, profile.width
    read_ahead = min(2, threads)
    panel = panel_bytes(width, profile.length) + descent.COLUMN_BYTES * width
    room = usable(budget) - read_ahead * shape.read_bytes - threads * panel
    if room <= 0:
        return None

    passing = _Passing(problems, 0, 0, 0)
    if profile.by_passes:
        passing = _passing(rows, profile, problems, resources, share * room)
        if passing.own_sample_rows < min(rows, _LEAST_SAMPLE * (width + 1)):
            return None
    working = _working(rows, profile, passing.problems, resources, room, share)
    working = working._replace(working_bytes=max(working.working_bytes, passing.bytes))
    largest = _smo_rows(rows, profile)
    block_rows = _block_rows(_BLOCKS * room, largest, threads, profile)
    in_flight = read_ahead * (shape.row_bytes + profile.label_bytes + profile.row_bytes)
    in_flight += profile.row_bytes + 3 * residual_row_bytes(working.problems) + 300
    in_flight += (3 * read_ahead + 2) * profile.target_bytes
    least = min(rows, _LEAST_ROWS)
    if min(working.working_rows, block_rows) < least or _READING * room / in_flight < least / 4:
        return None

    stored = (shape.stored_rows + 0.5) * in_flight
    for_reading = max(_READING * room, stored if stored <= _STORED_CHUNK * room else 0)
    chunk = chunk_rows(shape, resources, in_flight, for_reading)
    shard = -(-rows // chunk // workers) * chunk if rows > chunk else rows
    shard = rows if workers == 1 else min(rows, 2 * max(shard, chunk))  # shards grow after a loss
    reading = int(chunk * in_flight + read_ahead * shape.read_bytes)
    blocks = _block_bytes(block_rows, threads, profile)
    left = int(usable(budget) - reading - threads * panel - blocks - working.working_bytes) - 1
    multipliers = _multiplier_bytes(rows, problems, min(_MULTIPLIERS * room, left / 2))
    multipliers *= resources.in_process
    left -= multipliers
    residuals = min(shard * residual_row_bytes(working.problems), int(0.7 * left))
    residuals *= not (profile.by_descent or profile.by_passes)  # they are computed from w
    left -= residuals
    resident = int(1.2 * shard * resident_row_bytes(profile))
    spare = left - 1.1 * rows / workers * resident_row_bytes(profile)
    held, stored = (member_bytes(profile, working.problems, it) for it in (False, True))
    on_disk = spare <= 0 and held > profile.thresholds.disk_gain * stored
    space = spare / 2 if spare > 0 else left if on_disk else _WORKING_SET * left
    members = int(min(shard * (stored if on_disk else held), space)) * (not profile.by_passes)
    resident = min(resident, left - members)
    left -= members + resident
    if not profile.traits.costly:  # larger blocks come before kept values
        block_rows = max(block_rows, _block_rows(blocks + left, largest, threads, profile))
    left += blocks - _block_bytes(block_rows, threads, profile)
    return Plan(
        resources=resources,
        profile=profile,
        rows=rows,
        chunk_rows=chunk,
        read_ahead=read_ahead,
        model_rows=min(working.pool_rows, int(_MODEL * room / profile.row_bytes)),
        block_rows=block_rows,
        reading_bytes=reading,
        tile_bytes=int(threads * panel + _block_bytes(block_rows, threads, profile)),
        residual_bytes=residuals,
        resident_bytes=resident,
        shard_set_bytes=members,
        set_on_disk=on_disk,
        gram_bytes=max(0, min(left, 8 * largest**2)),
        multiplier_bytes=multipliers,
        sample_rows=passing.sample_rows,
        own_sample_rows=passing.own_sample_rows,
        **working._asdict(),
    )


def _multiplier_bytes(rows: int, problems: int, most: float) -> int:
    return int(max(0, min(problems * (PROBLEM_BYTES + rows * MULTIPLIER_BYTES), most)))


def _smo_rows(rows: int, profile: Profile) -> int:
    """The most in a sub-problem that needs kernel values."""
    return int(min(rows, profile.thresholds.descent_rows)) if profile.by_descent else rows


def _block_rows(room: float, rows: int, threads: int, profile: Profile) -> int:
    most = min(_BLOCK_ROWS, rows, math.isqrt(int(room / threads / 8)))
    sizes = range(most + 1)
    return bisect_right(sizes, room, key=lambda it: _block_bytes(it, threads, profile)) - 1


def _block_bytes(rows: int, threads: int, profile: Profile) -> int:
    anchors = grouping.bytes_needed(rows, profile.thresholds)
    return threads * decomposition.bytes_needed(rows) + anchors
