"""Detects sensor and logger failures in the newest rows, from each column's statistics in training."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
import pandas as pd

from psoreg.data.constant_runs import MIN_FAULT_RUN_LENGTH, find_usual_run_length, get_fault_run_length
from psoreg.data.schema import Input, Target
from psoreg.data.sentinels import is_sentinel
from psoreg.evaluation.findings.finding import Finding, make_warning
from psoreg.files.records import Records
from psoreg.formatting import format_count, format_list, format_number
from psoreg.messages import Message
from psoreg.model.profile import ColumnStatistics, TrainingProfile
from psoreg.pipeline.pipeline import Pipeline

DRIFT_WINDOW_LENGTH = 50
"""The number of consecutive values whose mean is tested for drift."""

_MAX_LOOKBACK_ROWS = 5000


def compute_column_statistics(values: np.ndarray, column: Input | Target) -> ColumnStatistics:
    run_lengths = {
        kind: np.sort(_compute_run_lengths(mask)) for kind, mask in _compute_fault_masks(values, column).items()
    }
    # Use the second longest run, so that one failure in the training rows does not count as normal.
    usual_lengths = {kind: int(lengths[-2]) if len(lengths) > 1 else 0 for kind, lengths in run_lengths.items()}
    valid_values = values[np.isfinite(values) & ~is_outlier(values, column)]
    valid_values = valid_values if len(valid_values) else np.array([column.low])
    rolling_means = pd.Series(valid_values).rolling(min(DRIFT_WINDOW_LENGTH, len(valid_values))).mean()
    return ColumnStatistics(
        max_constant_run_length=find_usual_run_length(values),
        max_missing_run_length=usual_lengths["empty"],
        max_near_zero_run_length=usual_lengths["tiny"],
        mean=valid_values.mean(),
        sd=valid_values.std(),
        rolling_mean_range=(rolling_means.min(), rolling_means.max()),
    )


def is_outlier(values: np.ndarray, column: Input | Target) -> np.ndarray:
    """Return a mask of the values more than one range beyond the training range, or near 0 in a column far from 0."""
    span = column.high - column.low
    min_magnitude, max_magnitude = sorted([abs(column.low), abs(column.high)])
    is_far_from_zero = column.low * column.high > 0 and 20 * min_magnitude > max_magnitude
    is_out_of_range = (values < column.low - span) | (values > column.high + span)
    return (
        is_out_of_range
        | (is_far_from_zero & (20 * np.abs(values) < min_magnitude))
        | is_sentinel(values, column.sentinels)
    )


def _compute_fault_masks(values: np.ndarray, column: Input | Target) -> dict[str, np.ndarray]:
    return {
        "frozen": np.diff(values, prepend=np.nan) == 0,
        "empty": np.isnan(values),
        "tiny": 100 * np.abs(values) < max(abs(column.low), abs(column.high)),
    }


def _compute_run_lengths(mask: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(np.diff(mask, prepend=False, append=False)))[::2]


def _has_measurement(pipeline: Pipeline, records: Records) -> np.ndarray:
    """Return a mask of the rows that hold a measurement, not only a time or known-ahead inputs."""
    known_ahead_names = pipeline.get_columns_by_role("known")
    measured_names = [
        name
        for name in [*pipeline.inputs, *pipeline.targets]
        if name in records.frame and name not in known_ahead_names
    ]
    has_value = np.any([records.frame[name].notna() for name in measured_names or known_ahead_names], axis=0)
    return (has_value | records.get_excluded_mask()) & records.get_has_time_mask()


def get_newest_time(pipeline: Pipeline, records: Records) -> datetime | None:
    """Return when the newest measurement was made. A time without a zone is taken as this computer's."""
    if records.times is None or not records.has_dates or not (is_measured := _has_measurement(pipeline, records)).any():
        return None
    return pd.Timestamp(
        records.times[is_measured].max(), tz=None if records.utc_offsets is None else "UTC"
    ).to_pydatetime()


def summarize_group_activity(pipeline: Pipeline, records: Records) -> pd.DataFrame:
    """Return for each group of a dated file its `first` and `last` measurement, and whether it is `silent`."""
    assert records.times is not None and records.groups is not None
    rows = pd.DataFrame({"group": records.groups, "time": records.times})[_has_measurement(pipeline, records)]
    times = rows.groupby("group", observed=True)["time"]
    groups = pd.DataFrame({"first": times.min(), "last": times.max()})
    gaps = times.diff()
    usual_gaps = gaps.groupby(rows["group"], observed=True).quantile(0.9).fillna(gaps.quantile(0.9))
    return groups.assign(silent=groups["last"].max() - groups["last"] > 3 * usual_gaps)


def check_sensors(pipeline: Pipeline, profile: TrainingProfile, records: Records, row_count: int) -> list[Finding]:
    """Check the newest `row_count` rows of each group for outliers and ongoing runs of constant or empty values."""
    findings: list[Finding] = []
    starts = np.flatnonzero(records.get_series_start_mask()) if records.has_dates else np.array([0])
    segments = list(zip(starts, [*starts[1:], len(records)], strict=True))
    if records.has_dates and records.groups is not None:
        groups = summarize_group_activity(pipeline, records)
        findings += _check_silent_groups(groups, profile.active_groups, str(pipeline.group))
        active_groups = set(groups.index[~groups["silent"]])
        segments = [(start, end) for start, end in segments if records.groups[start] in active_groups]
    known_ahead_names = pipeline.get_columns_by_role("known")
    is_measured = _has_measurement(pipeline, records) if known_ahead_names else None
    is_excluded = records.get_excluded_mask()
    for start, end in segments:
        if is_excluded[end - 1]:  # the plant is not running
            continue
        row_indices = np.arange(max(start, end - max(_MAX_LOOKBACK_ROWS, row_count)), end)
        row_indices = row_indices[~is_excluded[row_indices]]
        # Later rows hold only known-ahead inputs.
        past_indices = (
            row_indices if is_measured is None else row_indices[: len(np.trim_zeros(is_measured[row_indices], "b"))]
        )
        group = records.groups[start] if records.has_dates and records.groups is not None else None
        for name in dict.fromkeys([*pipeline.inputs, *pipeline.get_columns_by_role("target")]):
            column_indices = row_indices if name in known_ahead_names else past_indices
            if len(column_indices):
                checked_count = row_count + len(column_indices) - len(past_indices)
                findings += _check_column(name, group, pipeline, profile, records, column_indices, checked_count)
    return findings


def _check_column(
    name: str,
    group: str | None,
    pipeline: Pipeline,
    profile: TrainingProfile,
    records: Records,
    row_indices: np.ndarray,
    row_count: int,
) -> Iterator[Finding]:
    cells = records.frame[name].array[row_indices]
    columns: list[Input | Target] = [*pipeline.input_columns, *pipeline.target_columns]
    column = next(column for column in columns if column.name == name)
    subject = Message("{name} of {group}", name=name, group=group) if group is not None else name
    if isinstance(column, Input) and column.categories:
        if not pd.isna(cells[-1]) and cells[-1] not in column.categories:
            yield make_warning(
                "new-label",
                Message("{subject} is {label}, unseen in training.", subject=subject, label=repr(cells[-1])),
                Message("Retrain with such rows."),
            )
        return
    values = np.asarray(cells)
    statistics = profile.column_statistics.get(name) or compute_column_statistics(
        values, column
    )  # format 1 stores no statistics
    run_lengths = {
        kind: int(np.argmin([*mask[::-1], False])) for kind, mask in _compute_fault_masks(values, column).items()
    }
    newest = slice(-row_count - run_lengths["empty"] * (name in pipeline.targets), None)  # a target may arrive late
    if len(outlier_indices := np.flatnonzero(is_outlier(values[newest], column))):
        outlier_index = outlier_indices[-1]
        row_number = records.row_numbers[row_indices[newest][outlier_index]]
        yield make_warning(
            "wild-value",
            Message(
                "{subject} is {value} in row {row_number}, but was {low} to {high} in training.",
                subject=subject,
                value=format_number(values[newest][outlier_index], 6),
                row_number=row_number,
                low=format_number(column.low),
                high=format_number(column.high),
            ),
            Message(
                "Check the sensor and its unit. If this outlier is a sentinel for an empty cell, list it in "
                "data.missing."
            ),
        )
    elif statistics.max_constant_run_length and run_lengths["frozen"] + 1 >= get_fault_run_length(
        statistics.max_constant_run_length
    ):
        yield make_warning(
            "frozen-input",
            Message(
                "{subject} has been constant at {value} for {rows}, and normally is for "
                "{max_constant_run_length:,} at most.",
                subject=subject,
                value=format_number(values[-1], 6),
                rows=format_count(run_lengths["frozen"] + 1, "row"),
                max_constant_run_length=statistics.max_constant_run_length,
            ),
            Message("Check the sensor."),
        )
    elif run_lengths["tiny"] >= get_fault_run_length(statistics.max_near_zero_run_length) and not run_lengths["frozen"]:
        yield make_warning(
            "changed-unit",
            Message(
                "{subject} has been under a hundredth of its training size for {rows}.",
                subject=subject,
                rows=format_count(run_lengths["tiny"], "row"),
            ),
            Message("Check the sensor and its unit."),
        )
    elif run_lengths["empty"] > 2 * statistics.max_missing_run_length + _get_allowed_delay(name, pipeline):
        rows_text = format_count(run_lengths["empty"], "row")
        yield make_warning(
            "empty-input",
            Message("{subject} has no usable value in the newest {rows}.", subject=subject, rows=rows_text)
            if run_lengths["empty"] != 1
            else Message("{subject} has no usable value in the newest row.", subject=subject),
            Message("Check the sensor and the logger."),
        )


def _get_allowed_delay(name: str, pipeline: Pipeline) -> int:
    """Return the extra rows for which a column may be empty: targets and known-ahead inputs arrive late."""
    if pipeline.window and name in pipeline.targets:
        return MIN_FAULT_RUN_LENGTH + pipeline.window.target_lag
    return _MAX_LOOKBACK_ROWS * (name in pipeline.get_columns_by_role("known"))


def _check_silent_groups(groups: pd.DataFrame, expected: list[str] | None, column: str) -> Iterator[Finding]:
    silent = groups[groups["silent"]]
    if expected is None:  # format 1: a group that ended before the others began is a finished batch
        expected = list(silent.index[silent["last"] > groups["first"][~groups["silent"]].min()])
    names = [
        Message("{name} (since {time:%Y-%m-%d %H:%M})", name=name, time=silent["last"][name])
        for name in expected
        if name in silent.index
    ]
    if len(groups) > 1:  # a file with a single group is assumed to be intentional
        names += [Message("{name} (not in the file)", name=name) for name in expected if name not in groups.index]
    if names:
        yield make_warning(
            "silent-group",
            Message("No new rows have come from {column} {names}.", column=column, names=format_list(names)),
            Message("Check its logger. If it has closed, retraining ends this warning."),
        )
