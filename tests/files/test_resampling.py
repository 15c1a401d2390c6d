import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from psoreg.config import load_config
from psoreg.errors import DataError
from psoreg.files.loader import load_records
from psoreg.model.prediction_input import read_prediction_input

SOFT_SENSOR = {"window.horizon": 0, "window.length": 2}


@given(st.lists(st.integers(1, 9000), min_size=8, max_size=30), st.integers(0, 1000))
def test_resampling_takes_the_newest_value_and_never_a_later_one(steps, seed):
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.cumsum([0, *steps, 3600]), "s").as_unit("us")
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(len(times), 2)), times, ["a", "y"])
    records = load_records(load_config({"data": {"path": "unused", "resample": "1h"}}).data, frame)
    expected = frame.resample("1h", closed="right", label="right").last()[: len(records)]
    assert_array_equal(records.times, expected.index)
    assert_array_equal(records.frame["y"], expected["y"])
    assert_array_equal(records.frame["a"], expected["a"].ffill())


def test_new_rows_are_resampled_as_the_training_rows_were(make_dataset, fit_linear_model, write_file, make_series):
    frame = make_series(1200, "10min").assign(site=np.tile(["A", "B"], 600))
    model = fit_linear_model(make_dataset(frame, {"window.length": 2}, resample="1h", group="site", target="y"))
    full_prediction, partial_prediction = (
        model.predict(write_file(rows, "new.csv")).set_index(["site", "time"]) for rows in (frame, frame[500:603])
    )
    partial_prediction = partial_prediction["y_pred"].dropna()
    assert len(partial_prediction) > 25 and partial_prediction.tolist() == pytest.approx(
        full_prediction["y_pred"][partial_prediction.index].tolist()
    )


def test_numeric_times_are_resampled(read_records):
    records = read_records("t,y\n0.05,1\n0.1,2\n0.27,3\n0.3,4\n0.55,5\n", time="t", resample=0.1)
    assert_array_equal(
        np.c_[records.times, records.frame].T, [[0.1, 0.2, 0.3, 0.4, 0.5], [2, np.nan, 4, np.nan, np.nan]]
    )


def test_test_rows_do_not_change_the_holds(make_dataset, make_series):
    frame = make_series(400)
    frame["b"] = frame["b"].where(frame.index % 3 == 0)
    frame.loc[100:110, "b"] = np.nan
    sparser_frame = frame.assign(b=frame["b"].where((frame.index < 300) | (frame.index % 6 == 0)))
    expected, actual = (
        make_dataset(rows, SOFT_SENSOR | {"split.test": 0.3}, resample="1h") for rows in (frame, sparser_frame)
    )
    assert actual.pipeline.reading.max_value_ages == {"a": 3600, "b": 3 * 3600}
    assert actual.pipeline == expected.pipeline
    assert_array_equal(actual.records.frame[:300], expected.records.frame[:300])
    assert actual.records.frame["b"][99:112].notna().tolist() == [True] * 3 + [False] * 9 + [True]


@pytest.mark.parametrize(("holds", "valid_count"), [({"b": 3 * 3600}, 3), ({"b": 60}, 1), ({}, 1)])
def test_new_rows_use_the_stored_holds_regardless_of_their_spacing(make_dataset, make_series, holds, valid_count):
    frame = make_series()
    pipeline = make_dataset(frame, SOFT_SENSOR, resample="1h").pipeline
    reading = pipeline.reading.model_copy(update={"max_value_ages": holds})
    new_rows = frame.assign(b=frame["b"].where(frame.index % 8 == 0))
    records, _ = read_prediction_input(pipeline.model_copy(update={"reading": reading}), new_rows, {})
    assert_array_equal(records.frame["b"], new_rows["b"].ffill().where(frame.index % 8 < valid_count))


def test_an_input_that_stops_does_not_shorten_the_file(read_records, make_dataset, make_series):
    frame = make_series(400)
    frame.loc[200:, "b"] = np.nan
    assert len(read_records(frame, resample="1h")) == 400
    with pytest.raises(DataError, match=r"'b'.*data\.exclude"):
        make_dataset(frame, SOFT_SENSOR, resample="1h")
    assert make_dataset(frame, SOFT_SENSOR, resample="1h", exclude="b").split.test_rows[-1] == 399


@pytest.mark.parametrize("start", ["2024-03-27", "2024-10-23"])
@pytest.mark.parametrize("hours", [1, 2, 8, 24])
def test_the_grid_stays_on_the_local_clock(read_records, start, hours):
    times = pd.date_range(start, periods=400, freq="30min", tz="Europe/Berlin")
    frame = pd.DataFrame({"time": times, "y": np.arange(400.0)})
    records = read_records(frame, resample=f"{hours}h")
    expected = frame[(times.hour % hours == 0) & (times.minute == 0)]
    if hours > 1:  # 02:00 has one row, although DST changes skip or repeat it
        clock_times = pd.date_range(start, times[-1].tz_localize(None), freq=f"{hours}h")
        assert_array_equal(records.get_local_times(), clock_times)
        expected = expected[~expected["time"].dt.tz_localize(None).duplicated()]
    actual = pd.Series(records.frame["y"].to_numpy(), pd.DatetimeIndex(records.times, tz="UTC"))
    assert_array_equal(actual[expected["time"]], expected["y"])


@pytest.mark.parametrize("step", ["1s", "1h", "2h"])
def test_millisecond_jitter_is_rounded(read_records, make_series, step):
    frame = make_series(61, "s" if step == "1s" else "h")
    errors = pd.to_timedelta(np.resize([1, -1, 0, 1, 1, -1], 61), "ms")
    expected = read_records(frame, resample=step)
    actual = read_records(frame.assign(time=frame["time"] + errors), resample=step)
    assert_array_equal(actual.times, expected.times)
    assert_array_equal(actual.frame, expected.frame)


def test_a_fine_grid_keeps_milliseconds(read_records, make_series):
    frame = make_series(60, "ms")
    assert_array_equal(read_records(frame, resample="0.001s").frame, frame[["a", "b", "y"]])
