"""A fit's sizes, and the memory for each of its parts. `planning` works them out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dsvm.budget import format_bytes, usable
from dsvm.kernels.functions import Traits
from dsvm.solver.operator import Scope
from dsvm.solver.problem import Batch
from dsvm.solver.progress import MULTIPLIER_BYTES
from dsvm.solver.thresholds import Thresholds

_MEMBER_BYTES, _MEMBER_PROBLEM_BYTES = 200, 48  # for each row of the working set, beside its values
# A worker with fewer rows than this costs a step more than it saves. A few cost next to nothing.
_SHARD_ROWS, _FEW_WORKERS = 3000, 8


def useful_workers(rows: int, problems: int) -> int:
    return max(_FEW_WORKERS, problems, rows // _SHARD_ROWS)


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
    packed_bytes: float  # of a row that is packed for tiles in float64
    traits: Traits
    thresholds: Thresholds
    target_bytes: int = 0  # of a row's kinds, values and weights, beyond its first target's
    by_passes: bool = False  # see `solver.primal`; sub-problems only finish what it cannot
    by_descent: bool = False  # large sub-problems then need no kernel values


@dataclass(frozen=True)
class Plan:
    """Sizes are for one worker. The coordinator needs only the sub-problems' entries, and the
    multipliers.
    """

    resources: Resources
    profile: Profile
    rows: int
    chunk_rows: int
    read_ahead: int  # chunks
    problems: int  # that advance together
    pool_rows: int  # in all sub-problems together
    working_rows: int  # in one sub-problem
    message_rows: int  # in one message
    packed_rows: int  # more are packed anew for each chunk, strip by strip
    model_rows: int  # more support vectors are streamed
    block_rows: int  # in float64
    reading_bytes: int
    tile_bytes: int
    working_bytes: int
    residual_bytes: int  # more go to scratch files
    resident_bytes: int
    shard_set_bytes: int  # this shard's part of the working set
    set_on_disk: bool  # its rows' values lie in a scratch file
    gram_bytes: int  # kernel values that are kept: the cache, or the lines of a draw
    multiplier_bytes: int  # of the coordinator, where that shares the budget
    sample_rows: int  # that a pass draws for all problems together; it has the sub-problems' room
    own_sample_rows: int  # for one problem
    most_multipliers: int = 1_000_000  # that such a fit keeps

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.chunk_rows)

    @property
    def resident_share(self) -> float:
        shard = self.rows / self.resources.workers * resident_row_bytes(self.profile)
        return min(1.0, self.resident_bytes / shard)

    @property
    def cache_rows(self) -> int:
        """The old and the new matrix meet when the cache grows."""
        return min(self.rows, math.isqrt(self.gram_bytes // 8)) if self.profile.traits.costly else 0

    @property
    def draw_bytes(self) -> int:
        """A draw has the room of all blocks, and of the cache."""
        return self.resources.threads * 8 * self.block_rows**2 + self.gram_bytes

    def shard_rows(self, problems: int, on_disk: bool) -> int:
        """How many rows of the working set one shard can hold."""
        return int(self.shard_set_bytes // member_bytes(self.profile, problems, on_disk))

    def scope(self, batch: Batch, linear: bool, threads: Sequence[int]) -> Scope:
        """`threads` are those of each worker that the fit has now."""
        threads = threads or [self.resources.threads] * self.resources.workers
        shards = min(len(threads), self.chunks)
        return Scope(
            rows=self.rows,
            traits=self.profile.traits,
            thresholds=self.profile.thresholds,
            linear=linear,
            problem_rows=math.inf if batch.hard else self.rows * batch.share,
            by_descent=self.profile.by_descent,
            value_work=self.profile.length * (3 if self.profile.sparse else 1) + 24,
            cache_rows=self.cache_rows,
            kept_values=len(threads) * self.draw_bytes // 4,
            in_process=self.resources.in_process,
            chunks=self.chunks,
            shards=shards,
            threads=sum(threads),
            pool_rows=self.pool_rows,
            sub_problem_rows=self.working_rows,
            block_rows=self.block_rows,
            working_set_rows=shards * self.shard_rows(self.problems, self.set_on_disk),
        )

    def lines(self) -> list[tuple[str, str, str]]:
        """For people: each use of memory, its size, and what that holds."""
        budget, workers, threads, _ = self.resources
        residuals = self.rows / workers * residual_row_bytes(self.problems)
        members = workers * self.shard_rows(self.problems, self.set_on_disk)
        lines = [
            ("budget", budget, f"for each worker (workers: {workers}, threads: {threads})"),
            ("interpreter", budget - usable(budget), "Python and its libraries"),
            (
                "reading",
                self.reading_bytes,
                f"{self.chunks:,} chunks of {self.chunk_rows:,} rows, {self.read_ahead} read ahead",
            ),
            ("tiles", self.tile_bytes, f"kernel matrices of up to {self.block_rows:,} rows"),
            (
                "sub-problems",
                self.working_bytes,
                f"{self.working_rows:,} rows for each of {self.problems:,} problems at a time",
            ),
            (
                "working set",
                self.shard_set_bytes,
                f"{min(self.rows, members):,} rows on all workers"
                + (", with their values on scratch disk" if self.set_on_disk else ""),
            ),
            (
                "residuals",
                self.residual_bytes,
                "all in memory"
                if residuals <= self.residual_bytes or self.profile.by_descent
                else "the rest in scratch files",
            ),
            ("resident chunks", self.resident_bytes, f"{self.resident_share:.0%} of the rows"),
            ("cache", self.gram_bytes, "kernel values, at most"),
        ]
        if self.multiplier_bytes:
            note = f"room for {self.multiplier_bytes // MULTIPLIER_BYTES:,}, over all problems"
            lines.append(("multipliers", self.multiplier_bytes, note))
        if self.profile.by_passes:
            note = f"up to {self.sample_rows:,} rows for {self.problems:,} problems at a time"
            lines[4:7] = [("sample", self.working_bytes, note)]
        return [(name, format_bytes(size), note) for name, size, note in lines]


def resident_row_bytes(profile: Profile) -> float:
    return profile.row_bytes + profile.target_bytes + 56  # labels, numbers and order


def member_bytes(profile: Profile, problems: int, on_disk: bool) -> float:
    labels = 2 * profile.target_bytes  # twice while the set is thinned
    return (
        (0 if on_disk else profile.row_bytes)
        + labels
        + _MEMBER_BYTES
        + problems * _MEMBER_PROBLEM_BYTES
    )


def residual_row_bytes(problems: int) -> int:
    return 8 * problems + 8
