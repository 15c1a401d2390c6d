"""The base class of every command."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from psoreg.errors import UsageError


class StrictCommand(TyperCommand):
    """Rejects different values for a single-valued option. By default the parser keeps only the last one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [copy(param) for param in self.params if _is_single_valued(param)]
        for option in options:
            option.multiple = True
        collector = copy(self)
        collector.params = [*options, *(param for param in self.params if not _is_single_valued(param))]
        values_by_name, _, _ = collector.make_parser(ctx).parse_args(list(args))
        for option in options:
            values = list(dict.fromkeys(values_by_name.get(str(option.name), ())))
            if len(values) > 1:
                raise UsageError(
                    f"{option.opts[0]} takes one value, but is given both {values[0]!r} and {values[1]!r}. Keep one."
                )
        return super().parse_args(ctx, args)


def _is_single_valued(param: Any) -> bool:
    return isinstance(param, TyperOption) and not (param.multiple or param.is_flag)
