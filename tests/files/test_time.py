import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from psoreg.data.timeline import find_segment_starts
from psoreg.errors import DataError
from psoreg.evaluation.data_summary import summarize_data
from psoreg.files.read_options import ReadOptions
from psoreg.model.prediction_input import read_prediction_input


def make_time_csv(*cells, name="when"):
    return f"{name};y\n" + "".join(f"{cell};{index}\n" for index, cell in enumerate(cells))


def find_gap_indices(dataset):
    return np.flatnonzero(find_segment_starts(dataset.records, dataset.pipeline.step))[1:].tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-15T08:30:00.5", "2024-03-15 08:30:00.5"),
        ("2024/3/15 8:30", "2024-03-15 08:30"),
        ("2024.03.15", "2024-03-15"),
        ("2024年3月15日 8时30分", "2024-03-15 08:30"),
        ("2024/3/15 下午 3:05:00", "2024-03-15 15:05"),
        ("15/03/2024;18.00.00", "2024-03-15 18:00"),
        ("3/15/24 12:05 AM", "2024-03-15 00:05"),
        ("01.02.2024", "2024-02-01"),
        ("15-Mar-2024 08:30:00", "2024-03-15 08:30"),
        ("Friday, March 15, 2024", "2024-03-15"),
        ("2024-03-15 24:00", "2024-03-16"),
        ("2024-03", "2024-03-01"),
        ("2024年3月", "2024-03-01"),
        ("Mar-24", "2024-03-01"),
        ("2024 Q2", "2024-04-01"),
        ("20240315", "2024-03-15"),
        ("45366.25", "2024-03-15 06:00"),
        ("1710482400", "2024-03-15 06:00"),
        ("1710482400000", "2024-03-15 06:00"),
        ("739326.25", "2024-03-15 06:00"),
        ("202403", "2024-03-01"),
        ("2024031506", "2024-03-15 06:00"),
        ("202403150630", "2024-03-15 06:30"),
        ("20240315T063000Z", "2024-03-15 06:30"),
        ("2024-03-15_06-30-00", "2024-03-15 06:30"),
        ("2024年3月15日06时", "2024-03-15 06:00"),
        ("2024-03-15 06:30:00:500", "2024-03-15 06:30:00.5"),
        ("2024-03-15 06:30 CET", "2024-03-15 06:30"),
        ("Fri Mar 15 06:30:00 2024", "2024-03-15 06:30"),
        ("15 03 2024 06:30", "2024-03-15 06:30"),
        ("15.03.2024 06:00 - 15.03.2024 07:00", "2024-03-15 06:00"),
        ("2024-W11", "2024-03-11"),
    ],
)
def test_date_formats_are_parsed(read_records, text, expected):
    records = read_records(make_time_csv(text, text, name="date;clock" if ";" in text else "date"))
    assert records.times[0] == pd.Timestamp(expected)


def test_day_or_month_first_is_never_guessed(read_records):
    text = make_time_csv("01/01/2024", "01/02/2024", "01/03/2024")
    with pytest.raises(DataError, match=r"row 3, column 'when': '01/02/2024' .* data\.date_order"):
        read_records(text)
    assert read_records(text, date_order="day-first").times[-1] == pd.Timestamp("2024-03-01")
    assert read_records(text, date_order="month-first").times[-1] == pd.Timestamp("2024-01-03")
    assert read_records(make_time_csv("01.02.2024"), date_order="month-first").times[0] == pd.Timestamp("2024-01-02")
    assert read_records(text + "01/13/2024;3\n").times[1] == pd.Timestamp("2024-01-02")


def test_two_digit_years_may_come_first(read_records):
    assert read_records(make_time_csv("24/03/14", "24/03/15", "24/03/16")).times[0] == pd.Timestamp("2024-03-14")


@pytest.mark.parametrize("invalid_date", ["2024-02-30", "soon"])
def test_an_invalid_date_is_an_error_with_its_row(read_records, invalid_date):
    with pytest.raises(DataError, match=f"row 3, column 'when': '{invalid_date}' is not a date"):
        read_records(make_time_csv("2024-02-28", invalid_date, "2024-03-01", "2024-03-02"))


@pytest.mark.parametrize(
    "text",
    [
        "YEAR,MO,DY,HR,y\n2024,2,29,23,1\n2024,3,1,0,2\n2024,3,1,1,3\n",
        "Date,Hour,y\n2024-02-29,23,1\n2024-02-29,24,2\n2024-03-01,1,3\n",
        "Date,Period,y\n2024-02-29,23:00-00:00,1\n2024-03-01,00:00-01:00,2\n2024-03-01,01:00-02:00,3\n",
    ],
)
def test_date_components_are_combined(read_records, text):
    assert_array_equal(read_records(text).times, pd.date_range("2024-02-29 23:00", periods=3, freq="h"))


def test_a_year_orders_the_rows_unless_they_share_it(read_records):
    assert read_records("year,y\n2003,3\n2002,2\n2001,1\n").frame["y"].tolist() == [1, 2, 3]
    assert read_records("year,a,y\n2003,5,3\n2002,1,2\n2001,4,1\n").times.tolist() == [2001, 2002, 2003]
    assert read_records("year,a,y\n2003,5,3\n2001,1,2\n2001,4,1\n").times is None


def test_unparsed_and_repeated_times_are_reported(make_dataset, make_plan_and_dataset, make_series):
    frame = make_series()
    assert "not read as dates" in make_dataset(frame.assign(time=frame["time"].dt.strftime("%j/%H"))).left_out["time"]
    assert (
        "data.group"
        in dict(summarize_data(*make_plan_and_dataset(frame.assign(time=frame["time"].dt.floor("2h")))))["Time"]
    )


def test_step_is_rounded_despite_timestamp_jitter(make_dataset, make_series):
    frame = make_series()
    frame["time"] += pd.to_timedelta(np.random.default_rng(0).uniform(-40, 40, 200), "s")
    assert make_dataset(frame).pipeline.step.size == 3600


def test_clock_times_are_unwrapped_past_midnight(read_records):
    assert read_records(make_time_csv("23:59:00", "00:00:00", "00:01:00"), time="when").times.tolist() == [
        86340,
        86400,
        86460,
    ]


def test_dst_change_is_not_a_gap(build_predictions_table, make_dataset, fit_linear_model, make_series):
    frame = make_series(100, start="2024-10-25")
    frame["time"] = frame["time"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    dataset = make_dataset(frame)
    assert find_gap_indices(dataset) == []
    assert (build_predictions_table(fit_linear_model(dataset), dataset)["time"][:100] == frame["time"]).all()


def test_newest_first_gives_the_same_as_oldest_first(make_dataset, make_series):
    forward = make_dataset(make_series())
    backward = make_dataset(make_series()[::-1])
    assert forward.pipeline == backward.pipeline
    assert_array_equal(forward.samples.x, backward.samples.x)
    assert_array_equal(forward.split.test_rows, backward.split.test_rows)


def test_equal_times_keep_the_file_order(read_records):
    assert read_records(make_time_csv(2, 1, 1, 0), time="when").frame["y"].tolist() == [3, 1, 2, 0]


def test_no_window_spans_a_week_between_two_blocks(make_dataset, make_series):
    frame = make_series()
    frame.loc[100:, "time"] += pd.Timedelta(days=7)
    dataset = make_dataset(frame, {"window.length": 5, "split.test": 0})
    assert dataset.split.train_rows.tolist() == [*range(5, 100), *range(105, 200)]
    assert dataset.split.dropped_row_counts["too soon after a gap in time (data.max_gap)"] == 5


def test_no_window_spans_groups_or_files(make_dataset, make_series, write_file):
    frame = make_series(100).drop(columns="time")
    settings = {"window.length": 5, "split.test": 0}
    files = make_dataset(
        [write_file(frame[:50], "one.csv"), write_file(frame[50:][["y", "b", "a"]], "two.csv")], settings
    )
    groups = make_dataset(frame.assign(batch=["A", *[None] * 49, *"B" * 50]), settings, group="batch")
    assert files.split.train_rows.tolist() == groups.split.train_rows.tolist() == [*range(5, 50), *range(55, 100)]
    assert_array_equal(files.samples.x, groups.samples.x)


@pytest.mark.parametrize("freq", ["MS", "ME", "QS", "YS", "B", "W", "28D"])
def test_calendar_frequencies_are_regular_and_extrapolated(
    build_predictions_table, make_dataset, fit_linear_model, make_series, freq
):
    frame = make_series(63, freq, "1960-01-01")
    dataset = make_dataset(frame[:60], {"window.horizon": 3})
    assert find_gap_indices(dataset) == []
    assert_array_equal(build_predictions_table(fit_linear_model(dataset), dataset)["time"], frame["time"])
    assert find_gap_indices(make_dataset(frame.drop([30, 31]))) == [30]


def test_rounded_times_are_regular_but_missing_rows_are_gaps(make_dataset, make_series):
    frame = make_series(300, "1200ms")
    assert find_gap_indices(make_dataset(frame.assign(time=frame["time"].dt.round("s")))) == []
    assert find_gap_indices(make_dataset(make_series(300, "s").drop([20, 23, 60, 71, 130, 135, 180]))) == [
        20,
        22,
        58,
        68,
        126,
        130,
        174,
    ]


def test_gaps_that_remove_most_windows_name_their_key(make_dataset, make_series):
    frame = make_series()[np.arange(200) % 9 < 7]
    with pytest.raises(DataError, match=r"remove most windows.*data\.max_gap"):
        make_dataset(frame, {"window.length": 5})
    assert make_dataset(frame, {"window.length": 5}, max_gap=3).split.max_window_length == 5


def test_a_row_without_a_time_is_counted_and_noted(
    build_predictions_table, make_dataset, fit_linear_model, make_series
):
    frame = make_series()
    frame.loc[50, "time"] = None
    dataset = make_dataset(frame, {"window.horizon": 0, "window.length": 1})
    assert dataset.split.dropped_row_counts == {"without a time": 1}
    assert build_predictions_table(fit_linear_model(dataset), dataset)["note"][50] == "the time is missing"


HOURS = pd.date_range("2023-12-30 20:00", periods=60, freq="h")
DAYS = pd.date_range("2023-12-20", periods=60)


@pytest.mark.parametrize(
    ("header", "date_format", "times"),
    [
        ("YMD", "%Y%m%d", DAYS),
        ("when", "%Y%m%d%H", HOURS),
        ("when", "%Y%m%d:%H%M", HOURS),
        ("YEAR,DOY", "%Y,%j", DAYS),
        ("p,q,r", "%Y,%j,%H", HOURS),
        ("年份,月份,日期,小时", "%Y,%m,%d,%H", HOURS),
        ("p,q,r,s", "%Y,%m,%d,%H", HOURS),
        ("p,q", "%Y,%m", pd.date_range("2001-01", periods=60, freq="MS")),
        ("Time (sec)", None, HOURS),
        ("t", None, HOURS),
        ("YMD,HR", "%Y%m%d,%H", HOURS),
    ],
)
def test_time_column_is_detected_from_its_values(
    make_dataset, fit_linear_model, write_file, table_frame, header, date_format, times
):
    cells = times.strftime(date_format) if date_format else times.as_unit("s").astype(int).astype(str)
    csv_lines = [
        f"{time},{row}" for time, row in zip([header, *cells], table_frame.to_csv(index=False).split(), strict=True)
    ]
    dataset = make_dataset("\n".join(csv_lines), {"window.length": 1}, inputs=["a", "b"])
    assert_array_equal(dataset.records.times, times)
    forecast = fit_linear_model(dataset).predict(
        write_file("\n".join([csv_lines[0], *csv_lines[15:18]]), "new.csv"), last=1
    )
    assert forecast.iloc[0, 1] == times[17]


@pytest.mark.parametrize(
    "numbers",
    [1_700_000_000 + np.arange(60), 45000 + np.arange(60), 1.2e9 + np.arange(60) ** 2, 20230101 + np.arange(60)],
)
def test_serial_numbers_and_meters_are_not_time_columns(read_records, table_frame, numbers):
    table_frame.insert(0, "n", numbers)
    assert read_records(table_frame).times is None


@pytest.mark.parametrize(
    ("date_format", "times"),
    [("%d%m%Y", DAYS), ("%y.%j-%H", HOURS), ("%Y.%m", pd.date_range("2001-01", periods=60, freq="MS"))],
)
def test_explicit_date_format_parses_nonstandard_dates(make_dataset, fit_linear_model, table_frame, date_format, times):
    table_frame.insert(0, "when", times.strftime(date_format))
    dataset = make_dataset(table_frame, {"window.length": 1}, date_format=date_format)
    assert_array_equal(dataset.records.times, times)
    for new_rows in (table_frame, table_frame.assign(when=times)):
        assert_array_equal(fit_linear_model(dataset).predict(new_rows)["when"][:60], times)
    table_frame.loc[30, "when"] = "99"
    with pytest.raises(DataError, match=r"row 32, column 'when': '99' is not a date of the form"):
        make_dataset(table_frame, date_format=date_format)


def test_mixed_date_formats_must_be_consistent(read_records):
    days = pd.bdate_range("2015-01-01", periods=60)
    converted = [f"20{day:%m}/{day.day}/15" if day.day <= 12 else f"{day.month}/{day.day}/15" for day in days]
    with pytest.raises(DataError, match=r"'1/30/15' is followed by '2002/2/15'"):
        read_records(make_time_csv(*converted))
    assert_array_equal(
        read_records(make_time_csv(*(f"{day:%Y-%m-%d}" if day.day <= 12 else f"{day:%m/%d/%y}" for day in days))).times,
        days,
    )


@pytest.mark.parametrize("freq", ["15min", "h"])
@pytest.mark.parametrize("direction", [1, -1])
def test_repeated_dst_hour_keeps_its_order(read_records, freq, direction):
    times = pd.date_range("2024-10-27", periods=30, freq=freq, tz="Europe/Berlin").tz_localize(None)
    frame = pd.DataFrame({"time": times, "y": np.arange(30) ** 2})
    assert read_records(frame[::direction]).frame["y"].tolist() == [row**2 for row in range(30)]


@pytest.mark.parametrize(("name", "first_value"), [("Time (s)", 36000), ("学号", 20230101)])
def test_a_name_can_rule_out_a_date(read_records, table_frame, name, first_value):
    assert read_records(table_frame[:25].assign(**{name: first_value + np.arange(25)}), target="y").times is None


def test_a_format_may_span_columns(read_records):
    records = read_records(
        "day,clock,y\n20240301,0,1\n20240301,15,2\n20240301,130,3\n", time=[1, 2], date_format="%Y%m%d %H%M"
    )
    assert_array_equal(records.times, pd.Timestamp("2024-03-01") + pd.to_timedelta([0, 15, 90], "min"))


@pytest.mark.parametrize(
    "irregular_cell", ["2024-03-01 09:00", "", "-", "2024-03-01 24:00", "2024-03-01 09:00+02:00", "soon"]
)
def test_the_fast_path_for_long_files_reads_the_same(read_records, make_series, monkeypatch, irregular_cell):
    def read_result():
        try:
            records = read_records(frame.to_csv(index=False) + ",,,\n")
        except DataError as error:
            return str(error)
        return records.times.tolist(), records.row_numbers.tolist()

    frame = make_series().astype({"time": str})
    frame.loc[99, "time"] = irregular_cell
    expected = read_result()
    monkeypatch.setattr("psoreg.files.text._FAST_PATH_LINE_THRESHOLD", 0)
    assert read_result() == expected


@pytest.mark.parametrize("step", [100, 1e3, 1e5, 2.5e6, 3e6])
def test_a_sweep_in_the_range_of_unix_time_is_an_input(read_records, table_frame, step):
    table_frame.insert(0, "frequency", 1.2e9 + step * np.arange(60))
    records = read_records(table_frame)
    assert records.times is None
    assert_array_equal(records.frame, table_frame)


@pytest.mark.parametrize("freq", ["100ms", "10s", "15min", "D", "MS"])
def test_unix_time_is_recognised_by_its_step(read_records, table_frame, freq):
    times = pd.date_range("2020-01-01", periods=60, freq=freq)
    table_frame.insert(0, "t", times.as_unit("ms").astype("int64"))
    assert_array_equal(read_records(table_frame).times, times)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns", "Asia/Kolkata", "UTC"])
@pytest.mark.parametrize("date_format", ["%d-%m-%Y %H:%M%z", "%b %d %H:%M:%S %z %Y"])
def test_a_format_with_an_offset_keeps_the_local_time(make_dataset, fit_linear_model, make_series, zone, date_format):
    times = pd.date_range("2024-03-08", periods=200, freq="3h", tz=zone)
    frame = make_series().assign(time=times.strftime(date_format))
    dataset = make_dataset(frame, {"window.length": 1}, date_format=date_format)
    assert_array_equal(dataset.records.get_local_times(), times.tz_localize(None))
    output_times = fit_linear_model(dataset).predict(frame)["time"][:200]
    assert [time.isoformat() for time in output_times] == [time.isoformat() for time in times]


def test_a_model_that_was_trained_on_utc_keeps_reading_utc(make_dataset, make_series):
    times = pd.date_range("2024-03-08", periods=200, freq="h", tz="Asia/Shanghai")
    frame = make_series().assign(time=times.strftime("%Y%m%d %H%M%z"))
    pipeline = make_dataset(frame, date_format="%Y%m%d %H%M%z").pipeline
    reading = ReadOptions(**pipeline.reading.model_dump(exclude={"format_keeps_offsets"}))
    records, _ = read_prediction_input(pipeline.model_copy(update={"reading": reading}), frame, {})
    assert_array_equal(records.get_local_times(), times.tz_convert(None))
