"""Checking a deployed model's errors against the reference metrics of its run."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from psoreg.errors import UsageError
from psoreg.evaluation.findings.finding import Finding, make_warning
from psoreg.evaluation.metrics import to_strict_json
from psoreg.evaluation.monitoring import (
    check_degradation,
    check_drift,
    compute_input_drift,
    compute_pair_metrics,
    compute_period_metrics,
    join_measurements,
    select_rows_since_training,
)
from psoreg.evaluation.sensors import DRIFT_WINDOW_LENGTH, check_sensors
from psoreg.files.cells import match_label
from psoreg.files.records import Records
from psoreg.formatting import format_count
from psoreg.messages import Message
from psoreg.model.prediction_input import read_prediction_input
from psoreg.pipeline.pipeline import Pipeline
from psoreg.store.files import check_output_path, to_plain_document, write_text
from psoreg.store.prediction_log import read_log
from psoreg.store.profiles import load_profile_from_directory
from psoreg.store.run_directories import list_protected_files, read_metrics
from psoreg.workflows.predict import open_model
from psoreg.workflows.report_settings import read_report_settings


def monitor_model(
    run: Path,
    file: Path | pd.DataFrame,
    *,
    log: Path | None,
    page: Path | None,
    settings: Mapping[str, Any],
    warn: Callable[[str], None],
) -> dict[str, Any]:
    """Score the rows of `file` that came after training. Return what `--json` prints, and write the page."""
    model, model_file = open_model(run, None, warn)
    directory = model_file.parent
    if page:
        if page.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"{page}: the page is written as .html. Rename it, or use --json for the figures.")
        check_output_path(
            page, chain([path for path in (file, log) if isinstance(path, Path)], list_protected_files(model_file))
        )
    metrics = read_metrics(directory)
    profile = model.profile or load_profile_from_directory(directory, model, metrics)
    raw_records, source_name = read_prediction_input(model, file, settings)
    records = model.mask_sentinels(raw_records)
    rows = select_rows_since_training(records, profile.last_measured_row)
    if log:
        forecasts, join_columns = _read_logged_forecasts(log, model, records, rows)
    else:
        forecasts = model.predict_records(records, source_name)
        join_columns = ["row"]
        forecasts = forecasts if model.steps > 1 else forecasts.assign(step=1)
    pairs = {name: join_measurements(rows, forecasts, join_columns, records, name) for name in model.targets}

    findings: list[Finding] = []
    for name in model.targets:
        if name in records.frame:
            findings += check_degradation(name, pairs[name], profile.reference_metrics.get(name))
        else:
            findings.append(
                make_warning(
                    "no-target",
                    Message("{source_name} has no column {name}.", source_name=source_name, name=name),
                    Message("Add the measured values."),
                )
            )
    if (
        log
        and len(rows) >= DRIFT_WINDOW_LENGTH
        and not rows[join_columns].merge(forecasts[join_columns].drop_duplicates()).size
    ):
        message = Message(
            "{name} has no forecast for any of the {count:,} rows since training.", name=log.name, count=len(rows)
        )
        findings.append(
            make_warning("no-forecasts", message, Message("Check that `psoreg predict --append` still runs."))
        )
    drift = compute_input_drift(model, profile, records, rows["row_index"].to_numpy())
    findings += check_sensors(model, profile, raw_records, max(1, min(DRIFT_WINDOW_LENGTH, len(rows))))
    findings += check_drift(drift)

    reference_metrics = metrics.get("metrics", {}).get(metrics.get("scored_on"), {})
    prediction_source = Message("the forecasts in {name}", name=log.name) if log else Message("the model's predictions")
    row_count_text = format_count(len(rows), "row")
    document = {
        "healthy": all(finding.code != "decline" for finding in findings),
        "run_dir": str(directory.absolute()),
        "task": model.task,
        "scored": Message(
            "{source_name} has {row_count} since training, which are compared with {prediction_source}.",
            source_name=source_name,
            row_count=row_count_text,
            prediction_source=prediction_source,
        ),
        "metrics": {name: compute_pair_metrics(target_pairs) for name, target_pairs in pairs.items()},
        "expected": {name: _get_reference_metrics(reference_metrics.get(name, {}), model.level) for name in pairs},
        "periods": {name: compute_period_metrics(target_pairs) for name, target_pairs in pairs.items()},
        "inputs": drift.to_dict("index"),
        "findings": [asdict(finding) for finding in sorted(findings, key=lambda finding: finding.level != "warning")],
    }
    document = to_strict_json(document)
    if page:
        from psoreg.report.monitor import render_monitor_page

        write_text(
            page, render_monitor_page(document, pairs, records, rows, model, read_report_settings(directory).language)
        )
    return to_plain_document(document)


def _read_logged_forecasts(
    log_path: Path, pipeline: Pipeline, records: Records, rows: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """Return the log's forecasts, and the key columns that join them to `rows`."""
    newest_time = None if records.times is None else pd.Series(records.times).max()
    forecasts = read_log(log_path, pipeline, reference_time=newest_time, group_labels=rows["group"].unique())
    if forecasts["time"].notna().any() and records.times is not None and forecasts["time"].dtype == records.times.dtype:
        groups = set(rows["group"])  # Excel saves the label 007 as 7
        label_map = {label: match_label(label, groups) for label in forecasts["group"].unique()}
        return forecasts.assign(group=forecasts["group"].map(label_map)), ["time", "group"]
    if forecasts.dropna(subset=f"{pipeline.targets[0]}_pred").duplicated(["row", "step"]).any():
        raise UsageError(
            f"{log_path} repeats its row numbers and has no times, so its forecasts cannot be paired with "
            "measurements. Leave out --log, or train with a time column."
        )
    return forecasts, ["row"]


def _get_reference_metrics(scores: dict[str, Any], level: float) -> dict[str, Any]:
    """Return the reference metrics. Validation rows have no coverage: the interval is calibrated to `level`."""
    return {key: scores.get(key, level if key == "coverage" else None) for key in ("n", "rmse", "mbe", "coverage")}
