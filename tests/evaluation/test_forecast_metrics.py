"""MASE, sMAPE, the pinball loss and the Winkler score, against scikit-learn and worked examples."""

import numpy as np
import pandas as pd
from pytest import approx
from sklearn.metrics import mean_pinball_loss

from psoreg.evaluation.forecasts import Forecasts
from psoreg.evaluation.metrics import compute_forecast_metrics, compute_interval_metrics


def test_mase_and_smape_match_a_worked_example():
    actual = np.array([10, 0, -4, np.nan, 6])
    predicted = np.array([15, 0, 4, 1, 2])
    scores = compute_forecast_metrics(actual, predicted, naive_errors=np.array([5, 5, 2, 2, 0]))
    assert scores == approx({"mase": (1 + 0 + 4) / 3, "smape": (40 + 0 + 200 + 100) / 4})


def test_interval_metrics_match_scikit_learn():
    actual, predicted = np.random.default_rng(0).normal(size=(2, 200))
    lower = predicted - 1
    upper = predicted + 2
    losses = [mean_pinball_loss(actual, q, alpha=p) for q, p in ((lower, 0.1), (predicted, 0.5), (upper, 0.9))]
    # The Winkler score is 2 / alpha times the sum of the pinball losses of the limits.
    expected = {"pinball": np.mean(losses), "winkler": 2 / 0.2 * (losses[0] + losses[2])}
    assert compute_interval_metrics(actual, predicted, lower, upper, 0.8) == approx(expected)
    assert compute_interval_metrics(actual, predicted, lower * np.nan, upper, 0.8) == dict.fromkeys(expected)


def test_mase_scales_each_group_by_its_training_rows(make_dataset):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"time": np.tile(pd.date_range("2024", periods=80), 2), "shop": np.repeat(["a", "b"], 80)})
    frame["y"] = (rng.normal(size=160) * np.repeat([1, 100], 80)).round(3)
    settings = {"window.steps": 2, "window.seasons": [7], "split.test_from": "2024-03-01"}
    dataset = make_dataset(frame, settings, group="shop", target="y")
    rows = dataset.split.test_rows
    scores = Forecasts.from_predictions(dataset, rows, np.zeros((len(rows), 2))).compute_all_metrics()["y"]
    training = frame[frame["time"] < "2024-03-01"]
    scales = training.groupby("shop")["y"].diff(7).abs().groupby(training["shop"]).mean()
    assert scores["mase"] == approx(np.nanmean(np.abs(dataset.labels[rows].T) / scales[frame["shop"][rows]].to_numpy()))
