"""`psoreg predict`."""

import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from psoreg.cli.options import ReadSettings, RunPath
from psoreg.cli.terminal import warn

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _parse_duration(text: str) -> timedelta:
    if not (match := re.fullmatch(r"(\d{1,8}(?:\.\d+)?) ?(s|min|m|h|d|w)", text.strip())):
        raise BadParameter(f"{text!r} is not a duration. Write a number and a unit, such as 90s, 30m, 12h, 3d or 2w.")
    return timedelta(seconds=float(match[1]) * _SECONDS_BY_UNIT[match[2]])


def _parse_probabilities(text: str) -> list[float]:
    try:
        return [float(part) for part in text.replace("，", ",").split(",")]
    except ValueError:
        message = f"{text[:60]!r} is not a list of numbers. Write probabilities with commas, such as 0.1,0.5,0.9."
        raise BadParameter(message, param_hint="'--quantiles'") from None


def predict(
    run: RunPath,
    file: Annotated[Path, Argument(metavar="FILE", help="The rows to predict, with the columns that the model uses.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT", help="A .csv or .xlsx file. Default: standard output.")
    ] = None,
    last: Annotated[
        int | None,
        Option(
            "--last",
            metavar="N",
            min=1,
            help="Only the newest N forecasts, with all their steps and groups.",
        ),
    ] = None,
    quantiles: Annotated[
        str | None,
        Option("--quantiles", metavar="P,P", help="Add a column for each of these quantiles, such as 0.1,0.5,0.9."),
    ] = None,
    append: Annotated[bool, Option("--append", help="Append the missing rows to the CSV log OUT.")] = False,
    max_age: Annotated[
        timedelta | None,
        Option(
            "--max-age",
            metavar="DURATION",
            parser=_parse_duration,
            help="Fail if the model or the data is older, such as 3d.",
        ),
    ] = None,
    settings: ReadSettings = None,
    jobs: Annotated[
        int | None,
        Option("--jobs", metavar="N", min=1, max=1024, help="Threads for a long file. Default: all usable cores."),
    ] = None,
) -> None:
    """Predict a file's rows, and the future rows within the horizon."""
    from psoreg.config import parse_settings
    from psoreg.files.writer import write_table
    from psoreg.workflows.predict import predict_file

    overrides = parse_settings(settings or [])
    table = predict_file(
        run,
        file,
        output,
        last=last,
        append=append,
        max_age=max_age,
        settings=overrides,
        warn=warn,
        jobs=jobs,
        quantiles=[] if quantiles is None else _parse_probabilities(quantiles),
    )
    if not output:
        write_table(table, sys.stdout)
