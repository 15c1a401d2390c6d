"""The direct network beside a seasonal model, on simulated daily sales."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from psoreg.config import load_config
from psoreg.data.seasonal_periods import detect_seasonal_periods
from psoreg.data.timeline import infer_time_step
from psoreg.errors import ConfigError
from psoreg.files.loader import load_records
from psoreg.pipeline.seasonal_smoother import combine_years
from psoreg.pipeline.window_encoder import WindowEncoder
from psoreg.training.input_effects import fit_input_effects
from psoreg.training.prepare import prepare_dataset

WEEKLY_PROFILE = np.array([108, 110, 108, 110, 120, 78, 64.0])
NO_SEARCH = {"pso.optimize": "none", "network.linear_path": True, "trainer.epochs": 60, "split.folds": 2}


def make_sales(day_count, seed=0):
    noise = np.random.default_rng(seed).normal(0, 3, day_count)
    time = pd.date_range("2024-01-01", periods=day_count)
    return pd.DataFrame({"time": time, "y": np.resize(WEEKLY_PROFILE, day_count) + noise})


def prepare_forecast(frame, settings=None, **data):
    tree = {"data": {"path": "unused", "target": "y", **data}, "window": {"steps": 7, "direct": True}}
    config = load_config(tree, NO_SEARCH | (settings or {}))
    return prepare_dataset(config, load_records(config.data, frame))


@pytest.fixture(scope="module")
def sales_evaluation(fit_and_evaluate):
    return fit_and_evaluate(*prepare_forecast(make_sales(500)))


def test_encoder_extends_a_periodic_window_with_empty_cells():
    encoder = WindowEncoder([7], lag=2, steps=9)
    windows = np.resize(WEEKLY_PROFILE, (1, encoder.length))
    windows[0, :21] = np.nan
    encoded = encoder.encode(windows, 1, np.empty((1, 0)), None)
    assert_allclose(encoded.baseline[0], np.resize(WEEKLY_PROFILE, 10)[1:], atol=0.05)
    assert encoded.count == encoder.length - 21


@pytest.mark.parametrize("periods", [[1], [7], [4, 28]])
def test_encoded_inputs_do_not_depend_on_the_size_of_a_series(periods):
    encoder = WindowEncoder(periods, lag=1, steps=5)
    rng = np.random.default_rng(0)
    windows = np.where(rng.random((6, encoder.length)) < 0.2, np.nan, rng.normal(size=(6, encoder.length)))
    small, large = (encoder.encode(size * windows, size, np.empty((6, 0)), None) for size in (1, 1e6))
    assert_allclose(large.inputs, small.inputs, atol=1e-6)
    assert_allclose(large.components, small.components, atol=1e-6)
    assert_allclose(large.baseline, 1e6 * small.baseline, atol=1)


def test_new_series_gets_a_wider_interval_that_holds_its_values(sales_evaluation):
    frame = make_sales(220, seed=1)
    model = sales_evaluation.model
    tables = [
        model.predict(part[:4], last=1).assign(y=part["y"][4:].to_numpy())
        for _, part in frame.groupby(frame.index // 11)
    ]
    short = pd.concat(tables)
    full = model.predict(frame, last=1)
    assert short["y"].between(short["y_lo"], short["y_hi"]).mean() > 0.8
    assert (short["y_pred"] - short["y"]).abs().mean() < 10  # the mean of the four rows gives 20
    assert (short["y_hi"] - short["y_lo"]).mean() > 1.3 * (full["y_hi"] - full["y_lo"]).mean()


@pytest.mark.parametrize("age", [11, 21])
def test_forecast_follows_a_lasting_change_of_level(sales_evaluation, age):
    frame = make_sales(350, seed=1)
    frame.loc[350 - age :, "y"] += 60
    errors = sales_evaluation.model.predict(frame, last=1)["y_pred"] - (WEEKLY_PROFILE + 60)
    assert np.sqrt(np.mean(errors**2)) < 7


def test_test_rows_do_not_influence_the_model(sales_evaluation, fit_and_evaluate):
    frame = make_sales(500)
    frame.loc[350:, "y"] *= 1.5
    assert fit_and_evaluate(*prepare_forecast(frame)).model.model_dump() == sales_evaluation.model.model_dump()


def test_nonlinear_effect_of_a_known_input_is_forecast(fit_and_evaluate):
    frame = make_sales(500).assign(temperature=np.random.default_rng(1).normal(18, 8, 500))
    frame["y"] += 0.3 * (frame["temperature"] - 18) ** 2
    evaluation = fit_and_evaluate(*prepare_forecast(frame, known_ahead=["temperature"]))
    assert evaluation.held_out.compute_target_metrics(0)["rmse"] < 4.5  # the effect's SD is 27


def test_input_effects_recover_a_curve_and_ignore_noise():
    rng = np.random.default_rng(0)
    relevant, irrelevant, noise = rng.normal(size=(3, 2000))
    target = np.resize(WEEKLY_PROFILE, 2000) + 0.01 * np.arange(2000) + 5 * np.abs(relevant) + noise
    curves = fit_input_effects(target, [relevant, irrelevant], np.arange(1993) + np.array([[0], [7]]))
    x = np.array([-2, -1, 1, 2])
    assert_allclose(curves[0].interpolate(x) - curves[0].interpolate(1), [5, 0, 0, 5], atol=0.5)
    assert_allclose(curves[1].interpolate(x), 0, atol=0.3)


def test_swing_recurs_only_if_most_years_show_it():
    changes = np.array([[-9, -9, -9, -9, np.nan], [np.nan, 1, -7, 1, np.nan], [np.nan, np.nan, np.nan, -8, np.nan]])
    assert_allclose(combine_years(changes, uses_median=True), [-9, 0, -7, -8, 0])
    assert_allclose(combine_years(changes, uses_median=False), [-9, -4, -8, -16 / 3, 0])


@pytest.mark.parametrize("seed", range(3))
def test_smooth_weekly_profile_is_found_in_a_month_of_training_rows(seed):
    frame = make_sales(30)
    frame["y"] = 10 * np.sin(np.arange(30) * 2 * np.pi / 7) + np.random.default_rng(seed).normal(0, 2, 30)
    records = load_records(load_config({"data": {"path": "unused", "target": "y"}}).data, frame)
    is_training = np.ones(30, bool)
    assert detect_seasonal_periods(records, infer_time_step(records, is_training), is_training) == [7]


def test_large_panel_is_sampled_and_every_series_is_forecast(fit_and_evaluate, monkeypatch):
    monkeypatch.setattr("psoreg.data.series_sample.MAX_FORECAST_VALUE_COUNT", 1000)
    monkeypatch.setattr("psoreg.evaluation.evaluation._MAX_TABLE_LENGTH", 3500)
    frame = pd.concat([make_sales(49, seed).assign(shop=f"s{seed}") for seed in range(60)])
    evaluation = fit_and_evaluate(*prepare_forecast(frame, {"split.test": 0}, group="shop"))
    records = evaluation.dataset.records
    assert len(records) == 30 * 49
    forecasts = evaluation.model.predict(frame, last=1)["y_pred"].to_numpy().reshape(60, 7)
    assert np.abs(forecasts - WEEKLY_PROFILE).mean() < 2
    table = evaluation.build_prediction_table()
    assert set(table["row"][table["step"] == 1]) >= set(records.row_numbers)
    assert (table["step"] == 7).sum() == 500


def test_direct_network_without_seasons_is_refused():
    with pytest.raises(ConfigError, match=r"window.direct: true needs window.seasons"):
        prepare_forecast(make_sales(100), {"window.seasons": []})
