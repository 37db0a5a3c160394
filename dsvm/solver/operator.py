"""All that the solver asks of the kernel. Where rows and residuals live is not its concern."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from dsvm.arrays import Array
from dsvm.kernels.functions import Traits
from dsvm.solver.bundles import Bundle, Solved
from dsvm.solver.group import GroupStep, GroupSubtask
from dsvm.solver.problem import Batch, LabelledRows
from dsvm.solver.progress import Progress
from dsvm.solver.subproblem import SubSolution, Subtask
from dsvm.solver.thresholds import Thresholds
from dsvm.solver.violators import Criteria, Violators

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    """What an operator can take on. It steers speed, never the answer."""

    rows: int
    traits: Traits
    thresholds: Thresholds
    linear: bool
    by_descent: bool  # see `choice.Methods`
    problem_rows: float  # about so many take part in a problem; infinite under a hard margin
    value_work: float  # multiply-adds that take as long as one kernel value
    cache_rows: int  # whose kernel matrix a shard keeps; it also serves the scans
    kept_values: int  # that all shards can keep for the steps of a draw
    in_process: bool  # calls have no round trip
    chunks: int  # the most parts that the rows can be read in
    shards: int  # that share a product
    threads: int  # of all workers
    pool_rows: int  # in all sub-problems together
    sub_problem_rows: int
    block_rows: int  # in one kernel matrix
    working_set_rows: int  # over all shards


class Scan(NamedTuple):
    findings: dict[int, Violators]
    exact: bool  # in float64
    complete: bool  # no row was shrunk


class Draw(NamedTuple):
    """The rows of some parallel steps: the anchors, and then group after group."""

    serial: int  # no two draws of a process have the same
    ids: Array
    starts: Array  # where each group's own rows begin, and the last one's end
    dtype: Any  # of kernel values
    negligible: float  # what skipped tiles may add up to
    explained: float  # anchors that explain less than this share of K_ii are taken to be apart

    @property
    def anchors(self) -> int:
        return int(self.starts[0])

    @property
    def groups(self) -> int:
        return len(self.starts) - 1

    def own(self, group: int) -> slice:
        return slice(self.starts[group], self.starts[group + 1])

    def size(self, group: int) -> int:
        return int(self.starts[group + 1] - self.starts[group])

    def members(self, group: int) -> Array:
        return np.concatenate([np.arange(self.anchors), np.arange(*self.starts[group : group + 2])])


class Operator(Protocol):
    """K, and the residuals y - K beta of a batch. Problems are named by their place in it."""

    @property
    def batch(self) -> Batch: ...

    @property
    def scope(self) -> Scope: ...

    def scan(
        self, problems: Sequence[Progress], criteria_of: Mapping[int, Criteria], exact: bool
    ) -> Scan:
        """Bring every active row's residuals to these multipliers, and inspect them.

        Rows within a question's reach become the working set. An exact scan is a certificate: it
        is in float64 over all rows, and builds on nothing but other exact scans.
        """

    def select(
        self, problems: Sequence[Progress], criteria_of: Mapping[int, Criteria]
    ) -> dict[int, Violators]:
        """`scan` over the working set alone. Rows may drop out of it at any time."""

    def look(
        self,
        problems: Sequence[Progress],
        criteria_of: Mapping[int, Criteria],
        part: int,
        parts: int,
        seed: int,
    ) -> dict[int, Violators]:
        """For the linear kernel: `scan` over one of so many parts of the rows, which the seed
        draws. Nothing is known of the other rows afterwards.
        """

    def optimise(self, subtasks: Sequence[Subtask]) -> list[SubSolution]:
        """`decomposition.optimise` for each subtask, side by side. It changes no residual."""

    def solve(self, bundles: Sequence[Bundle]) -> list[Solved]:
        """`bundles.solve` for each, side by side. It changes no residual."""

    def arrange(self, ids: Array, cell: int, seed: int) -> Array:
        """A permutation of these sorted rows that lists them in cells of nearby ones."""

    def step(
        self, draw: Draw, subtasks: Sequence[GroupSubtask]
    ) -> tuple[list[GroupStep], Array] | None:
        """Each group's step, side by side, and K times their sum at all rows of the draw.

        It changes no residual. None if the anchors' kernel matrix is not positive definite.
        """

    def reduce(
        self, function: Callable[[LabelledRows], T], merge: Callable[[T, T], T], name: str = "start"
    ) -> T:
        """`function` of all rows, piece by piece, merged in no fixed order. `name` is for show."""


class KernelMatrix(Protocol):
    """K among the rows of one sub-problem, in the process that optimises it."""

    traits: Traits
    thresholds: Thresholds
    layout: Array  # the order in which it holds the rows; all places below are in that order

    def most_rows(self, dtype: Any) -> int:
        """Of a block."""

    def lines(self, rows: Array, columns: Array, dtype: Any, kept: int = 0) -> Array:
        """A line of zeros, `kept` lines of the last call, and then K(rows, columns).

        Lines are filled up with zeros: see `smo.KernelBlock`. They are valid until the next call.
        """

    def product(self, places: Array, step: Array, dtype: Any) -> Array:
        """K(all rows, places) step."""

    def overflow(self) -> Exception:
        """The error for values that are not finite."""
