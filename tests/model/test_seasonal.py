"""Seasonal forecasts, from the input rows to the table of predictions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from psoreg.config import load_config
from psoreg.evaluation.baselines import predict_naive
from psoreg.files.loader import load_records
from psoreg.model.model import Model
from psoreg.pipeline.seasonal_smoother import SeasonalSmoother
from psoreg.report.figure import Labeler
from psoreg.report.forecast_plot import plot_forecast
from psoreg.stages.logarithm import Logarithm
from psoreg.training.prepare import prepare_dataset
from psoreg.training.stage_selection import select_transforms
from psoreg.workers import Workers

QUICK_SETTINGS = {"pso.swarm": 2, "pso.iterations": 1, "trainer.epochs": 15, "network.ensemble": 2}
WEEKLY_PROFILE = np.array([3, 4, 4, 5, 7, 1, 0.0])


def make_sales(day_count=400, seed=0):
    """Daily rows with a weekly profile, a rising level and noise of SD 0.2."""
    noise = np.random.default_rng(seed).normal(0, 0.2, day_count)
    time = pd.date_range("2022-01-03", periods=day_count)
    return pd.DataFrame(
        {"time": time, "y": np.resize(WEEKLY_PROFILE, day_count) + 0.02 * np.arange(day_count) + noise - 1}
    )


@pytest.fixture(scope="module")
def train_model(fit_and_evaluate):
    def train_and_evaluate(frame, overrides=None, **data):
        tree = {"data": {"path": "unused", "target": "y", **data}, "window": {"steps": 7}}
        config = load_config(tree, QUICK_SETTINGS | (overrides or {}))
        plan, dataset = prepare_dataset(config, load_records(config.data, frame))
        return fit_and_evaluate(plan, select_transforms(plan, dataset, Workers()))

    return train_and_evaluate


@pytest.fixture(scope="module")
def weekly_evaluation(train_model):
    return train_model(make_sales())


@cache
def build_timeline(row_count):
    config = load_config({"data": {"path": "unused", "target": "y"}, "window": {"length": 1}})
    _, dataset = prepare_dataset(config, load_records(config.data, make_sales(row_count)))
    return dataset.signals.timeline


def run_smoother(values, smoother, times=None):
    training_ranges = np.full(len(values), 10.0)
    return smoother.forecast(values, training_ranges, build_timeline(len(values)), times, np.arange(len(values)))


def test_baseline_reproduces_a_periodic_series():
    values = np.resize(WEEKLY_PROFILE, 60)
    result = run_smoother(values[:50], SeasonalSmoother([7], lag=2, steps=10))
    assert_allclose(result.baseline[8:], values[np.arange(8, 50)[:, None] + np.arange(10)], atol=1e-12)


def test_baseline_of_a_linear_trend_keeps_half_its_slope():
    # The levels lag by 0, 1 and 2 rows, so their mean is that of row 298, and row 300 + h lies h + 2 rows on.
    result = run_smoother(np.arange(301.0), SeasonalSmoother([1], lag=1, steps=4))
    assert_allclose(result.baseline[300], 298 + (np.arange(4) + 2) / 2)


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from([[1], [7], [4, 28]]), st.integers(1, 9), st.sampled_from([1, 5, 400]))
def test_smoother_ignores_future_rows(seed, periods, lag, steps):
    rng = np.random.default_rng(seed)
    smoother = SeasonalSmoother(periods, lag, steps, rows_per_day=1)
    values = np.where(rng.random(800) < 0.1, np.nan, rng.normal(size=800))
    row_index = rng.choice([smoother.warm_up - 1 + lag, 500, 780])
    times = make_sales(800)["time"].to_numpy()
    changed = np.where(np.arange(800) > row_index - lag, 50, values)
    expected = run_smoother(values, smoother, times)
    actual = run_smoother(changed, smoother, times)
    for field in ("baseline", "recent_error", "by_step", "shared"):
        assert_allclose(getattr(expected, field)[row_index], getattr(actual, field)[row_index], atol=1e-6)


def test_forecast_tracks_a_level_outside_the_training_range(weekly_evaluation):
    scores = {
        name: part.compute_target_metrics(0)["rmse"]
        for name, part in (weekly_evaluation.baselines | {"model": weekly_evaluation.held_out}).items()
    }
    assert scores["model"] < 0.25 < scores["seasonal"] < 0.35 < scores["persistence"]


def test_naive_baselines_match_their_definitions(weekly_evaluation):
    dataset = weekly_evaluation.dataset
    y = make_sales()["y"].to_numpy()
    row_indices = np.array([300, 350])
    result = predict_naive(dataset, row_indices)
    assert_allclose(result["seasonal"], [y[293:300], y[343:350]])
    assert_allclose(result["persistence"], np.repeat(y[row_indices - 1], 7).reshape(2, 7))
    assert_allclose(result["mean"][:, 0], y[dataset.split.train_rows].mean())


def test_saved_model_forecasts_from_a_short_history(weekly_evaluation):
    model = Model.model_validate_json(weekly_evaluation.model.model_dump_json())
    frame = make_sales(407)
    assert model.predict(frame[:400], last=1).equals(weekly_evaluation.model.predict(frame[:400], last=1))
    short = model.predict(frame[393:400], last=1)
    assert (short["y_lo"] < frame["y"][400:].to_numpy()).all() and (short["y_hi"] > frame["y"][400:].to_numpy()).all()
    assert np.corrcoef(short["y_pred"], frame["y"][400:])[0, 1] > 0.98
    assert short["note"].str.contains("rests on fewer than 28 earlier rows").all()
    newer = model.predict(frame[397:400], last=1)
    assert frame["y"][400:].reset_index(drop=True).between(newer["y_lo"], newer["y_hi"]).mean() > 0.8


def test_forecast_resumes_after_a_gap_and_a_stale_target_widens_the_interval(weekly_evaluation):
    frame = make_sales(407)
    complete = weekly_evaluation.model.predict(frame[:400], last=1)
    stale = weekly_evaluation.model.predict(frame[:400].assign(y=frame["y"][:380]), last=1)
    gapped = weekly_evaluation.model.predict(frame[:400].drop(range(389, 399)), last=1)
    assert np.abs(gapped["y_pred"] - frame["y"][400:].to_numpy()).max() < 0.8
    assert ((stale["y_hi"] - stale["y_lo"]) > 1.2 * (complete["y_hi"] - complete["y_lo"])).all()
    assert stale["note"].str.contains("stale").all()


def test_single_outlier_does_not_affect_later_forecasts(weekly_evaluation):
    frame = make_sales()
    with_outlier = frame.assign(y=frame["y"].where(frame.index != 390, 5000))
    assert_allclose(
        *(weekly_evaluation.model.predict(rows, last=1)["y_pred"] for rows in (frame, with_outlier)), atol=0.15
    )


def test_nonseasonal_model_is_compared_with_seasonal_naive_across_gaps(train_model):
    frame = make_sales()
    baselines = train_model(frame[frame.index % 19 != 5], {"window.seasons": []}).baselines
    assert baselines["seasonal"].compute_target_metrics(0)["rmse"] < 0.35


def test_the_plot_goes_past_the_end_of_the_data(weekly_evaluation):
    measured_line, forecast_line = plot_forecast(weekly_evaluation, Labeler({}, "en")).axes[0].lines
    table = weekly_evaluation.model.predict(make_sales(), last=1)
    assert_allclose(forecast_line.get_ydata(), table["y_pred"])
    assert (forecast_line.get_xdata() == table["time"]).all() and np.isnan(measured_line.get_ydata()[-7:]).all()


@pytest.mark.parametrize("network", ["bp", "elman"])
def test_known_ahead_input_is_used(train_model, network):
    frame = make_sales().assign(offer=np.random.default_rng(1).random(400).round(2))
    frame["y"] += 3 * frame["offer"]
    evaluation = train_model(frame, {"network.type": network}, known_ahead=["offer"])
    assert evaluation.plan.task.window.seasons == [7]
    assert evaluation.held_out.compute_target_metrics(0)["rmse"] < 0.33  # 0.9 without it


def test_groups_of_any_size_and_several_targets_are_each_forecast(train_model):
    parts = [make_sales(300, seed).assign(site=f"s{seed}", z=-make_sales(300, seed + 5)["y"]) for seed in range(2)]
    parts[1][["y", "z"]] *= 1000
    held_out = train_model(pd.concat(parts), group="site", target=["y", "z"]).held_out
    errors = held_out.residuals / np.where(held_out.row_indices < 300, 1, 1000)[:, None, None]
    for group_errors in (errors[held_out.row_indices < 300], errors[held_out.row_indices >= 300]):
        assert (np.sqrt(np.nanmean(group_errors**2, axis=(0, 1))) < 0.28).all()


@pytest.mark.parametrize("is_multiplicative", [True, False])
def test_logarithm_is_selected_for_multiplicative_seasonality(train_model, is_multiplicative):
    months = np.arange(150)
    rng = np.random.default_rng(0)
    seasonal_term = 0.2 * np.sin(months * np.pi / 6) + rng.normal(0, 0.02, 150)
    y = 100 * np.exp(months / 80 + seasonal_term) if is_multiplicative else 100 + 3 * months + 100 * seasonal_term
    evaluation = train_model(pd.DataFrame({"time": pd.date_range("2000", periods=150, freq="MS"), "y": y}))
    assert (evaluation.dataset.pipeline.find_stage(Logarithm) is not None) == is_multiplicative


def test_annual_dip_is_forecast_from_the_previous_year(train_model):
    frame = make_sales(640)
    frame["y"] -= 4 * np.exp(-(((frame["time"].dt.day_of_year - 220) / 12) ** 2))
    errors = [
        train_model(rows, {"split.test": 140 / len(rows)}).held_out.compute_target_metrics(0)["rmse"]
        for rows in (frame, frame[260:])
    ]
    assert errors[0] < 0.7 * errors[1]


def test_constant_initial_segment_does_not_degrade_the_forecast(train_model):
    frame = make_sales()
    frame.loc[:60, "y"] = 0
    assert train_model(frame).held_out.compute_target_metrics(0)["rmse"] < 0.3


def test_series_too_short_for_its_period_is_forecast_without_seasons(train_model):
    assert train_model(make_sales(34)).plan.task.window.seasons == []
