"""The commands, as functions. They print nothing, and raise `PsoregError` where a command would show a message."""

import warnings
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from psoreg.config import Config, load_config
from psoreg.config.overrides import check_key_not_set, merge_settings
from psoreg.errors import UsageError
from psoreg.model.model import Model
from psoreg.workers import open_workers
from psoreg.workflows.predict import open_model, predict_file

if TYPE_CHECKING:
    from psoreg.workflows.backtest import Backtest
    from psoreg.workflows.compare import Comparison
    from psoreg.workflows.run import Run

ConfigSource = Path | str | Mapping[str, Any]


def run(
    config: ConfigSource,
    settings: Mapping[str, Any] | None = None,
    *,
    data: pd.DataFrame | None = None,
    out: Path | str = "runs",
    jobs: int | None = None,
    cluster: str | None = None,
    resume: bool = False,
    accept: bool = False,
    keep: int | None = None,
) -> "Run":
    """Execute `psoreg run` on a YAML file or a dict of the same shape. `settings` has dotted keys.

    Here and in `compare` and `backtest`, `data` takes the place of the file of `data.path`.
    """
    from psoreg.workflows.run import run_experiment

    loaded_config = _load_config(config, settings, data)
    config_file = None if isinstance(config, Mapping) else Path(config)
    with open_workers(jobs, cluster) as workers:
        return run_experiment(
            loaded_config,
            workers,
            Path(out),
            frame=data,
            config_file=config_file,
            resume=resume,
            accept=accept,
            keep=keep,
        )


def compare(
    config: ConfigSource,
    settings: Mapping[str, Any] | None = None,
    *,
    data: pd.DataFrame | None = None,
    rivals: Sequence[str] = (),
    repeats: int = 1,
    folds: int | None = None,
    vary: tuple[str, list[Any]] | None = None,
    shuffled: bool = False,
    out: Path | str = "runs",
    jobs: int | None = None,
    cluster: str | None = None,
) -> "Comparison":
    """Execute `psoreg compare`. `rivals` are the names of `--with`; `vary` is a dotted key and its values."""
    from psoreg.workflows.compare import run_comparison

    loaded_config = _load_config(config, settings, data)
    if vary:
        check_key_not_set(vary[0], settings or {}, "--vary")
    with open_workers(jobs, cluster) as workers:
        return run_comparison(
            loaded_config,
            workers,
            Path(out),
            frame=data,
            rivals=rivals,
            repeats=repeats,
            folds=folds,
            vary=vary,
            shuffled=shuffled,
        )


def backtest(
    config: ConfigSource,
    settings: Mapping[str, Any] | None = None,
    *,
    data: pd.DataFrame | None = None,
    start: str | date | float | None = None,
    stride: int | None = None,
    refit: int = 0,
    isolate: bool = False,
    out: Path | str = "runs",
    jobs: int | None = None,
    cluster: str | None = None,
) -> "Backtest":
    """Execute `psoreg backtest`. `start` is the time of the first row to be predicted."""
    from psoreg.workflows.backtest import run_backtest

    loaded_config = _load_config(config, settings, data)
    start_text = None if start is None else str(start)
    with open_workers(jobs, cluster) as workers:
        return run_backtest(
            loaded_config,
            workers,
            Path(out),
            frame=data,
            start=start_text,
            stride=stride,
            refit=refit,
            isolate=isolate,
        )


def load(run: Path | str, *, max_age: timedelta | None = None) -> Model:
    """Return the model of a run directory, of a `model.json`, or of an experiment's newest good run."""
    model, _ = open_model(Path(run), max_age, warnings.warn)
    return model


def predict(
    run: Path | str,
    file: Path | str,
    output: Path | str | None = None,
    *,
    last: int | None = None,
    quantiles: Sequence[float] = (),
    append: bool = False,
    max_age: timedelta | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Execute `psoreg predict`, and return the table. Its warnings are Python warnings."""
    return predict_file(
        Path(run),
        Path(file),
        _to_optional_path(output),
        last=last,
        quantiles=quantiles,
        append=append,
        max_age=max_age,
        settings=settings or {},
        warn=warnings.warn,
        jobs=jobs,
    )


def monitor(
    run: Path | str,
    file: Path | str | pd.DataFrame,
    *,
    log: Path | str | None = None,
    output: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Execute `psoreg monitor`, and return what its `--json` prints. A decline sets `healthy` to False."""
    from psoreg.workflows.monitor import monitor_model

    data_source = file if isinstance(file, pd.DataFrame) else Path(file)
    return monitor_model(
        Path(run),
        data_source,
        log=_to_optional_path(log),
        page=_to_optional_path(output),
        settings=settings or {},
        warn=warnings.warn,
    )


def optimize(
    run: Path | str,
    *,
    min: Sequence[str] | str | None = None,
    max: Sequence[str] | str | None = None,
    hit: Mapping[str, float] | tuple[str, float] | None = None,
    vary: Mapping[str, Sequence[Any] | None] | Sequence[str] = (),
    fix: Mapping[str, Any] | None = None,
    where: Sequence[str] | str = (),
    at: Path | str | pd.DataFrame | None = None,
    output: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    plot: Path | str | None = None,
) -> dict[str, Any]:
    """Execute `psoreg optimize`, and return what its `--json` prints.

    `vary` lists inputs, or maps each to (low, high), (low, high, step), its labels or None.
    """
    from psoreg.optimization.problem import OptimizationOptions
    from psoreg.workflows.optimize import optimize_inputs

    options = OptimizationOptions(min, max, hit, vary, fix or {}, where)
    return optimize_inputs(
        Path(run), options, at, _to_optional_path(output), warnings.warn, settings or {}, _to_optional_path(plot)
    )


def _load_config(config: ConfigSource, settings: Mapping[str, Any] | None, frame: pd.DataFrame | None) -> Config:
    if frame is not None:
        if not isinstance(frame, pd.DataFrame):
            raise UsageError(f"data must be a pandas DataFrame, not {type(frame).__name__}. Name a file in data.path.")
        check_key_not_set("data.path", settings or {}, "data=")
    assignments = ((f"settings[{key!r}]", key, value) for key, value in (settings or {}).items())
    return load_config(config, merge_settings(assignments), has_frame=frame is not None)


def _to_optional_path(name: Path | str | None) -> Path | None:
    return None if name is None else Path(name)
