"""Calendar adjustment: what holidays and days of the month add to a target is taken out of it, and put back in outputs.

So a holiday does not disturb the levels and lags that later forecasts read, and each step gets its own day's effect.
"""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from psoreg.data.day_regression import (
    DayPanel,
    compute_validation_errors,
    filter_level_and_week,
    fit_sparse_effects,
    remove_covariates,
)
from psoreg.data.holiday_table import DayType, HolidayTable
from psoreg.files.civil_time import SECONDS_PER_DAY, compute_civil_date, compute_day_number, compute_days, look_up
from psoreg.formatting import format_list
from psoreg.messages import Message
from psoreg.network.ensemble import Array
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Signals
from psoreg.pipeline.stage import Stage
from psoreg.stages.calendar_features import list_holiday_notes

_MONTH_END_INDEX = 32  # after the 31 days of the month
_MAX_SLOT_COUNT = 24
_MIN_HOLIDAY_SPAN_DAYS = 21  # a holiday shows only against the same weekday of other weeks
_MIN_MONTH_DAY_SPAN_DAYS = 120  # a month in each fold
_FOLD_COUNT = 4
_MIN_GAIN = 0.06  # of the squared error, as a transform must save 3 % of the RMSE
_MAX_COVARIATE_LABEL_COUNT = 5


class CalendarEffects(Stage):
    is_window_function: ClassVar[bool] = False

    target: str
    effects: Array = np.zeros((1, 1))
    """[indicators, equal slots of the day], in the order of `_list_indicators`."""
    group_gains: dict[str, float] = {}
    """Each group's multiple of the effects. Empty without groups; a group that is not listed has no effects."""

    @property
    def is_identity(self) -> bool:
        return not self.effects.any()

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        pipeline = signals.pipeline
        assert pipeline.step
        seconds = signals.get_local_seconds()
        rows = np.flatnonzero(is_training & ~np.isnan(seconds + signals.get_measured(self.target)))
        days = compute_days(seconds[rows]).astype(int)
        if not len(rows) or np.ptp(days) < (_MIN_HOLIDAY_SPAN_DAYS if pipeline.holidays else _MIN_MONTH_DAY_SPAN_DAYS):
            return self
        resolution = pipeline.step.working_week.slot_seconds if pipeline.step.working_week else pipeline.step.size
        slot_count = int(np.clip(SECONDS_PER_DAY // resolution, 1, _MAX_SLOT_COUNT))
        groups = signals.records.groups
        group_codes, series_codes = np.unique(0 * rows if groups is None else groups.codes[rows], return_inverse=True)
        panel = DayPanel(days, _compute_slots(seconds[rows], slot_count).astype(int), slot_count, series_codes)
        anomalies = remove_covariates(
            panel.compute_anomalies(
                signals.select(rows).transform_column(self.target, signals.get_measured(self.target)[rows])
            ),
            [panel.compute_anomalies(values) for values in _list_covariates(signals, rows)],
        )
        pooled, scales = panel.pool_series(anomalies)
        is_observed = np.isfinite(pooled).any(axis=1)
        if not is_observed.any():
            return self

        all_days = np.arange(days.min(), days.max() + 1.0)
        indicators = np.zeros((len(all_days), _count_indicators(pipeline.holidays)))
        for indices in _list_indicators(all_days, pipeline.holidays):
            indicators[np.arange(len(all_days)), indices.astype(int)] = indices > 0
        design = np.nan_to_num(filter_level_and_week(np.where(is_observed[:, None], indicators, np.nan)))
        observed = np.nan_to_num(pooled[is_observed])
        if not _has_month_day_effects(design[is_observed], observed, all_days[is_observed]):
            design[:, : _MONTH_END_INDEX + 1] = 0
        effects = fit_sparse_effects(design[is_observed], observed)
        gains = panel.fit_gains(anomalies, scales, design @ effects)
        if groups is None:
            return self.model_copy(update={"effects": effects * gains})
        group_gains = dict(zip(map(str, groups.categories[group_codes]), gains.tolist(), strict=True))
        return self.model_copy(update={"effects": effects, "group_gains": group_gains})

    def check(self, pipeline: Pipeline) -> None:
        indicator_count = _count_indicators(pipeline.holidays)
        if self.target not in pipeline.targets or not pipeline.step:
            raise ValueError("calendar effects need one of the targets, and a time step")
        if self.effects.ndim != 2 or len(self.effects) != indicator_count or not self.effects.size:
            raise ValueError(f"expected calendar effects for {indicator_count} indicators")

    def transform_column(self, name: str, values: np.ndarray, batch: Batch) -> np.ndarray:
        return values - self._compute_for_rows(values.ndim, batch) if name == self.target else values

    def invert_column(self, name: str, values: np.ndarray, batch: Batch) -> np.ndarray:
        return values + self._compute_for_rows(values.ndim, batch) if name == self.target else values

    def encode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        return values - self._compute_for_outputs(batch)

    def decode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        return values + self._compute_for_outputs(batch)

    def get_group_scales(self) -> dict[str, list[str]]:
        return {self.target: list(self.group_gains)} if self.group_gains else {}

    def _compute_for_rows(self, dimension_count: int, batch: Batch) -> np.ndarray:
        lag = batch.pipeline.target_lag if batch.stream else 0  # a step receives the target of an earlier row
        return self._compute_effects([lag], batch).reshape(-1, *[1] * (dimension_count - 1))

    def _compute_for_outputs(self, batch: Batch) -> np.ndarray:
        pipeline = batch.pipeline
        lags = [pipeline.target_lag if batch.is_recalled else -step for step in range(pipeline.steps)]
        is_target = np.array([float(name == self.target) for name in pipeline.targets])
        return (self._compute_effects(lags, batch)[..., None] * is_target).reshape(-1, pipeline.output_count)

    def _compute_effects(self, lags: list[int], batch: Batch) -> np.ndarray:
        """Return [rows, lags]."""
        if batch.stream:
            seconds = np.column_stack([batch.stream.get_local_seconds(lag) for lag in lags])
        elif batch.signals and batch.signals.records.has_dates:
            seconds = np.column_stack([batch.signals.timeline.get_local_seconds(lag, batch.rows) for lag in lags])
        else:
            return np.zeros((1, len(lags)))
        slot_count = self.effects.shape[1]
        slots = _compute_slots(seconds, slot_count)
        indicators = _list_indicators(compute_days(seconds), batch.pipeline.holidays)
        effects = np.sum(look_up(self.effects.ravel(), np.stack(indicators) * slot_count + slots), axis=0)
        return effects * (self._get_gains(batch).reshape(-1, 1) if self.group_gains else 1)

    def _get_gains(self, batch: Batch) -> np.ndarray:
        if stream := batch.stream:
            group = str(batch.pipeline.group)
            gains = [self.group_gains.get(label, 0.0) for label in stream.columns[group].labels or ()]
            return look_up(np.array([0, *gains]), stream.get_measured(group) + 1)
        assert batch.signals
        groups = batch.signals.records.groups
        if groups is None:
            return np.zeros(1)
        table = batch.signals.get_cached(
            (self.kind, self.target), lambda: np.array([self.group_gains.get(name, 0.0) for name in groups.categories])
        )
        return table[groups.codes[batch.rows]]

    def describe(self, pipeline: Pipeline) -> Iterator[str]:
        sizes = np.abs(self.effects).max(axis=1)
        causes = [Message("the day of the month")] * bool(sizes[: _MONTH_END_INDEX + 1].any())
        if pipeline.holidays and sizes[_MONTH_END_INDEX + 1 :].any():
            causes.append(Message("the holidays of {region}", region=pipeline.holidays.region))
        yield Message("{target} is adjusted for {causes}", target=self.target, causes=format_list(causes))

    def get_notes(self, signals: Signals) -> Iterator[tuple[np.ndarray, str]]:
        if self.group_gains:
            is_unknown = ~signals.is_in_groups(list(self.group_gains))
            yield is_unknown, f"the calendar's effect on {self.target} is not known for this {signals.pipeline.group}"
        yield from list_holiday_notes(signals)


def _compute_slots(seconds: np.ndarray, slot_count: int) -> np.ndarray:
    return np.floor(np.mod(seconds, SECONDS_PER_DAY) * slot_count / SECONDS_PER_DAY)


def _count_indicators(holidays: HolidayTable | None) -> int:
    return _MONTH_END_INDEX + 1 + (max(DayType) + len(holidays.names) if holidays else 0)


def _list_indicators(days: np.ndarray, holidays: HolidayTable | None) -> list[np.ndarray]:
    """Return the indices of the indicators that hold on each day, where 0 is none.

    They are the day of the month, the last day of the month, the `DayType`, and the holiday's name.
    """
    year, month, day = compute_civil_date(days)
    indicators = [day, np.where(days == compute_day_number(year, month + 1, 0), _MONTH_END_INDEX, 0)]
    if holidays:
        day_types = holidays.get_day_types(days)
        name_numbers = holidays.get_name_numbers(days)
        indicators.append(np.where(day_types > 0, day_types + _MONTH_END_INDEX, 0))
        indicators.append(np.where(name_numbers > 0, name_numbers + _MONTH_END_INDEX + int(max(DayType)), 0))
    return indicators


def _list_covariates(signals: Signals, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the inputs that the regressor reads in the predicted row. What they explain must not be counted twice."""
    for name, column in signals.inputs.items():
        if not signals.pipeline.horizon or name in signals.records.roles.known_ahead:
            values = signals.select(rows).transform_column(name, signals.get_measured(name)[rows])
            if column.categories is None:
                yield values
            else:
                label_count = min(len(column.categories), _MAX_COVARIATE_LABEL_COUNT)
                yield from (1.0 * (values == index) for index in range(label_count))


def _has_month_day_effects(design: np.ndarray, anomalies: np.ndarray, days: np.ndarray) -> bool:
    """Whether the days of the month lower the error in held-out months, by `_MIN_GAIN` and a standard error more."""
    year, month, _ = compute_civil_date(days)
    months = np.unique(12 * year + month, return_inverse=True)[1]
    if len(days) < 2 * _MONTH_END_INDEX or months.max() < _FOLD_COUNT:
        return False
    with_days, without_days = (
        np.bincount(months, compute_validation_errors(columns, anomalies, months % _FOLD_COUNT))
        for columns in (design, design[:, _MONTH_END_INDEX + 1 :])
    )
    gains = (without_days - with_days) / (without_days.mean() + 1e-12)
    return bool(gains.mean() - gains.std(ddof=1) / np.sqrt(len(gains)) > _MIN_GAIN)
