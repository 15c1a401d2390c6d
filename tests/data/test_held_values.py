import numpy as np
import pandas as pd
import pytest

from psoreg.errors import DataError

SOFT_SENSOR_SETTINGS = {"window.horizon": 0, "window.length": 1}


@pytest.fixture
def held_frame(hourly_plant):
    """The lab measures every eighth row, from the fourth on."""
    return hourly_plant.assign(y=hourly_plant["y"].where(np.arange(400) % 8 == 3).ffill().fillna(5.5))


def test_target_that_appears_held_requires_an_explicit_setting(make_dataset, held_frame):
    with pytest.raises(DataError, match=r"'y' repeats each value.* 8 rows.*data.held: \[y\].*data.held: \[\]"):
        make_dataset(held_frame, SOFT_SENSOR_SETTINGS)
    assert len(make_dataset(held_frame, SOFT_SENSOR_SETTINGS, held=[]).split.train_rows) > 250


def test_only_changes_are_measurements_in_training_and_in_predict(
    make_dataset, fit_linear_model, held_frame, hourly_plant
):
    dataset = make_dataset(held_frame, SOFT_SENSOR_SETTINGS, held="Y")
    assert dataset.records.frame["y"].dropna().index.tolist() == list(range(3, 400, 8))
    table = fit_linear_model(dataset).predict(held_frame)
    assert table["y"].count() == 50
    assert np.sqrt(np.mean((table["y_pred"] - hourly_plant["y"]) ** 2)) < 0.07


def test_init_writes_the_suggested_held_setting(run_cli, write_file, held_frame, tmp_path):
    result = run_cli("init", write_file(held_frame), "-o", "plant.yaml")
    assert result.exit_code == 0, result.stderr
    assert "\n  held: [y]" in (tmp_path / "plant.yaml").read_text()


def test_coarse_sensors_nights_and_shutdowns_are_not_held(make_dataset, hourly_plant):
    rows = np.arange(400)
    targets = {
        "coarse": np.round(8 * np.sin(rows / 40)),
        "solar": np.sin(rows * np.pi / 12).clip(0) * hourly_plant["y"],
        "stopped": hourly_plant["y"].where(rows % 100 < 30, 0),
    }
    frame = pd.concat([hourly_plant[["time", "a"]], pd.DataFrame(targets)], axis=1)
    assert make_dataset(frame, SOFT_SENSOR_SETTINGS, target=list(targets)).records.frame.notna().all(axis=None)
