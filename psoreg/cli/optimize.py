"""`psoreg optimize`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from psoreg.cli.options import Json, ReadSettings, RunPath
from psoreg.cli.terminal import create_console, warn
from psoreg.errors import UsageError

_VARY_HELP = "Vary this input; if any is named, no other. Also LOW:HIGH:STEP, or labels as A,B."
_WHERE_HELP = 'A linear condition on inputs and targets, such as "a + 0.5*b <= 10".'
_PLOT_HELP = "A .png, .tiff, .svg or .pdf file for the front of several goals. Default: front.png beside the model."


def optimize(
    run: RunPath,
    min_targets: Annotated[list[str] | None, Option("--min", metavar="TARGET", help="Find its lowest value.")] = None,
    max_targets: Annotated[list[str] | None, Option("--max", metavar="TARGET", help="Find its highest value.")] = None,
    hit: Annotated[
        list[str] | None, Option("--hit", metavar="TARGET=VALUE", help="Reach it with the least change.")
    ] = None,
    vary: Annotated[list[str] | None, Option("--vary", metavar="COL[=LOW:HIGH]", help=_VARY_HELP)] = None,
    fix: Annotated[list[str] | None, Option("--fix", metavar="COL=VALUE", help="Hold this input at a value.")] = None,
    where: Annotated[list[str] | None, Option("--where", metavar="CONDITION", help=_WHERE_HELP)] = None,
    at: Annotated[
        Path | None, Option("--at", metavar="FILE", help="Start from its newest row. Default: typical values.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT", help="A .csv or .xlsx file.")] = None,
    plot: Annotated[Path | None, Option("--plot", metavar="FILE", help=_PLOT_HELP)] = None,
    settings: ReadSettings = None,
    as_json: Json = False,
) -> None:
    """Find the inputs that give the lowest, highest or a specified value, or the Pareto front of several goals."""
    from psoreg.config import parse_settings
    from psoreg.optimization.problem import OptimizationOptions
    from psoreg.store.files import to_json
    from psoreg.workflows.optimize import optimize_inputs

    vary_texts = _parse_assignments("--vary", vary)
    ranges = {name: text and text.split(":" if ":" in text else ",") for name, text in vary_texts.items()}
    options = OptimizationOptions(
        [_unquote_name(name) for name in min_targets or []],
        [_unquote_name(name) for name in max_targets or []],
        _parse_assignments("--hit", hit),
        ranges,
        _parse_assignments("--fix", fix),
        where or [],
    )
    solution = optimize_inputs(run, options, at, output, warn, parse_settings(settings or []), plot)
    if as_json:
        print(to_json(solution), end="")
    else:
        from psoreg.cli.summary import show_solution

        show_solution(solution, create_console())


def _parse_assignments(option: str, texts: list[str] | None) -> dict[str, str]:
    """Split each NAME=VALUE. A name that contains = must be in backticks."""
    value_by_name = {}
    for text in texts or []:
        separator_index = text.find("=", max(0, text.rfind("`")))
        name = _unquote_name(text if separator_index < 0 else text[:separator_index])
        value = "" if separator_index < 0 else text[separator_index + 1 :].strip()
        if not value and option != "--vary":
            raise UsageError(f"{option} {text}: the value is missing. Write {option} {name}=VALUE.")
        if name in value_by_name:
            raise UsageError(f"{option} names {name!r} twice. Keep one.")
        value_by_name[name] = value
    return value_by_name


def _unquote_name(name: str) -> str:
    return name.strip().strip("`")
