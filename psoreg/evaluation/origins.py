"""The origins of a backtest, and the rows that were known at each. An origin is the first row to be predicted.

Training and prediction receive only what `get_training_records` and `build_forecast` cut from the data. So no later
value can affect a forecast, whatever a stage computes.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from psoreg.config.plan import Task
from psoreg.data.cutoff import find_rows_from
from psoreg.data.dependence import compute_time_ranks
from psoreg.data.samples import compute_segment_offsets
from psoreg.data.seasonal_periods import compute_step_offsets
from psoreg.data.split import find_labelled_rows, split_train_test
from psoreg.data.timeline import infer_time_step
from psoreg.errors import UsageError
from psoreg.files.derived import apply_expressions, find_measured_columns, find_sources
from psoreg.files.records import Records
from psoreg.formatting import format_count
from psoreg.messages import Message
from psoreg.model.forecast import Forecast
from psoreg.pipeline.pipeline import Pipeline


@dataclass(frozen=True, eq=False)
class OriginSchedule:
    records: Records
    task: Task
    slots: np.ndarray
    """Each row's position in time steps, on one grid for all series. A missing row leaves its slot empty."""
    origins: list[np.ndarray]
    """In time order: for each origin, its row index in each series that has one."""

    def get_training_records(self, origin_rows: np.ndarray) -> Records:
        """Return the rows that were known at the origin, without the targets that had not yet arrived."""
        window = self.task.window
        ages = self.slots[origin_rows[0]] - self.slots
        is_known = (ages >= max(1, window.horizon if window else 0)) & self.records.get_has_time_mask()
        is_target_unknown = ages[is_known] < (window.target_lag if window else 0)
        known = self.records.take_rows(np.flatnonzero(is_known))
        known = _mask_unknown_inputs(known, np.zeros(len(known), bool), is_target_unknown)
        inputs = known.frame.columns.difference([*known.targets, *known.unused_columns])
        measured_columns = find_measured_columns(known.targets, list(inputs), known.read_options)
        known.frame.loc[is_target_unknown, known.frame.columns.intersection([*known.targets, *measured_columns])] = (
            np.nan
        )
        return replace(known, test_file_count=0)


def plan_origins(records: Records, task: Task, start: str | None, stride: int) -> OriginSchedule:
    """Place an origin at `start` and then every `stride` time steps, as long as a whole forecast can be scored."""
    if start is None:
        is_later = np.isin(np.arange(len(records)), split_train_test(records, task).held_out_rows)
        if not is_later.any():
            raise UsageError("split.test is 0, so there is no first test row. Give the first origin with --start.")
    else:
        is_later = find_rows_from(records, start, "--start")
    ranks, slots = _compute_positions(records, task, has_cutoff=bool(start or task.split.test_from))
    first_row = np.flatnonzero(is_later)[ranks[is_later].argmin()]

    step_count = task.window.steps if task.window else 1
    series_ids = np.cumsum(records.get_series_start_mask())
    last_labelled_rows = np.full(series_ids[-1] + 1, -1)
    labelled_rows = find_labelled_rows(records)
    last_labelled_rows[series_ids[labelled_rows]] = labelled_rows
    is_origin = (ranks >= ranks[first_row]) & ((slots - slots[first_row]) % stride == 0) & records.get_has_time_mask()
    rows = np.flatnonzero(is_origin & (np.arange(len(records)) + step_count - 1 <= last_labelled_rows[series_ids]))
    if not len(rows):
        raise UsageError(
            f"No whole forecast of {format_count(step_count, 'step')} can be scored, because the measured values end "
            f"too soon after {describe_origin(records, first_row)}. Give an earlier --start."
        )
    rows = rows[np.argsort(ranks[rows], kind="stable")]
    return OriginSchedule(records, task, slots, np.split(rows, np.flatnonzero(np.diff(ranks[rows])) + 1))


def _compute_positions(records: Records, task: Task, has_cutoff: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's rank in time, and its slot. A cutoff applies to all series at once, so they are concurrent."""
    dependence = task.split.dependence
    is_concurrent = records.has_dates or dependence.concurrent_site_column is not None or has_cutoff
    if records.times is None or not is_concurrent:
        ranks = compute_time_ranks(records, dependence)
        return ranks, ranks
    ranks = pd.factorize(records.times, sort=True)[0]  # -1 without a time
    unique_ranks, first_rows = np.unique(ranks, return_index=True)
    calendar = records.take_rows(first_rows[unique_ranks >= 0])
    calendar = replace(calendar, groups=None, files=pd.Categorical(np.zeros(len(calendar))))
    is_start, offsets = compute_step_offsets(calendar, infer_time_step(records, records.get_has_time_mask()))
    increments = np.where(is_start, 1, np.diff(offsets, prepend=0))
    if dependence.suggested_max_gap:  # irregular times lie on no grid, so rows are counted
        increments = np.ones_like(increments)
    return ranks, np.append(np.cumsum(increments), 0)[ranks]


def describe_origin(records: Records, row: int) -> str:
    if records.times is None:
        return Message("data row {row}", row=records.row_numbers[row])
    time = records.get_local_times()[row]
    return str(pd.Timestamp(time)).removesuffix(" 00:00:00") if records.has_dates else f"{time:.15g}"


def build_forecast(pipeline: Pipeline, records: Records, origins: list[np.ndarray]) -> tuple[Forecast, np.ndarray]:
    """Return a forecast over what was known at the last of `origins`, and the indices of all their rows in it.

    Of that origin's predicted rows, the pipeline sees only the times and the columns of `data.known_ahead`.
    """
    origin_rows = np.concatenate(origins)
    origin_numbers = np.repeat(np.arange(len(origins)), [len(rows) for rows in origins])
    series_starts = origin_rows - compute_segment_offsets(records.get_series_start_mask())[origin_rows]
    by_series = pd.DataFrame({"row": origin_rows, "number": origin_numbers}).groupby(series_starts)
    is_newest = origin_numbers == by_series["number"].transform("max").to_numpy()
    # Several rows of a series may share an origin's time.
    newest = pd.Series(origin_rows[is_newest]).groupby(series_starts[is_newest]).agg(["min", "max"])
    begins = newest.index if pipeline.window else by_series["row"].min()
    ranges = [np.arange(begin, end + pipeline.steps) for begin, end in zip(begins, newest["max"], strict=True)]
    rows = np.concatenate(ranges)
    ages = np.repeat(newest["min"].to_numpy(), [len(part) for part in ranges]) - rows
    positions = np.searchsorted(rows, origin_rows)

    is_input_unknown = ages < pipeline.horizon
    if not pipeline.horizon:
        is_input_unknown[positions] = False
    is_target_unknown = ages < max(1, pipeline.target_lag)
    known = _mask_unknown_inputs(records.take_rows(rows), is_input_unknown, is_target_unknown)
    if known.is_excluded is not None:  # rows may have been restored, and the condition is not to be evaluated again
        known = pipeline.mask_sentinels(
            replace(known, read_options=known.read_options.model_copy(update={"where": None}))
        )
    forecast = Forecast(pipeline, known, hidden_rows=np.flatnonzero(is_target_unknown))
    return forecast, forecast.record_rows[positions]


def _mask_unknown_inputs(records: Records, is_input_unknown: np.ndarray, is_target_unknown: np.ndarray) -> Records:
    """Empty the inputs that are not known ahead, and restore the rows that `data.where` excluded for unknown values."""
    options = records.read_options
    planned_columns = [*records.roles.known_ahead, *find_sources(records.roles.known_ahead, options.derived)]
    unplanned_columns = records.frame.columns.difference([*records.targets, *planned_columns])

    def mask_inputs(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy(deep=False)
        for name in unplanned_columns:
            frame[name] = frame[name].mask(is_input_unknown)
        return frame

    masked = replace(records, frame=mask_inputs(records.frame))
    if records.is_excluded is None or records.unfiltered_frame is None:
        return masked
    visible = mask_inputs(records.unfiltered_frame)
    visible.loc[is_target_unknown, records.targets] = np.nan
    lenient_options = options.model_copy(update={"keeps_undecided_rows": True})
    decided = apply_expressions(replace(records, frame=visible, is_excluded=None, read_options=lenient_options))
    may_be_undecided = is_target_unknown if options.keeps_undecided_rows else is_input_unknown
    is_restored = records.is_excluded & may_be_undecided & ~decided.get_excluded_mask()
    frame = masked.frame.mask(pd.Series(is_restored), visible, axis=0)
    return replace(records, frame=frame, is_excluded=records.is_excluded & ~is_restored)
