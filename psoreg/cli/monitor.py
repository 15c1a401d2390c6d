"""`psoreg monitor`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from psoreg.cli.options import Json, Quiet, ReadSettings, RunPath
from psoreg.cli.terminal import create_console, warn
from psoreg.errors import NotGoodEnoughError
from psoreg.store.files import to_json


def monitor(
    run: RunPath,
    file: Annotated[Path, Argument(metavar="FILE", help="The rows since training, with the measured targets.")],
    log_path: Annotated[
        Path | None, Option("--log", metavar="LOG", help="Score the forecasts that `predict --append` logged here.")
    ] = None,
    page_path: Annotated[
        Path | None, Option("--output", "-o", metavar="PAGE.html", help="Write a page with plots.")
    ] = None,
    settings: ReadSettings = None,
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Check whether a model is still as accurate as it was in its run."""
    from psoreg.cli.summary import print_warnings, show_findings, show_line, show_table
    from psoreg.config import parse_settings
    from psoreg.report.monitor_tables import build_health_tables, describe_health
    from psoreg.workflows.monitor import monitor_model

    document = monitor_model(
        run, file, log=log_path, page=page_path, settings=parse_settings(settings or []), warn=warn
    )
    if as_json:
        print(to_json(document), end="")
    elif not quiet:
        output_console = create_console()
        show_line(output_console, document["scored"])
        for table in build_health_tables(document):
            show_table(output_console, table)
        show_findings(output_console, [finding for finding in document["findings"] if finding["level"] == "info"])
        output_console.print()
        show_line(output_console, describe_health(document), "bold")
    print_warnings(finding for finding in document["findings"] if finding["code"] != "decline")
    if decline_findings := [finding for finding in document["findings"] if finding["code"] == "decline"]:
        evidence = " ".join(finding["message"] for finding in decline_findings)
        raise NotGoodEnoughError(f"The model in {run} has declined. {evidence} {decline_findings[0]['advice']}")
