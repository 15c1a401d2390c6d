"""Predicting a file with a stored model."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from psoreg.errors import PsoregError, UsageError
from psoreg.evaluation.sensors import check_sensors, get_newest_time
from psoreg.files.records import Records
from psoreg.files.writer import write_table
from psoreg.model.model import Model
from psoreg.model.prediction_input import read_prediction_input
from psoreg.model.profile import TrainingProfile
from psoreg.pipeline.pipeline import Pipeline
from psoreg.store.files import check_output_path, replace_atomically
from psoreg.store.live_file import take_snapshot
from psoreg.store.model_file import load_model
from psoreg.store.prediction_log import append_new_predictions, lock_log
from psoreg.store.run_directories import (
    MODEL_FILE,
    describe_rejection,
    find_model_path,
    get_model_warnings,
    is_finished,
    list_protected_files,
    read_metrics,
)
from psoreg.threads import limit_all_threads

_UNSUPPORTED_SUFFIXES = (".xls", ".xlsm", ".ods", ".tsv", ".mat", ".json", ".parquet")
_MAX_WARNING_COUNT = 10
_LOOKBACK_ROW_COUNT = 10  # an outlier this close to the newest row still affects a series' forecast


def open_model(run: Path, max_age: timedelta | None, warn: Callable[[str], None]) -> tuple[Model, Path]:
    """Return the model that `run` resolves to, and its path."""
    path = find_model_path(run)
    try:
        model = load_model(path)
        directory = path.parent
        metrics = (
            read_metrics(directory)
            if max_age is not None or (path.name == MODEL_FILE and is_finished(directory))
            else {}
        )
    except UsageError:
        if find_model_path(run) == path:
            raise
        return open_model(run, max_age, warn)  # a newer run went live concurrently, and --keep deleted this one
    if (
        max_age is not None
        and datetime.now(UTC) - (finish_time := datetime.fromisoformat(metrics["finished"])) > max_age
    ):
        raise PsoregError(
            f"The model in {directory} is stale: it was trained at {finish_time:%Y-%m-%d %H:%M:%S} UTC, "
            "longer ago than --max-age allows. Retrain it, or see why the newer runs failed."
        )
    cautions = model.profile.warnings if model.profile else get_model_warnings(metrics)
    for message in filter(None, [metrics and describe_rejection(metrics), *cautions]):
        warn(f"The model in {directory} {message}")
    return model, path


def predict_file(
    run: Path,
    file: Path,
    output: Path | None,
    *,
    last: int | None,
    append: bool,
    max_age: timedelta | None,
    settings: Mapping[str, Any],
    warn: Callable[[str], None],
    jobs: int | None = None,
    quantiles: Sequence[float] = (),
) -> pd.DataFrame:
    """Return the predictions, and write or append them to `output` if there is one."""
    if append and not output:
        raise UsageError("--append needs a file to add to. Add -o log.csv.")
    model, model_file = open_model(run, max_age, warn)

    def predict_source(source: Path, extra_row_count: int = 0) -> tuple[pd.DataFrame, Records]:
        records, source_name = read_prediction_input(model, source, settings, file.parent)
        if max_age is not None:
            _check_data_age(model, records, file, max_age)
        if last:
            checked_row_count = last + _LOOKBACK_ROW_COUNT * bool(model.window)
            findings = check_sensors(model, model.profile or TrainingProfile(), records, checked_row_count)
            for finding in findings[:_MAX_WARNING_COUNT]:
                warn(f"{source_name}: {finding.message} {finding.advice} [{finding.code}]")
            if omitted_findings := findings[_MAX_WARNING_COUNT:]:
                warn(f"{source_name}: and {len(omitted_findings):,} more of this kind, which `psoreg monitor` lists.")
        return model.predict_records(records, source_name, last and last + extra_row_count, quantiles), records

    if output:
        if output.suffix.lower() in _UNSUPPORTED_SUFFIXES or (append and output.suffix.lower() == ".xlsx"):
            raise UsageError(f"{output}: predictions are written as .csv or, without --append, .xlsx. Rename it.")
        check_output_path(output, chain([file], list_protected_files(model_file)))
    if output and append:
        directory = model_file.resolve().parent
        with limit_all_threads(jobs), lock_log(output), take_snapshot(file, output) as file_copy:
            table, records = predict_source(file_copy.path, max(0, file_copy.pending_row_count - 1))
            appended_lines = append_new_predictions(
                table, output, model, records, run=f"{directory.parent.name}/{directory.name}"
            )
            if file_copy.is_unterminated:
                last_row = records.row_numbers.max()
                file_copy.provisional_lines += [line for row, line in appended_lines if row >= last_row]
        return table
    with limit_all_threads(jobs):
        table, _ = predict_source(file)
    if output:
        with replace_atomically(output) as temporary_path:
            write_table(table, temporary_path)
    return table


def _check_data_age(pipeline: Pipeline, records: Records, file: Path, max_age: timedelta) -> None:
    if data_time := get_newest_time(pipeline, records):
        description = "its newest measurement is of"
        # A monthly value is dated the month's first day, and stays the newest until the next month ends.
        max_age = max(max_age, timedelta(seconds=2 * pipeline.step.longest if pipeline.step else 0))
    elif file.is_file():
        data_time = datetime.fromtimestamp(file.stat().st_mtime)
        description = "it was last written at"
    if data_time and datetime.now(data_time.tzinfo) - data_time > max_age:
        raise PsoregError(
            f"The data in {file} is stale: {description} {data_time:%Y-%m-%d %H:%M:%S}, "
            "longer ago than --max-age allows. Check the program that writes it."
        )
