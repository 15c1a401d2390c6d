"""Simulated contenders of equal merit must be called different in no more than about 5 % of cases."""

import numpy as np
import pytest
from scipy.signal import lfilter

from psoreg.comparison.significance_tests import get_verdict, run_error_test
from psoreg.evaluation.significance import ALPHA

CASE_COUNT = 1000
MAX_FALSE_ALARM_RATE = 0.075  # 5 % and the simulation's own error


def simulate_errors(rng, shape, autocorrelation=0.0, horizon=1):
    """Unit-variance errors: AR(1) with `autocorrelation`, then summed over `horizon` rows like forecast errors."""
    shocks = rng.normal(size=(*shape[:-1], shape[-1] + 200))
    return lfilter(np.ones(horizon) * np.sqrt((1 - autocorrelation**2) / horizon), [1, -autocorrelation], shocks)[
        ..., 200:
    ]


def simulate_verdicts(draw_losses, horizon, overlap=None):
    rng = np.random.default_rng(0)
    tests = [run_error_test(*draw_losses(rng), horizon, overlap)[0] for _ in range(CASE_COUNT)]
    return np.array([get_verdict(test.mean, test.p_value) for test in tests])


def simulate_losses(rng, folds, repeats, rows, autocorrelation=0.0, horizon=1, seed_sd=0.0, rival_error_ratio=1.0):
    """`seed_sd` is the SD by which each training's log error varies. Repeats share their rows' errors."""
    shapes = [(2, folds, repeats, 1), (2, folds, 1, rows)]
    rival_losses, pso_losses = (
        np.exp(seed_sd * rng.normal(size=shapes[0])) * simulate_errors(rng, shapes[1], autocorrelation, horizon)
    ) ** 2
    return list(pso_losses), list(rival_error_ratio**2 * rival_losses)


@pytest.mark.parametrize(
    "horizon, overlap, design",
    [
        (None, None, {"folds": 1, "repeats": 1, "rows": 40}),
        (None, 0.25, {"folds": 5, "repeats": 1, "rows": 40, "seed_sd": 0.2}),
        (None, 0.25, {"folds": 5, "repeats": 5, "rows": 40, "seed_sd": 0.02}),
        (None, None, {"folds": 1, "repeats": 5, "rows": 500, "seed_sd": 0.2}),
        (6, None, {"folds": 1, "repeats": 1, "rows": 150, "horizon": 6}),
        (1, None, {"folds": 1, "repeats": 1, "rows": 300, "autocorrelation": 0.5}),
        (1, None, {"folds": 1, "repeats": 1, "rows": 300, "autocorrelation": 0.9}),
        (1, None, {"folds": 1, "repeats": 1, "rows": 700, "autocorrelation": 0.98}),
        (1, None, {"folds": 5, "repeats": 1, "rows": 200, "autocorrelation": 0.9, "seed_sd": 0.2}),
        (None, 0.5, {"folds": 3, "repeats": 1, "rows": 100, "seed_sd": 0.2}),
        (1, None, {"folds": 3, "repeats": 1, "rows": 100, "autocorrelation": 0.5, "seed_sd": 0.2}),
    ],
    ids=str,
)
def test_equal_contenders_are_seldom_called_different(horizon, overlap, design):
    rate = np.mean(simulate_verdicts(lambda rng: simulate_losses(rng, **design), horizon, overlap) != "no-clear-gain")
    print(f"false alarms: {rate:.1%}")
    assert rate <= MAX_FALSE_ALARM_RATE


def test_a_soft_sensors_slow_drift_under_noise_seldom_misleads():
    def draw_losses(rng):
        rival_losses, pso_losses = (
            simulate_errors(rng, (2, 1, 700), autocorrelation=0.98) + simulate_errors(rng, (2, 1, 700))
        ) ** 2
        return [pso_losses], [rival_losses]

    rate = np.mean(simulate_verdicts(draw_losses, 1) != "no-clear-gain")
    print(f"false alarms: {rate:.1%}")
    assert rate <= MAX_FALSE_ALARM_RATE


def test_treating_correlated_rows_as_independent_would_mislead():
    rate = np.mean(
        simulate_verdicts(lambda rng: simulate_losses(rng, 1, 1, 300, autocorrelation=0.9), None) != "no-clear-gain"
    )
    print(f"false alarms: {rate:.1%}")
    assert rate > 0.3


@pytest.mark.parametrize("rival_error_ratio, expected", [(1.3, "pso-helps"), (1 / 1.3, "pso-hurts")])
@pytest.mark.parametrize("horizon, overlap, autocorrelation", [(None, 0.25, 0), (1, None, 0.5)])
def test_a_real_difference_is_detected(rival_error_ratio, expected, horizon, overlap, autocorrelation):
    rate = np.mean(
        simulate_verdicts(
            lambda rng: simulate_losses(rng, 5, 1, 200, autocorrelation, rival_error_ratio=rival_error_ratio),
            horizon,
            overlap,
        )
        == expected
    )
    print(f"found: {rate:.1%}")
    assert rate > 0.8


@pytest.mark.parametrize("horizon, overlap, autocorrelation", [(None, 0.5, 0), (1, None, 0.5)])
def test_a_fourfold_gain_is_detected_with_three_folds_and_ten_rivals(horizon, overlap, autocorrelation):
    rng = np.random.default_rng(0)
    tests = [
        run_error_test(
            *simulate_losses(rng, 3, 1, 100, autocorrelation, seed_sd=0.1, rival_error_ratio=4), horizon, overlap
        )[0]
        for _ in range(200)
    ]
    rate = np.mean([10 * test.p_value < ALPHA for test in tests])
    print(f"found: {rate:.1%}")
    assert rate > 0.8


def test_a_large_gain_is_detected_though_one_fold_holds_most_of_the_error():
    pso_losses, rival_losses = simulate_losses(np.random.default_rng(0), 3, 1, 100, rival_error_ratio=100)
    pso_losses[0][0, :2] *= 1000  # two extrapolated rows
    assert 10 * run_error_test(pso_losses, rival_losses, None, 0.5)[0].p_value < ALPHA


def fit_random_features(rng, inputs, target, train_indices, test_indices):
    """Return the squared test errors of a network with a random hidden layer and a ridge output, as [1, rows]."""
    features = np.tanh(inputs @ rng.normal(size=(inputs.shape[1], 12)) / 2 + rng.normal(size=12))
    train = features[train_indices]
    weights = np.linalg.solve(train.T @ train + 0.01 * np.eye(12), train.T @ target[train_indices])
    return (features[test_indices] @ weights - target[test_indices])[None] ** 2


@pytest.mark.parametrize("is_series", [False, True])
def test_trained_models_that_differ_only_in_their_seed_are_seldom_called_different(is_series):
    blocks = np.array_split(np.arange(150 * is_series, 300), 3)
    splits = [(np.arange(block[0]) if is_series else np.setdiff1d(np.arange(300), block), block) for block in blocks]

    def draw_losses(rng):
        *inputs, noise = simulate_errors(rng, (4, 300), autocorrelation=0.8 * is_series)
        target = inputs[0] + np.sin(inputs[1]) * inputs[2] + 0.2 * noise
        return [[fit_random_features(rng, np.transpose(inputs), target, *split) for split in splits] for _ in range(2)]

    rate = np.mean(simulate_verdicts(draw_losses, *((1, None) if is_series else (None, 0.5))) != "no-clear-gain")
    print(f"false alarms: {rate:.1%}")
    assert rate <= 0.05
