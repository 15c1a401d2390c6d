"""The time step: its inference, the gaps in a series, and future timestamps."""

from itertools import islice

import numpy as np
import pandas as pd

from psoreg.data.samples import compute_segment_offsets
from psoreg.data.schema import TimeStep
from psoreg.data.time_grid import (
    DAYS_PER_MONTH,
    compute_max_elapsed_steps,
    count_elapsed_steps,
    generate_future_times,
)
from psoreg.errors import DataError
from psoreg.files.civil_time import SECONDS_PER_DAY, convert_to_seconds
from psoreg.files.records import Records
from psoreg.files.working_week import WorkingWeek, detect_working_week
from psoreg.messages import Message, join_messages

_MONTH = DAYS_PER_MONTH * SECONDS_PER_DAY
_WEEKDAY_NAMES = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_UNIT_SECONDS = {"day": SECONDS_PER_DAY, "hour": 3600, "minute": 60, "second": 1}


def compute_local_seconds(records: Records) -> np.ndarray:
    """Return the times as `time_grid` takes them; NaN for a row without one."""
    times = records.get_local_times()
    return convert_to_seconds(times) if records.has_dates else times


def list_time_pairs(records: Records, is_selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the earlier and the later time of each two selected rows that follow each other in a series."""
    is_selected = is_selected & records.get_has_time_mask()
    rows = np.flatnonzero(is_selected & np.roll(is_selected, 1) & ~records.get_series_start_mask())
    seconds = compute_local_seconds(records)
    return seconds[rows - 1], seconds[rows]


def _compute_time_deltas(records: Records) -> np.ndarray:
    """Return each row's time difference from the previous row, in seconds for dates; NaN at the start of a series."""
    assert records.times is not None
    deltas = np.diff(records.times, prepend=records.times[:1])
    return np.where(
        records.get_series_start_mask(), np.nan, deltas / np.timedelta64(1, "s") if records.has_dates else deltas
    )


def infer_time_step(records: Records, training: np.ndarray) -> TimeStep:
    """Infer the time step from the `training` rows."""
    deltas = _compute_time_deltas(records)[training & np.roll(training, 1)]
    positive_deltas = deltas[deltas > 0]
    if not len(positive_deltas):
        raise DataError(f"data.time: {records.time_name!r} never advances. Name another column, or set it to false.")
    shortest, size, longest = (
        float(f"{q:.12g}") for q in np.quantile(positive_deltas, [0.1, 0.5, 0.9], method="lower")
    )
    if records.has_dates:  # round off a few seconds of logger jitter
        rounded_sizes = (unit * round(size / unit) for unit in _UNIT_SECONDS.values())
        size = next(
            (
                candidate
                for candidate in rounded_sizes
                if shortest <= candidate <= longest and abs(candidate - size) < 0.02 * size
            ),
            size,
        )
    step = TimeStep(unit="second" if records.has_dates else "number", size=size, shortest=shortest, longest=longest)
    if records.has_dates and size >= 0.9 * SECONDS_PER_DAY:
        days = pd.DatetimeIndex(records.get_local_times()[training]).dropna()
        month_count = round(size / _MONTH)
        # Every 28 or 30 days is not monthly.
        if (
            month_count
            and abs(size - month_count * _MONTH) <= 3 * SECONDS_PER_DAY
            and (shortest < longest or days.day.nunique() == 1)
        ):
            return step.model_copy(
                update={"unit": "month end" if days.is_month_end.all() else "month", "size": month_count}
            )
    if records.has_dates and (week := detect_working_week(*list_time_pairs(records, training), size)):
        size = week.slot_seconds * max(1, round(size / week.slot_seconds))
        return step.model_copy(update={"size": float(size), "working_week": week})
    is_at_resolution = size in (0.001, 0.01, 0.1, 1) or (records.has_dates and size == 60)
    return step.model_copy(update={"slack": 1.0}) if is_at_resolution and _is_rounded(deltas / size) else step


def _is_rounded(steps: np.ndarray) -> bool:
    """Whether double steps come from rounding (1.2 s written as whole seconds) rather than from missing rows.

    Rounding produces them at regular intervals, or else produces repeated times as well.
    """
    double_indices = np.flatnonzero(np.isclose(steps, 2))
    if len(double_indices) < 6:
        return False
    intervals = np.diff(double_indices)
    is_regular = np.mean(np.abs(intervals - np.median(intervals)) <= max(1, 0.2 * np.median(intervals))) > 0.6
    return bool(is_regular or 3 * np.sum(steps == 0) >= len(double_indices))


def find_segment_starts(records: Records, step: TimeStep | None) -> np.ndarray:
    """Return a mask of the rows that start a gap-free segment."""
    if step is None or records.times is None:
        return records.get_series_start_mask()
    return ~(_count_steps_from_previous(records, step) <= compute_max_elapsed_steps(step, records.read_options.max_gap))


def _count_steps_from_previous(records: Records, step: TimeStep) -> np.ndarray:
    """Return NaN at the start of a series, and next to a row without a time."""
    step_counts = _compute_time_deltas(records) / (step.size * (_MONTH if step.is_monthly else 1))
    if not (step.working_week or step.is_monthly):
        return step_counts  # in UTC, which a change of the clocks does not affect
    seconds = compute_local_seconds(records)
    local_counts = count_elapsed_steps(np.roll(seconds, 1), seconds, step)
    if step.working_week and records.utc_offsets is not None:
        return np.minimum(step_counts, local_counts)  # the local clock skips an hour in spring
    return np.where(np.isnan(step_counts), np.nan, local_counts)


def check_time_step(records: Records, step: TimeStep, source: str) -> None:
    """Raise DataError if the time step of `records` differs from `step`, the time step in training."""
    if records.has_dates == (step.unit == "number"):
        kinds = ("numbers", "dates") if records.has_dates else ("dates", "numbers")
        raise DataError(f"{source}: {records.time_name!r} held {kinds[0]} in training, but holds {kinds[1]} here.")
    deltas = _compute_time_deltas(records)
    if step.working_week:  # a jump over a night or a weekend is one step
        is_usual = (deltas > step.longest) & (_count_steps_from_previous(records, step) == 1)
        deltas = np.where(is_usual, step.longest, deltas)
    positive_deltas = deltas[deltas > 0]
    if not len(positive_deltas):
        return
    median_delta = float(np.quantile(positive_deltas, 0.5, method="lower"))
    tolerance = step.slack * step.size
    # With very few rows, the median may be a gap. One regular step then shows that the sampling rate is the same.
    min_delta = positive_deltas.min() if len(positive_deltas) < 8 else median_delta
    if median_delta < step.shortest / 1.25 or min_delta > 1.25 * step.longest + tolerance:
        actual_step = describe_time_step(
            TimeStep(unit="second" if records.has_dates else "number", size=median_delta, shortest=0, longest=0)
        )
        raise DataError(
            f"{source} has a time step of {actual_step}, "
            f"but the model learnt from a step of {describe_time_step(step)}. "
            "Put the file on that step with --set data.resample=STEP, or train a model on this one."
        )


def describe_time_step(step: TimeStep) -> str:
    size = step.size
    unit = step.unit.removesuffix(" end")
    if unit == "second":
        unit = next((name for name, seconds in _UNIT_SECONDS.items() if size % seconds == 0), unit)
        size /= _UNIT_SECONDS[unit]
    text = (
        f"{size:g}"
        if unit == "number"
        else Message("{size:g} {unit}{s}", size=size, unit=Message(unit), s="s" * int(size != 1))
    )
    return (
        Message("{name} ({reason})", name=text, reason=_describe_working_week(step.working_week))
        if step.working_week
        else text
    )


def _describe_working_week(week: WorkingWeek) -> str:
    weekdays = np.flatnonzero(week.is_open.any(axis=1))
    names = [Message(_WEEKDAY_NAMES[weekday]) for weekday in weekdays]
    is_range = len(names) > 2 and np.ptp(weekdays) < len(names)
    clauses = [Message("{first} to {last}", first=names[0], last=names[-1])] if is_range else names
    if week.slot_seconds < SECONDS_PER_DAY:
        clauses.append(Message("{rows_per_week:,} rows a week", rows_per_week=week.rows_per_week))
    return join_messages(", ", clauses + [Message("without holidays")] * bool(week.closed_days))


def append_future_rows(records: Records, step: TimeStep | None, count: int) -> tuple[Records, np.ndarray]:
    """Append `count` empty rows to each group. Return the extended records, and each row's steps past the end."""
    end_indices = np.flatnonzero(np.append(records.get_series_start_mask()[1:], True))
    if records.groups is not None:  # extend only the last segment of a group
        series_keys = pd.DataFrame(
            {"file": records.files.codes[end_indices], "group": records.groups.codes[end_indices]}
        )
        end_indices = end_indices[~series_keys.duplicated(keep="last").to_numpy()]
    if not count:
        return records, np.zeros(len(records), int)
    repeat_counts = np.ones(len(records), int)
    repeat_counts[end_indices] += count
    source_indices = np.repeat(np.arange(len(records)), repeat_counts)
    steps_ahead = compute_segment_offsets(np.diff(source_indices, prepend=-1) != 0)
    is_future = steps_ahead > 0

    extended = records.take_rows(source_indices)
    added_file_codes = extended.files.codes[is_future]
    last_rows = pd.Series(records.row_numbers).groupby(records.files.codes).max()
    extended.row_numbers[is_future] = (
        last_rows[added_file_codes].to_numpy() + pd.Series(added_file_codes).groupby(added_file_codes).cumcount() + 1
    )
    if extended.times is not None and step:
        last_times = compute_local_seconds(records)[end_indices]
        future_times = np.column_stack(list(islice(generate_future_times(last_times, step), count)))
        if records.has_dates:
            microseconds = np.round(np.nan_to_num(future_times - last_times[:, None]).ravel() * 1e6)
            extended.times[is_future] += microseconds.astype("timedelta64[us]")
        else:  # round to 0.3, not 0.30000000000000004
            extended.times[is_future] = [float(f"{time:.14g}") for time in future_times.ravel()]
    extended.frame.loc[is_future] = np.nan
    return extended, steps_ahead
