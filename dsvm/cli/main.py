"""The `dsvm` command: its subcommands, and how a failure reaches the user.

Each subcommand is the function of its own name in the module of that name. The modules import
the rest of dsvm inside those functions, so that `dsvm --help` loads no numerical library.
"""

import io
import sys
from copy import copy
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from dsvm import __version__
from dsvm.cli.console import FAILED, logging_to_stderr, print_json, say
from dsvm.errors import DsvmError
from dsvm.signals import terminable


class CommandWithoutRepeats(TyperCommand):
    """Refuses an option that is given two values. Typer would keep the last, and say nothing."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # A twin whose options are all repeatable collects every value that was given.
        twin = copy(self)
        twin.params = [copy(parameter) for parameter in self.params]
        single = [it for it in twin.params if isinstance(it, TyperOption) and not it.multiple]
        for option in single:
            option.multiple = True
        given, _, _ = twin.make_parser(ctx).parse_args(list(args))
        for option in single:
            if len(set(given.get(option.name or "", ()))) > 1:
                name = "/".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{name} takes one value, and was given several. Pass it once.")
        return super().parse_args(ctx, args)


COMMANDS = [
    "ingest",
    "remove",
    "train",
    "tune",
    "calibrate",
    "predict",
    "evaluate",
    "verify",
    "inspect",
    "compress",
    "export",
    "report",
]

app = typer.Typer(
    name="dsvm",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # usage errors quote the user's text
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name in COMMANDS:
    app.command(name, cls=CommandWithoutRepeats)(getattr(import_module(f"dsvm.cli.{name}"), name))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dsvm {__version__}")
        raise typer.Exit


@app.callback()
def _dsvm(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Exact support vector machines for data that does not fit in memory.

    Exit status: 0 done, 1 failed, 2 wrong usage, 3 stopped before converging.
    """


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. It always ends in `SystemExit`."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # as on stderr: "café" may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        try:
            with terminable(), logging_to_stderr():
                app(arguments, prog_name="dsvm")
        except DsvmError as error:
            say(f"Error: {error}")
            sys.exit(FAILED)
    except (Exception, SystemExit) as end:
        status = end.code if isinstance(end, SystemExit) else FAILED
        if status and "--json" in arguments and (cause := _cause(end)):
            message = getattr(cause, "format_message", cause.__str__)() or "Interrupted."
            print_json({"error": message, "kind": type(cause).__name__, "status": status})
        raise


def _cause(end: BaseException | None) -> BaseException | None:
    """What an exit came of. There is none if the command has printed its result."""
    while isinstance(end, SystemExit | typer.Exit):
        end = end.__context__
    return end
