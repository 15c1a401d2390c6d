"""`data.where`, `data.derived`, `data.angles` and `data.join`, from the config to predictions, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from psoreg.config import load_config
from psoreg.config.loading import dump_config
from psoreg.config.yaml_text import parse_yaml
from psoreg.errors import ConfigError, DataError
from psoreg.evaluation.forecasts import Forecasts
from psoreg.evaluation.sensors import check_sensors
from psoreg.model.prediction_input import read_prediction_input
from psoreg.model.profile import TrainingProfile

SENSOR = {"window.horizon": 0, "window.length": 3}
TABLE = {"network.type": "bp"}
STOPPED_ROWS = range(60, 80)


@pytest.fixture
def plant():
    rng = np.random.default_rng(0)
    air, coal, load = rng.uniform(60, 90, (3, 200))
    times = pd.date_range("2024-03-01", periods=200, freq="10min")
    frame = pd.DataFrame({"time": times, "air (t/h)": air, "煤量": coal, "load": load, "y": 3 * air / coal})
    frame["mode"] = np.where(frame.index.isin(STOPPED_ROWS), "stop", "run")
    frame.loc[STOPPED_ROWS, ["煤量", "load", "y"]] = 0, 0, 50
    return frame


@pytest.fixture
def fit_model(make_dataset, fit_linear_model):
    return lambda frame, settings, **data: fit_linear_model(make_dataset(frame, settings, **{"target": "y"} | data))


RATIO = {"derived": {"ratio": "air (t/h) / 煤量"}, "inputs": ["ratio"]}


@pytest.mark.parametrize("where", ["load > 50", 'mode != "stop"'])
def test_excluded_rows_are_bad_and_no_window_reads_them(fit_model, plant, where):
    model = fit_model(plant, SENSOR, where=where, **RATIO)
    table = model.predict(plant)
    assert table.index[table["status"] == "bad"].tolist() == [0, 1, *STOPPED_ROWS, 80, 81]
    assert set(table["note"][STOPPED_ROWS]) == {"excluded by data.where"}
    assert table["note"][81] == "needs 2 earlier rows since the excluded ones"
    assert_array_equal(table["y"], plant["y"])
    assert_allclose(table["y_pred"].dropna(), plant["y"][table["status"] != "bad"], atol=1e-6)


def test_shutdown_gives_a_bad_row_and_no_error_or_warning(fit_model, plant):
    model = fit_model(plant, SENSOR, where="load > 50", **RATIO)
    for row_count in (75, 81):
        assert model.predict(plant[:row_count], last=1)["status"].tolist() == ["bad"]
        assert not check_sensors(model, TrainingProfile(), read_prediction_input(model, plant[:row_count], {})[0], 11)


def test_undecided_row_is_excluded_unless_the_condition_reads_the_target(fit_model, plant):
    new_rows = plant[:5].assign(load=[70, np.nan, 70, 70, 0], y=[1, 1, np.nan, 1, 50])
    for where, expected in [("load > 50", [1, 4]), ("y < 40", [4])]:
        table = fit_model(plant, TABLE, where=where, **RATIO).predict(new_rows)
        assert table.index[table["status"] == "bad"].tolist() == expected


def test_sentinel_or_frozen_source_marks_the_derived_input(fit_model, plant):
    model = fit_model(plant, SENSOR, where="load > 50", **RATIO)
    plant.loc[20, "air (t/h)"] = -9999
    plant.loc[100:130, "煤量"] = 75
    table = model.predict(plant)
    assert table["note"][20] == "ratio was filled"
    assert table["note"][125] == "煤量 is frozen: 20 or more equal values"


def test_derived_target_keeps_its_sources_out_of_the_default_inputs(fit_model, plant):
    model = fit_model(plant, TABLE, where="load > 50", derived={"z": "log(y)"}, target="z")
    assert model.inputs == ["air (t/h)", "煤量", "load"]
    assert_allclose(model.predict(plant[:5])["z"], np.log(plant["y"][:5]))
    assert model.predict(plant[:5].drop(columns="y"))["z_pred"].notna().all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"derived": {"leak": "y * 2"}}, "computed from the target 'y'"),
        ({"derived": {"load": "煤量 * 2"}}, "already a column 'load'"),
        ({"where": "load > 500"}, "holds in no row"),
        ({"where": "mode > 1"}, "'mode' holds labels"),
        ({"where": 'load == "70"'}, "'load' holds numbers"),
        ({"where": "time > 1"}, "'time' holds dates"),
        ({"angles": "mode"}, "'mode' holds labels"),
    ],
)
def test_unusable_setting_is_refused(read_records, plant, data, message):
    with pytest.raises((ConfigError, DataError), match=message):
        read_records(plant, target="y", **data)


@pytest.fixture
def directions():
    direction = np.random.default_rng(0).uniform(0, 360, 200)
    return pd.DataFrame({"direction": direction, "y": np.cos(np.radians(direction - 20))})


def test_angle_input_is_continuous_at_north_and_its_saved_config_repeats(
    make_plan_and_dataset, prepare_config, fit_linear_model, directions
):
    plan, dataset = make_plan_and_dataset(directions, TABLE, target="y", angles="direction")
    angles = np.array([0, 360, 359.9, -90, 270])
    table = fit_linear_model(dataset).predict(pd.DataFrame({"direction": angles}))
    assert_allclose(table["y_pred"], np.cos(np.radians(angles - 20)), atol=1e-6)
    _, repeated = prepare_config(load_config(parse_yaml(plan.config_yaml, "config")))
    assert repeated.pipeline.features == dataset.pipeline.features


@pytest.mark.parametrize("low", [0, -180])
def test_angle_target_wraps_in_predictions_intervals_and_metrics(make_dataset, fit_linear_model, directions, low):
    noise = np.random.default_rng(1).normal(size=200)
    directions["y"] = (directions["direction"] + 30 + noise - low) % 360 + low
    dataset = make_dataset(directions, TABLE, target="y", angles=["direction", "y"])
    table = fit_linear_model(dataset, half_width=3).predict(directions)
    assert table["y_pred"].between(low, low + 360).all()
    assert (table["y_hi"] - table["y_lo"]).max() < 10
    errors = (table["y_pred"] - table["y"] + 180) % 360 - 180
    assert errors.abs().max() < 4
    shifted = Forecasts.from_predictions(dataset, np.arange(200), (table[["y_pred"]].to_numpy() + 20) % 360)
    assert shifted.compute_target_metrics(0)["rmse"] == pytest.approx(np.sqrt(np.mean((errors + 20) ** 2)))


@pytest.fixture
def lab_file(plant, write_file):
    """Every fifth row's value, stamped three minutes before that row."""
    samples = plant[::5]
    lab = pd.DataFrame({"sampled": samples["time"] - pd.Timedelta("3min"), "analyst": "Li", "y": samples["y"]})
    return write_file(lab.iloc[::-1], "lab.csv")


def test_lab_value_goes_to_the_next_row_only_and_not_across_a_gap(read_records, plant, lab_file):
    plant = plant.drop(index=range(99, 103))
    records = read_records(plant.drop(columns="y"), target="y", join=lab_file)
    assert_allclose(records.frame["y"], plant["y"].where(plant.index % 5 == 0))
    assert records.unused_columns == {"analyst": "measured with the target"}


def test_joined_input_is_the_newest_value_up_to_each_row_of_its_group(read_records, plant, write_file):
    rng = np.random.default_rng(0)
    plant["site"] = rng.choice(["north", "south"], 200)
    times = plant["time"][0] + pd.to_timedelta(rng.choice(400, 40, replace=False) * 5, "min")
    other = pd.DataFrame({"when": times, "site": rng.choice(["north", "south"], 40), "ash": rng.normal(size=40)})
    records = read_records(plant, target="y", group="site", join=write_file(other, "ash.csv"))
    for time, site, actual in zip(records.times, records.groups, records.frame["ash"], strict=True):
        known = other[(other["when"] <= time) & (other["site"] == site)].sort_values("when")
        assert actual == pytest.approx(known["ash"].iloc[-1] if len(known) else np.nan, nan_ok=True)


def test_predict_joins_the_stored_file_one_beside_the_data_or_a_named_one(fit_model, plant, lab_file, tmp_path):
    historian = plant.drop(columns="y")
    settings = SENSOR | {"window.target_history": True, "window.adapt": False}
    model = fit_model(historian, settings, join=lab_file, where="load > 50", **RATIO)
    expected = model.predict(plant.assign(y=plant["y"].where(plant.index % 5 == 0)))
    assert_frame_equal(model.predict(historian), expected)

    (tmp_path / "new").mkdir()
    historian.to_csv(tmp_path / "new/live.csv", index=False)
    moved_file = lab_file.rename(tmp_path / "new/lab.csv")
    assert_frame_equal(model.predict(tmp_path / "new/live.csv"), expected)
    assert_frame_equal(model.predict(historian, {"data.join": moved_file}), expected)
    with pytest.raises(DataError, match=r"lab\.csv does not exist, and the model reads y from it"):
        model.predict(historian)


@pytest.mark.parametrize(
    ("lab", "message"),
    [
        ("time,y\n2023-01-01 08:00,1\n2023-01-02 08:00,2\n", "no value of lab.csv matches.*from 2023-01-01 08:00:00"),
        ("time,y,x\n2024-03-01 08:00,,1\n2024-03-01 09:00,,2\n", "the column 'y' of lab.csv is empty"),
        ("a,y\n1.5,1\n0.5,2\n", "lab.csv has no column of times"),
        ("time,load,y\n2024-03-01 08:00,1,1\n2024-03-01 09:00,2,2\n", "both have a column 'load'"),
        ("time,y\n01/03/2024 08:00,1\n01/03/2024 09:00,2\n", r"date_order.*join: \[\{path: lab.csv"),
    ],
)
def test_unusable_join_is_refused(read_records, plant, write_file, lab, message):
    with pytest.raises(DataError, match=message):
        read_records(plant.drop(columns="y"), target="y", join=write_file(lab, "lab.csv"))


def test_joined_path_is_relative_to_the_config_and_survives_saving(tmp_path):
    (tmp_path / "task.yaml").write_text("data: {path: a.csv, join: [lab.csv, {path: b.xlsx, sheet: 2}]}")
    config = load_config(tmp_path / "task.yaml")
    assert [file.path for file in config.data.join] == [tmp_path / "lab.csv", tmp_path / "b.xlsx"]
    assert load_config(parse_yaml(dump_config(config), "config")).data == config.data
