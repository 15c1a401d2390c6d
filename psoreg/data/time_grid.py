"""Arithmetic on the grid of a time step. Exports trace these functions.

A time is in seconds since 1970 on the local clock, or is the plain number of a time column without dates.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from psoreg.data.schema import TimeStep
from psoreg.files.civil_time import SECONDS_PER_DAY, compute_civil_date, compute_day_number, compute_days

DAYS_PER_MONTH = 30.436875


def compute_grid_offsets(start_times: np.ndarray, times: np.ndarray, step: TimeStep) -> np.ndarray:
    """Return the position of `times` on the grid, in steps from `start_times`. Seasonal periods count in these."""
    if step.working_week:
        return step.working_week.compute_positions(times) - step.working_week.compute_positions(start_times)
    if step.is_monthly:
        return (_count_months(times) - _count_months(start_times)) / step.size
    return (times - start_times) / step.size


def count_elapsed_steps(previous_times: np.ndarray, times: np.ndarray, step: TimeStep) -> np.ndarray:
    """Return the steps between two rows. Holidays are not counted, unlike in `compute_grid_offsets`."""
    if step.working_week:
        return step.working_week.count_steps(previous_times, times)
    if step.is_monthly:
        return (compute_days(times) - compute_days(previous_times)) / (DAYS_PER_MONTH * step.size)
    return (times - previous_times) / step.size


def compute_max_elapsed_steps(step: TimeStep, max_gap: float) -> float:
    """Return the result of `count_elapsed_steps` above which two rows have a gap between them."""
    return (max_gap + step.slack) * (1 + 1e-9)


def generate_future_times(times: np.ndarray, step: TimeStep) -> Iterator[np.ndarray]:
    """Yield the times one step later, two steps later, and so on."""
    future_times = times
    for step_count in count(1):
        if step.working_week:
            future_times = step.working_week.find_next_times(future_times)
        elif step.is_monthly:
            future_times = add_months(times, int(step_count * step.size), step.unit == "month end")
        else:
            future_times = times + step_count * step.size
        yield future_times


def _count_months(times: np.ndarray) -> np.ndarray:
    year, month, _ = compute_civil_date(compute_days(times))
    return 12 * year + month


def add_months(times: np.ndarray, month_count: np.ndarray | int, is_month_end: bool) -> np.ndarray:
    days = compute_days(times)
    year, month, day = compute_civil_date(days)
    new_days = compute_day_number(year, month + month_count + 1, 0)
    if not is_month_end:
        new_days = np.minimum(new_days, compute_day_number(year, month + month_count, day))
    return times + (new_days - days) * SECONDS_PER_DAY
