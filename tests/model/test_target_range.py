"""Output bounds, the logarithm and its mean correction."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psoreg.stages.logarithm import Logarithm
from psoreg.training.calibration import with_mean_factors
from psoreg.training.stage_selection import select_transforms
from psoreg.workers import Workers

HOURS = pd.date_range("2024", periods=600, freq="h")


@pytest.fixture
def train_model(make_plan_and_dataset, quick_settings, fit_and_evaluate):
    def train_and_evaluate(frame, settings):
        plan, dataset = make_plan_and_dataset(frame, quick_settings | settings)
        dataset = select_transforms(plan, dataset, Workers())
        return fit_and_evaluate(plan, dataset)

    return train_and_evaluate


def make_prices():
    noise = pd.Series(np.random.default_rng(0).normal(size=600)).ewm(alpha=0.03).mean().to_numpy()
    return pd.DataFrame({"time": HOURS, "y": 30 * np.exp(0.5 * noise / noise.std())})


def test_inferred_upper_bound_applies_until_a_measurement_exceeds_it(make_dataset, fit_linear_model):
    wave = 60 + 70 * np.sin(np.arange(600) / 8)
    frame = pd.DataFrame({"time": HOURS, "y": np.where(np.arange(600) < 500, wave.clip(max=100), wave)})
    predicted = fit_linear_model(make_dataset(frame, {"window.length": 2})).predict(frame)["y_pred"]
    first_above = int(np.argmax(frame["y"] > 100))
    assert predicted[: first_above + 1].max() == 100
    assert predicted[first_above + 1 :].max() > 125


def test_configured_limits_always_apply(make_dataset, fit_linear_model):
    frame = pd.DataFrame({"time": HOURS, "y": 60 + np.linspace(0, 50, 600)})
    assert (
        fit_linear_model(make_dataset(frame, {"window.length": 2}, limits={"y": [0, 100]}))
        .predict(frame)["y_pred"]
        .max()
        <= 100
    )


@pytest.mark.parametrize("logarithm", [False, True])
def test_prediction_tracks_a_target_that_turns_negative(train_model, logarithm):
    settings = {"logarithm": logarithm, "window.length": 1, "network.linear_path": True, "split.test": 0}
    frame = make_prices()
    model = train_model(frame[:500], settings).model
    frame.loc[500:, "y"] = -20
    assert model.predict(frame, last=1)["y_pred"].item() == pytest.approx(-20, abs=6)


def test_a_model_of_a_logarithm_predicts_the_mean_and_stays_finite(train_model):
    a, noise = np.random.default_rng(0).normal(size=(2, 3000))
    evaluation = train_model(pd.DataFrame({"a": a, "y": np.exp(3 + a + 0.8 * noise)}), {"logarithm": True})
    inputs = np.array([-1, 0, 1, 25])
    predicted = evaluation.model.predict(pd.DataFrame({"a": inputs}))["y_pred"].to_numpy()
    assert predicted[:3] == pytest.approx(np.exp(3 + inputs[:3] + 0.8**2 / 2), rel=0.1)
    assert predicted[3] < 100 * evaluation.dataset.labels.max()
    for forecasts in (evaluation.held_out, evaluation.baselines["ridge"]):
        assert forecasts.predicted.sum() == pytest.approx(forecasts.actual.sum(), rel=0.15)
    assert 0.86 < evaluation.compute_target_coverage(0) < 0.94


def test_log_mean_factor_of_normal_errors_is_half_their_variance(make_dataset, table_frame):
    dataset = make_dataset(table_frame)
    signals = dataset.signals.with_pipeline(dataset.pipeline.with_stages([Logarithm(target="y", low=1e-9, high=1e9)]))
    predicted, noise = np.random.default_rng(0).normal(size=(2, 100_000, 1))
    pipeline = with_mean_factors(signals, np.zeros(len(predicted), int), predicted, predicted + 0.1 + 0.6 * noise)
    assert np.log(pipeline.find_stage(Logarithm).mean_factors) == pytest.approx([0.18], abs=0.01)


@given(st.floats(-1e6, 1e6))
def test_the_extended_logarithm_is_invertible_everywhere(value):
    logarithm = Logarithm(target="y", low=0.5, high=300)
    assert logarithm.inverse_transform(logarithm.transform(np.array(value))) == pytest.approx(value, abs=1e-9)


def test_task_description_omits_an_absent_bias_correction(train_model):
    a, noise = np.random.default_rng(0).normal(size=(2, 600))
    frame = pd.DataFrame({"time": HOURS, "a": a, "y": np.where(np.arange(600) % 40 == 0, a + 0.1 * noise, np.nan)})
    model = train_model(frame, {"window.horizon": 0, "window.target_history": True, "window.length": 1}).model
    assert not model.corrects_bias
    assert model.task == "predicts y at t from 1 input up to t"
