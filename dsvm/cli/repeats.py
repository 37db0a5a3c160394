"""Refusing an option that is given two values. Typer would keep the last, and say nothing."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption


class CommandWithoutRepeats(TyperCommand):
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
