"""A fit's progress in the terminal."""

import sys

from dsvm.cli.console import say
from dsvm.display.markup import kept, span
from dsvm.runtime.standing import FitStatus
from dsvm.solver.records import Round


class RoundPrinter:
    """A table on a terminal; elsewhere lines that each make sense alone."""

    def __init__(self) -> None:
        self._standing = FitStatus()
        self._heading = (
            f"{'round':>6}{'gap':>11}{'objective':>17}{'support vectors':>17}{'time':>11}"
            f"{'left, about':>14}"
        )

    def watch(self, standing: FitStatus) -> None:
        self._standing = standing

    def __call__(self, record: Round) -> None:
        note = " (certified)" * (record.certified and record.gap <= self._standing.tol)
        left = span(self._standing.left) if self._standing.left else ""
        if not sys.stderr.isatty():
            say(
                f"round {record.number}: gap {record.gap:.3g}{note}, objective "
                f"{record.objective:.8g}, {record.support:,} support vectors, "
                f"{record.seconds:.1f} s{left and f', time left about {left}'}"
            )
            return
        if self._heading:
            say(self._heading)
            self._heading = ""
        say(
            f"{record.number:6}{record.gap:11.3g}{record.objective:17.8g}{record.support:17,}"
            f"{record.seconds:9.1f} s{left:>14}{note}".rstrip()
        )

    def way_on(self, checkpoint: str | None, search: bool) -> str:
        """After an interrupt: what was saved, and how to go on."""
        if (rounds := self._standing.saved) is not None:
            return f"The checkpoint holds {kept(rounds)}. Run the same command to go on."
        if search:
            return "The search keeps its finished fits. Run the same command to go on."
        return "No checkpoint was written." if checkpoint else "--checkpoint keeps progress."
