"""The smoothing of `seasonal_smoother.py` as a recursion, for exports. The invariant suite holds the two equal.

The newest value is the forecast's origin. A buffer is indexed by age: the slots of the time grid before that origin.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from psoreg.data.time_grid import add_months
from psoreg.files.civil_time import SECONDS_PER_DAY
from psoreg.pipeline.memory import Memory
from psoreg.pipeline.seasonal_smoother import (
    MAX_YEAR_COUNT,
    MEDIAN_PERIOD_COUNT,
    PROFILE_SPANS,
    SPIKE_WINDOW,
    YEAR_DAYS,
    SeasonalFeatures,
    SeasonalSmoother,
    combine_years,
    find_spikes,
)
from psoreg.pipeline.stream import Stream


@dataclass(frozen=True, eq=False)
class _Grid:
    """Statistics over the slots so far. Slots that the rows skip are empty."""

    memory: Memory
    slot: np.ndarray
    advance: np.ndarray
    """The slots since the step before. It is infinite where a grid begins, which clears every statistic."""

    def create_state(self, shape: tuple[int, ...], initial: float) -> tuple[np.ndarray, Callable[[Any], np.ndarray]]:
        state = self.memory.create_state(np.full(shape, initial))
        return np.where(self.advance < np.inf, state.read(), initial), state.write

    def shift(self, buffer: np.ndarray, value: np.ndarray, fill: np.ndarray | float = np.nan) -> np.ndarray:
        ages = np.arange(len(buffer))
        indices = np.where(ages < self.advance, np.minimum(ages, 1), ages - self.advance + 2)
        return np.take(np.hstack([value, fill, buffer]), indices)

    def push(self, value: np.ndarray, size: int, fill: np.ndarray | float = np.nan) -> np.ndarray:
        state = self.memory.create_state(np.full(size, np.nan))
        return state.write(self.shift(state.read(), value, fill))

    def accumulate(self, values: np.ndarray) -> np.ndarray:
        total, write = self.create_state(values.shape, 0)
        return write(total + np.nan_to_num(values))

    def smooth(self, values: np.ndarray, spans: list[float], ages: np.ndarray | float = 0) -> np.ndarray:
        """Return an exponentially weighted mean for each span. Several `values` are new if they come with `ages`."""
        mean, write_mean = self.create_state((len(spans),), np.nan)
        weight, write_weight = self.create_state((len(spans),), 0)
        log_decays = _compute_log_decays(spans)
        new_weights = np.where(np.isnan(values), 0, np.exp(log_decays[:, None] * ages))
        weight = weight * np.exp(log_decays * self.advance)
        total = weight * np.nan_to_num(mean) + np.sum(new_weights * np.nan_to_num(values), axis=1)
        new_weight = np.sum(new_weights, axis=1)
        return write_mean(np.where(new_weight > 0, total / write_weight(weight + new_weight), mean))

    def roll_mean(self, value: np.ndarray, size: int, min_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rolling means at the slots since the step before, and their ages. The others are NaN."""
        previous, write = self.create_state((size,), np.nan)
        current = write(self.shift(previous, value))
        counts = np.append(np.cumsum(~np.isnan(previous))[:-1], np.sum(~np.isnan(current)))
        totals = np.append(np.cumsum(np.nan_to_num(previous))[:-1], np.sum(np.nan_to_num(current)))
        skipped_ages = self.advance + np.arange(1 - size, 0)
        is_new = np.append(skipped_ages > 0, self.advance > 0)
        return np.where(is_new & (counts >= min_count), totals / counts, np.nan), np.append(skipped_ages, 0)


@dataclass(frozen=True, eq=False)
class _Season:
    offset: np.ndarray
    """The mean of the first period. Until that has passed it still changes, so the adjusted values leave it out."""
    profiles: np.ndarray
    """[kinds, ages]"""
    adjusted: np.ndarray
    """[kinds]: the newest value less each profile and `offset`."""


def _fit_season(grid: _Grid, value: np.ndarray, period: int) -> _Season:
    is_first = grid.slot < period
    first_value = np.where(is_first, value, np.nan)
    offset = grid.accumulate(first_value) / np.maximum(grid.accumulate(~np.isnan(first_value)), 1)
    offset_change = offset - grid.memory.delay(offset, 1, 0)
    means, ages = grid.roll_mean(value, period, (period + 1) // 2)
    newest_age = np.min(np.where(np.isnan(means), np.inf, ages))
    level, write_level = grid.create_state((1,), np.nan)
    newest_mean = np.sum(np.where(ages == newest_age, np.nan_to_num(means), 0))
    level = write_level(np.where(newest_age < np.inf, newest_mean, level))
    deviation = value - np.where(is_first, offset, level)

    # By phase: the weighted means of the deviations, then the newest one.
    log_decays = _compute_log_decays([*PROFILE_SPANS, 1])
    old_means, write_means = grid.create_state((period, len(log_decays)), np.nan)
    weights, write_weights = grid.create_state(old_means.shape, 0)
    updated_slots, write_slots = grid.create_state((period, 1), 0)
    old_means = old_means - offset_change
    is_updated = ((np.arange(period) == grid.slot % period) & ~np.isnan(deviation))[:, None]
    decayed = weights * np.exp(log_decays * (grid.slot - updated_slots) / period)
    new_means = (decayed * np.nan_to_num(old_means) + deviation) / (decayed + 1)
    new_means = write_means(np.where(is_updated, new_means, old_means))
    write_weights(np.where(is_updated, decayed + 1, weights))
    write_slots(np.where(is_updated, grid.slot, updated_slots))
    state = grid.memory.create_state(np.full(MEDIAN_PERIOD_COUNT * period + 1, np.nan))
    deviations = state.write(grid.shift(state.read() - offset_change, deviation))

    def read_profiles(by_phase: np.ndarray, ages: np.ndarray) -> np.ndarray:
        means = np.take(by_phase, (grid.slot - ages) % period, axis=0)
        medians = _compute_median(deviations[ages[:, None] + period * np.arange(MEDIAN_PERIOD_COUNT)])
        return np.nan_to_num(np.vstack([means[:, :-1].T, np.where(np.isnan(medians), means[:, -1], medians)]))

    adjusted = value - offset - read_profiles(old_means, np.array([period]))[:, 0]
    return _Season(offset, read_profiles(new_means, np.arange(period)), np.where(is_first, 0 * value, adjusted))


def step_grid(
    value: np.ndarray, training_range: np.ndarray, stream: Stream, lag: int
) -> tuple[_Grid, _Grid, np.ndarray]:
    """Return the grid by slot and by row, and the value of the row at `lag`; NaN if it is a spike or repeats a slot."""
    slot, advance, _ = stream.clock.get_slot(lag)
    grid = _Grid(stream.memory, slot, advance)
    by_row = _Grid(stream.memory, slot, np.where(advance < np.inf, 1, np.inf))
    deviation = value - _compute_median(by_row.push(value, SPIKE_WINDOW))
    previous_deviation, write = by_row.create_state((1,), np.nan)
    write(np.where(np.isnan(deviation), previous_deviation, deviation))
    value = np.where((advance > 0) & ~find_spikes(deviation, previous_deviation, training_range), value, np.nan)
    return grid, by_row, value


def step_smoother(
    smoother: SeasonalSmoother, value: np.ndarray, training_range: np.ndarray, stream: Stream
) -> SeasonalFeatures:
    """Do what `smoother.forecast` does, given the value of the row at its lag."""
    slot, _, start_time = stream.clock.get_slot(smoother.lag)
    grid, by_row, value = step_grid(value, training_range, stream, smoother.lag)

    window = smoother.level_window
    distances = np.maximum(stream.clock.target_slots - slot, 1)
    by_step = [grid.smooth(value, [2 * window])]
    shared = []
    mean_levels = []
    mean_profiles = []
    for period in smoother.periods:
        season = _fit_season(grid, value, period)
        mean_profiles.append(np.mean(season.profiles, axis=0) / len(smoother.periods))
        for kind, profile in enumerate(season.profiles):
            levels = grid.smooth(season.adjusted[kind], smoother.spans)
            mean_levels.append(np.mean(levels[:3]) + season.offset)
            by_step.append(np.take(profile, -distances % period) + levels[2] + season.offset)
            if kind != 1:
                shared.append(np.delete(levels, 2) - levels[2])
    adjusted = grid.push(season.adjusted[-1], 3 * window + (MAX_YEAR_COUNT * 366 + 1) * smoother.rows_per_day)
    shared += [_compute_median(adjusted[:size]) - levels[2] for size in (window, 3 * window)]
    shared.append(adjusted[0] - adjusted[1:4])
    rises, ages = grid.roll_mean(value - grid.push(value, window + 1)[-1], window, window // 2)
    trends = np.nan_to_num(grid.smooth(rises, [window, 6 * window], ages))

    parameters = np.hstack([slot, np.mean(np.hstack(mean_levels)), trends[1], *mean_profiles])
    baseline = _compute_baseline(smoother, parameters, distances)
    by_step = [forecast - baseline for forecast in by_step]
    if len(smoother.periods) > 1:
        profile = _fit_season(grid, season.adjusted[-1:], smoother.periods[0]).profiles[0]
        by_step.append(np.take(profile, -distances % smoother.periods[0]))
    recent_error = _track_error(smoother, grid, by_row, value, parameters, stream.clock.count_rows(smoother.lag))
    if smoother.rows_per_day:
        changes = _compare_earlier_years(smoother, grid, adjusted, levels[2:3], distances, start_time)
        recurring = smoother.compute_recurring_change(changes[None], recent_error)[0]
        baseline = baseline + recurring
        by_step = [by_step[0] - recurring, *by_step[1:], *changes]
    return SeasonalFeatures(baseline[None], recent_error, np.stack(by_step)[None], np.hstack([*shared, trends])[None])


def _compute_baseline(smoother: SeasonalSmoother, parameters: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """`parameters` holds the origin's slot, the level, the trend, and then each period's profile."""
    starts = 3 + np.cumsum([0, *smoother.periods[:-1]])
    profiles = np.take(parameters, starts + -distances[:, None] % np.array(smoother.periods))
    return parameters[1] + smoother.extrapolate_trend(parameters[2], distances) + np.sum(profiles, axis=1)


def _track_error(
    smoother: SeasonalSmoother,
    grid: _Grid,
    by_row: _Grid,
    value: np.ndarray,
    parameters: np.ndarray,
    rows_before: np.ndarray,
) -> np.ndarray:
    """Score the earliest forecast whose scored step lies in this slot. Across a gap, that can be any recent one."""
    row_ages = np.arange(smoother.scored_step + 1)
    earlier_slots, write = by_row.create_state(row_ages.shape, np.nan)
    earlier_slots = np.append(np.nan, earlier_slots[:-1])
    scored_slots = write(np.where(row_ages <= rows_before, grid.slot + smoother.scored_step - row_ages, earlier_slots))
    row_age = np.max(np.where(scored_slots == grid.slot, row_ages, -1))
    origin_age = row_age + smoother.lag
    scored = np.take(grid.memory.keep_window(parameters, len(row_ages) + smoother.lag)[::-1], origin_age, axis=0)
    is_scored = (row_age >= 0) & (origin_age < by_row.accumulate(np.ones(1))) & (scored[0] >= smoother.warm_up - 1)
    error = np.abs(value - _compute_baseline(smoother, scored, grid.slot - scored[0]))
    error = np.where(is_scored, error, np.nan)

    count = grid.accumulate(~np.isnan(value))
    old_mean, write_mean = grid.create_state((1,), 0)
    mean = write_mean(old_mean + np.nan_to_num((value - old_mean) / count))
    sd = np.sqrt(grid.accumulate((value - old_mean) * (value - mean)) / np.maximum(count - 1, 1))
    recent = np.nan_to_num(np.mean(grid.smooth(error, smoother.error_spans)))
    return smoother.add_error_prior(recent, sd, grid.accumulate(~np.isnan(error)))


def _compare_earlier_years(
    smoother: SeasonalSmoother,
    grid: _Grid,
    adjusted: np.ndarray,
    level: np.ndarray,
    distances: np.ndarray,
    start_time: np.ndarray,
) -> np.ndarray:
    window = smoother.level_window
    step_seconds = SECONDS_PER_DAY / smoother.rows_per_day
    levels = grid.push(level, len(adjusted), np.where(grid.advance < np.inf, grid.memory.delay(level, 1), np.nan))
    year_counts = np.arange(1, MAX_YEAR_COUNT + 1)[:, None]
    year_ages = year_counts * YEAR_DAYS * smoother.rows_per_day
    same_dates = add_months(start_time + step_seconds * (grid.slot + distances), -12 * year_counts, False)
    date_ages = grid.slot - np.floor((same_dates - start_time) / step_seconds + 1e-6)

    def compute_centered_level(ages: np.ndarray) -> np.ndarray:
        values = np.take(adjusted, ages[..., None] + np.arange(window) - (window - 1) // 2)
        return np.where((ages >= window) & (ages <= grid.slot), _compute_mean(values, -1), np.nan)

    level_changes = compute_centered_level(year_ages - distances) - levels[year_ages]
    anomalies = np.take(adjusted, date_ages) - compute_centered_level(date_ages)
    return combine_years(np.stack([level_changes, anomalies], axis=1), smoother.uses_year_median)


def _compute_log_decays(spans: list[float]) -> np.ndarray:
    return np.log(np.maximum(1 - 1 / np.array(spans, float), 1e-300))


def _compute_mean(values: np.ndarray, axis: int) -> np.ndarray:
    return np.sum(np.nan_to_num(values), axis) / np.sum(~np.isnan(values), axis)


def _compute_median(values: np.ndarray) -> np.ndarray:
    """Return the median of the numbers along the last axis; NaN if there are none."""
    count = np.sum(~np.isnan(values), axis=-1, keepdims=True)
    is_middle = np.abs(2 * np.arange(values.shape[-1]) + 1 - count) <= 1
    ordered = np.sort(np.nan_to_num(values, nan=np.inf))
    return _compute_mean(np.where(is_middle & (count > 0), ordered, np.nan), -1)
