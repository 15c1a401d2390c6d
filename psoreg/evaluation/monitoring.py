"""Compares a model's forecasts since training with the measurements: metrics, metrics by period, and findings."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from psoreg.data.angles import align_angles
from psoreg.data.schema import Input
from psoreg.evaluation.degradation import MIN_MEASUREMENT_COUNT, detect_degradation
from psoreg.evaluation.findings.finding import Finding, make_info, make_warning
from psoreg.evaluation.sensors import DRIFT_WINDOW_LENGTH
from psoreg.files.records import Records
from psoreg.formatting import format_count, format_number
from psoreg.messages import Message
from psoreg.model.profile import ColumnStatistics, LastMeasuredRow, ReferenceMetrics, TrainingProfile
from psoreg.pipeline.pipeline import Pipeline

_MAX_PERIOD_COUNT = 14
_PERIOD_FORMATS = {
    "h": "{start:%Y-%m-%d %H:00}",
    "D": "{start:%Y-%m-%d}",
    "W": "week of {start:%Y-%m-%d}",
    "M": "{start:%Y-%m}",
    "Q": "from {start:%Y-%m}",
    "Y": "{start:%Y}",
}


def select_rows_since_training(records: Records, end: LastMeasuredRow | None) -> pd.DataFrame:
    """Return the `row_index`, `row`, `time` and `group` of the rows after the end of the run's data, oldest first."""
    rows = pd.DataFrame({"row_index": np.arange(len(records)), "row": records.row_numbers})
    rows["time"] = np.nan if records.times is None else records.times
    rows["group"] = "" if records.groups is None else records.groups.astype(str)
    if end and end.time and records.has_dates:
        rows = rows[rows["time"] > end.time]
    elif end and records.targets[0] in records.frame:
        rows = rows[rows["row"] > _find_last_training_row(records, end)]
    return rows.sort_values(["time", "row"] if records.has_dates else "row")


def _find_last_training_row(records: Records, end: LastMeasuredRow) -> int:
    values = pd.Series(records.frame[records.targets[0]].to_numpy(), records.row_numbers).dropna().sort_index()
    matches = [
        np.isclose(values.shift(lag), value, 1e-6, 0) for lag, value in enumerate(reversed(end.last_target_values))
    ]
    matching_rows = values.index[np.all(matches, axis=0)]
    is_distinctive = 2 * len(set(end.last_target_values)) > len(
        end.last_target_values
    )  # a sequence of 0s and 1s may recur anywhere
    if end.row_number in matching_rows:
        return end.row_number
    return matching_rows[0] if len(matching_rows) and is_distinctive else 0


def join_measurements(
    rows: pd.DataFrame, forecasts: pd.DataFrame, keys: list[str], records: Records, target: str
) -> pd.DataFrame:
    """Return the rows that have both a forecast and a measurement, with `step`, `measured`, `pred`, `lo` and `hi`."""
    column_names = {f"{target}_{suffix}": suffix for suffix in ("pred", "lo", "hi")}
    forecasts = forecasts[[*keys, "step", *column_names]].rename(columns=column_names).dropna(subset="pred")
    # Rows that share a time are paired in their order, and a forecast that was logged twice counts once.
    rows = rows.assign(nth=rows.groupby(keys).cumcount())
    forecasts = forecasts.assign(nth=forecasts.groupby([*keys, "step"]).cumcount())
    rows["measured"] = records.frame[target].to_numpy()[rows["row_index"]] if target in records.frame else np.nan
    pairs = rows.dropna(subset=["measured", *keys]).merge(forecasts, on=[*keys, "nth"])
    if target in records.read_options.angles:
        shifts = align_angles(pairs["pred"], pairs["measured"]) - pairs["pred"]
        pairs[["pred", "lo", "hi"]] = pairs[["pred", "lo", "hi"]].add(shifts, axis=0)
    return pairs


def compute_pair_metrics(pairs: pd.DataFrame) -> dict[str, Any]:
    errors = pairs["pred"] - pairs["measured"]
    is_covered = pairs["measured"].between(pairs["lo"], pairs["hi"])[pairs["lo"].notna()]
    return {"n": len(pairs), "rmse": np.sqrt((errors**2).mean()), "mbe": errors.mean(), "coverage": is_covered.mean()}


def compute_period_metrics(
    pairs: pd.DataFrame,
    score_pairs: Callable[[pd.DataFrame], dict[str, Any]] = compute_pair_metrics,
    min_pair_count: int = 10,
) -> list[dict[str, Any]]:
    """Return metrics by the shortest calendar period that gives few, well-filled periods, or else by equal segments."""
    max_period_count = np.clip(len(pairs) // min_pair_count, 1, _MAX_PERIOD_COUNT)
    if pairs["time"].dtype.kind == "M":
        frequency = next(
            (name for name in _PERIOD_FORMATS if pairs["time"].dt.to_period(name).nunique() <= max_period_count + 1),
            "Y",
        )
        parts = pairs.groupby(pairs["time"].dt.to_period(frequency))
        return [
            {"period": Message(_PERIOD_FORMATS[frequency], start=period.start_time), **score_pairs(part)}
            for period, part in parts
        ]
    parts = pairs.groupby(np.arange(len(pairs)) * max_period_count // max(1, len(pairs)))
    return [
        {
            "period": Message("rows {first} to {last}", first=part["row"].min(), last=part["row"].max()),
            **score_pairs(part),
        }
        for _, part in parts
    ]


def check_degradation(target: str, pairs: pd.DataFrame, reference: ReferenceMetrics | None) -> Iterator[Finding]:
    first_step = pairs[pairs["step"] == 1]
    if not reference:
        yield make_warning(
            "no-promise",
            Message("The run holds no score for {target} to compare with.", target=target),
            Message("Train it again."),
        )
    elif degradation := detect_degradation(
        (first_step["pred"] - first_step["measured"]).to_numpy(), first_step["row_index"].to_numpy(), reference
    ):
        size = format_number(abs(degradation.bias), 3)
        bias_text: str = (
            Message(" The predictions are {size} too high on average.", size=size)
            if degradation.bias > 0
            else Message(" The predictions are {size} too low on average.", size=size)
        )
        if 2 * abs(degradation.bias) <= degradation.rmse:
            bias_text = ""
        metric_name = Message("first-step RMSE") if len(first_step) < len(pairs) else "RMSE"
        yield make_warning(
            "decline",
            Message(
                "The {metric_name} of {target} over the newest {values} is {rmse}, and the run expected "
                "{expected_rmse}.{bias}",
                metric_name=metric_name,
                target=target,
                values=format_count(degradation.error_count, "measured value"),
                rmse=format_number(degradation.rmse, 3),
                expected_rmse=format_number(reference.rmse, 3),
                bias=bias_text,
            ),
            Message("Check the sensors, and if they are sound, retrain on recent rows."),
        )
    elif len(first_step) < MIN_MEASUREMENT_COUNT:
        yield make_info(
            "few-values",
            Message(
                "{target} has {values} with a forecast since training.",
                target=target,
                values=format_count(len(first_step), "measured value"),
            ),
            Message("It takes {count} to judge the model.", count=MIN_MEASUREMENT_COUNT),
        )


def compute_input_drift(
    pipeline: Pipeline, profile: TrainingProfile, records: Records, row_indices: np.ndarray
) -> pd.DataFrame:
    """Return each numeric input's mean in `training` and `now`, its `shift` in SDs, and whether it has `drifted`."""
    table = {}
    for column in pipeline.input_columns:
        values = records.frame[column.name].iloc[row_indices].dropna().iloc[-DRIFT_WINDOW_LENGTH:]
        if column.categories or values.empty:
            continue
        statistics = profile.column_statistics.get(column.name) or _approximate_statistics(column)
        low, high = statistics.rolling_mean_range
        # The mean of few rows, or of rows from several groups, varies more than a window's mean did in training.
        margin = statistics.sd * (0.5 + 3 * (len(values) ** -0.5 - DRIFT_WINDOW_LENGTH**-0.5))
        winsorized_mean = values.clip(*values.quantile([0.1, 0.9])).mean()  # an outlier is not drift
        outside_fraction = 1 - values.between(column.low, column.high).mean()
        table[column.name] = {
            "training": statistics.mean,
            "now": values.mean(),
            "shift": (values.mean() - statistics.mean) / (statistics.sd or np.nan),
            "drifted": len(values) >= MIN_MEASUREMENT_COUNT
            and (outside_fraction > 0.25 or not low - margin <= winsorized_mean <= high + margin),
            "outside": outside_fraction,
        }
    return pd.DataFrame.from_dict(table, "index", columns=["training", "now", "shift", "drifted", "outside"])


def _approximate_statistics(column: Input) -> ColumnStatistics:
    """Approximate the statistics from the range and median, which are all that format 1 stores."""
    sd = (column.high - column.low) / 5
    return ColumnStatistics(
        max_constant_run_length=None,
        max_missing_run_length=0,
        max_near_zero_run_length=0,
        mean=column.median,
        sd=sd,
        rolling_mean_range=(column.low + sd, column.high - sd),
    )


def check_drift(drift: pd.DataFrame) -> Iterator[Finding]:
    for name, column in drift[drift["drifted"].astype(bool)].iterrows():
        yield (make_warning if column["outside"] > 0.5 else make_info)(
            "drifted-input",
            Message(
                "{name} has drifted: its newest values average {now}, against {training} in training, and "
                "{outside:.0%} lie outside the training range.",
                name=name,
                now=format_number(column["now"]),
                training=format_number(column["training"]),
                outside=column["outside"],
            ),
            Message("Check the sensor. If the process has moved, retrain on recent rows."),
        )
