"""The directories under `runs`: creating one, and resolving the RUN argument.

A run is finished once it has its `metrics.json`, which is written last and atomically.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from psoreg.errors import UsageError
from psoreg.formatting import format_number

CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.json"
MODEL_FILE = "model.json"
PREDICTIONS_FILE = "predictions.csv"
JOURNAL_FILE = "unfinished.jsonl"

_TIMESTAMP_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{3}Z")


def create_run_directory(experiment: Path, prefix: str = "") -> Path:
    """Create a directory named by the current UTC time. One with a `prefix` is never listed as a run."""
    try:
        experiment.mkdir(parents=True, exist_ok=True)
        while True:
            timestamp = f"{datetime.now(UTC):%Y-%m-%dT%H-%M-%S.%f}"[:-3]
            directory = experiment / f"{prefix}{timestamp}Z"
            with suppress(FileExistsError):  # another run began in the same millisecond
                directory.mkdir()
                return directory
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise UsageError(
            f"Cannot create a directory in {experiment}: {error.strerror}. Choose another --out."
        ) from None


def list_runs(parent: Path, pattern: str = "*") -> list[Path]:
    """Return the run directories, finished or not, by descending start time."""
    directories = [directory for directory in parent.glob(pattern) if _TIMESTAMP_PATTERN.fullmatch(directory.name)]
    return sorted(directories, key=lambda directory: directory.name, reverse=True)


def is_finished(directory: Path) -> bool:
    return (directory / METRICS_FILE).is_file()


def find_newest_config(runs_directory: Path) -> Path:
    """Return the config of the newest finished run of any experiment."""
    for directory in list_runs(runs_directory, "*/*"):
        if is_finished(directory):
            return directory / CONFIG_FILE
    raise UsageError(f"There is no finished run under {runs_directory}. Name a config, or do a `psoreg run` first.")


def read_metrics(directory: Path) -> dict[str, Any]:
    """Return a finished run's `metrics.json`, after validating the keys that decide whether it is served."""
    path = directory / METRICS_FILE
    try:
        metrics = json.loads(path.read_bytes())
        datetime.fromisoformat(metrics["finished"])
        return metrics | {"missed": list(metrics["missed"]), "held_back": list(metrics.get("held_back", []))}
    except FileNotFoundError:
        raise UsageError(f"{path} is missing. Name a whole run folder.") from None
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{path} is damaged. Restore it, or remove that run's folder.") from None


def describe_rejection(metrics: dict[str, Any]) -> str:
    """Return the words that follow "The model" for a run that missed `require` or was held back, or else ""."""
    if metrics["missed"]:
        return f"missed `require`. {' '.join(metrics['missed'])}"
    if metrics["held_back"]:
        return f"is held back, and the live one stays in service. {' '.join(metrics['held_back'])}"
    return ""


def get_model_warnings(metrics: dict[str, Any]) -> list[str]:
    """Return the words that follow "The model" for a run that did worse than predicting the mean."""
    messages = [finding["message"] for finding in metrics.get("findings", []) if finding["code"] == "worse-than-mean"]
    mean_baseline = {} if messages else metrics.get("baselines", {}).get("mean", {})
    for name, baseline_scores in mean_baseline.items():
        if (
            baseline_scores["n"]
            and (model_rmse := metrics["metrics"][metrics["scored_on"]][name]["rmse"]) > baseline_scores["rmse"]
        ):
            baseline_rmse = format_number(baseline_scores["rmse"])
            messages.append(
                f"The RMSE of {name} is {format_number(model_rmse)}, and that of its training mean {baseline_rmse}."
            )
    return [f"was worse than the mean when it was trained. {' '.join(messages)} Do not rely on it."] if messages else []


def find_live_run(experiment: Path) -> Path | None:
    """Return the run that `experiment` serves: the newest finished one that was not rejected."""
    finished_runs = filter(is_finished, list_runs(experiment))
    return next((directory for directory in finished_runs if not describe_rejection(read_metrics(directory))), None)


def list_protected_files(model_path: Path) -> Iterator[Path]:
    """Yield the files that are needed to serve the model or to reproduce its run."""
    from psoreg.config import load_config

    yield from (model_path, model_path.with_name(METRICS_FILE), model_path.with_name(CONFIG_FILE))
    with suppress(UsageError):  # a model can be used without its config
        data = load_config(model_path.with_name(CONFIG_FILE)).data
        yield from (*data.path, *(data.test_path or ()), *(file.path for file in data.join))


def find_model_path(run: Path) -> Path:
    """Resolve `run` to a model file. It is that file, a run directory, or an experiment with a live run."""
    if run.is_file():
        return run
    if not run.is_dir():
        raise UsageError(f"{run}: there is no such run. Give a run folder, or an experiment's such as runs/elman.")
    if not is_finished(run) and (run / JOURNAL_FILE).exists():
        raise UsageError(f"{run} is unfinished. Wait for it, or finish it with `psoreg run CONFIG --resume`.")
    if is_finished(run) or (run / MODEL_FILE).exists():
        return run / MODEL_FILE
    if live_directory := find_live_run(run):
        return live_directory / MODEL_FILE
    if newest_directory := next(filter(is_finished, list_runs(run)), None):
        raise UsageError(
            f"No run in {run} met its `require` block and went live. To use one anyway, name it: {newest_directory}"
        )
    if nested_runs := list_runs(run, "*/*"):
        raise UsageError(f"{run} holds experiments. Name one, such as {nested_runs[0].parent}.")
    raise UsageError(f"{run} holds no finished run. Train a model with `psoreg run CONFIG`.")
