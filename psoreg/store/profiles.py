"""Building a model's profile: from a run that has just been evaluated, or from a run directory of format 1."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psoreg.evaluation.degradation import compute_reference_metrics, make_normal_reference
from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.sensors import compute_column_statistics, summarize_group_activity
from psoreg.model.profile import LastMeasuredRow, ReferenceMetrics, TrainingProfile
from psoreg.pipeline.pipeline import Pipeline
from psoreg.store.prediction_log import read_log
from psoreg.store.run_directories import PREDICTIONS_FILE, get_model_warnings

_MIN_ERROR_COUNT = 200
_LAST_VALUE_COUNT = 8


def build_profile(evaluation: Evaluation, metrics: dict[str, Any]) -> TrainingProfile:
    source = evaluation.dataset.source
    records = source.records
    pipeline = evaluation.dataset.pipeline
    times = records.times if records.has_dates else None
    reference_metrics = {}
    for target, name in enumerate(pipeline.targets):
        parts = [
            evaluation.parts[part].get_observed_pairs(0, target)
            for part in ("validation", "test")
            if part in evaluation.parts
        ]
        tables = [pd.DataFrame({"error": predicted - actual}, row_indices) for row_indices, actual, predicted in parts]
        if times is not None:
            tables = [table.iloc[np.argsort(times[source.row_indices[table.index]], kind="stable")] for table in tables]
        reference_metrics[name] = _build_reference_metrics([table["error"] for table in tables])
    groups = []
    if times is not None and records.groups is not None:
        is_inactive = summarize_group_activity(pipeline, records)["silent"]
        groups = list(is_inactive.index[~is_inactive]) if is_inactive.mean() <= 0.5 else []
    columns = pipeline.numeric_columns
    is_included = ~records.get_excluded_mask()
    return TrainingProfile(
        last_measured_row=_find_data_end(
            pd.DataFrame({"row": records.row_numbers, "time": times, "value": records.frame[pipeline.targets[0]]})
        ),
        column_statistics={
            column.name: compute_column_statistics(records.frame[column.name].to_numpy()[is_included], column)
            for column in columns
        },
        active_groups=groups,
        reference_metrics={name: reference for name, reference in reference_metrics.items() if reference},
        warnings=get_model_warnings(metrics),
    )


def load_profile_from_directory(directory: Path, pipeline: Pipeline, metrics: dict[str, Any]) -> TrainingProfile:
    """Format 1 kept the errors of test rows only. Rescaled training errors replace the validation errors."""
    scores = metrics.get("metrics", {})
    if not (directory / PREDICTIONS_FILE).is_file():
        held_out_scores = scores.get(metrics.get("scored_on"), {})
        return TrainingProfile(
            reference_metrics={
                name: make_normal_reference(target_scores["n"], target_scores["rmse"])
                for name, target_scores in held_out_scores.items()
                if target_scores["n"]
            }
        )
    table = read_log(directory / PREDICTIONS_FILE, pipeline).query("step == 1")
    table = table.sort_values(["group", "time", "row"], ignore_index=True).sort_values("time", kind="stable")
    reference_metrics = {}
    for name in pipeline.targets:
        errors = table[f"{name}_pred"] - table[f"{name}_measured"]
        train, test = (errors[table["split"] == part].dropna() for part in ("train", "test"))
        rescaled_errors = train * (scores["validation"][name]["rmse"] / (scores["train"][name]["rmse"] or 1))
        reference_metrics[name] = _build_reference_metrics([rescaled_errors, test] if len(test) else [rescaled_errors])
    rows = table.assign(value=table[f"{pipeline.targets[0]}_measured"])
    return TrainingProfile(
        last_measured_row=_find_data_end(rows),
        reference_metrics={name: reference for name, reference in reference_metrics.items() if reference},
    )


def _build_reference_metrics(parts: list[pd.Series]) -> ReferenceMetrics | None:
    """The last part is the one that the run was scored on. If it is short, errors of the previous part are added."""
    if not len(held_out_errors := parts[-1]):
        return None
    errors = pd.concat(parts).iloc[-max(_MIN_ERROR_COUNT, len(held_out_errors)) :]
    return compute_reference_metrics(
        errors.to_numpy(), errors.index.to_numpy(), float(np.sqrt((held_out_errors**2).mean()))
    )


def _find_data_end(rows: pd.DataFrame) -> LastMeasuredRow | None:
    if (rows := rows.dropna(subset="value").sort_values("row")).empty:
        return None
    time = rows["time"].max() if rows["time"].dtype.kind == "M" else None
    return LastMeasuredRow(
        time=time, row_number=rows["row"].iloc[-1], last_target_values=rows["value"].iloc[-_LAST_VALUE_COUNT:].tolist()
    )
