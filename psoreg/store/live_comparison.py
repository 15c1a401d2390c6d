"""Scoring a retrained model and the live one on the same rows, and the reasons not to serve the new one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psoreg.config import Config
from psoreg.data.angles import align_angles
from psoreg.errors import UsageError
from psoreg.evaluation.evaluation import Evaluation, select_simulated_rows
from psoreg.evaluation.forecasts import get_error_overlap
from psoreg.evaluation.metrics import to_strict_json
from psoreg.evaluation.retraining import RETRAINING_ALPHA, RMSE_MARGIN, TargetComparison, compute_rmse
from psoreg.evaluation.unit_change import MIN_CHANGED_ROWS, UnitChange, find_scale_break
from psoreg.files.records import Records
from psoreg.formatting import format_list, format_number
from psoreg.messages import Message, join_messages
from psoreg.model.model import Model
from psoreg.model.prediction_input import DataSource, read_prediction_input
from psoreg.store.row_matching import match_rows, read_run_rows
from psoreg.store.run_directories import PREDICTIONS_FILE

_SAMPLE_KEYS = ["file", "row", "step"]


@dataclass(frozen=True, slots=True)
class LiveComparison:
    summary: dict[str, Any]
    """The `live_comparison` block of `metrics.json`."""
    regressions: list[str]
    """Evidence that the new model is worse."""
    data_faults: list[str]
    """Evidence that the new data is damaged, which affects both models alike."""


def compare_with_live(
    config: Config,
    evaluation: Evaluation,
    live: Model,
    run_directory: Path,
    live_metrics: dict[str, Any],
    frame: pd.DataFrame | None,
) -> LiveComparison:
    """Compare the model of `evaluation` with `live`, the model of `run_directory`."""
    targets = [name for name in evaluation.dataset.pipeline.targets if name in live.targets]
    run_rows = read_run_rows(run_directory / PREDICTIONS_FILE, live)
    source = [*config.data.path, *config.data.test_path] if frame is None else frame
    records, live_table = _predict_live(source, evaluation, live)
    served_table = _index_predictions(evaluation.build_prediction_table(), evaluation.dataset.pipeline.steps)

    comparisons = []
    data_faults = list(_check_columns(evaluation, live))
    for target in targets:
        samples = _collect_held_out(evaluation, target)
        samples = samples.join(served_table[f"{target}_pred"].rename("served"), on=_SAMPLE_KEYS)
        samples = samples.assign(live=np.nan, is_unseen=False, record_index=-1)
        unit_changes: list[UnitChange] = []
        is_truncated = False
        center = next(column.angle_center for column in evaluation.model.target_columns if column.name == target)
        if records is not None and live_table is not None and target in records.frame:
            predictions = live_table[f"{target}_pred"]
            row_keys = _build_keys(records, np.arange(len(records)))
            first_step = predictions.reindex(pd.MultiIndex.from_frame(row_keys.assign(step=1))).to_numpy()
            flags, is_truncated = match_rows(records, first_step, run_rows, target, bool(live.window))
            measured = records.frame[target] if center is None else align_angles(records.frame[target], center)
            samples = _add_live(samples, predictions, row_keys.join(flags, how="inner"), measured)
            unit_changes = list(_find_unit_changes(records, live, flags["is_unchanged"]))
        for name in () if center is None else ("served", "live"):
            samples[name] = align_angles(samples[name], samples["measured"])
        live_validation = live_metrics.get("metrics", {}).get("validation", {}).get(target, {})
        horizon = get_error_overlap(evaluation.dataset)
        comparison = TargetComparison(target, samples, horizon, live_validation, RETRAINING_ALPHA / len(targets))
        comparisons.append(comparison)
        data_faults += [_describe_change(change) for change in unit_changes if not _has_learned(comparison, change)]
        if is_truncated and not comparison.is_better():
            data_faults.append(Message("Its data adds no row to the live model's, and lacks the newest of those."))

    summary = {
        "run": run_directory.name,
        "targets": {comparison.target: comparison.summarize() for comparison in comparisons},
        "message": join_messages(" ", (comparison.describe_errors() for comparison in comparisons)),
    }
    regressions = [reason for comparison in comparisons if (reason := comparison.find_regression())]
    return LiveComparison(to_strict_json(summary), regressions, list(dict.fromkeys(data_faults)))


def _check_columns(evaluation: Evaluation, live: Model) -> Iterator[str]:
    """An input that the new model left out though it still holds values is for the paired test to judge."""
    pipeline = evaluation.dataset.pipeline
    frame = evaluation.dataset.records.frame
    if pipeline.targets != live.targets:
        yield Message(
            "It predicts {targets}, not {live_targets}.",
            targets=format_list(pipeline.targets),
            live_targets=format_list(live.targets),
        )
    lost_inputs = [
        column.name
        for column in live.input_columns
        if column.name not in pipeline.inputs + pipeline.targets
        and (
            column.name not in frame
            or frame[column.name].iloc[evaluation.dataset.split.train_rows].nunique() < 2
            or (frame[column.name].dtype == "category") != bool(column.categories)
        )
    ]
    if lost_inputs:
        yield Message(
            "It lost the input{s} {lost_inputs}.", s="s" * (len(lost_inputs) > 1), lost_inputs=format_list(lost_inputs)
        )


def _predict_live(
    source: DataSource, evaluation: Evaluation, live: Model
) -> tuple[Records | None, pd.DataFrame | None]:
    """Return the new files as the live model reads them, and its predictions. None where it cannot read or predict."""
    try:
        records, source_name = read_prediction_input(live, source, {})
        visible = records
        if (simulated := select_simulated_rows(evaluation.plan, evaluation.dataset)) is not None:
            # A simulation is scored without the measured targets, so the live model must not see them either.
            hidden_keys = pd.MultiIndex.from_frame(_build_keys(evaluation.dataset.records, simulated))
            is_hidden = pd.MultiIndex.from_frame(_build_keys(records, np.arange(len(records)))).isin(hidden_keys)
            visible = replace(records, frame=records.frame.copy())
            visible.frame.loc[is_hidden, live.targets] = np.nan
        return records, _index_predictions(live.predict_records(visible, source_name), live.steps)
    except UsageError:
        return None, None


def _build_keys(records: Records, indices: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"file": records.files.codes[indices].astype(int), "row": records.row_numbers[indices]})


def _index_predictions(table: pd.DataFrame, step_count: int) -> pd.DataFrame:
    """Index a table of predictions by `_SAMPLE_KEYS`, without the rows that these keys do not identify."""
    has_files = "file" in table and table["file"].dtype == "category"
    file_codes = table["file"].cat.codes.astype(int) if has_files else 0
    table = table.assign(file=file_codes, step=table["step"] if step_count > 1 else 1)
    return table.drop_duplicates(_SAMPLE_KEYS, keep=False).set_index(_SAMPLE_KEYS)


def _collect_held_out(evaluation: Evaluation, target: str) -> pd.DataFrame:
    """Return the new model's out-of-fold and test predictions, one row for each measured value and step."""
    dataset = evaluation.dataset
    target_index = dataset.pipeline.targets.index(target)
    tables = []
    for part in ("validation", "test"):
        for step in range(dataset.pipeline.steps if part in evaluation.parts else 0):
            indices, measured, predicted = evaluation.parts[part].get_observed_pairs(step, target_index)
            table = _build_keys(dataset.records, indices).assign(step=step + 1, measured=measured, held_out=predicted)
            tables.append(table.assign(case=dataset.split.case_ids[indices - step], is_validation=part == "validation"))
    return pd.concat(tables, ignore_index=True).dropna(subset="held_out")


def _add_live(samples: pd.DataFrame, predictions: pd.Series, flags: pd.DataFrame, measured: pd.Series) -> pd.DataFrame:
    """Fill in `live`, `is_unseen` and `record_index`. `flags` and `measured` have the index of the live records."""
    lookup = flags.assign(record_index=flags.index, live_measured=measured)
    lookup = lookup.drop_duplicates(["file", "row"], keep=False).set_index(["file", "row"])
    matched = samples[["file", "row"]].join(lookup, on=["file", "row"])
    live = samples[_SAMPLE_KEYS].join(predictions, on=_SAMPLE_KEYS)[predictions.name]
    # The files were read twice, and a logger may have rewritten them during the training.
    is_same_row = np.isclose(matched["live_measured"], samples["measured"], rtol=1e-9, atol=0)
    return samples.assign(
        live=live.where(is_same_row), is_unseen=matched["is_unseen"].eq(True), record_index=matched["record_index"]
    )


def _find_unit_changes(records: Records, live: Model, is_unchanged: pd.Series) -> Iterator[UnitChange]:
    """Yield the first scale break of each numeric column, within any group, that the live run did not already have."""
    order = np.argsort(records.times, kind="stable") if records.times is not None and records.has_dates else None
    frame = records.frame if order is None else records.frame.iloc[order]
    group_codes = np.zeros(len(frame), int) if records.groups is None else records.groups.codes[frame.index]
    group_positions = frame.groupby(group_codes).indices.values()
    for name in frame.select_dtypes("number").columns.intersection(live.inputs + records.targets):
        values = frame[name].to_numpy()
        for positions in group_positions:
            positions = positions[np.isfinite(values[positions])]
            if (start := find_scale_break(values[positions])) is None:
                continue
            indices = frame.index.to_numpy()[positions[start:]]
            if not is_unchanged.reindex(indices).dropna().iloc[:MIN_CHANGED_ROWS].mean() > 0.5:
                earlier, later = (float(np.median(np.abs(part))) for part in np.split(values[positions], [start]))
                yield UnitChange(name, int(records.row_numbers[indices[0]]), earlier, later, indices)
                break


def _has_learned(comparison: TargetComparison, change: UnitChange) -> bool:
    """Whether the new scale is a real operating point: the target moved with it, and the new model predicts it well."""
    is_changed = comparison.samples["record_index"].isin(change.record_indices)
    rows = comparison.samples[is_changed]
    earlier_values = comparison.samples.loc[~is_changed, "measured"]
    usual_rmse = comparison.live_validation.get("rmse") or 0
    return (
        not earlier_values.min() <= rows["measured"].median() <= earlier_values.max()
        and compute_rmse(rows, "held_out") <= RMSE_MARGIN * usual_rmse
        and comparison.is_better()
    )


def _describe_change(change: UnitChange) -> str:
    return Message(
        "Column {column} changes its scale at row {first_row:,}, from about {earlier_median} to about "
        "{later_median}, as after a change of unit.",
        column=change.column,
        first_row=change.first_row,
        earlier_median=format_number(change.earlier_median, 3),
        later_median=format_number(change.later_median, 3),
    )
