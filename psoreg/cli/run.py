"""`psoreg run`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from psoreg.cli.options import Cluster, Jobs, Json, Out, Quiet, Settings
from psoreg.cli.progress import show_progress
from psoreg.cli.terminal import make_logger, replace_control_characters
from psoreg.errors import NotGoodEnoughError
from psoreg.store.files import to_json
from psoreg.store.run_directories import describe_rejection

if TYPE_CHECKING:
    from psoreg.config import Config
    from psoreg.workers import Workers


def run(
    config_file: Annotated[Path, Argument(metavar="CONFIG", help="A YAML config; `psoreg init` writes one.")],
    resume: Annotated[bool, Option("--resume", help="Continue this config's unfinished run, if it has one.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check config and data, and estimate the cost.")] = False,
    accept: Annotated[
        bool, Option("--accept", help="Go live even if clearly worse than the live model, or under another's name.")
    ] = False,
    keep: Annotated[
        int | None, Option("--keep", metavar="N", min=1, help="Delete all but the newest N runs and the live one.")
    ] = None,
    settings: Settings = None,
    out: Out = Path("runs"),
    jobs: Jobs = None,
    cluster: Cluster = None,
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Search, train, evaluate, and write a run directory."""
    from psoreg.workers import open_workers

    with open_workers(jobs, cluster) as workers:  # they start while the rest is imported
        from psoreg.cli.summary import print_result, show_run
        from psoreg.config import load_config, parse_settings
        from psoreg.workflows.run import run_experiment

        config = load_config(config_file, parse_settings(settings or []))
        if dry_run:
            _show_plan(config, workers, quiet, as_json)
            return
        with show_progress(quiet) as on_progress:
            result = run_experiment(
                config,
                workers,
                out,
                config_file=config_file,
                resume=resume,
                accept=accept,
                keep=keep,
                log_message=make_logger(quiet),
                on_progress=on_progress,
            )
    print_result(result.metrics, result.folder, show_run, quiet, as_json)
    if rejection_reason := describe_rejection(result.metrics):
        advice = (
            "" if result.metrics["missed"] else " Check the data. If it is as it should be, run again with --accept."
        )
        raise NotGoodEnoughError(f"The model {rejection_reason} It is kept in {result.folder}, but not served.{advice}")


def _show_plan(config: "Config", workers: "Workers", quiet: bool, as_json: bool) -> None:
    from psoreg.workflows.run import describe_cost, preview_run

    task, facts, cost = preview_run(config, workers)
    if as_json:
        print(to_json({"task": task, "data": facts, "estimate": asdict(cost)}), end="")
    elif not quiet:
        for label, sentence in [*facts, ("Task", task)]:
            print(replace_control_characters(f"{label}: {sentence}"))
        print(describe_cost(cost, workers.worker_count))
