import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from psoreg.errors import DataError, UsageError

LOAD_VALUES = (500 + 100 * np.sin(np.arange(240) * np.pi / 12) + np.random.default_rng(0).normal(size=240)).round(1)


def make_day_per_row_frame(names):
    frame = pd.DataFrame(LOAD_VALUES.reshape(-1, len(names)), columns=names)
    frame.insert(0, "day", pd.date_range("2024-03-01", periods=len(frame)).strftime("%Y%m%d"))
    return frame


def melt_to_long(frame):
    return frame.melt("time", var_name="TagName", value_name="Value").assign(Quality=192)


def transpose_to_csv(frame):
    return frame.T.to_csv(header=False)


@pytest.fixture
def yearly_frame(table_frame):
    return pd.concat([pd.Series(range(1960, 2020), name="Item"), table_frame], axis=1)


@pytest.mark.parametrize(
    ("name_template", "first_hour"), [("T{:02}00", 0), ("{}:00", 0), ("{}:00", 1), ("h{}", 1), ("{}", 0), ("{}时", 1)]
)
def test_day_per_row_layout_is_read_as_one_series(read_records, name_template, first_hour):
    frame = make_day_per_row_frame([name_template.format(hour + first_hour) for hour in range(24)])
    for source in (frame, frame.assign(total=LOAD_VALUES.reshape(-1, 24).sum(axis=1))):
        with pytest.raises(DataError, match=r"data\.layout to day-per-row"):
            read_records(source)
        records = read_records(source, layout="day-per-row")
        assert records.frame.to_dict("list") == {"value": LOAD_VALUES.tolist()}
        assert_array_equal(records.times, pd.date_range(f"2024-03-01 {first_hour}:00", periods=240, freq="h"))
    assert len(read_records(frame, layout="rows")) == len(read_records(frame.assign(y=range(10)), target="y")) == 10


def test_the_forecast_follows_the_last_value_of_an_unfinished_day(make_dataset, fit_linear_model, write_file):
    frame = make_day_per_row_frame([f"{hour}:00" for hour in range(24)])
    model = fit_linear_model(make_dataset(frame, {"window.length": 3}, layout="day-per-row"))
    frame.iloc[-1, 11:] = np.nan
    assert model.predict(write_file(frame, "new.csv"), last=1).iloc[0, 1] == pd.Timestamp("2024-03-10 10:00")


@pytest.mark.parametrize("order", ["TagName", "time"])
def test_each_tag_becomes_a_column(read_records, make_dataset, fit_linear_model, write_file, make_series, order):
    wide_frame = make_series(80)
    frame = melt_to_long(wide_frame).sort_values(order, kind="stable")
    with pytest.raises(DataError, match=r"data\.layout to long"):
        read_records(frame)
    dataset = make_dataset(frame, {"window.length": 2}, layout="long")
    pd.testing.assert_frame_equal(dataset.records.frame, wide_frame.drop(columns="time"))
    expected = fit_linear_model(make_dataset(wide_frame, {"window.length": 2})).predict(wide_frame)
    for new_source in (write_file(frame, "new.csv"), frame, wide_frame):
        pd.testing.assert_frame_equal(fit_linear_model(dataset).predict(new_source), expected)


def test_error_in_a_long_table_reports_the_source_row(read_records, make_series):
    frame = melt_to_long(make_series(80)).astype({"Value": object})
    frame.loc[200, "Value"] = "oops"
    with pytest.raises(DataError, match="row 202, column 'y': 'oops'"):
        read_records(frame, layout="long")


def test_transposed_layout_is_detected_and_read(
    read_records, make_dataset, fit_linear_model, write_file, make_workbook, yearly_frame
):
    text = "Database: yearly\n" + transpose_to_csv(yearly_frame[::-1]) + "Source: simulated\n"
    sheet = make_workbook(Data=[["Yearbook"], *([name, *column] for name, column in yearly_frame.items())])
    for source in (write_file(text), sheet):
        with pytest.raises(DataError, match=r"data\.layout to transposed"):
            read_records(source)
        dataset = make_dataset(source, {"window.horizon": 0, "window.length": 1}, layout="transposed")
        assert_array_equal(np.c_[dataset.records.times, dataset.records.frame], yearly_frame)
    predicted = fit_linear_model(dataset).predict(
        write_file(transpose_to_csv(yearly_frame[:2].drop(columns="y")), "new.csv")
    )
    assert predicted["y_pred"].tolist() == pytest.approx(yearly_frame["y"][:2].tolist(), abs=0.01)


def test_rows_of_very_different_magnitudes_are_variables_but_spectra_are_samples(read_records, table_frame):
    with pytest.raises(DataError, match=r"data\.layout to transposed"):
        read_records(transpose_to_csv((table_frame + 10) * [1, 30, 1000]))
    spectra = pd.DataFrame(np.random.default_rng(0).uniform(0.2, 0.9, (12, 200)), columns=range(1900, 2100))
    assert len(read_records(spectra.assign(protein=range(12)))) == 12


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_range_selects_the_cells(read_records, write_file, make_workbook, table_frame, kind):
    rows = [["n", None, *table_frame], *([i, None, *row] for i, row in enumerate(table_frame.to_numpy().tolist()))]
    path = (
        make_workbook(Data=rows) if kind == "xlsx" else write_file(pd.DataFrame(rows).to_csv(header=False, index=False))
    )
    pd.testing.assert_frame_equal(read_records(path, range="C1:E21").frame, table_frame[:20])
    assert_array_equal(read_records(path, range="$d$12:$e$21").frame, table_frame.iloc[10:20, 1:])
    pd.testing.assert_frame_equal(read_records(path, range="C:E").frame, table_frame)


def test_a_second_table_is_never_joined_by_default(
    read_records, make_dataset, fit_linear_model, write_file, table_frame
):
    def make_two_table_csv(row_count):
        return table_frame[:row_count].to_csv(index=False) + "\n\nCheck runs\n" + table_frame[50:].to_csv(index=False)

    with pytest.raises(DataError, match=r"second table from row 34 on\. Set data\.range to A1:C "):
        read_records(make_two_table_csv(30))
    dataset = make_dataset(make_two_table_csv(30), range="A1:C")
    assert len(dataset.records) == 30
    assert len(fit_linear_model(dataset).predict(write_file(make_two_table_csv(45), "new.csv"))) == 45


def test_concatenated_logs_are_one_table(read_records, make_series):
    assert (
        len(read_records(make_series()[:100].to_csv(index=False) + "\n" + make_series()[100:].to_csv(index=False)))
        == 200
    )


@pytest.fixture
def per_tag_time_frames(make_series):
    frame = make_series(120, "min")
    slow_tag = frame[["time", "b"]][::3].reset_index(drop=True)
    blocks = [frame[["time", "a"]], slow_tag, frame[["time", "y"]][::2].reset_index(drop=True)]
    return frame, pd.concat(blocks, axis=1).set_axis(["a Time", "a", "b Time", "b", "y Time", "y"], axis=1)


def test_tags_with_separate_time_columns_are_aligned(read_records, per_tag_time_frames):
    frame, source = per_tag_time_frames
    with pytest.raises(DataError, match=r"data\.resample to a step, such as 1min"):
        read_records(source)
    records = read_records(source, resample="1min")
    assert_array_equal(records.times, frame["time"])
    assert_array_equal(records.frame["a"], frame["a"])
    assert_array_equal(records.frame["b"], frame["b"][::3].repeat(3))
    assert_array_equal(records.frame["y"], frame["y"].where(frame.index % 2 == 0))  # no label is invented


def test_long_table_without_shared_times_requires_resample(read_records, make_series):
    frame = melt_to_long(make_series(60, "min"))
    frame["time"] -= pd.to_timedelta(frame.index // 60 * 7, "s")
    with pytest.raises(DataError, match=r"data\.resample to a step, such as 1min"):
        read_records(frame, layout="long")
    assert_array_equal(read_records(frame, layout="long", resample="1min").frame, make_series(60).drop(columns="time"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"resample": "1s"}, "resample 1s.* limit of"),
        ({"resample": "1M"}, "such as 30s"),
        ({"resample": 5}, "give a unit"),
        ({"resample": "1h", "time": False}, "data.time"),
        ({"range": "C9:A1"}, "such as A1:I20"),
        ({"range": "X1:Z9"}, "empty in data.range"),
        ({"layout": "day-per-row"}, "no columns for the times of a day"),
        ({"layout": "long"}, "tag, the time and the value"),
        ({"date_format": "%Q"}, "a format with a year"),
    ],
)
def test_inapplicable_setting_is_rejected(read_records, make_series, settings, cause):
    with pytest.raises(UsageError, match=cause):
        read_records(make_series(120, "MS"), **settings)


def test_init_writes_the_key_that_resolves_a_layout(
    run_cli, write_file, prepare_config, make_series, yearly_frame, per_tag_time_frames, tmp_path
):
    files = {
        "layout: long": melt_to_long(make_series()),
        "layout: transposed": transpose_to_csv(yearly_frame),
        "resample: 1min": per_tag_time_frames[1],
    }
    for line, content in files.items():
        assert run_cli("init", write_file(content), "--force").exit_code == 0
        assert f"\n  {line}" in (tmp_path / "data.yaml").read_text("utf-8")
        assert prepare_config(tmp_path / "data.yaml")[1].pipeline.targets == ["y"]


def test_a_start_and_an_end_are_not_the_times_of_two_tags(read_records, make_series):
    frame = make_series().rename(columns={"time": "start"})
    frame.insert(2, "end", frame["start"] + pd.Timedelta("20min"))
    assert list(read_records(frame).frame) == ["a", "b", "y"]


@pytest.mark.parametrize("statistics", [{"Total": "sum"}, {"合计": "sum"}, {"Mean": "mean", "Max": "max"}])
def test_rows_of_totals_in_a_transposed_sheet_are_used_only_if_they_are_named(read_records, yearly_frame, statistics):
    names = list(statistics)
    text = transpose_to_csv(
        yearly_frame.assign(
            **{name: yearly_frame[["a", "b", "y"]].agg(aggregation, axis=1) for name, aggregation in statistics.items()}
        )
    )
    records = read_records(text, layout="transposed")
    assert (records.targets, list(records.frame), list(records.unused_columns)) == (["y"], ["a", "b", "y"], names)
    assert read_records(text, layout="transposed", target=names[0]).targets == names[:1]


@pytest.mark.parametrize("name", ["count", "Total", "Average"])
def test_a_transposed_variable_may_be_named_like_a_statistic(read_records, yearly_frame, name):
    assert read_records(transpose_to_csv(yearly_frame.rename(columns={"y": name})), layout="transposed").targets == [
        name
    ]


@pytest.mark.parametrize("settings", [{}, {"time": "utc"}, {"resample": "1h"}])
def test_a_local_date_beside_the_time_is_not_the_time_of_a_tag(read_records, make_series, settings):
    frame = make_series().rename(columns={"time": "utc"})
    frame.insert(2, "date", (frame["utc"] + pd.Timedelta("11h")).dt.date)
    assert_array_equal(read_records(frame, **settings).frame, frame[["a", "b", "y"]])


def test_two_new_rows_around_midnight_are_read_as_the_training_rows_were(
    make_dataset, fit_linear_model, write_file, make_series
):
    frame = make_series()
    frame.insert(2, "date", (frame["time"] + pd.Timedelta("11h")).dt.date)
    model = fit_linear_model(make_dataset(frame, {"window.horizon": 0, "window.length": 2}, resample="1h"))
    assert model.predict(write_file(frame[12:14], "new.csv"))["y_pred"].iloc[-1] == pytest.approx(
        frame["y"][13], abs=0.1
    )


@pytest.mark.parametrize("settings", [{"time": "time"}, {"layout": "rows", "resample": "1h"}])
def test_an_explicit_setting_disambiguates_two_time_columns(read_records, make_series, settings):
    frame = make_series()
    frame.insert(2, "local", frame["time"] + pd.Timedelta("11h"))
    assert_array_equal(read_records(frame, **settings).frame, frame[["a", "b", "y"]])


def test_naming_the_time_does_not_align_tags_of_different_lengths(read_records, per_tag_time_frames):
    with pytest.raises(DataError, match="own times for each tag"):
        read_records(per_tag_time_frames[1], time="a Time")


@pytest.mark.parametrize("names", [("TagName", "Value"), ("VarName", "VarValue"), ("_field", "x")])
@pytest.mark.parametrize("shared_times", [True, False])
def test_ids_and_second_times_do_not_prevent_long_layout_detection(
    read_records, make_dataset, fit_linear_model, write_file, make_series, names, shared_times
):
    wide_frame = make_series(80).assign(b=lambda frame: frame["b"] + 100)
    frame = wide_frame.melt("time", var_name=names[0], value_name=names[1])
    tag_codes = pd.factorize(frame[names[0]])[0]
    frame["time"] -= pd.to_timedelta(0 if shared_times else 7 * tag_codes, "s")
    frame = frame.assign(unit=np.array(["K", "K", "bar"])[tag_codes], key=tag_codes * 17).sort_values("time")
    frame.insert(0, "exported", "2024-06-01 08:00:00")
    frame.insert(0, "id", range(len(frame)))
    frame["received"] = frame["time"] + pd.Timedelta("2s")
    frame["time_ms"] = frame["time"].dt.as_unit("ms").astype("int64")
    with pytest.raises(DataError, match=rf"each time and '{names[0]}'\. Set data\.layout to long"):
        read_records(frame)
    dataset = make_dataset(frame, {"window.horizon": 0, "window.length": 2}, layout="long", resample="1h", target="y")
    assert_array_equal(dataset.records.frame[["a", "b", "y"]], wide_frame[["a", "b", "y"]])
    predicted = fit_linear_model(dataset).predict(write_file(frame[:6], "new.csv"))
    assert predicted["y_pred"].iloc[-1] == pytest.approx(wide_frame["y"][1], abs=0.01)


def test_a_panel_with_a_monotonic_input_is_not_a_long_table(read_records, make_series):
    frame = pd.concat([make_series(40).assign(cell=name, a=range(40)) for name in "ABC"])[["time", "cell", "a", "y"]]
    assert read_records(frame).frame.shape == (120, 3)
