import numpy as np
import pandas as pd
import pytest

from psoreg.evaluation.data_summary import summarize_data

TABLE_SETTINGS = {"network.type": "bp"}
SERIES_SETTINGS = {"window.horizon": 0, "window.length": 4, "window.target_history": True}


def compute_test_rmse(dataset, model, frame):
    table = model.predict(frame).iloc[dataset.split.test_rows]
    return np.sqrt(np.mean((table["y_pred"] - table["y"]) ** 2))


def get_outlier_rows(dataset):
    return [int(cells.row_indices[0]) for cells in dataset.outliers]


@pytest.mark.parametrize("settings", [TABLE_SETTINGS, SERIES_SETTINGS], ids=["table", "series"])
@pytest.mark.parametrize(("column", "value"), [("a", 5312), ("y", 612), ("y", 12), ("b", -8)])
def test_outlier_stays_in_the_records_and_does_not_degrade_the_fit(
    make_plan_and_dataset, make_dataset, fit_linear_model, hourly_plant, settings, column, value
):
    clean = make_dataset(hourly_plant, settings)
    expected = compute_test_rmse(clean, fit_linear_model(clean), hourly_plant)
    hourly_plant.loc[41, column] = value
    plan, dataset = make_plan_and_dataset(hourly_plant, settings)
    assert dataset.records.frame[column][41] == value
    assert dict(summarize_data(plan, dataset))["Outliers"] == f"{value} in {column} (data row 42)"
    assert compute_test_rmse(dataset, fit_linear_model(dataset), hourly_plant) < 1.1 * expected


@pytest.mark.parametrize("seed", range(4))
def test_real_peaks_and_levels_are_not_outliers(make_dataset, hourly_plant, seed):
    rng = np.random.default_rng(seed)
    rows = np.arange(400)
    columns = {
        "rain": (rng.random(400) < 0.15) * rng.gamma(0.5, 20, 400),
        "storm": (rows == 77) * 40.0,
        "emission": rng.lognormal(0, 1.5, 400),
        "excursion": rng.normal(size=400) + 300 * np.isin(rows, [50, 51, 52]),
        "dose": rng.choice([0.1, 1, 10, 100, 1000], 400),
    }
    assert not make_dataset(hourly_plant.assign(**columns), TABLE_SETTINGS, target="y").outliers


def test_input_pulses_are_fitted_if_the_target_responds(make_dataset, hourly_plant):
    is_pulse = np.arange(400) % 50 == 7
    hourly_plant.loc[is_pulse, "a"] = 5312
    assert get_outlier_rows(make_dataset(hourly_plant, TABLE_SETTINGS)) == [7, 57, 107, 157, 207, 257]
    hourly_plant.loc[np.roll(is_pulse, 1), "y"] += 3
    assert not make_dataset(hourly_plant, TABLE_SETTINGS).outliers


def test_target_peaks_are_fitted_if_a_flag_or_the_date_predicts_them(make_dataset, hourly_plant):
    is_sale = np.isin(np.arange(400), [30, 100, 171])
    hourly_plant["y"] += 3000 * is_sale
    assert get_outlier_rows(make_dataset(hourly_plant, TABLE_SETTINGS)) == [30, 100, 171]
    assert not make_dataset(hourly_plant.assign(sale=is_sale * 1), TABLE_SETTINGS, target="y").outliers
    days = pd.date_range("2024", periods=400)
    monthly = hourly_plant.assign(time=days, y=hourly_plant["a"] + 3000 * ((days.day == 1) & (days.month % 2 == 1)))
    assert not make_dataset(monthly, TABLE_SETTINGS).outliers


def test_outliers_are_detected_per_group(make_dataset, hourly_plant):
    large = hourly_plant.assign(site="large", y=hourly_plant["y"] * 100)
    frame = pd.concat([hourly_plant.assign(site="small"), large], ignore_index=True)
    frame.loc[7, "y"] = 612
    assert [cells.value for cells in make_dataset(frame, TABLE_SETTINGS, target="y", group="site").outliers] == [612]


def test_limits_confirm_several_extreme_values(make_plan_and_dataset, hourly_plant):
    hourly_plant.loc[[3, 40, 90], "a"] = [5312, 5100, 7000]
    plan, dataset = make_plan_and_dataset(hourly_plant, TABLE_SETTINGS, limits={"a": [0, 6000]})
    assert not dataset.outliers
    assert dict(summarize_data(plan, dataset))["Out of limits"] == "7000 in a (outside data.limits; data row 91)"
