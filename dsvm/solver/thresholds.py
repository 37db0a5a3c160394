"""Where one way of solving gives way to another. These figures steer speed, never the answer.

A test lowers them to reach a way with few rows, and the benchmark of shortcuts to switch one off.
"""

import math
from dataclasses import dataclass

from dsvm.kernels.functions import Traits


@dataclass(frozen=True)
class Thresholds:
    """The defaults are for a kernel under which most pairs of rows interact."""

    # The linear kernel. On fewer rows SMO is as quick, and does not mind how they are scaled.
    passes_rows: float = 2000
    descent_rows: float = 2000  # of a sub-problem
    sweep_parts: float = 3  # sub-problems that the violators must fill

    # Rounds
    bundle_problems: float = 20
    small_rows: int = 2048  # so few are one sub-problem, in float64 from the start
    first_rows: int = 8192  # may always enter a sub-problem that is the whole working set
    # More problems than this share `first_rows`, since their scans are cheap beside their matrices.
    # That saved 15 to 22% with 26 and 100 classes, and cost 29% with 7.
    first_problems: float = 8
    step_rows: int = 4096  # enter one that is a part: its matrix costs about what round trips do
    step_parts: float = 3  # such sub-problems that the rows must fill, to be worth steps
    # Violators all push the same way, so among them alone few can move. Drawn along with the rows
    # within this share of the gap from violating, flights100k took 48 steps to a gap of 1, not 145.
    slack: float = 0.1
    margin: float = 0.5  # of the gap: a row that is further from violating is shrunk

    # A sub-problem on one worker
    whole_rows: int = 1700  # with no more, its whole matrix costs less than building it in pieces
    line_rows: int = 4608  # with no more beside the free ones, it is one block with lines on demand
    largest_block: float = math.inf  # rows, whatever the room

    # A sub-problem in groups
    group_rows: float = 4096  # half as many must be free; unless `weighs_groups`, any so many do
    weighs_groups: bool = True  # their time against that of one worker
    draw_seconds: float = 0.2  # that a draw takes on workers, however small: mostly round trips
    draw_share: float = 0.75  # so many rows may enter a draw for each free one
    wide_draws: bool = False  # and always `first_rows`, in place of `step_rows` x sqrt(threads)
    own_rows: int = 2500  # the most in a group
    anchors: int = 384  # the most. Half of them took a twentieth more steps.
    cell_rows: float = math.inf  # the most nearby rows that are kept together
    stiffness: float = 3.0  # at first
    spent: float = -math.inf  # a draw ends with a step that gains less than this share of its best

    # Workers
    skips_tiles: bool = False
    scans_cache: bool = True  # scans take what they can from the cache
    keeps_lines: bool = True  # for the steps of a draw
    kind_rows: float = 50  # with fewer of each class, tiles of a class's own pairs are too empty
    disk_gain: float = 3  # the working set goes to disk if it can hold so many times the rows there


# Most tiles of a local kernel are skipped. So its rows and scans are cheap, and one matrix would be
# mostly zeros.
_LOCAL = Thresholds(
    first_rows=20_000,
    first_problems=math.inf,
    step_parts=math.inf,
    margin=math.inf,  # a row that was shrunk in error would cost rounds in float64
    largest_block=4096,
    weighs_groups=False,
    draw_share=1.0,
    wide_draws=True,
    own_rows=2000,
    anchors=128,  # they only carry the sum, and none of their tiles can be skipped
    cell_rows=32,
    stiffness=1.0,
    spent=0.15,  # it is slow only at the groups' borders; this halves the steps
    skips_tiles=True,
    keeps_lines=False,
)


def thresholds_for(traits: Traits) -> Thresholds:
    return _LOCAL if traits.local else Thresholds()
