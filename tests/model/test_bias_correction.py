import numpy as np
from numpy.testing import assert_allclose

from psoreg.pipeline.schedule import build_schedule
from psoreg.stages.kalman_bias_corrector import FilterBank

ROWS = np.arange(60)
DISTANCES = np.abs(ROWS[:, None] - ROWS)


def make_filter_bank(feature_index, variances, time_constants, filter_weights, uncorrected_rmse):
    return FilterBank(
        feature_indices=[feature_index],
        center=np.zeros(5),
        scale=np.ones(5),
        variances=variances,
        time_constants=time_constants,
        filter_weights=filter_weights,
        initial_state=np.zeros((len(filter_weights), 5)),
        uncorrected_rmse=uncorrected_rmse,
        corrected_rmse=1,
    )


def predict_gaussian_process(kernel, errors, series_ids, lag):
    """Return each row's posterior mean, given the errors of its series that are at least `lag` rows old."""
    means = []
    for row in ROWS:
        available = np.flatnonzero(~np.isnan(errors) & (row - lag >= ROWS) & (series_ids == series_ids[row]))
        weights = np.linalg.solve(kernel[np.ix_(available, available)] + np.eye(len(available)), errors[available])
        means.append(kernel[row, available] @ weights)
    return np.array(means)


def test_filter_bank_equals_gaussian_process_regression_on_available_errors():
    rng = np.random.default_rng(0)
    lag = 2
    x = rng.normal(size=(60, 2))
    outputs, noise = rng.normal(size=(2, 60))
    labels = np.where(rng.random(60) < 0.6, outputs + 0.5 * noise, np.nan)
    variances = rng.uniform(0.2, 3, (2, 5))
    time_constants = rng.uniform(2, 30, (2, 5))
    variances[:, 1] = variances[:, 0]
    time_constants[:, 1] = time_constants[:, 0]
    bank = make_filter_bank(1, variances, time_constants, [0.3, 0.7], uncorrected_rmse=1)
    series_ids = ROWS // 35
    schedule = build_schedule(~np.isnan(labels), series_ids, lag, spacing=1, is_worst_case=False)

    expected = np.zeros(60)
    for weight, state_variances, state_times in zip(bank.filter_weights, variances, time_constants, strict=True):
        factors = [1 + DISTANCES / state_times[0], 0, 1, np.outer(outputs, outputs), np.outer(x[:, 1], x[:, 1])]
        terms = zip(state_variances, factors, state_times, strict=True)
        kernel = sum(variance * factor * np.exp(-DISTANCES / time) for variance, factor, time in terms)
        expected += weight * predict_gaussian_process(kernel, labels - outputs, series_ids, lag)
    assert_allclose(bank.compute_corrections(schedule, x, outputs, labels, ROWS), expected, atol=1e-6)


def test_single_filter_equals_gaussian_process_with_explicit_kernel():
    feature, outputs, selector, noise = np.random.default_rng(0).normal(size=(4, 5000))[:, :60]
    x = feature[:, None]
    labels = np.where(selector > 0, noise, np.nan)
    bank = make_filter_bank(0, [[2, 2, 0.5, 0.3, 0.7]], [[4, 4, 20, 9, 9]], [1], uncorrected_rmse=10)
    kernel = 2 * (1 + DISTANCES / 4) * np.exp(-DISTANCES / 4) + 0.5 * np.exp(-DISTANCES / 20)
    kernel += (0.3 * np.outer(outputs, outputs) + 0.7 * x * x.T) * np.exp(-DISTANCES / 9)
    series_ids = np.zeros(60, int)
    schedule = build_schedule(~np.isnan(labels), series_ids, lag=3, spacing=1, is_worst_case=False)
    expected = predict_gaussian_process(kernel, labels - outputs, series_ids, lag=3)
    assert_allclose(bank.compute_corrections(schedule, x, outputs, labels, ROWS), expected, atol=1e-5)
