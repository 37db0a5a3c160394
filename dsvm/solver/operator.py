"""All that the solver asks of the kernel. Where rows and residuals live is not its concern."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from dsvm.arrays import Array
from dsvm.kernels.functions import Traits
from dsvm.solver.problem import Batch, LabelledRows
from dsvm.solver.progress import Progress
from dsvm.solver.subproblem import Order, Outcome
from dsvm.solver.violators import Findings, Question

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    """What an operator can take on. It steers speed, never the answer."""

    rows: int
    width: int
    traits: Traits
    linear: bool
    resident: bool  # a pass over all rows reads nothing
    cached: bool  # kernel values among a sub-problem's rows also serve the scans
    shards: int  # that share a product
    groups: int  # sub-problems that can be optimised at once
    sub_problem_rows: int
    core_rows: int  # in one kernel matrix
    working_set_rows: int  # over all shards
    first_rows: int  # may always enter a sub-problem that is the whole working set
    step_rows: int  # enter one that is a part of it
    group_rows: int  # the fewest that are worth a parallel step


class Scan(NamedTuple):
    findings: dict[int, Findings]
    exact: bool  # in float64
    complete: bool  # no row was shrunk


class Group(NamedTuple):
    """The rows of one group of a parallel step, nearby ones together, and its steps."""

    ids: Array
    steps: Array  # prices x rows


class Operator(Protocol):
    """K, and the residuals y - K beta of a batch. Problems are named by their place in it."""

    @property
    def batch(self) -> Batch: ...

    @property
    def scope(self) -> Scope: ...

    def scan(
        self, problems: Sequence[Progress], questions: Mapping[int, Question], exact: bool
    ) -> Scan:
        """Bring every active row's residuals to these multipliers, and inspect them.

        Rows within a question's reach become the working set. An exact scan is a certificate: it
        is in float64 over all rows, and builds on nothing but other exact scans.
        """

    def select(
        self, problems: Sequence[Progress], questions: Mapping[int, Question]
    ) -> dict[int, Findings]:
        """`scan` over the working set alone. Rows may drop out of it at any time."""

    def optimise(self, orders: Sequence[Order]) -> list[Outcome]:
        """`decomposition.optimise` for each order, side by side. It changes no residual."""

    def arrange(self, ids: Array, cell: int, seeds: Sequence[int]) -> list[Array]:
        """For each seed, a permutation of these rows that lists them in cells of nearby ones."""

    def couple(self, groups: Sequence[Group], dtype: Any, negligible: float) -> Array:
        """d_a' K d_b for every two steps of different groups; zero within a group."""

    def multiply(self, weights: Array) -> list[Array] | None:
        """At each group of the last `couple`: K times the weighted steps of all other groups.

        None if what `couple` computed has been lost.
        """

    def product(
        self, parts: Sequence[Array], ids: Array, step: Array, negligible: float
    ) -> list[Array]:
        """K(part, ids) step for each part of a sub-problem, with kernel values of the step's type.

        A part lists its ids with nearby rows together.
        """

    def reduce(self, function: Callable[[LabelledRows], T], merge: Callable[[T, T], T]) -> T:
        """`function` of all rows, piece by piece, merged in no fixed order."""


class KernelMatrix(Protocol):
    """K among the rows of one sub-problem, in the process that optimises it."""

    traits: Traits
    layout: Array  # the order in which it holds the rows; all places below are in that order

    def most_rows(self, dtype: Any) -> int:
        """Of a core."""

    def lines(self, rows: Array, columns: Array, dtype: Any, kept: int = 0) -> Array:
        """A line of zeros, `kept` lines of the last call, and then K(rows, columns).

        Lines are filled up with zeros: see `smo.Core`. They are valid until the next call.
        """

    def product(self, places: Array, steps: Array, dtype: Any) -> Array:
        """steps (vectors x places) times K(places, all rows)."""

    def overflow(self) -> Exception:
        """The error for values that are not finite."""
