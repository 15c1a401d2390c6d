"""`psoreg backtest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from psoreg.cli.options import Cluster, Jobs, Json, Out, Quiet, Settings
from psoreg.cli.progress import show_progress
from psoreg.cli.terminal import make_logger

if TYPE_CHECKING:
    from rich.console import Console

_START_HELP = "The first row to be predicted: its time, or without times its data row. Default: the first test row."
_STRIDE_HELP = "Rows from one origin to the next. Default: window.steps."
_REFIT_HELP = "Retrain on all earlier rows after this many origins. Default: 0, which trains once."
_ISOLATE_HELP = "Cut the data at each origin, to show that no later value is read. Slow for many origins."


def backtest(
    config_file: Annotated[Path, Argument(metavar="CONFIG", help="A YAML config; `psoreg init` writes one.")],
    start: Annotated[str | None, Option("--start", metavar="TIME", help=_START_HELP)] = None,
    stride: Annotated[int | None, Option("--stride", metavar="ROWS", min=1, max=10**9, help=_STRIDE_HELP)] = None,
    refit: Annotated[
        int, Option("--refit", metavar="ORIGINS", min=0, max=10**9, show_default=False, help=_REFIT_HELP)
    ] = 0,
    isolate: Annotated[bool, Option("--isolate", help=_ISOLATE_HELP)] = False,
    settings: Settings = None,
    out: Out = Path("runs"),
    jobs: Jobs = None,
    cluster: Cluster = None,
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Replay history: forecast from one origin after another, and score the forecasts beside the baselines."""
    from psoreg.workers import open_workers

    with open_workers(jobs, cluster) as workers:  # they start while the rest is imported
        from psoreg.cli.summary import print_result
        from psoreg.config import load_config, parse_settings
        from psoreg.workflows.backtest import run_backtest

        config = load_config(config_file, parse_settings(settings or []))
        with show_progress(quiet) as on_progress:
            result = run_backtest(
                config,
                workers,
                out,
                start=start,
                stride=stride,
                refit=refit,
                isolate=isolate,
                log_message=make_logger(quiet),
                on_progress=on_progress,
            )
    print_result(result.results, result.folder, _show_backtest, quiet, as_json)


def _show_backtest(document: Any, directory: Path, console: "Console") -> None:
    from psoreg.cli.summary import show_ending, show_facts, show_findings, show_table
    from psoreg.report import backtest_tables
    from psoreg.report.label import Labeler
    from psoreg.report.tables import describe_cost

    label = Labeler()
    method = backtest_tables.describe_schedule(document, label)
    show_facts(console, [("Task", document["task"]), ("Method", method), ("Cost", describe_cost(document["cost"]))])
    for table in backtest_tables.build_total_tables(document, label):
        show_table(console, table)
    for table in backtest_tables.build_breakdown_tables(document, label, max_row_count=15):
        show_table(console, table)
    show_findings(console, document["findings"])
    show_ending(console, document["summary"], f"Backtest folder: {directory}")
