"""Detection of seasonal periods, and when a forecast uses them."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from psoreg.data.seasonal_periods import compute_step_offsets, detect_seasonal_periods
from psoreg.data.timeline import infer_time_step
from psoreg.errors import ConfigError


def make_series(row_count, periods=(), freq=None, seed=0, walk_sd=0.1):
    """Return a random walk plus noise and a random seasonal profile for each of `periods`."""
    rng = np.random.default_rng(seed)
    y = walk_sd * rng.normal(size=row_count).cumsum() + 0.3 * rng.normal(size=row_count)
    y += sum(np.resize(rng.normal(size=period), row_count) for period in periods)
    return pd.DataFrame(
        ({"time": pd.date_range("2021-01-01", periods=row_count, freq=freq)} if freq else {}) | {"y": y}
    )


def detect_periods(records):
    training = np.ones(len(records), bool)
    return detect_seasonal_periods(records, infer_time_step(records, training) if records.has_dates else None, training)


@pytest.mark.parametrize(
    ("row_count", "periods", "freq"),
    [
        (1500, [24, 168], "h"),
        (1500, [24], "h"),
        (1500, [24, 168], None),
        (900, [96], "15min"),
        (200, [7], "D"),
        (200, [5], "B"),
        (60, [12], "MS"),
        (40, [4], "QE"),
        (300, [52], "W"),
        (600, [37], "min"),
    ],
)
def test_periods_are_detected_with_and_without_dates(read_records, row_count, periods, freq):
    assert detect_periods(read_records(make_series(row_count, periods, freq), target="y")) == periods


def test_random_walk_and_ar2_process_have_no_period(read_records):
    for seed in range(6):
        ar2_series = lfilter([1], [1, -1.6, 0.85], np.random.default_rng(seed).normal(size=600))
        assert detect_periods(read_records(make_series(600, seed=seed, walk_sd=1), target="y")) == []
        assert detect_periods(read_records(pd.DataFrame({"y": ar2_series}), target="y")) == []


def test_period_keeps_its_phase_across_gaps(read_records):
    frame = make_series(1200, [24], "h")
    assert detect_periods(read_records(frame[frame.index % 101 > 6], target="y")) == [24]


@pytest.mark.parametrize(("start", "expected"), [("2024-03-31", [0, 1, 3, 4, 5]), ("2024-10-27", [0, 1, 2, 2, 3])])
def test_step_offsets_follow_local_time(read_records, start, expected):
    time = pd.date_range(start, periods=30, freq="h", tz="Europe/Berlin")
    records = read_records(pd.DataFrame({"time": time, "y": np.arange(30.0) % 7}), target="y")
    assert compute_step_offsets(records, infer_time_step(records, np.ones(30, bool)))[1][:5].tolist() == expected


@pytest.mark.parametrize(
    ("settings", "seasons", "network"),
    [
        ({"window.steps": 6}, [24], "bp"),
        ({"window.steps": 6, "network.type": "elman"}, [24], "elman"),
        ({"window.steps": 1}, [], "elman"),
        ({"window.steps": 6, "window.length": 8}, [], "elman"),
        ({"window.steps": 6, "window.seasons": []}, [], "elman"),
        ({"window.seasons": [48, 12]}, [12, 48], "bp"),
    ],
)
def test_the_default_is_on_for_several_steps_and_the_saved_config_repeats_it(
    make_plan_and_dataset, settings, seasons, network
):
    plan, _ = make_plan_and_dataset(make_series(400, [24], "h"), settings, target="y")
    assert (plan.task.window.seasons, plan.task.network) == (seasons, network)
    assert f"seasons: {seasons}" in plan.config_yaml


def test_detection_ignores_test_rows(make_plan_and_dataset):
    frame = make_series(600, freq="h", walk_sd=1)
    frame.loc[420:, "y"] += 50 * (frame.index[420:] % 24 > 11)
    assert make_plan_and_dataset(frame, {"window.steps": 6}, target="y")[0].task.window.seasons == [1]


def test_delayed_input_response_disables_seasonal_features(make_plan_and_dataset):
    frame = make_series(1200, [24], "h", walk_sd=0).assign(feed=np.random.default_rng(1).normal(size=1200))
    frame["y"] += 4 * frame["feed"].shift(6, fill_value=0)
    assert make_plan_and_dataset(frame, {"window.steps": 4}, target="y")[0].task.window.seasons == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window.seasons": 300}, "period of 300 rows cannot be learnt"),
        (
            {"window.seasons": 24, "window.target_history": False},
            "window.target_history.*cannot be combined with window.seasons",
        ),
    ],
)
def test_unusable_period_is_rejected(make_plan_and_dataset, settings, message):
    with pytest.raises(ConfigError, match=message):
        make_plan_and_dataset(make_series(400, [24], "h"), settings, target="y")
