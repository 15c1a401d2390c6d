"""The holidays that a model stores, so that its predictions do not depend on the version of the `holidays` library."""

import re
import warnings
from enum import IntEnum
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from psoreg.config.base import StoredModel
from psoreg.errors import ConfigError, suggest_name
from psoreg.files.civil_time import MAX_DAY_NUMBER, compute_civil_date, compute_weekdays, look_up

_PAST_YEAR_COUNT = 2
_FUTURE_YEAR_COUNT = 30


class DayType(IntEnum):
    """A break is a run of non-working days that holds a holiday."""

    ORDINARY = 0
    HOLIDAY = 1
    WEEKEND_HOLIDAY = 2
    WEEKEND_IN_BREAK = 3
    MOVED_WORKING_DAY = 4
    BEFORE_BREAK = 5
    AFTER_BREAK = 6


class HolidayTable(StoredModel):
    region: str
    names: list[str]
    days: list[Annotated[int, Field(ge=-MAX_DAY_NUMBER, le=MAX_DAY_NUMBER)]] = Field(min_length=1)
    """The ascending numbers of the days that are not ordinary."""
    day_types: list[Annotated[int, Field(ge=1, le=max(DayType))]]
    name_numbers: list[Annotated[int, Field(ge=0)]]
    """For each day, the 1-based position of its holiday in `names`; 0 if it is none."""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.days) == len(self.day_types) == len(self.name_numbers) or (np.diff(self.days) <= 0).any():
            raise ValueError("expected ascending days, and a type and a name number for each")
        if max(self.name_numbers) > len(self.names):
            raise ValueError(f"expected name numbers up to {len(self.names)}")
        return self

    def get_day_types(self, days: np.ndarray) -> np.ndarray:
        return self._look_up(self.day_types, days)

    def get_name_numbers(self, days: np.ndarray) -> np.ndarray:
        return self._look_up(self.name_numbers, days)

    def find_unlisted(self, days: np.ndarray) -> np.ndarray:
        """Return a mask of the `days` whose year lies outside the table."""
        first_year, last_year = compute_civil_date(np.array([self.days[0], self.days[-1]]))[0]
        years = compute_civil_date(days)[0]
        return (years < first_year) | (years > last_year)

    def _look_up(self, values: list[int], days: np.ndarray) -> np.ndarray:
        first_day = self.days[0] - 1  # the ordinary day at each end stands for all days beyond it
        table = np.zeros(self.days[-1] - first_day + 2)
        table[np.array(self.days) - first_day] = values
        return look_up(table, days - first_day)


def build_holiday_table(region: str, first_day: float, last_day: float) -> HolidayTable:
    """Tabulate `region`, such as CN or US-CA, from before `first_day` to decades after `last_day`."""
    import holidays  # only training needs it

    regions = holidays.list_supported_countries()
    country, _, subdivision = region.upper().partition("-")
    if country not in regions:
        raise ConfigError(f"data.holidays: {country[:60]!r} is no country code. Write one such as CN, DE or US-CA.")
    subdivisions = {name.upper(): name for name in regions[country]}
    if subdivision and subdivision not in subdivisions:
        hint = suggest_name(subdivision, subdivisions, max_count=60) if subdivisions else f"Write {country} alone."
        raise ConfigError(f"data.holidays: {country} has no subdivision {subdivision[:60]!r}. {hint}")
    first_year, last_year = compute_civil_date(np.array([first_day, last_day]))[0].astype(int).tolist()
    years = range(max(1, first_year - _PAST_YEAR_COUNT), min(9999, last_year + _FUTURE_YEAR_COUNT) + 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some countries' lunar calendars end sooner
        calendar = holidays.country_holidays(country, subdivisions.get(subdivision), years, language="en_US")
    if not calendar:
        raise ConfigError(f"data.holidays: no holidays of {region} are known for {first_year} to {last_year}.")

    dates = sorted(calendar)
    holiday_days = np.array(dates, "datetime64[D]").astype(int)
    days = np.arange(holiday_days[0] - 7, holiday_days[-1] + 8)
    is_holiday = np.isin(days, holiday_days)
    is_moved = np.isin(days, np.array(list(calendar.weekend_workdays), "datetime64[D]").astype(int)) & ~is_holiday
    is_weekend = np.isin(compute_weekdays(days), list(calendar.weekend))
    is_off = is_holiday | (is_weekend & ~is_moved)
    run_ids = np.cumsum(~is_off)
    is_in_break = is_off & np.isin(run_ids, run_ids[is_holiday])
    masks = {
        DayType.HOLIDAY: is_holiday & ~is_weekend,
        DayType.WEEKEND_HOLIDAY: is_holiday,
        DayType.WEEKEND_IN_BREAK: is_in_break,
        DayType.MOVED_WORKING_DAY: is_moved,
        DayType.BEFORE_BREAK: np.append(is_in_break[1:], False),
        DayType.AFTER_BREAK: np.append(False, is_in_break[:-1]),
    }
    day_types = np.select(list(masks.values()), list(masks))
    names, name_indices = np.unique(
        _simplify_names([calendar[date] for date in dates], holiday_days), return_inverse=True
    )
    name_numbers = np.zeros(len(days), int)
    name_numbers[is_holiday] = name_indices + 1
    is_listed = (day_types > 0) & np.isin(compute_civil_date(days)[0], compute_civil_date(holiday_days)[0])
    return HolidayTable(
        region=region.upper(),
        names=names.tolist(),
        days=days[is_listed].tolist(),
        day_types=day_types[is_listed].tolist(),
        name_numbers=name_numbers[is_listed].tolist(),
    )


def _simplify_names(names: list[str], days: np.ndarray) -> list[str]:
    """Give an observed or substituted day the name of its holiday, so that the name recurs each year."""
    is_substitute = np.array([bool(re.search(r"\(.*\d{4}.*\)", name)) for name in names])  # it quotes the moved day
    distances = np.abs(days[:, None] - days) + np.ptp(days) * is_substitute
    return [re.split(r" \(|;", names[nearest])[0] for nearest in distances.argmin(axis=1)]
