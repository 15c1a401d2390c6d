"""Which holidays a file has no rows on, and whether it has rows on moved working days."""

import numpy as np

from psoreg.data.holiday_table import DayType, HolidayTable
from psoreg.data.schema import TimeStep
from psoreg.data.timeline import list_time_pairs
from psoreg.files.civil_time import compute_weekdays
from psoreg.files.records import Records
from psoreg.files.working_week import build_full_week


def add_closed_days(step: TimeStep, holidays: HolidayTable, records: Records, is_training: np.ndarray) -> TimeStep:
    """Return the step whose grid treats each holiday as the training rows mostly treated those of its name."""
    earlier, later = list_time_pairs(records, is_training)
    week = step.working_week or build_full_week(earlier, later, step.size)
    if week is None:
        return step
    days = np.array(holidays.days)
    day_types = np.array(holidays.day_types)
    row_days = week.split_times(np.append(earlier, later))[0]
    has_rows = np.isin(days, row_days)
    is_observed = (days > row_days.min()) & (days < row_days.max())
    is_open_weekday = week.is_open.sum(axis=1) > 0
    is_usually_open = is_open_weekday[compute_weekdays(days)]
    has_days_off = not is_open_weekday.all()

    def vote(is_voter: np.ndarray, votes: np.ndarray, default: bool) -> bool:
        balance = np.sum(2 * votes[is_voter & is_observed] - 1)
        return default if balance == 0 else bool(balance > 0)

    name_numbers = np.array(holidays.name_numbers)
    is_holiday = (name_numbers > 0) & is_usually_open
    is_closed_by_default = vote(is_holiday, ~has_rows, has_days_off)
    is_closed_by_name = [
        vote(is_holiday & (name_numbers == number), ~has_rows, is_closed_by_default)
        for number in range(len(holidays.names) + 1)
    ]
    is_closed = is_holiday & np.array(is_closed_by_name)[name_numbers]
    is_weekend_in_break = (day_types == DayType.WEEKEND_IN_BREAK) & is_usually_open
    is_closed |= is_weekend_in_break & vote(is_weekend_in_break, ~has_rows, False)
    is_moved = (day_types == DayType.MOVED_WORKING_DAY) & ~is_usually_open
    is_extra = is_moved & vote(is_moved, has_rows, False)
    if not (is_closed.any() or is_extra.any()):
        return step
    week = week.with_holidays(days[is_closed].tolist(), days[is_extra].tolist())
    return step.model_copy(update={"working_week": week, "slack": 0.0})
