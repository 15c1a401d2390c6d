"""The progress bar, with the best fitness and the time left."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING

from psoreg.cli.terminal import create_console, log_message

if TYPE_CHECKING:
    from psoreg.fitting.search_log import Progress

_STAGE_LABELS = {"settings": "Searching settings", "weights": "Searching weights", "final": "Final training"}
_MAX_LOG_LINE_COUNT = 5


@contextmanager
def show_progress(quiet: bool) -> Iterator[Callable[["Progress"], None]]:
    """Yield a function to call with each `Progress`. Without a terminal it prints a few plain lines instead."""
    from rich import progress as rich

    is_interactive = not quiet and sys.stderr.isatty()
    columns = "{task.description}", rich.BarColumn(), "{task.fields[status]}"
    bar = rich.Progress(*columns, console=create_console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("Starting", total=1, status="")
    first_report: tuple[float, float] | None = None
    printed_line_count = 0

    def on_progress(progress: "Progress") -> None:
        nonlocal first_report, printed_line_count
        first_report = first_report or (monotonic(), progress.completed_fraction)
        stage = _STAGE_LABELS.get(progress.stage, progress.stage)
        status = _format_status(progress, *first_report)
        bar.update(task, description=stage, completed=progress.completed_fraction, status=status)
        if (
            not is_interactive
            and not quiet
            and int(progress.completed_fraction * _MAX_LOG_LINE_COUNT) > printed_line_count
        ):
            printed_line_count = int(progress.completed_fraction * _MAX_LOG_LINE_COUNT)
            log_message(f"{stage}: {status}")

    with bar if is_interactive else nullcontext():
        yield on_progress


def _format_status(progress: "Progress", start_time: float, start_fraction: float) -> str:
    parts = [f"{progress.completed_fraction:.0%}"]
    if progress.best_fitness is not None:
        parts.append(f"best fitness {progress.best_fitness:.4g}")
    if (
        start_fraction < progress.completed_fraction < 1
    ):  # timed from the first report, which leaves out start-up and compiling
        remaining_seconds = (
            (monotonic() - start_time)
            * (1 - progress.completed_fraction)
            / (progress.completed_fraction - start_fraction)
        )
        parts.append(f"{timedelta(seconds=round(remaining_seconds))} left")
    return ", ".join(parts)
