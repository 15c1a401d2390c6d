import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl import load_workbook

from psoreg.errors import DataError, UsageError
from psoreg.files.writer import write_table


@pytest.fixture
def model(make_dataset, fit_linear_model, make_series):
    return fit_linear_model(make_dataset(make_series(), {"window.length": 5}))


def test_each_prediction_is_aligned_with_its_row(model, make_series):
    predictions = model.predict(make_series())
    assert list(predictions) == ["row", "time", "y", "y_pred", "y_lo", "y_hi", "note", "status"]
    assert predictions["row"].tolist() == list(range(1, 202))
    assert_allclose(predictions["y_pred"][5:], 10 + make_series()["a"][4:])
    assert_allclose(predictions["y_hi"] - 1, predictions["y_pred"])
    assert predictions["y_pred"][:5].isna().all()
    assert set(predictions["note"][:5]) == {"needs 5 earlier rows"}


def test_output_rows_keep_the_file_order(model, make_series):
    forward = model.predict(make_series())
    backward = model.predict(make_series()[::-1])
    assert_array_equal(backward["time"][:200], make_series()["time"][::-1])
    assert_array_equal(backward.sort_values("time")["y_pred"], forward["y_pred"])


def test_single_row_in_a_new_process_equals_batch_prediction_in_original_units(
    run_cli, write_config, write_file, tmp_path
):
    t = np.random.default_rng(0).uniform(-1.5, 1.5, 80)
    frame = pd.DataFrame({"t": t, "y": 500 + np.sin(t)})
    assert run_cli("run", write_config(frame), "--jobs", 1, "--quiet").exit_code == 0
    command = [sys.executable, "-m", "psoreg", "predict", tmp_path / "runs/task", write_file(frame[["t"]][7:8])]
    single_row = pd.read_csv(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    batch = pd.read_csv(io.StringIO(run_cli("predict", "runs/task", write_file(frame)).stdout))
    assert_allclose(batch["y_pred"], frame["y"], atol=0.3)
    assert single_row["y_pred"][0] == pytest.approx(batch["y_pred"][7], rel=1e-12)


def test_only_a_model_with_history_needs_the_target(make_dataset, fit_linear_model, model, make_series):
    sensor = fit_linear_model(make_dataset(make_series(), {"window.horizon": 0, "window.length": 2}))
    predictions = sensor.predict(make_series().drop(columns="y"))
    assert "y" not in predictions
    assert_allclose(predictions["y_pred"][1:], make_series()["y"][1:])
    with pytest.raises(DataError, match=r"no column 'y'.*needs measured y up to t - 1"):
        model.predict(make_series().drop(columns="y"))


def test_five_rows_are_enough_for_a_window_of_five(model, make_series):
    with pytest.raises(DataError, match="has 3 rows, but the model needs 5"):
        model.predict(make_series()[-3:])
    assert model.predict(make_series()[-5:])["y_pred"].iloc[-1] == pytest.approx(
        model.predict(make_series())["y_pred"].iloc[-1]
    )


def test_three_steps_after_march_are_april_may_and_june(make_dataset, fit_linear_model, make_series):
    frame = make_series(60, "MS", "2019-04-01")
    model = fit_linear_model(make_dataset(frame, {"window.steps": 3}))
    future = model.predict(frame).query("row > 60")
    assert future[["row", "step"]].to_numpy().tolist() == [[61, 1], [61, 2], [61, 3], [62, 2], [62, 3], [63, 3]]
    newest = model.predict(frame, last=1)
    assert newest["time"].dt.strftime("%Y-%m-%d").tolist() == ["2024-04-01", "2024-05-01", "2024-06-01"]
    assert_allclose(newest["y_pred"], future["y_pred"].iloc[[0, 3, 5]])


def test_every_step_predicts_its_own_row_and_none_crosses_a_gap(make_dataset, fit_linear_model):
    t = np.r_[0:100, 150:250]
    frame = pd.DataFrame({"t": t, "y": np.sin(t / 3)})
    predictions = fit_linear_model(
        make_dataset(frame, {"window": {"steps": 3, "horizon": 2, "length": 2}}, time="t")
    ).predict(frame)
    predicted_rows = predictions.dropna(subset="y_pred")
    assert_allclose(predicted_rows["y_pred"], np.sin(predicted_rows["t"].astype(float) / 3), atol=1e-6)
    assert predicted_rows.query("t >= 150").groupby("step")["t"].min().tolist() == [153, 154, 155]
    assert ((predictions["note"] == "") == predictions["y_pred"].notna()).all()


@pytest.mark.parametrize("settings", [{}, {"window.wavelet.name": "db2"}])
def test_a_forecast_depends_on_neither_later_rows_nor_far_earlier_ones(
    make_dataset, fit_linear_model, make_series, settings
):
    frame = make_series().assign(y=np.random.default_rng(5).normal(size=200))
    frame.loc[148:152, "a"] = np.nan
    model = fit_linear_model(make_dataset(frame, {"window.horizon": 2, "window.length": 3} | settings))
    changed = frame.copy()
    changed.loc[151:, ["a", "b", "y"]] = 99.0
    before = model.predict(frame)["y_pred"]
    after = model.predict(changed)["y_pred"]
    assert_array_equal(before[:153], after[:153])
    assert before[153] != after[153]
    assert model.predict(frame[-12:], last=1)["y_pred"][0] == pytest.approx(before.iloc[-1])


def test_notes_name_their_column(make_dataset, fit_linear_model, make_series):
    frame = make_series().assign(fuel=["gas", "oil"] * 100)
    settings = {"window.length": 2, "split.test": 0, "network.select_inputs": False}
    model = fit_linear_model(make_dataset(frame, settings, target="y"))
    frame.loc[20, "a"] = 1e3
    frame.loc[40, "b"] = np.nan
    frame.loc[60, "fuel"] = "wood"
    frame.loc[80, "y"] = np.nan
    frame.loc[100:105, "b"] = np.nan
    predictions = model.predict(frame)
    assert predictions["note"][20:24].tolist() == ["", *["a is outside the training range"] * 2, ""]
    assert predictions["note"][[41, 61, 81, 106]].tolist() == [
        "b was filled",
        "fuel has a value not seen in training",
        "the last measured y is stale",
        "b is missing",
    ]
    assert np.flatnonzero(predictions["y_pred"].isna()).tolist() == [0, 1, 106, 107]


def test_columns_are_matched_by_name_or_else_by_position(make_dataset, fit_linear_model, table_frame, write_file):
    model = fit_linear_model(make_dataset(table_frame.assign(fixed=1), target="y"))
    expected = model.predict(table_frame)["y_pred"]
    for content in (
        table_frame[["y", "b", "a"]],
        table_frame.assign(remark="x").rename(columns={"a": " A"}),
        table_frame.assign(fixed=1).to_csv(index=False, header=False),
        table_frame[["a", "b"]].to_csv(index=False, header=False),
    ):
        assert_array_equal(model.predict(write_file(content))["y_pred"], expected)
    with pytest.raises(DataError, match="no column 'b'"):
        model.predict(write_file(table_frame[["a", "y"]]))
    with pytest.raises(DataError, match="no header"):
        model.predict(write_file("1.5,2,3,4,5\n"))


def test_short_file_is_parsed_with_the_training_read_options(make_dataset, fit_linear_model, make_series, write_file):
    def format_csv(frame):
        return frame.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y %H:%M", na_rep="-200")

    frame = make_series(500, start="2024-02-20")
    frame.loc[498, "b"] = np.nan
    model = fit_linear_model(make_dataset(format_csv(frame), {"window.length": 3}, missing=-200))
    newest = model.predict(write_file(format_csv(frame[-5:])), last=1)
    assert newest["time"][0] == pd.Timestamp("2024-03-11 20:00")
    assert newest["note"][0] == "b was filled"


@pytest.mark.parametrize(("freq", "step_text"), [("D", "1 day"), ("2h", "2 hours"), ("30min", "30 minutes")])
def test_another_time_step_is_refused(model, make_series, freq, step_text):
    with pytest.raises(DataError, match=f"step of {step_text}, but the model learnt from a step of 1 hour"):
        model.predict(make_series(freq=freq))


def test_time_column_can_be_renamed_or_disabled(model, make_series):
    renamed = make_series().rename(columns={"time": "stamp"})
    with pytest.raises(DataError, match=r"no column 'time'.*data\.time"):
        model.predict(renamed)
    for setting in ("stamp", 1, False):
        assert_array_equal(
            model.predict(renamed, {"data.time": setting})["y_pred"], model.predict(make_series())["y_pred"]
        )
    with pytest.raises(UsageError, match=r"data\.target"):
        model.predict(make_series(), {"data.target": "a"})


def test_last_returns_the_newest_rows_or_reports_the_cause(model, make_series):
    assert model.predict(make_series(), last=3)["row"].tolist() == [199, 200, 201]
    with pytest.raises(DataError, match=r"newest row cannot be predicted.*gap in time"):
        model.predict(make_series().drop([196, 197]), last=3)


def test_known_ahead_inputs_are_read_from_rows_without_measurements(make_dataset, fit_linear_model, make_series):
    frame = make_series().assign(y=lambda frame: 3 * frame["b"])
    model = fit_linear_model(make_dataset(frame, {"window.length": 2}, known_ahead="b"))
    with pytest.raises(DataError, match="needs b for the predicted rows"):
        model.predict(frame, last=1)
    frame.loc[197:, ["a", "y"]] = np.nan
    newest = model.predict(frame, last=1)
    assert (newest["row"][0], newest["y_pred"][0]) == (198, pytest.approx(3 * frame["b"][197]))


def test_each_group_has_its_own_future(make_dataset, fit_linear_model, make_series):
    frame = pd.concat([make_series(100).assign(site=site) for site in "AB"]).sort_values("time")
    newest = fit_linear_model(make_dataset(frame, group="site")).predict(frame, last=1)
    assert newest[["row", "site"]].to_numpy().tolist() == [[201, "A"], [202, "B"]]
    assert set(newest["time"]) == {make_series(101)["time"][100]}


def test_the_table_of_a_run_is_what_predict_gives_plus_the_split(
    build_predictions_table, make_dataset, fit_linear_model, make_series
):
    dataset = make_dataset(make_series(100), {"window.length": 5})
    model = fit_linear_model(dataset, half_width=None)
    predictions = build_predictions_table(model, dataset)
    assert predictions["split"].tolist() == [*[""] * 5, *["train"] * 60, *[""] * 5, *["test"] * 30, ""]
    pd.testing.assert_frame_equal(predictions.drop(columns="split"), model.predict(make_series(100)))
    assert predictions["y_lo"].isna().all()
    assert predictions["note"][50] == "too few validation rows for a 90 % interval"


def test_a_column_called_row_keeps_its_values(make_dataset, fit_linear_model, table_frame):
    frame = table_frame.rename(columns={"y": "row"})
    predictions = fit_linear_model(make_dataset(frame)).predict(frame)
    assert (predictions["row"].tolist(), predictions["row_"].tolist()) == (list(range(1, 61)), frame["row"].tolist())


def test_text_never_becomes_a_formula(tmp_path):
    texts = ["=1+1", "+A1", "-B2", "@SUM(A1)", "-5", "温度"]
    frame = pd.DataFrame({"=name": texts, "value": -1.5})
    write_table(frame, tmp_path / "out.csv")
    write_table(frame, tmp_path / "out.xlsx")
    lines = (tmp_path / "out.csv").read_text("utf-8").splitlines()
    assert lines == ["\ufeff'=name,value", *(f"'{text},-1.5" for text in texts[:4]), "-5,-1.5", "温度,-1.5"]
    cells = load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *texts]]


def test_midnight_is_written_like_any_other_hour(model, make_series):
    stream = io.StringIO()
    write_table(model.predict(make_series(24), last=1), stream)
    assert stream.getvalue().splitlines()[1].startswith("25,2024-03-02 00:00:00,")


@pytest.mark.parametrize("date_format", ["%m/%d/%Y", "%d/%m/%Y"])
def test_day_month_order_is_stored_in_the_model(make_dataset, fit_linear_model, make_series, write_file, date_format):
    frame = make_series(120, "D", "2023-11-06")
    model = fit_linear_model(make_dataset(frame.to_csv(index=False, date_format=date_format), {"window.length": 1}))
    new_path = write_file(frame[-1:].to_csv(index=False, date_format=date_format))
    assert model.predict(new_path, last=1)["time"][0] == pd.Timestamp("2024-03-05")


def test_numeric_time_is_never_parsed_as_dates(make_dataset, fit_linear_model, make_series):
    frame = make_series(120).assign(time=np.arange(120) * 400)
    model = fit_linear_model(make_dataset(frame, {"window.length": 1}, time="time"))
    assert model.predict(frame[-3:], last=1)["time"][0] == 48000


def test_label_matching_ignores_case(make_dataset, fit_linear_model, table_frame):
    dataset = make_dataset(table_frame.assign(fuel=["gas", "oil", "Gas"] * 20), target="y")
    assert sorted(map(str.lower, dataset.pipeline.input_columns[-1].categories)) == ["gas", "oil"]
    predictions = fit_linear_model(dataset).predict(pd.DataFrame({"a": 0, "b": 0, "fuel": ["GAS", "ｏｉｌ.", "peat"]}))
    assert predictions["note"].tolist() == ["", "", "fuel has a value not seen in training"]


def test_a_row_without_any_input_is_neither_trained_on_nor_predicted(make_dataset, fit_linear_model, table_frame):
    table_frame.loc[3, ["a", "b"]] = np.nan
    dataset = make_dataset(table_frame)
    assert dataset.split.dropped_row_counts == {"without any input": 1}
    assert np.flatnonzero(fit_linear_model(dataset).predict(table_frame)["y_pred"].isna()).tolist() == [3]


def test_written_table_round_trips_exactly(tmp_path):
    frame = pd.DataFrame({"x": [1 / 3, 1e-7, np.nan, 1e22], 'a, "b"': ["温度", 'say "x", then\ny', None, "plain"]})
    write_table(frame, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").equals(frame)
