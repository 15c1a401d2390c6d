import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics as sk

from psoreg.evaluation.metrics import compute_coverage, compute_metrics, to_strict_json
from psoreg.training.intervals import compute_conformal_quantile


@given(st.integers(2, 200), st.sampled_from([1e-6, 1, 1e9]))
def test_scores_match_scikit_learn(count, scale):
    rng = np.random.default_rng(count)
    actual = scale * rng.normal(3, 1, count)
    predicted = actual + scale * rng.normal(0.2, 0.5, count)
    scores = compute_metrics(actual, predicted)
    expected = {
        "n": count,
        "r2": sk.r2_score(actual, predicted),
        "mae": sk.mean_absolute_error(actual, predicted),
        "mse": sk.mean_squared_error(actual, predicted),
        "rmse": sk.root_mean_squared_error(actual, predicted),
        "mape": 100 * sk.mean_absolute_percentage_error(actual, predicted),
        "mbe": predicted.mean() - actual.mean(),
        "rpd": actual.std(ddof=1) / sk.root_mean_squared_error(actual, predicted),
    }
    assert {key: scores[key] for key in expected} == approx(expected, rel=1e-9, abs=0)


def test_mape_excludes_zero_targets_and_counts_them():
    scores = compute_metrics(np.array([1.0, 0, 2]), np.array([0.9, 0.1, 2.1]))
    assert (scores["mape"], scores["mape_left_out"]) == (approx(7.5), 1)


def test_only_observed_targets_are_scored():
    scores = compute_metrics(np.array([1, np.nan, 3]), np.array([2.0, 50, 3]))
    assert (scores["n"], scores["mse"], scores["r2"]) == (2, 0.5, 0.5)


@pytest.mark.parametrize(
    "actual, predicted, undefined",
    [
        ([0.1, 0.1, 0.1], [0.2, 0.1, 0], {"r2", "rpd"}),
        ([1, 2], [1, 2], {"rpd"}),
        ([0, 0], [1, 2], {"r2", "rpd", "mape"}),
        ([np.nan], [1], {"r2", "rpd", "mape", "mae", "mse", "rmse", "mbe"}),
    ],
)
def test_undefined_metrics_are_none(actual, predicted, undefined):
    scores = compute_metrics(np.array(actual, float), np.array(predicted, float))
    assert {key for key, value in scores.items() if value is None} == undefined


def test_accuracy_and_log_loss_match_scikit_learn():
    rng = np.random.default_rng(0)
    probability = rng.random(200)
    actual = (rng.random(200) < probability).astype(float)
    scores = compute_metrics(actual, probability, binary=True)
    assert scores["accuracy"] == approx(sk.accuracy_score(actual, probability >= 0.5))
    assert scores["log_loss"] == approx(sk.log_loss(actual, probability))
    assert np.isfinite(compute_metrics(np.array([1.0, 0]), np.array([-0.2, 1]), binary=True)["log_loss"])


@pytest.mark.parametrize("count, level, expected", [(19, 0.9, 18), (9, 0.9, 9), (8, 0.9, None), (99, 0.55, 55)])
def test_half_width_is_the_conformal_rank(count, level, expected):
    residuals = np.append(np.arange(count, 0, -1) * (-1.0) ** np.arange(count), np.nan)
    assert compute_conformal_quantile(residuals, level) == expected


def test_intervals_cover_new_residuals_at_their_level():
    draws = np.random.default_rng(0).standard_t(3, size=(2000, 20))
    widths = np.array([compute_conformal_quantile(draw[:19], 0.9) for draw in draws])
    assert compute_coverage(draws[:, 19], widths, widths) == approx(0.9, abs=0.02)


def test_coverage_skips_steps_without_an_interval():
    residuals = np.array([[1.0, 9], [-3, 9], [np.nan, 9]])
    assert compute_coverage(residuals, *np.array([[2, np.nan]] * 2)) == 0.5


def test_strict_gives_strict_json():
    tree = {"a": [np.float32(0.5), np.int64(2), np.True_], "b": (np.nan, -np.inf)}
    assert json.dumps(to_strict_json(tree), allow_nan=False) == '{"a": [0.5, 2, true], "b": [null, null]}'
