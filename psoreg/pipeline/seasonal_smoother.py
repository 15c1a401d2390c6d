"""Exponential smoothing of one column with seasonal periods: a baseline forecast, and features that can correct it.

The baseline is the recent level, half of the trend, and the usual profile of each period. Every value depends only on
rows up to the forecast's origin. A stored model relies on these formulas.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from psoreg.data.samples import compute_segment_offsets
from psoreg.pipeline.timeline import Timeline

YEAR_DAYS = 364  # so that weekdays line up
PROFILE_SPANS = (2, 12)  # in periods
MEDIAN_PERIOD_COUNT = 7
_PROFILE_COUNT = 3
MAX_YEAR_COUNT = 4
SPIKE_WINDOW = 25
_BATCH_SLOT_COUNT = 20_000


@dataclass(frozen=True, slots=True, eq=False)
class SeasonalFeatures:
    baseline: np.ndarray
    """[rows, steps]"""
    recent_error: np.ndarray
    """[rows]: the baseline's recent mean absolute error."""
    by_step: np.ndarray
    """[rows, kinds, steps]: other forecasts of the same rows, less the baseline."""
    shared: np.ndarray
    """[rows, kinds]: other estimates of the present level and trend, in the order of `step_profiles`."""


@dataclass(frozen=True, slots=True, eq=False)
class _Origins:
    """Forecasts on the grids [series, slots] of some series, and their baseline as it is being added up."""

    series: np.ndarray
    """[forecasts, 1]"""
    slots: np.ndarray
    """[forecasts, 1]: the newest slot that each may read."""
    target_slots: np.ndarray
    baseline: np.ndarray


@dataclass(frozen=True, slots=True)
class SeasonalSmoother:
    periods: list[int]
    lag: int
    """Rows from the newest known value to the first step."""
    steps: int
    rows_per_day: int = 0
    """0 unless the same dates of earlier years are used."""
    uses_year_median: bool = False

    @property
    def level_window(self) -> int:
        """The rows over which a level is measured: whole periods, and at least 4."""
        period = self.periods[0] if self.periods[0] > 1 else self.steps
        return period * -(-4 // period)

    @property
    def warm_up(self) -> int:
        """The rows that must have passed before a forecast is made."""
        return max(self.periods[-1], 6)

    @property
    def spans(self) -> list[float]:
        """The memory of each smoothed level, in rows. The others are taken relative to the middle one."""
        window = self.level_window
        return [1, max(2, 0.8 * window**0.5), window / 2 + 1, 2 * window, 8 * window]

    @property
    def step_kind_count(self) -> int:
        """The level, each period's profiles, an interaction of two periods, and two features from earlier years."""
        return 1 + _PROFILE_COUNT * len(self.periods) + (len(self.periods) > 1) + 2 * bool(self.rows_per_day)

    @property
    def step_profiles(self) -> list[list[np.ndarray]]:
        """For each shared feature, the ways in which its effect may change over the steps."""
        window = self.level_window
        distances = self.lag - 1 + np.arange(self.steps)
        flat = np.ones(self.steps)
        ramp = (distances + 1) / (distances[-1] + 1)
        fast, medium, slow = (np.exp(-distances / (2 * span)) for span in (*self.spans[:2], window))
        levels = [[fast, slow], [medium, slow], [flat, ramp], [flat, ramp]]
        trend = (distances + 1 + window / 2) / max(window, distances[-1])
        return [*levels * (2 * len(self.periods)), [flat], [flat], *[[fast, slow]] * 3, [trend], [trend]]

    @property
    def scored_step(self) -> int:
        """The step of every earlier forecast from which the recent error is taken."""
        return min(self.steps, self.level_window) // 2

    @property
    def error_spans(self) -> list[float]:
        return [8 * self.level_window, 100 * self.level_window]

    def extrapolate_trend(self, trend: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Return half of the rise until `distances` slots after the origin, behind which the level itself lags."""
        return trend / 2 * (distances + np.mean(self.spans[:3]) - 1) / self.level_window

    def add_error_prior(self, recent_error: np.ndarray, sd: np.ndarray, error_count: np.ndarray) -> np.ndarray:
        prior_weight = self.level_window / (self.level_window + 4 * error_count)
        return (1 - prior_weight) * recent_error + (0.02 + prior_weight) * np.where(sd > 1e-9, sd, 1)

    def compute_recurring_change(self, changes: np.ndarray, recent_error: np.ndarray) -> np.ndarray:
        """A year or two cannot show how much recurs, so small changes (weather) shrink; large ones are holidays."""
        threshold = (2 if self.rows_per_day == 1 else 4) * recent_error[:, None, None]
        return 0.7 * (changes**3 / (changes**2 + threshold**2)).sum(axis=1)

    def forecast(
        self,
        values: np.ndarray,
        training_ranges: np.ndarray,
        timeline: Timeline,
        times: np.ndarray | None,
        rows: np.ndarray,
    ) -> SeasonalFeatures:
        """Forecast from the ascending `rows`. Each uses the whole history of its series."""
        result = self._allocate_features(np.zeros((len(rows), self.steps)))
        is_start, slots = timeline.grid
        series_ids = np.cumsum(is_start) - 1
        starts = np.flatnonzero(is_start)
        lengths = np.maximum.reduceat(slots, starts) + 1
        is_origin = compute_segment_offsets(is_start) >= self.lag
        is_requested = np.isin(np.arange(len(starts)), series_ids[rows[is_origin[rows]]]) & (lengths >= self.warm_up)
        values = mask_spikes(values, training_ranges, is_start)
        start_times = times[starts] if self.rows_per_day and times is not None else None

        def build_origins(members: np.ndarray, origin_rows: np.ndarray, steps: np.ndarray) -> _Origins:
            origins = slots[origin_rows - self.lag, None]
            target_slots = np.maximum(timeline.get_target_slots(origin_rows, steps), origins + 1)
            indices = np.searchsorted(members, series_ids[origin_rows])[:, None]
            return _Origins(indices, origins, target_slots, np.zeros(target_slots.shape))

        ends = np.append(starts[1:], len(values))
        request_indices = np.full(len(values), -1)
        request_indices[rows] = np.arange(len(rows))
        for members in _batch_series(np.flatnonzero(is_requested), lengths, start_times):
            member_rows = np.concatenate([np.arange(starts[member], ends[member]) for member in map(int, members)])
            grid = np.full((len(members), lengths[members].max()), np.nan)
            backwards = member_rows[::-1]  # of rows that share a slot, the first counts
            grid[np.searchsorted(members, series_ids[backwards]), slots[backwards]] = values[backwards]
            # The recent error comes from one step of every earlier forecast, whether or not that was asked for.
            all_rows = member_rows[is_origin[member_rows]]
            scored = build_origins(members, all_rows, np.array([self.scored_step]))
            requested_rows = all_rows[request_indices[all_rows] >= 0]
            requested = build_origins(members, requested_rows, np.arange(self.steps))
            output = self._allocate_features(requested.baseline)
            start_time = None if start_times is None else start_times[members[0]]
            self._forecast_series(output, grid, requested, scored, start_time)
            for field in fields(result):
                getattr(result, field.name)[request_indices[requested_rows]] = getattr(output, field.name)
        return result

    def _allocate_features(self, baseline: np.ndarray) -> SeasonalFeatures:
        return SeasonalFeatures(
            baseline,
            np.ones(len(baseline)),
            np.zeros((len(baseline), self.step_kind_count, self.steps)),
            np.zeros((len(baseline), len(self.step_profiles))),
        )

    def _forecast_series(
        self,
        output: SeasonalFeatures,
        grid: np.ndarray,
        requested: _Origins,
        scored: _Origins,
        start_time: np.datetime64 | None,
    ) -> None:
        window = self.level_window
        origins = requested.series, requested.slots
        shared = []
        for index, period in enumerate(self.periods):
            both = [(each, find_same_phase(each.target_slots, each.slots, period)) for each in (requested, scored)]
            for kind, profile in enumerate(_estimate_profiles(grid, period)):
                adjusted = grid - np.hstack([profile[:, :period], profile[:, :-period]])[:, : grid.shape[1]]
                all_levels = [_smooth(adjusted, span) for span in self.spans]
                mean_level = np.mean(all_levels[:3], axis=0)
                for each, same_phase in both:
                    term = profile[each.series, same_phase] + mean_level[each.series, each.slots]
                    each.baseline[:] += term / (_PROFILE_COUNT * len(self.periods))
                levels = [level[origins] for level in all_levels]
                output.by_step[:, 1 + index * _PROFILE_COUNT + kind] = profile[requested.series, both[0][1]] + levels[2]
                if kind != 1:
                    shared += [level - levels[2] for level in levels[:2] + levels[3:]]
        # From here on, `adjusted` and `levels` are those of the longest period's median profile.
        shared += [_roll_median(adjusted, size)[origins] - levels[2] for size in (window, 3 * window)]
        shared += [adjusted[origins] - _shift(adjusted, lag)[origins] for lag in (1, 2, 3)]
        rises = _roll_mean(grid - _shift(grid, window), window, min_count=window // 2)
        trends = [np.nan_to_num(_smooth(rises, span)) for span in (window, 6 * window)]
        for each in (requested, scored):
            each.baseline[:] += self.extrapolate_trend(
                trends[1][each.series, each.slots], each.target_slots - each.slots
            )
        output.shared[:] = np.hstack([*shared, *(trend[origins] for trend in trends)])
        output.by_step[:, 0] = _smooth(grid, 2 * window)[origins]
        output.by_step[:] -= output.baseline[:, None]
        if len(self.periods) > 1:  # how the last few days departed from the usual week, at this hour
            profile = _estimate_profiles(adjusted, self.periods[0])[0]
            same_phase = find_same_phase(requested.target_slots, requested.slots, self.periods[0])
            output.by_step[:, 1 + _PROFILE_COUNT * len(self.periods)] = profile[requested.series, same_phase]

        output.recent_error[:] = self._track_error(grid, scored)[origins][:, 0]
        if self.rows_per_day and start_time is not None:
            output.by_step[:, -2:] = self._compare_earlier_years(adjusted, requested, start_time)
            recurring = self.compute_recurring_change(output.by_step[:, -2:], output.recent_error)
            output.baseline[:] += recurring
            output.by_step[:, 0] -= recurring

    def _track_error(self, grid: np.ndarray, scored: _Origins) -> np.ndarray:
        """Return for each slot the baseline's mean absolute error so far. The series' SD is its prior."""
        target_slots = scored.target_slots[:, 0]
        indices = np.flatnonzero((scored.slots[:, 0] >= self.warm_up - 1) & (target_slots < grid.shape[1]))[::-1]
        errors = np.full(grid.shape, np.nan)
        cells = scored.series[indices, 0], target_slots[indices]
        errors[cells] = np.abs(grid[cells] - scored.baseline[indices, 0])
        recent = np.nan_to_num(np.mean([_smooth(errors, span) for span in self.error_spans], axis=0))
        return self.add_error_prior(recent, _compute_expanding_sd(grid), np.cumsum(np.isfinite(errors), axis=1))

    def _compare_earlier_years(self, adjusted: np.ndarray, origins: _Origins, start_time: np.datetime64) -> np.ndarray:
        """Return how the level moved over the same weeks of earlier years, and how the same dates stood out."""
        window = self.level_window
        target_slots = origins.target_slots
        lead = (window - 1) // 2
        centered_level = _roll_mean(_pad(adjusted, 0, lead), window)[:, lead:]
        trailing_level = _smooth(adjusted, self.spans[2])
        anomalies = adjusted - centered_level
        step = np.timedelta64(86400_000_000 // self.rows_per_day, "us")
        dates = pd.DatetimeIndex(start_time + step * np.arange(target_slots.max() + 1))

        def read_past(values: np.ndarray, slots: np.ndarray) -> np.ndarray:
            past = values[origins.series, slots.clip(0, values.shape[1] - 1)]
            return np.where((slots >= 0) & (slots + window <= origins.slots), past, np.nan)

        year_length = YEAR_DAYS * self.rows_per_day
        changes = np.empty((min(MAX_YEAR_COUNT, len(dates) // year_length), len(target_slots), 2, self.steps))
        for year_count in range(1, 1 + len(changes)):
            lag = year_count * year_length
            same_dates = ((dates - pd.DateOffset(years=year_count) - start_time) // step).to_numpy()
            level_changes = read_past(centered_level, target_slots - lag) - read_past(
                trailing_level, origins.slots - lag
            )
            changes[year_count - 1] = np.stack([level_changes, read_past(anomalies, same_dates[target_slots])], axis=1)
        return combine_years(changes, self.uses_year_median)


def _batch_series(series: np.ndarray, lengths: np.ndarray, start_times: np.ndarray | None) -> Iterator[np.ndarray]:
    """Yield ascending series that are smoothed side by side: of similar `lengths`, and with equal `start_times`."""
    keys = [np.log2(lengths[series]).astype(int), *([] if start_times is None else [start_times[series]])]
    for indices in pd.Series(series).groupby(keys).indices.values():
        members = series[indices]
        yield from np.array_split(members, min(len(members), 1 + lengths[members].sum() // _BATCH_SLOT_COUNT))


def mask_spikes(values: np.ndarray, training_ranges: np.ndarray, is_start: np.ndarray) -> np.ndarray:
    """Return the column with NaN for each spike. `is_start` marks the first row of each series."""
    if not np.any(np.nanmax(values, initial=-np.inf) - np.nanmin(values, initial=np.inf) > 2 * training_ranges):
        return values
    series_ids = np.cumsum(is_start)
    medians = pd.Series(values).groupby(series_ids).rolling(SPIKE_WINDOW, min_periods=1).median().to_numpy()
    deviations = values - medians
    previous_deviations = pd.Series(deviations).groupby(series_ids).ffill().groupby(series_ids).shift().to_numpy()
    return np.where(find_spikes(deviations, previous_deviations, training_ranges), np.nan, values)


def combine_years(changes: np.ndarray, uses_median: bool) -> np.ndarray:
    """Return the mean or the median of `changes` [years, ...], without NaN; 0 if there is none.

    An even number of years gets a further one without a change, so that what only half of them show does not recur.
    """
    count = np.sum(changes == changes, axis=0)
    if not uses_median:
        return np.sum(np.nan_to_num(changes), axis=0) / np.maximum(count, 1)
    padded = np.concatenate([np.where(changes == changes, changes, np.inf), np.where(count % 2 == 0, 0, np.inf)[None]])
    ranks = np.arange(len(padded)).reshape(-1, *[1] * count.ndim)
    return np.sum(np.where(ranks == count // 2, np.sort(padded, axis=0), 0), axis=0)


def find_spikes(deviations: np.ndarray, previous_deviations: np.ndarray, training_range: np.ndarray) -> np.ndarray:
    """Mark a value that lies two training ranges from the recent ones, unless the value before it was that far too.

    One such value would stay in the smoothed levels for many periods. A second in a row confirms a new level.
    """
    is_confirmed = previous_deviations * np.sign(deviations) > training_range
    return (np.abs(deviations) > 2 * training_range) & ~is_confirmed


def find_same_phase(target_slots: np.ndarray, origins: np.ndarray, period: int) -> np.ndarray:
    """Return the newest slot up to the origin that has the same phase as the target slot."""
    return target_slots + (origins - target_slots) // period * period


def _estimate_profiles(grid: np.ndarray, period: int) -> list[np.ndarray]:
    """Return how far each slot's phase lies from the level: lately, in the long run, and as a median of 7 periods."""
    level = _fill_forward(_roll_mean(grid, period, min_count=(period + 1) // 2))
    level[:, :period] = _roll_mean(grid[:, :period], period)[:, -1:]  # no forecast is made before a period has passed
    slot_count = grid.shape[1]
    by_phase = _pad(grid - level, 0, -slot_count % period).reshape(len(grid), -1, period).mT
    means = [_smooth(by_phase, period_count) for period_count in PROFILE_SPANS]
    profiles = [*means, _fill_forward(_roll_median(by_phase, MEDIAN_PERIOD_COUNT))]
    return [np.nan_to_num(profile.mT.reshape(len(grid), -1)[:, :slot_count]) for profile in profiles]


# These work along the last axis and skip NaN. pandas would loop over the series, at a cost far above the arithmetic's.


def _smooth(values: np.ndarray, span: float) -> np.ndarray:
    """Return the exponentially weighted mean of the values so far, with a smoothing factor of 1 / `span`."""
    is_known = np.isfinite(values)
    sums = np.stack([np.where(is_known, values, 0), is_known])
    decay = 1 - 1 / span
    shift = 1
    while shift < values.shape[-1] and decay**shift > 1e-17:  # each pass doubles the slots that a sum covers
        sums[..., shift:] += decay**shift * sums[..., :-shift]
        shift *= 2
    return _fill_forward(sums[0] / np.where(is_known, sums[1], np.nan))


def _fill_forward(values: np.ndarray) -> np.ndarray:
    is_empty = np.isnan(values)
    if not (is_empty[..., 1:] > is_empty[..., :-1]).any():
        return values
    sources = np.maximum.accumulate(np.where(is_empty, 0, np.arange(values.shape[-1])), axis=-1)
    return np.take_along_axis(values, sources, axis=-1)


def _roll_mean(values: np.ndarray, size: int, min_count: int = 1) -> np.ndarray:
    is_known = np.isfinite(values)
    sums = np.cumsum([np.where(is_known, values, 0), is_known], axis=-1)
    sums[..., size:] -= sums[..., :-size].copy()
    return sums[0] / np.where(sums[1] >= max(min_count, 1), sums[1], np.nan)


def _roll_median(values: np.ndarray, size: int) -> np.ndarray:
    size = min(size, values.shape[-1])
    separated = _pad(values, 0, size - 1)
    medians = pd.Series(separated.ravel()).rolling(size, min_periods=1).median().to_numpy()
    return medians.reshape(separated.shape)[..., : values.shape[-1]]


def _compute_expanding_sd(values: np.ndarray) -> np.ndarray:
    is_known = np.isfinite(values)
    deviations = np.where(is_known, values - np.take_along_axis(values, is_known.argmax(axis=1)[:, None], axis=1), 0)
    counts, sums, squares = np.cumsum([is_known, deviations, deviations**2], axis=-1)
    return np.sqrt((squares - sums**2 / counts.clip(1)).clip(0) / (counts - 1).clip(1))


def _pad(values: np.ndarray, before: int, after: int) -> np.ndarray:
    return np.pad(values, [*[(0, 0)] * (values.ndim - 1), (before, after)], constant_values=np.nan)


def _shift(values: np.ndarray, lag: int) -> np.ndarray:
    return _pad(values, lag, 0)[..., : values.shape[-1]]
