"""Calendar arithmetic on seconds and day numbers since 1970-01-01, as floats. Exports trace these functions.

The date conversions are Howard Hinnant's `civil_from_days` and `days_from_civil`. Their year starts on 1 March, so that
the leap day is its last.
"""

import numpy as np

SECONDS_PER_DAY = 86400
SECONDS_PER_WEEK = 7 * SECONDS_PER_DAY
MAX_DAY_NUMBER = 3_000_000  # after the year 9999
_EPOCH_DAY = 719468  # 1970-01-01, counted from 0000-03-01
_EPOCH_WEEKDAY = 3  # a Thursday
_DAYS_PER_ERA = 146097  # 400 years


def convert_to_seconds(times: np.ndarray) -> np.ndarray:
    """Return datetime64 values as seconds since 1970; NaN for NaT."""
    return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def compute_days(seconds: np.ndarray) -> np.ndarray:
    return np.floor(seconds / SECONDS_PER_DAY)


def compute_weekdays(days: np.ndarray) -> np.ndarray:
    """Return 0 for Monday to 6 for Sunday."""
    return np.mod(days + _EPOCH_WEEKDAY, 7)


def compute_civil_date(days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the year, the month (1 to 12) and the day of the month (from 1) of each day number."""
    era = np.floor((days + _EPOCH_DAY) / _DAYS_PER_ERA)
    day_of_era = days + _EPOCH_DAY - era * _DAYS_PER_ERA
    leap_days = np.floor(day_of_era / 1460) - np.floor(day_of_era / 36524) + np.floor(day_of_era / 146096)
    year_of_era = np.floor((day_of_era - leap_days) / 365)
    day_of_year = day_of_era - (365 * year_of_era + np.floor(year_of_era / 4) - np.floor(year_of_era / 100))
    months_since_march = np.floor((5 * day_of_year + 2) / 153)
    day = day_of_year - np.floor((153 * months_since_march + 2) / 5) + 1
    year = era * 400 + year_of_era + np.floor(months_since_march / 10)
    return year, np.mod(months_since_march + 2, 12) + 1, day


def compute_day_number(year: np.ndarray, month: np.ndarray | int, day: np.ndarray | int) -> np.ndarray:
    """Invert `compute_civil_date`. `month` and `day` may overflow: day 0 of month 13 is 31 December."""
    march_year = year + np.floor((month - 3) / 12)
    leap_days = np.floor(march_year / 4) - np.floor(march_year / 100) + np.floor(march_year / 400)
    day_of_year = np.floor((153 * np.mod(month - 3, 12) + 2) / 5) + day - 1
    return 365 * march_year + leap_days + day_of_year - _EPOCH_DAY


def look_up(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the rows of a constant `table`. Float `indices` are clipped to it, and NaN counts as 0."""
    if isinstance(indices, np.ndarray | np.generic):
        return np.take(table, np.nan_to_num(indices).astype(np.int64), axis=0, mode="clip")
    return indices.index_into(table)  # np.take would not dispatch on a traced index
