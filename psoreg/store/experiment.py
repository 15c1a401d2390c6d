"""The runs that share a name: ownership of the name, replacement of the live run, and retention."""

import os
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from psoreg.config import Config, load_config
from psoreg.errors import UsageError
from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.findings.finding import make_warning
from psoreg.messages import Message, join_messages
from psoreg.store.journal import LOCK_FILE
from psoreg.store.live_comparison import compare_with_live
from psoreg.store.model_file import load_model
from psoreg.store.run_directories import (
    CONFIG_FILE,
    METRICS_FILE,
    MODEL_FILE,
    find_live_run,
    is_finished,
    list_runs,
    read_metrics,
)

_PATH_KEYS: Any = {"data": {"path", "test_path"}}


def get_origin(config: Config, file: Path | None, experiment_directory: Path) -> dict[str, Any]:
    """Return what a run records of the config as it was written, before any default was filled in."""
    resolved_directory = experiment_directory.resolve()
    config_path = None
    if file and not file.resolve().is_relative_to(
        resolved_directory
    ):  # a run's copy of the config does not own the name
        config_path = str(file.resolve())
        with suppress(ValueError):  # relative, so that a project can be moved or copied; Windows cannot across drives
            config_path = os.path.relpath(config_path, resolved_directory)
    return {"file": config_path, "settings": config.model_dump(mode="json", exclude_defaults=True, exclude=_PATH_KEYS)}


def check_name_ownership(config: Config, origin: dict[str, Any], experiment_directory: Path) -> None:
    """Refuse a name under which another config file trains on other data."""
    owner_path = None
    for run_directory in list_runs(experiment_directory):
        with suppress(UsageError):  # unfinished
            if owner_path := read_metrics(run_directory).get("origin", {}).get("file"):
                break
    if not owner_path or origin["file"] in (None, owner_path):
        return
    file = (experiment_directory.resolve() / owner_path).resolve()
    try:
        owner_config = load_config(file)
    except UsageError:  # it was renamed or removed
        return
    if owner_config.name == config.name and owner_config.data.path != config.data.path:
        raise UsageError(
            f"{experiment_directory} holds the models of {file}, which trains on other data. "
            "Give this config a `name` of its own, such as `name: line2`, or add --accept to replace those models."
        )


def review_retraining(
    config: Config,
    evaluation: Evaluation,
    metrics: dict[str, Any],
    experiment_directory: Path,
    frame: pd.DataFrame | None,
) -> list[str]:
    """Add the comparison with the live run to `metrics`, and return the reasons to hold the new run back.

    With changed settings there are none, since the change may be deliberate. A worse model then gets a warning.
    """
    try:
        if not (live_directory := find_live_run(experiment_directory)):
            return []
        live_metrics = read_metrics(live_directory)
        live_model = load_model(live_directory / MODEL_FILE)
        live_config = load_config(live_directory / CONFIG_FILE)
    except UsageError:  # a damaged model is better replaced
        return []
    # A file with a new name, such as a dated export, is new data for the same task if it has most of the columns.
    live_columns = set(live_model.columns)
    shared_columns = live_columns.intersection(evaluation.dataset.pipeline.columns)
    is_other_source = frame is not None or live_config.data.path != config.data.path
    if is_other_source and 2 * len(shared_columns) <= len(live_columns):
        return []
    comparison = compare_with_live(config, evaluation, live_model, live_directory, live_metrics, frame)
    metrics["live_comparison"] = comparison.summary
    errors = [comparison.summary["message"]] if comparison.summary["targets"] else []

    settings = metrics["origin"]["settings"]
    if "origin" in live_metrics:
        has_same_settings = live_metrics["origin"]["settings"] == settings
    else:  # a run of format 1 kept its settings only with the defaults filled in
        has_same_settings = _is_subset(settings, live_config.model_dump(mode="json"))
    if has_same_settings:
        reasons = [*comparison.data_faults, *comparison.regressions]
        return [*reasons, *errors] if reasons else []
    if comparison.regressions and not metrics["missed"]:
        opening = Message("This model has other settings than the live one, and replaces it.")
        message = join_messages(" ", [opening, *comparison.regressions, *errors])
        advice = Message("If it was only a trial, delete its folder, and give trials a `name` of their own.")
        metrics["findings"].insert(0, asdict(make_warning("replaces-better", message, advice)))
    return []


def _is_subset(subset: Any, superset: Any) -> bool:
    if isinstance(subset, dict) and isinstance(superset, dict):
        return all(_is_subset(value, superset.get(key)) for key, value in subset.items())
    return subset == superset


def delete_old_runs(experiment_directory: Path, keep: int, protected_paths: list[Path]) -> None:
    """Delete the runs older than the newest `keep` finished ones, except the live run and those in use.

    A run is in use while it is being trained, or if one of the `protected_paths` lies in it.
    """
    live_directory = find_live_run(experiment_directory)
    finished_count = 0
    for run_directory in list_runs(experiment_directory):
        is_in_use = run_directory == live_directory or any(
            path.resolve().is_relative_to(run_directory.resolve()) for path in protected_paths
        )
        if finished_count >= keep and not is_in_use and not run_directory.is_symlink():
            with suppress(OSError):  # its lock is held, or a program has one of its files open: a later run retries
                with FileLock(run_directory / LOCK_FILE, timeout=0):
                    (run_directory / METRICS_FILE).unlink(
                        missing_ok=True
                    )  # first, so that a partly deleted run is never served
                shutil.rmtree(run_directory)
        else:
            finished_count += is_finished(run_directory)
