"""`psoreg compare`."""

import csv
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from psoreg.cli.options import Cluster, Jobs, Json, Out, Quiet, Settings
from psoreg.cli.progress import show_progress
from psoreg.cli.terminal import make_logger
from psoreg.store.run_directories import find_newest_config

_WITH_HELP = (
    "Further contenders: the models svr, forest, boosting, pls, gp, lstm, gru, ets and theta; the optimisers ga, de, "
    "gwo, woa, ssa and random; config:FILE for another config; or column:NAME for predictions that the file holds."
)
_FOLDS_HELP = "Folds, or backtests of a series; 1 is the split of `run`. Default: 5, or 1 with --vary."


def compare(
    config_file: Annotated[
        Path | None, Argument(metavar="[CONFIG]", help="A YAML config. Default: that of the newest run.")
    ] = None,
    rivals: Annotated[list[str] | None, Option("--with", metavar="NAME,NAME", help=_WITH_HELP)] = None,
    repeats: Annotated[int, Option("--repeats", metavar="N", min=1, max=1000, help="Seeds for each fold.")] = 1,
    folds: Annotated[int | None, Option("--folds", metavar="K", min=1, max=1000, help=_FOLDS_HELP)] = None,
    vary: Annotated[
        str | None, Option("--vary", metavar="KEY=A,B,C", help="Rank these values of one key instead.")
    ] = None,
    shuffled: Annotated[bool, Option("--shuffled", help="Also show the R2 with the series shuffled.")] = False,
    settings: Settings = None,
    out: Out = Path("runs"),
    jobs: Jobs = None,
    cluster: Cluster = None,
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Test whether PSO beats a plain network, random search, the baselines and other rivals."""
    from psoreg.config import load_config, parse_settings
    from psoreg.config.overrides import check_key_not_set
    from psoreg.workers import open_workers

    log_progress = make_logger(quiet)
    if config_file is None:
        config_file = find_newest_config(out)
        log_progress(f"Using {config_file}.")
    overrides = parse_settings(settings or [])
    config = load_config(config_file, overrides)
    with open_workers(jobs, cluster) as workers:
        from psoreg.cli.summary import print_result, show_comparison
        from psoreg.comparison.contender_builder import parse_vary_option
        from psoreg.workflows.compare import run_comparison

        varied_setting = None if vary is None else parse_vary_option(vary)
        if varied_setting:
            check_key_not_set(varied_setting[0], overrides, "--vary")
        with show_progress(quiet) as on_progress:
            comparison = run_comparison(
                config,
                workers,
                out,
                rivals=[name for names in csv.reader(rivals or []) for name in names if name.strip()],
                repeats=repeats,
                folds=folds,
                vary=varied_setting,
                shuffled=shuffled,
                log_message=log_progress,
                on_progress=on_progress,
            )
    print_result(comparison.results, comparison.folder, show_comparison, quiet, as_json)
