"""Choosing the Kalman filters that correct one output, on its out-of-fold errors."""

import numpy as np

from psoreg.config.schema import Metric
from psoreg.fitting.averaging import compute_ensemble_weights
from psoreg.network.loss import compute_loss
from psoreg.pipeline.schedule import MeasurementSchedule
from psoreg.stages.kalman_bias_corrector import FilterBank

MIN_MEASUREMENT_COUNT = 20
_MAX_MEASUREMENT_COUNT = 3000
_CANDIDATE_COUNT = 96
_MAX_FILTER_COUNT = 8
_MAX_SLOPE_COUNT = 12
_MIN_GAINS = {300: 0.0, 1000: 0.01}
"""The fraction of the error that the filters must save, by the number of errors. The best of many saves a little on
pure noise too, but a short history may hide its drift."""
_OUTLIER_QUANTILE = 0.99
_OUTLIER_MARGIN = 2  # times that quantile of the innovations: 5.2 SDs if they are normal, and more for heavy tails


def fit_filter_bank(
    features: np.ndarray,
    outputs: np.ndarray,
    labels: np.ndarray,
    schedule: MeasurementSchedule,
    is_required: bool,
    metric: Metric = "rmse",
    noise_mean: float | None = None,
) -> FilterBank | None:
    """Return the average of the filters that best correct `outputs`, if it lowers their error or `is_required`."""
    rows = schedule.measured_rows[-_MAX_MEASUREMENT_COUNT:]
    if len(rows) < MIN_MEASUREMENT_COUNT:
        return None
    errors = labels[rows] - outputs[rows]
    bank = _draw_candidates(features[rows], outputs[rows], errors, max(1, np.median(np.diff(rows))))
    bank = bank.model_copy(update={"noise_mean": noise_mean or 0})
    regressors = bank.build_regressors(features, outputs, rows)
    residuals = np.tile(errors, (_CANDIDATE_COUNT + 1, 1))  # the last row stays uncorrected
    starts, ends = schedule.locate(rows)
    newest_indices = ends - 1 - (len(schedule.measured_rows) - len(rows))
    z_scores = np.empty((len(rows), _CANDIDATE_COUNT))
    for series in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(starts)) + 1):
        (states,), z_scores[series] = bank.run_filters(features, outputs, labels, rows[None, series])
        informed = series[newest_indices[series] >= series[0]]
        newest = newest_indices[informed]
        ages = rows[informed] - rows[newest]
        residuals[:-1, informed] -= bank.extrapolate(regressors[informed], states[newest - series[0]], ages).T

    residuals = residuals[: _CANDIDATE_COUNT + (not is_required)]
    if metric == "mae" and noise_mean is None:  # the filters follow the mean, so measure its distance from the median
        noise = residuals[residuals.var(axis=1).argmin()]
        return fit_filter_bank(
            features, outputs, labels, schedule, is_required, metric, noise.mean() - np.median(noise)
        )
    weights = compute_ensemble_weights(residuals[..., None], metric)
    weights[np.argsort(-weights, kind="stable")[_MAX_FILTER_COUNT:]] = 0
    weights /= weights.sum()
    selected = np.flatnonzero(weights[:_CANDIDATE_COUNT])
    rmse = float(np.sqrt(np.mean((weights @ residuals) ** 2))) + 1e-9
    min_gain = np.interp(len(rows), list(_MIN_GAINS), list(_MIN_GAINS.values()))
    is_worse = compute_loss(weights @ residuals, metric) > (1 - min_gain) ** 2 * compute_loss(errors, metric)
    if not len(selected) or (not is_required and is_worse):
        return None
    tables = {name: getattr(bank, name)[selected] for name in ("variances", "time_constants", "initial_state")}
    tables["outlier_thresholds"] = _OUTLIER_MARGIN * np.quantile(
        np.abs(z_scores[:, selected]), _OUTLIER_QUANTILE, axis=0
    )
    return bank.model_copy(update=tables | {"filter_weights": weights[selected], "corrected_rmse": rmse})


def _draw_candidates(features: np.ndarray, outputs: np.ndarray, errors: np.ndarray, spacing: float) -> FilterBank:
    """Return a Latin hypercube of filters over their variances and time constants, with and without each state."""
    varying = np.flatnonzero(features.std(axis=0) > 1e-6)
    z_scores = (features[:, varying] - features[:, varying].mean(axis=0)) / features[:, varying].std(axis=0)
    ranking = np.argsort(-np.abs((outputs - outputs.mean()) @ z_scores), kind="stable")
    indices = np.sort(varying[ranking[:_MAX_SLOPE_COUNT]])
    rng = np.random.default_rng(0)

    def draw_log_uniform(low: float, high: float) -> np.ndarray:
        return low * (high / low) ** ((rng.permutation(_CANDIDATE_COUNT) + 0.5) / _CANDIDATE_COUNT)

    total_variance = draw_log_uniform(0.02, 300)
    smooth, rough, gain, slopes = (
        total_variance * draw_log_uniform(*ends) * (rng.random(_CANDIDATE_COUNT) < 0.75)
        for ends in [(0.03, 3), (0.03, 3), (0.01, 1), (0.01, 3)]
    )
    fast, medium, slow = (spacing * draw_log_uniform(*ends) for ends in [(0.5, 15), (2, 1000), (10, 2000)])
    variances = np.transpose([smooth, smooth, rough, gain, *[slopes / max(len(indices), 1)] * len(indices)])
    rmse = float(np.sqrt(np.mean(errors**2))) + 1e-9
    return FilterBank(
        feature_indices=indices.tolist(),
        center=np.r_[0, 0, 0, outputs.mean(), features[:, indices].mean(axis=0)],
        scale=np.r_[1, 1, 1, outputs.std() + 1e-6, features[:, indices].std(axis=0)],
        variances=variances,
        time_constants=np.transpose([fast, fast, medium, *[slow] * (1 + len(indices))]),
        filter_weights=np.full(_CANDIDATE_COUNT, 1 / _CANDIDATE_COUNT),
        initial_state=np.zeros(variances.shape),
        uncorrected_rmse=rmse,
        corrected_rmse=rmse,
    )
