"""Each row's time step offset, and the detection of seasonal periods."""

import numpy as np
import pandas as pd

from psoreg.config.data import CalendarPeriod
from psoreg.data.samples import compute_segment_offsets
from psoreg.data.schema import TimeStep
from psoreg.data.time_grid import compute_grid_offsets
from psoreg.data.timeline import compute_local_seconds
from psoreg.files.civil_time import SECONDS_PER_DAY
from psoreg.files.records import Records

MAX_GAP_STEPS = 1000  # a longer gap starts a new series
_MAX_SEARCHED_PERIOD = 1500
_MIN_PERIOD_REPEATS = 2.5
_MAX_ROW_COUNT = 20_000
# Thresholds on -ln p. The search tests many periods, so its threshold is higher.
_MIN_CALENDAR_EVIDENCE = 3
_MIN_SEARCH_EVIDENCE = 14


def compute_step_offsets(records: Records, step: TimeStep | None) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the rows that start a series, and each row's offset from that start in time steps.

    Missing rows skip their offsets, so that a seasonal period keeps its phase across a gap or a daylight saving change.
    """
    is_start = records.get_series_start_mask()
    if step is None or records.times is None:
        return is_start, compute_segment_offsets(is_start)
    times = compute_local_seconds(records)
    has_time = records.get_has_time_mask()
    times = np.where(has_time, times, times[has_time.argmax()])
    jumps = compute_grid_offsets(np.append(times[0], times[:-1]), times, step)
    is_start = is_start | ~has_time | (np.abs(jumps) > MAX_GAP_STEPS)
    start_times = times[np.arange(len(times)) - compute_segment_offsets(is_start)]
    step_offsets = np.floor(compute_grid_offsets(start_times, times, step) + 0.5).astype(int)
    series_offsets = np.cumsum(is_start) * (np.ptp(step_offsets) + 1)
    # An hour that repeats at the end of daylight saving time does not advance the offset.
    return is_start, np.maximum.accumulate(step_offsets + series_offsets) - series_offsets


def get_calendar_periods(step: TimeStep | None) -> dict[CalendarPeriod, int]:
    """Return the lengths of a day, week and year in rows, keyed by the matching `data.calendar` feature name."""
    if step is None or step.unit == "number":
        return {}
    lengths: dict[CalendarPeriod, int]
    if week := step.working_week:
        lengths = {"hour": week.rows_per_day, "weekday": week.rows_per_week}
        return {name: length for name, length in lengths.items() if length > 1}
    if step.unit == "second":
        lengths = {
            "hour": SECONDS_PER_DAY,
            "weekday": 7 * SECONDS_PER_DAY,
            "season": 364 * SECONDS_PER_DAY * (step.size > SECONDS_PER_DAY),
        }
    else:
        lengths = {"season": 12}
    return {
        name: int(length / step.size)
        for name, length in lengths.items()
        if length > step.size and length % step.size == 0
    }


def compute_span_years(records: Records, step: TimeStep | None, training: np.ndarray) -> float:
    """Return the years that the longest training series spans; 0 unless a day is a whole number of rows."""
    if step is None or step.unit != "second" or step.working_week or SECONDS_PER_DAY % step.size:
        return 0
    return compute_step_offsets(records, step)[1][training].max() * step.size / (365 * SECONDS_PER_DAY)


def detect_seasonal_periods(records: Records, step: TimeStep | None, training: np.ndarray) -> list[int]:
    """Return the seasonal periods, in rows, that a target has throughout the `training` rows."""
    is_start, step_offsets = compute_step_offsets(records, step)
    series_ids = np.cumsum(is_start)
    row_indices = np.flatnonzero(training)
    end_indices = row_indices[np.append(np.diff(series_ids[row_indices]) > 0, True)]
    rows_per_series = np.bincount(series_ids[row_indices])[series_ids[end_indices]]
    max_period = np.median((step_offsets[end_indices] + 1).repeat(rows_per_series)) / _MIN_PERIOD_REPEATS
    row_indices = row_indices[-_MAX_ROW_COUNT:]
    calendar_periods = [period for period in get_calendar_periods(step).values() if period <= max_period]
    searched_periods = range(2, int(min(max_period, _MAX_SEARCHED_PERIOD)) + 1)
    detected_periods: set[int] = set()
    for name in records.targets:
        values = records.frame[name].to_numpy()[row_indices]
        phases = step_offsets[row_indices] % min(calendar_periods, default=1)
        innovations = _compute_innovations(values, series_ids[row_indices], phases)
        is_finite = np.isfinite(innovations)
        if is_finite.sum() > 10:
            detected_periods |= _select_periods(
                innovations[is_finite],
                series_ids[row_indices][is_finite],
                step_offsets[row_indices][is_finite],
                calendar_periods,
                searched_periods,
            )
    # A seasonal profile already includes its harmonics, so drop periods of 1/2, 1/3 or 1/4 of another.
    periods = [
        period
        for period in detected_periods
        if not detected_periods & {2 * period, 3 * period, 4 * period} or period in calendar_periods
    ]
    return sorted(sorted(periods, key=lambda period: (period not in calendar_periods, period))[:3])


def _compute_innovations(values: np.ndarray, series_ids: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """Return the values less their AR(2) prediction.

    Without this prewhitening, a random walk would pass the test of any period. The coefficients are fitted beside a
    mean for each of the calendar's `phases`, since they would otherwise absorb a smooth profile.
    """
    lagged = np.column_stack([np.roll(values, 1), np.roll(values, 2), values])
    lagged[compute_segment_offsets(np.diff(series_ids, prepend=-1) != 0) < 2] = np.nan
    complete_rows = lagged[np.isfinite(lagged).all(axis=1)]
    if not len(complete_rows):
        return lagged[:, -1] * np.nan
    lagged = (lagged - complete_rows[:, -1].mean()) / (complete_rows[:, -1].std() or 1)
    complete_rows = lagged[np.isfinite(lagged).all(axis=1)]
    by_phase = pd.DataFrame(complete_rows).groupby(phases[np.isfinite(lagged).all(axis=1)])
    deviations = complete_rows - by_phase.transform("mean").to_numpy()
    coefficients = np.linalg.lstsq(deviations[:, :-1], deviations[:, -1], rcond=None)[0]
    errors = lagged[:, -1] - lagged[:, :-1] @ coefficients
    return np.clip(errors, *np.nanquantile(errors, [0.005, 0.995])).round(6)


def _select_periods(
    errors: np.ndarray,
    series_ids: np.ndarray,
    step_offsets: np.ndarray,
    calendar_periods: list[int],
    searched_periods: range,
) -> set[int]:
    """Subtract seasonal means from `errors`, one period at a time, while the means by phase differ significantly."""
    series_ids = np.unique(series_ids, return_inverse=True)[1]
    detected_periods: set[int] = set()

    def compute_phase_means(period: int) -> tuple[np.ndarray, int]:
        cell_indices = series_ids * period + step_offsets % period
        counts = np.bincount(cell_indices)
        return (np.bincount(cell_indices, errors) / counts.clip(1))[cell_indices], int(np.count_nonzero(counts))

    def test_period(period: int) -> tuple[float, float]:
        """Return -ln p of the analysis of variance (Chernoff bound), and the excess of F over 1 in SDs of F."""
        fitted, cell_count = compute_phase_means(period)
        if detected_periods:
            nested_period = max([1, *(divisor for divisor in detected_periods if period % divisor == 0)])
            model_degrees = cell_count - compute_phase_means(nested_period)[1]
        else:
            model_degrees = cell_count - series_ids[-1] - 1
        total_squares = errors @ errors
        residual_degrees = len(errors) - cell_count
        r2 = min(fitted @ fitted / (total_squares + 1e-12), 1 - 1e-9)
        if min(model_degrees, residual_degrees) < 1:
            return 0, 0
        null_r2 = model_degrees / (model_degrees + residual_degrees)
        if r2 < null_r2 + 0.01:
            return 0, 0
        evidence = model_degrees * np.log(null_r2 / r2) + residual_degrees * np.log((1 - null_r2) / (1 - r2))
        return evidence / 2, (r2 - null_r2) / model_degrees**0.5

    errors = errors - compute_phase_means(1)[0]
    for period in calendar_periods:
        if test_period(period)[0] > _MIN_CALENDAR_EVIDENCE:
            detected_periods.add(period)
            errors = errors - compute_phase_means(period)[0]
    for _ in range(0 if detected_periods else 3):
        test_results = {
            period: result for period in searched_periods if (result := test_period(period))[0] > _MIN_SEARCH_EVIDENCE
        }
        if not test_results:
            break
        period = max(test_results, key=lambda period: test_results[period][1])
        detected_periods.add(period)
        errors = errors - compute_phase_means(period)[0]
    return detected_periods
