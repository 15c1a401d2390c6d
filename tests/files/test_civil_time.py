import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from psoreg.files.civil_time import compute_civil_date, compute_day_number, compute_weekdays


def test_date_arithmetic_agrees_with_pandas():
    days = np.arange(-150_000, 170_000)
    dates = pd.DatetimeIndex(days.astype("datetime64[D]"))
    year, month, day = compute_civil_date(days.astype(float))
    assert_array_equal([year, month, day], [dates.year, dates.month, dates.day])
    assert_array_equal(compute_weekdays(days), dates.day_of_week)
    assert_array_equal(compute_day_number(year, month, day), days)
    assert_array_equal(compute_day_number(year, month + 1, 0) - days + day, dates.days_in_month)
