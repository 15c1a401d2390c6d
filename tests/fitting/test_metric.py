"""`metric: mae` on simulated exponential noise, whose median is ln 2 = 0.69 and whose mean is 1."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.linear_model import QuantileRegressor

from psoreg.config import load_config
from psoreg.errors import ConfigError
from psoreg.fitting.averaging import compute_ensemble_weights
from psoreg.fitting.fit import fit_ensemble, make_trainer
from psoreg.network.batches import FeatureColumns
from psoreg.network.layout import Layout
from psoreg.network.loss import HUBER_DELTA_RATIO
from psoreg.network.objective import DriftingObjective, Objective
from psoreg.network.reference import forward
from psoreg.training.assembly import assemble_model
from psoreg.workers import Workers

ROW_COUNT = 2000
LAB_WINDOW = {"horizon": 0, "length": 1, "adapt": True}
TASKS = {
    "table": {},
    "adam": {"trainer": {"algorithm": "adam", "learning_rate": 0.02}},
    "logarithm": {"logarithm": True},
    "elman": {"window": {"horizon": 0, "length": 2}},
    "corrected": {"window": LAB_WINDOW},
    "simulation": {"window": {"horizon": 0, "length": 1, "free_run": True}},
    "seasons": {"window": {"steps": 2, "seasons": [12], "length": 1}},
}


def simulate_skewed_frame(drift_sd=0.0):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (ROW_COUNT, 2))
    drift = drift_sd * rng.normal(size=ROW_COUNT).cumsum()
    y = 3 + np.tanh(2 * x[:, 0]) + 0.5 * x[:, 1] + drift + rng.exponential(size=ROW_COUNT)
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y})


@pytest.mark.parametrize("task", TASKS)
def test_prediction_is_median(make_job, task):
    frame = simulate_skewed_frame(0.05 * (task == "corrected"))
    if task == "seasons":
        frame = pd.DataFrame(
            {"y": np.sin(np.arange(ROW_COUNT) * np.pi / 6) + np.random.default_rng(0).exponential(size=ROW_COUNT)}
        )
    plan, dataset = make_job(frame, metric="mae", split={"folds": 2}, network={"hidden": 4}, **TASKS[task])
    fit_result = fit_ensemble(plan, dataset.training, Workers())
    model = assemble_model(plan, dataset, fit_result.ensemble, fit_result.out_of_fold, False).model
    rows = dataset.split.train_rows
    predicted = dataset.signals.with_pipeline(model).predict(rows).decode(rows)[0]
    # The mean would lie above 1 - 1/e = 0.63 of the values.
    assert np.mean(dataset.labels[rows] < predicted) == pytest.approx(0.5, abs=0.04)


def test_linear_path_matches_quantile_regression(make_job):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (600, 2))
    # The noise grows with `a`, so its slope is 0.69 for the median and 1 for the mean.
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": 2 * x[:, 1] + 3 * x[:, 0] * rng.exponential(size=600)})
    plan, dataset = make_job(frame, metric="mae", logarithm=False)
    training = dataset.training
    linear = make_trainer(plan, training, Workers()).linear_models[0][-1]
    rows = training.row_indices
    expected = QuantileRegressor(alpha=0).fit(training.x[rows], training.y[rows, 0])
    assert_allclose(linear.slopes.ravel(), expected.coef_, atol=0.03)
    assert_allclose(linear.intercept, expected.intercept_, atol=0.03)


@pytest.mark.parametrize("autocorrelation", [0, 0.8])
def test_gradient_matches_finite_differences(autocorrelation):
    rng = np.random.default_rng(0)
    layout = Layout(length=1, features=3, hidden=4, outputs=1)
    x = rng.normal(size=(90, 3))
    labels = rng.exponential(size=(90, 1))
    weights = rng.normal(0, 0.4, layout.weight_count)

    def compute_absolute_errors(weights):
        errors = (forward(layout, weights, x[:, None]) - labels)[:, 0]
        return np.abs(errors - autocorrelation * np.append(0, errors[:-1]))

    mae = compute_absolute_errors(weights).mean()
    delta = HUBER_DELTA_RATIO * mae

    def compute_smoothed_loss(weights):
        errors = compute_absolute_errors(weights)
        return np.where(errors > delta, errors, errors**2 / (2 * delta) + delta / 2).mean() ** 2

    columns = FeatureColumns(x, np.ones(90, bool), np.ones(90, int))
    objective = (DriftingObjective if autocorrelation else Objective)(
        layout, columns, np.arange(90), labels, metric="mae"
    )
    objective.ar_coefficients = np.full((89, 1), autocorrelation)
    objective.initial_error_scale = 1
    loss, gradient = objective.compute_gradient(weights.astype(np.float32))
    assert_allclose(objective.compute_mse(weights.astype(np.float32)), mae**2, rtol=1e-4)
    assert_allclose(loss, compute_smoothed_loss(weights), rtol=1e-4)
    assert_allclose(gradient, approx_fprime(weights, compute_smoothed_loss), atol=1e-3)


def test_ensemble_weights_follow_metric():
    noise = np.random.default_rng(0).exponential(size=(4000, 1))
    errors = np.array([np.log(2) - noise, 1 - noise])
    assert compute_ensemble_weights(errors, "mae")[0] > 0.8
    assert compute_ensemble_weights(errors, "rmse")[1] > 0.8


@pytest.mark.parametrize(
    "setting",
    [{"trainer.algorithm": "lm"}, {"network.output": "logistic"}, {"window.wavelet": {}}, {"pso.weights.loss": "mse"}],
)
def test_least_squares_setting_is_refused(setting):
    with pytest.raises(ConfigError, match="cannot be combined with metric: mae"):
        load_config({"data": {"path": "unused.csv"}, "metric": "mae"}, setting)
