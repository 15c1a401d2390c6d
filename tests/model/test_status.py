"""The `status` column, and the effect of one mistyped measurement. The data is simulated."""

import numpy as np
import pandas as pd
import pytest

from psoreg.data.constant_runs import count_repeats
from psoreg.pipeline.schedule import build_schedule
from psoreg.store.model_file import save_model
from psoreg.training.bias_correction import fit_filter_bank

SENSOR = {"window.horizon": 0, "window.length": 2}


@pytest.fixture
def fit_model(make_dataset, fit_linear_model):
    return lambda frame, settings, **data: fit_linear_model(make_dataset(frame, settings, target="y", **data))


def get_rows(table, status):
    return table.index[table["status"] == status].tolist()


def test_constant_run_lengths_equal_a_loop():
    rng = np.random.default_rng(0)
    values = rng.choice([1, 1, 1, 2, np.nan], 300)
    is_series_start = rng.random(300) < 0.05
    expected = []
    last_value = None
    count = 0
    for value, is_start in zip(values, is_series_start, strict=True):
        last_value = None if is_start else last_value
        if not np.isnan(value):
            count = count + 1 if value == last_value else 1
            last_value = value
        expected.append(0 if np.isnan(value) else count)
    assert count_repeats(values, is_series_start).tolist() == expected


def test_status_is_the_last_column_and_each_suspect_row_has_a_note(fit_model, make_series):
    frame = make_series()
    model = fit_model(frame, SENSOR)
    frame.loc[50, "a"] = np.nan
    frame.loc[100, "b"] = 50
    frame.loc[120, "b"] = model.input_columns[1].high * 1.5
    table = model.predict(frame[:140])
    assert table.columns[-1] == "status"
    assert get_rows(table, "bad") == table.index[table["y_pred"].isna()].tolist() == [0]
    assert get_rows(table, "suspect") == [50, 51, 100, 101, 120]
    assert set(table["note"][table["status"] == "suspect"]) == {"a was filled", "b is outside the training range"}


@pytest.mark.parametrize(("settings", "last_row"), [(SENSOR, 100), ({"network.type": "bp"}, 99)])
def test_frozen_input_marks_rows_from_its_twentieth_value_whatever_follows(fit_model, make_series, settings, last_row):
    frame = make_series()
    model = fit_model(frame, settings)
    frame.loc[60:99, "a"] = 0.5
    table = model.predict(frame[:140])
    assert get_rows(table, "suspect") == list(range(79, last_row + 1))
    assert table["note"][79] == "a is frozen: 20 or more equal values"
    for row in (78, 79):
        assert model.predict(frame[: row + 1], last=1)["status"].item() == table["status"][row]


def test_setpoint_and_undated_table_are_not_frozen(fit_model, make_series, table_frame):
    frame = make_series().assign(b=np.arange(200) // 20 % 2)
    assert not get_rows(fit_model(frame, SENSOR).predict(frame[:140].assign(b=1)), "suspect")
    assert not get_rows(fit_model(table_frame, {"network.type": "bp"}).predict(table_frame.assign(a=0.1)), "suspect")


def test_late_lab_value_is_information_until_a_whole_interval_is_skipped(fit_model, make_series):
    frame = make_series(400)
    frame["y"] = frame["y"].where(frame.index % 4 == 0)
    model = fit_model(frame, SENSOR | {"window.target_history": True, "window.adapt": False})
    frame.loc[[104, 108], "y"] = np.nan
    table = model.predict(frame[:140])[10:]
    assert table.index[table["note"] == "the last measured y is stale"].tolist() == list(range(105, 113))
    assert get_rows(table, "suspect") == list(range(108, 113))


@pytest.mark.parametrize("target", ["y", "status"])
def test_log_without_status_goes_on(make_dataset, fit_linear_model, make_series, run_cli, tmp_path, target):
    frame = make_series().rename(columns={"y": target})
    save_model(fit_linear_model(make_dataset(frame, SENSOR, target=target)), tmp_path / "model.json")
    frame[:10].to_csv(tmp_path / "live.csv", index=False)
    header = f"row,time,{target},{target}_pred,{target}_lo,{target}_hi,note,run\n"
    (tmp_path / "log.csv").write_text(f"{header}9,2024-03-01 08:00:00,1.5,2.5,1.5,3.5,,task/old\n")
    assert run_cli("predict", "model.json", "live.csv", "--last", 2, "-o", "log.csv", "--append").exit_code == 0
    log = pd.read_csv(tmp_path / "log.csv")
    assert (tmp_path / "log.csv").read_text().startswith(header)
    assert log["row"].tolist() == [9, 10]
    assert log[target].tolist() == [1.5, frame[target][9]]


def test_bias_correction_skips_one_outlier_and_follows_a_shift():
    rng = np.random.default_rng(0)
    rows = np.arange(400)
    features = rng.normal(size=(400, 1))
    outputs = features[:, 0]
    labels = outputs + 0.1 * rng.normal(size=400).cumsum() + 0.05 * rng.normal(size=400)
    series_ids = np.zeros(400, int)
    bank = fit_filter_bank(features, outputs, labels, build_schedule(rows < 300, series_ids, 1, 1, False), True)
    schedule = build_schedule(rows >= 0, series_ids, 1, 1, False)

    def compute_change(offsets):
        changed = bank.compute_corrections(schedule, features, outputs, labels + offsets, rows)
        return changed - bank.compute_corrections(schedule, features, outputs, labels, rows)

    for size in (100, -100, 2):
        assert np.abs(compute_change(size * (rows == 350))).max() < 0.3
    assert compute_change(2 * (rows >= 350))[355:] == pytest.approx(2, abs=0.3)


def test_one_measurement_beyond_an_inferred_bound_does_not_release_it(fit_model, make_series):
    frame = make_series()
    frame["y"] = frame["y"].clip(upper=10.5)
    model = fit_model(frame, {"window.horizon": 1, "window.length": 1})
    frame.loc[50, "y"] = 100
    assert model.predict(frame)["y_pred"].max() == pytest.approx(10.5)
    frame.loc[51, "y"] = 100
    assert model.predict(frame)["y_pred"].max() > 10.6
