"""Resampling of irregular rows to a regular grid. Each grid time gets only values that were known at that time."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from psoreg.config.data import parse_step_seconds
from psoreg.errors import DataError
from psoreg.files import limits
from psoreg.files.civil_time import convert_to_seconds
from psoreg.files.records import Records
from psoreg.files.working_week import WorkingWeek, detect_working_week
from psoreg.messages import Message

# Times are integer ticks, so that floating-point error moves no value to the next grid time. A tick is a microsecond,
# or a millionth of the step if the times are plain numbers.
_TICKS_PER_UNIT = 10**6
_ROUNDING_TOLERANCE = 0.01  # of a second: a spreadsheet stores days as floats, and a filled series drifts by some ms
_HOLD_QUANTILE = 0.9  # covers jitter in a tag's sampling interval, but not its outages


def resample_records(records: Records, week: WorkingWeek | Literal["detect"] | None = "detect") -> Records:
    """Give each grid time the newest value of each column up to that time.

    A target fills only the grid time that follows it, so no label is invented. An input is carried forward to its
    next value, and `value_ages` records for how long. `apply_holds` then masks the values that are too old.
    A grid time outside the working `week` is left out, unless a row precedes it closely.
    """
    setting = records.read_options.resample
    if setting is None:
        return records
    if records.times is None or not records.get_has_time_mask().any():
        raise DataError("data.resample needs the rows' times. Name their column in data.time.")
    if records.has_dates and not isinstance(setting, str):
        raise DataError(f"data.resample: the times are dates, so give a unit, as in {setting:g}min.")
    records = records.take_rows(records.get_has_time_mask())
    step, tick_size = _get_step(records)
    series_codes = np.cumsum(records.get_series_start_mask()) - 1
    clock_offsets = _get_clock_offsets(records, series_codes, step)
    ticks = _convert_to_ticks(records, step, tick_size) + clock_offsets
    ticks = pd.Series(ticks).groupby(series_codes).cummax().to_numpy()  # monotonic across a DST fallback
    grid, grid_series_codes, newest_rows = _build_grid(records, ticks, series_codes, step)
    if records.has_dates and week:
        is_kept = _find_open_grid_times(records, ticks, grid, newest_rows, week)
        grid, grid_series_codes, newest_rows = (array[is_kept] for array in (grid, grid_series_codes, newest_rows))

    resampled = records.take_rows(newest_rows)
    value_ages = {}
    for source, destination in ((records.frame, resampled.frame), (records.auxiliary_frame, resampled.auxiliary_frame)):
        for name, column in source.items():
            is_non_null = column.notna().to_numpy()
            value_rows = np.maximum.accumulate(np.where(is_non_null, np.arange(len(is_non_null)), 0))[newest_rows]
            ages = grid - ticks[value_rows]
            is_valid = is_non_null[value_rows] & (series_codes[value_rows] == grid_series_codes)
            if name in records.targets:
                is_valid &= ages < step
            else:
                value_ages[name] = np.where(is_valid, ages, np.nan)
            destination[name] = column.iloc[value_rows].reset_index(drop=True).where(is_valid)
    if records.has_dates:
        times = (grid - clock_offsets[newest_rows]).view("datetime64[us]")
    else:
        times = np.round(grid * tick_size, 12)
    return replace(
        resampled,
        row_numbers=pd.Series(grid).groupby(resampled.files.codes).rank(method="first").to_numpy(np.int64),
        times=times,
        value_ages=pd.DataFrame(value_ages, resampled.frame.index),
        format_descriptions=[
            *records.format_descriptions[:-1],
            Message(
                "{description}; resampled to {count:,} rows, {step} apart",
                description=records.format_descriptions[-1],
                count=len(grid),
                step=setting,
            ),
        ],
    )


def _find_open_grid_times(
    records: Records,
    ticks: np.ndarray,
    grid: np.ndarray,
    newest_rows: np.ndarray,
    week: WorkingWeek | Literal["detect"],
) -> np.ndarray:
    """Return a mask of the grid times that lie in the working week, or that have a row of their own."""
    step, tick_size = _get_step(records)
    series_ids = np.cumsum(records.get_series_start_mask())
    ages = grid - ticks[newest_rows]
    seconds = convert_to_seconds(records.get_local_times()[newest_rows]) + ages * tick_size
    if isinstance(week, WorkingWeek):
        return (ages < step) | week.contains(seconds)
    # A grid that is finer than the rows is meant to have times between them.
    intervals = np.diff(ticks)[(np.diff(series_ids) == 0) & (np.diff(ticks) > 0)]
    is_covered = ages < max(step, np.median(intervals) if len(intervals) else 0)
    covered_seconds = seconds[is_covered]
    is_pair = np.diff(series_ids[newest_rows[is_covered]]) == 0
    detected = detect_working_week(covered_seconds[:-1][is_pair], covered_seconds[1:][is_pair], step / _TICKS_PER_UNIT)
    return is_covered | (detected.contains(seconds) if detected else True)


def fit_holds(records: Records, is_training: np.ndarray) -> Records:
    """Set `max_value_ages` to each input's usual sampling interval in the `training` rows, and apply them."""
    if records.value_ages is None:
        return records
    step, tick_size = _get_step(records)
    is_consecutive = is_training[1:] & is_training[:-1] & ~records.get_series_start_mask()[1:]
    holds = {}
    for name, ages in records.value_ages.items():
        intervals = step - np.diff(ages.to_numpy())[is_consecutive]  # 0 where the same value was carried forward
        intervals = intervals[intervals > 0]
        hold = np.quantile(intervals, _HOLD_QUANTILE, method="lower") if len(intervals) else 0
        holds[name] = round(float(hold * tick_size), 12)
    return apply_holds(replace(records, read_options=records.read_options.model_copy(update={"max_value_ages": holds})))


def apply_holds(records: Records) -> Records:
    """Mask each resampled input from the age in `max_value_ages` on. The default hold is one step."""
    if records.value_ages is None:
        return records
    step, tick_size = _get_step(records)
    frame = records.frame.copy()
    aside = records.auxiliary_frame.copy()
    for name, ages in records.value_ages.items():
        max_age = max(step, round(records.read_options.max_value_ages.get(name, 0) / tick_size))
        table = frame if name in frame else aside
        if name in table:
            table[name] = table[name].where(ages < max_age)
    return replace(records, frame=frame, auxiliary_frame=aside)


def _get_step(records: Records) -> tuple[int, float]:
    """Return the grid's step in ticks, and the size of a tick in seconds or in the unit of plain times."""
    setting = records.read_options.resample
    assert setting is not None
    size = parse_step_seconds(setting) if isinstance(setting, str) else setting
    if records.has_dates:
        return round(size * _TICKS_PER_UNIT), 1 / _TICKS_PER_UNIT
    return _TICKS_PER_UNIT, size / _TICKS_PER_UNIT


def _convert_to_ticks(records: Records, step: int, tick_size: float) -> np.ndarray:
    """Return the times in ticks. A date within `_ROUNDING_TOLERANCE` of a whole second is rounded to it."""
    assert records.times is not None
    if not records.has_dates:
        return np.round(records.times / tick_size)
    ticks = records.times.view(np.int64)
    resolution = math.gcd(step, _TICKS_PER_UNIT)  # a second, or less if the grid is finer
    rounded = (ticks + resolution // 2) // resolution * resolution
    return np.where(np.abs(ticks - rounded) <= _ROUNDING_TOLERANCE * resolution, rounded, ticks)


def _get_clock_offsets(records: Records, series_codes: np.ndarray, step: int) -> np.ndarray:
    """Return, for each row, how many ticks the grid's clock is ahead of UTC.

    The grid follows the local clock. Where a clock change is as long as a step or longer, one fixed offset gives the
    same clock times, and keeps the rows of the repeated hour.
    """
    if records.utc_offsets is None:
        return np.zeros(len(records), np.int64)
    offsets = records.utc_offsets * _TICKS_PER_UNIT
    offsets_by_series = pd.Series(offsets).groupby(series_codes)
    min_offsets = offsets_by_series.transform("min").to_numpy()
    return np.where(offsets_by_series.transform("max").to_numpy() - min_offsets < step, offsets, min_offsets)


def _build_grid(
    records: Records, ticks: np.ndarray, series_codes: np.ndarray, step: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the grid times in ticks, the time series code of each, and the index of the newest row up to each."""
    start_rows = np.flatnonzero(records.get_series_start_mask())
    end_rows = np.append(start_rows[1:], len(ticks)) - 1
    first_steps = -(-ticks[start_rows] // step)
    grid_lengths = ticks[end_rows] // step - first_steps + 1
    source = f"With data.resample {records.read_options.resample}, the table"
    limits.check_shape(source, int(grid_lengths.sum()), records.frame.shape[1] + records.auxiliary_frame.shape[1])
    if not grid_lengths.sum():
        raise DataError(f"{source} has no row: no grid time lies between its first and last time. Add rows.")
    grid_lengths = grid_lengths.astype(np.int64)
    grid_series_codes = np.repeat(np.arange(len(grid_lengths)), grid_lengths)
    grid_starts = np.cumsum(grid_lengths) - grid_lengths
    grid = (np.arange(grid_lengths.sum()) - grid_starts[grid_series_codes] + first_steps[grid_series_codes]) * step

    positions = -(-ticks // step) - first_steps[series_codes]
    is_on_grid = positions < grid_lengths[series_codes]
    newest_rows = np.zeros(len(grid), np.int64)
    np.maximum.at(
        newest_rows, (positions + grid_starts[series_codes])[is_on_grid].astype(np.int64), np.flatnonzero(is_on_grid)
    )
    return grid, grid_series_codes, np.maximum.accumulate(newest_rows)
