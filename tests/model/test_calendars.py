"""Working weeks, holidays and days of the month. The data is simulated."""

import subprocess
import sys

import holidays
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from psoreg.data.holiday_table import build_holiday_table
from psoreg.data.timeline import find_segment_starts
from psoreg.errors import ConfigError
from psoreg.files.working_week import detect_working_week
from psoreg.stages.calendar_effects import CalendarEffects

HOURS = pd.date_range("2024-01-01", "2024-03-10 23:00", freq="h")
DAYS = pd.date_range("2023-01-01", "2024-12-31")
HALF_HOURS = pd.date_range("2024-01-01", "2024-03-31", freq="30min")
BERLIN_HOURS = pd.date_range("2024-02-26", "2024-04-20", freq="h", tz="Europe/Berlin")
CHINA = holidays.country_holidays("CN", years=[2023, 2024])
IS_WORKING_DAY = np.array([CHINA.is_working_day(day) for day in DAYS])
GRIDS = {
    "six days": DAYS[DAYS.day_of_week < 6][:150],
    "Sunday to Thursday": DAYS[~DAYS.day_of_week.isin([4, 5])][:150],
    "three days": DAYS[DAYS.day_of_week.isin([0, 2, 4])][:150],
    "business hours": HOURS[(HOURS.day_of_week < 5) & (HOURS.hour >= 9) & (HOURS.hour < 17)],
    "short Saturday": HOURS[(HOURS.hour >= 9) & (HOURS.hour < np.array([*[18] * 5, 13, 0])[HOURS.day_of_week])],
    "night shift": HOURS[(HOURS.hour >= 22) | (HOURS.hour < 6)],
    "lunch break": HALF_HOURS[HALF_HOURS.strftime("%H%M").isin(["1030", "1130", "1400", "1500"])],
    "closed across the clock change": BERLIN_HOURS[(BERLIN_HOURS.hour > 7) & (BERLIN_HOURS.day_of_week < 6)],
    "open across the clock change": BERLIN_HOURS[BERLIN_HOURS.day_of_week != 0],
}
SHORT_WINDOW = {"window.steps": 12, "window.length": 1, "split.test": 0}


def make_frame(times, values=0.0, seed=0):
    return pd.DataFrame({"time": times, "y": 100 + values + np.random.default_rng(seed).normal(size=len(times))})


def count_gaps(dataset):
    return find_segment_starts(dataset.records, dataset.pipeline.step).sum() - 1


def compute_test_errors(model, frame, start):
    table = model.predict(frame).dropna(subset=["y", "y_pred"])
    return (table["y_pred"] - table["y"])[table["time"] >= start]


@pytest.mark.parametrize("name", GRIDS)
def test_future_rows_continue_the_working_week(make_dataset, fit_linear_model, name):
    frame = make_frame(GRIDS[name])
    dataset = make_dataset(frame[:-12], SHORT_WINDOW)
    assert count_gaps(dataset) == 0
    assert list(fit_linear_model(dataset).predict(frame[:-12], last=1)["time"]) == list(frame["time"][-12:])


def test_seasonal_periods_count_open_times(make_dataset):
    times = GRIDS["business hours"]
    frame = make_frame(times, 10 * np.sin(times.hour) + 10 * (times.day_of_week == 2))
    dataset = make_dataset(frame[times.day != 15], {"window.steps": 8})
    assert dataset.pipeline.window.seasons == [8, 40]
    assert count_gaps(dataset) == 0  # one whole day without rows is a holiday
    assert count_gaps(make_dataset(frame.drop([50, 51]), SHORT_WINDOW)) == 1


def test_each_step_sees_the_calendar_of_its_own_row(make_dataset):
    times = GRIDS["business hours"]
    dataset = make_dataset(make_frame(times), {"window.steps": 10, "window.seasons": [8]})
    index = [feature.wave for feature in dataset.pipeline.features].index(("hour", "sin"))
    feature_map = dataset.samples.feature_map
    inputs = feature_map.expand_windows(dataset.samples.x[[100], None])[:, 0]
    expected = np.sin(2 * np.pi * times[100:110].hour / 24)
    assert inputs[:, feature_map.indices[0].index(index)] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("missing_fraction", [0.02, 0.2, 0.5])
@pytest.mark.parametrize("week_count", [2, 3, 8])
def test_randomly_missing_rows_rarely_look_like_a_working_week(missing_fraction, week_count):
    detection_count = 0
    for seed in range(20):
        seconds = 3600.0 * np.flatnonzero(np.random.default_rng(seed).random(168 * week_count) > missing_fraction)
        detection_count += detect_working_week(seconds[:-1], seconds[1:], 3600) is not None
    assert detection_count <= 1


def test_resampling_leaves_out_closed_times(make_dataset, fit_linear_model):
    minutes = pd.date_range("2024-01-01", "2024-01-26 23:00", freq="10min")
    minutes = minutes[minutes.ceil("h").isin(GRIDS["business hours"])]
    dataset = make_dataset(make_frame(minutes), SHORT_WINDOW, resample="1h")
    assert_array_equal(dataset.records.times, GRIDS["business hours"][:160])
    table = fit_linear_model(dataset).predict(make_frame(minutes[228:252]))  # from Friday into Monday
    assert_array_equal(table["time"].unique(), GRIDS["business hours"][38:54])


def test_resampling_to_a_finer_grid_keeps_the_times_between_rows(read_records):
    assert len(read_records(make_frame(HOURS[::3]), resample="1h")) == len(HOURS) - 2


def test_the_grid_skips_holidays_and_has_moved_working_days(make_dataset, fit_linear_model):
    frame = make_frame(DAYS[IS_WORKING_DAY])
    history = frame[frame["time"] < "2024-09-27"]
    dataset = make_dataset(history, SHORT_WINDOW, holidays="CN")
    assert count_gaps(dataset) == 0
    expected = frame["time"][len(history) :][:12]
    assert {pd.Timestamp("2024-09-29"), pd.Timestamp("2024-10-12")} < set(expected)
    assert list(fit_linear_model(dataset).predict(history, last=1)["time"]) == list(expected)


def test_the_holiday_table_agrees_with_the_library():
    table = build_holiday_table("us-ca", 19_700, 20_000)
    dates = pd.date_range("2023", "2054-12-31")
    california = holidays.country_holidays("US", subdiv="CA")
    days = dates.to_numpy("datetime64[D]").astype(float)
    assert_array_equal(table.get_name_numbers(days) > 0, [date in california for date in dates])
    assert table.find_unlisted(days[-1] + np.arange(2)).tolist() == [False, True]


@pytest.mark.parametrize(
    ("times", "region", "message"),
    [
        (DAYS, "China", "no country code"),
        (DAYS, "US-XY", "no subdivision 'XY'"),
        (DAYS[::7], "CN", "the step is 7 days"),
        (np.arange(100), "CN", "needs dates"),
    ],
)
def test_unusable_holidays_are_refused(make_dataset, times, region, message):
    with pytest.raises(ConfigError, match=message):
        make_dataset(make_frame(times), SHORT_WINDOW, time="time", holidays=region)


def test_forecasts_learn_holidays_and_moved_days_for_shops_of_any_size(make_dataset, fit_linear_model):
    frame = pd.concat(
        make_frame(DAYS, 40.0 * IS_WORKING_DAY, seed).assign(shop=f"s{seed}", y=lambda shop, size=size: size * shop.y)
        for seed, size in enumerate([1, 5])
    )
    settings = {"window.steps": 5, "window.seasons": [7], "split.test": 0.25}
    model = fit_linear_model(make_dataset(frame, settings, group="shop", holidays="CN"))
    small_shop = frame[frame["shop"] == "s0"]
    assert np.abs(compute_test_errors(model, small_shop, "2024-09-01")).max() < 10


def test_a_table_gets_holiday_indicators_and_predicts_without_the_library(make_dataset, fit_linear_model, tmp_path):
    is_holiday = np.array([day in CHINA for day in DAYS])
    frame = make_frame(DAYS, -50.0 * is_holiday).assign(x=np.sin(np.arange(len(DAYS))))
    model = fit_linear_model(make_dataset(frame, {"network.type": "bp"}, target="y", holidays="CN"))
    assert np.abs(compute_test_errors(model, frame, "2024-09-01")).max() < 4
    code = "import sys, psoreg.workflows.predict, psoreg.stages.calendar_effects; sys.exit('holidays' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_days_of_the_month_are_learnt_by_default(make_dataset, fit_linear_model):
    frame = make_frame(DAYS, 30.0 * (DAYS.day == 15) + 20.0 * DAYS.is_month_end + 10.0 * (DAYS.day_of_week == 5))
    model = fit_linear_model(make_dataset(frame, {"window.steps": 5}))
    assert np.abs(compute_test_errors(model, frame, "2024-07-01")).max() < 5


@pytest.mark.parametrize("seed", range(3))
def test_days_of_the_month_are_left_out_without_a_gain(make_dataset, seed):
    rng = np.random.default_rng(seed)
    promotion = 1.0 * (DAYS.day == 1) * (rng.random(len(DAYS)) < 0.8)
    frame = make_frame(DAYS, rng.standard_t(3, len(DAYS)).cumsum() + 30 * promotion).assign(promotion=promotion)
    dataset = make_dataset(frame, SHORT_WINDOW, target="y", known_ahead="promotion")
    assert dataset.pipeline.find_stage(CalendarEffects) is None


def test_a_late_series_gets_its_newest_forecast_and_an_ended_one_does_not(make_dataset, fit_linear_model):
    lengths = {"current": 200, "late": 198, "closed": 100}
    frame = pd.concat(make_frame(DAYS[:length]).assign(shop=name) for name, length in lengths.items())
    model = fit_linear_model(make_dataset(frame, {"window.length": 1}, group="shop"))
    assert model.predict(frame, last=1).set_index("shop")["time"].to_dict() == {"current": DAYS[200], "late": DAYS[198]}
    batches = make_frame(DAYS[:203]).assign(shop=np.arange(203) // 100)
    assert model.predict(batches, last=1)["time"].tolist() == [DAYS[203]]
