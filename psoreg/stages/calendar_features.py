"""Features from the date: the sine and cosine of its phase in the day, week, month or year, and holiday indicators."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from psoreg.config.data import CalendarPeriod
from psoreg.data.holiday_table import DayType
from psoreg.data.schema import Schema, TimeStep
from psoreg.files.civil_time import (
    SECONDS_PER_DAY,
    SECONDS_PER_WEEK,
    compute_civil_date,
    compute_day_number,
    compute_days,
    compute_weekdays,
    look_up,
)
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Signals
from psoreg.pipeline.stage import Feature, Stage

_DAYS_PER_YEAR = 365.25
_CYCLE_SECONDS = {"hour": SECONDS_PER_DAY, "weekday": SECONDS_PER_WEEK, "season": _DAYS_PER_YEAR * SECONDS_PER_DAY}
_DAY_TYPES_BY_CATEGORY = {
    "holiday": [DayType.HOLIDAY, DayType.WEEKEND_HOLIDAY],
    "moved working day": [DayType.MOVED_WORKING_DAY],
}


class CalendarFeatures(Stage):
    features: list[Feature]

    @property
    def is_identity(self) -> bool:
        return not self.features

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        """Leave out an indicator that is 0 in all training rows: its weights could not be learnt."""
        first_steps = [feature for feature in self.features if feature.category and not feature.step]
        unseen = {each.category for each in first_steps if not _compute_feature(each, signals)[is_training].any()}
        return self.model_copy(update={"features": [each for each in self.features if each.category not in unseen]})

    def check(self, pipeline: Pipeline) -> None:
        for feature in self.features:
            is_indicator = feature.category in _DAY_TYPES_BY_CATEGORY and pipeline.holidays
            if feature.role != "calendar" or not (feature.wave or is_indicator):
                raise ValueError("expected a wave, or a kind of day and the holidays, for each calendar feature")
            if feature.step >= (pipeline.steps if pipeline.step else 1):
                raise ValueError(f"a calendar feature reads step {feature.step}, which the model does not have")

    def get_features(self) -> list[Feature]:
        return self.features

    def compute_features(self, signals: Signals) -> Iterator[np.ndarray]:
        return (_compute_feature(feature, signals) for feature in self.features)

    def get_notes(self, signals: Signals) -> Iterator[tuple[np.ndarray, str]]:
        if any(feature.category for feature in self.features):
            yield from list_holiday_notes(signals)


def list_calendar_features(cycles: Sequence[CalendarPeriod], has_indicators: bool, schema: Schema) -> list[Feature]:
    """A feature is repeated for each step, unless the first step's value determines the others by a rotation."""
    steps = range(schema.steps if schema.step else 1)
    features = [
        Feature(column=schema.time_name, role="calendar", wave=(cycle, function), step=step)
        for cycle in dict.fromkeys(cycles)
        for function in ("sin", "cos")
        for step in (steps if compute_phase_advance(cycle, schema.step) is None else [0])
    ]
    for category in _DAY_TYPES_BY_CATEGORY if has_indicators else ():
        features += [Feature(column=schema.time_name, role="calendar", category=category, step=step) for step in steps]
    return features


def compute_phase_advance(cycle: CalendarPeriod, step: TimeStep | None) -> float | None:
    """Return the fraction of the cycle that passes from one row to the next; None if that varies."""
    if step is None or step.working_week or cycle == "monthday":
        return None
    if step.is_monthly:
        return step.size / 12 if cycle == "season" else None
    return step.size / _CYCLE_SECONDS[cycle]


def list_holiday_notes(signals: Signals) -> Iterator[tuple[np.ndarray, str]]:
    if holidays := signals.pipeline.holidays:
        days = compute_days(signals.get_local_seconds(1 - signals.pipeline.steps))
        yield holidays.find_unlisted(days), "the model knows no holidays of this year"


def _compute_feature(feature: Feature, signals: Signals) -> np.ndarray:
    seconds = signals.get_local_seconds(-feature.step)
    if feature.wave:
        cycle, function = feature.wave
        return getattr(np, function)(2 * np.pi * _compute_phase(seconds, cycle))
    assert signals.pipeline.holidays and feature.category
    is_indicated = np.isin(list(DayType), _DAY_TYPES_BY_CATEGORY[feature.category])
    return look_up(1.0 * is_indicated, signals.pipeline.holidays.get_day_types(compute_days(seconds)))


def _compute_phase(seconds: np.ndarray, cycle: CalendarPeriod) -> np.ndarray:
    """Return how far through its day, week (from Monday), month or year each time is, from 0 to 1."""
    days = compute_days(seconds)
    if cycle == "hour":
        return (seconds - days * SECONDS_PER_DAY) / SECONDS_PER_DAY
    if cycle == "weekday":
        return compute_weekdays(days) / 7
    year, month, day = compute_civil_date(days)
    if cycle == "monthday":
        return (day - 1) / (compute_day_number(year, month + 1, 1) - compute_day_number(year, month, 1))
    return (days - compute_day_number(year, 1, 1)) / _DAYS_PER_YEAR
