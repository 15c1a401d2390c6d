"""Fitting the stages that give each row its prediction interval."""

import math

import numpy as np
import pandas as pd

from psoreg.data.samples import subsample_rows
from psoreg.stages.adaptive_interval_scale import AdaptiveIntervalScale
from psoreg.stages.conformal_interval import ConformalInterval
from psoreg.stages.interval_scale_model import IntervalScaleModel
from psoreg.training.calibration import Calibration
from psoreg.training.noise_model import fit_noise_model
from psoreg.training.novelty import fit_novelty_detector

_ADAPTIVE_WINDOW_SIZE = 4  # in measurements; more for a forecast with a long horizon
_MIN_INDEPENDENT_FORECASTS = 50  # fewer cannot show where the errors are large


def compute_conformal_quantile(residuals: np.ndarray, level: float) -> float | None:
    """Return the conformal half-width, or None if there are too few residuals for that level."""
    sizes = np.abs(residuals[~np.isnan(residuals)])
    rank = math.ceil(round((len(sizes) + 1) * level, 9))  # 100 * 0.55 is a little above 55 in binary
    return float(np.partition(sizes, rank - 1)[rank - 1]) if 0 < rank <= len(sizes) else None


def add_novelty_detector(calibration: Calibration) -> None:
    training = calibration.dataset.training
    if detector := fit_novelty_detector(calibration.pipeline, training.x[training.row_indices]):
        calibration.append_stage(detector)


def add_conformal_interval(calibration: Calibration, allows_for_drift: bool) -> None:
    """Add a model of the errors' size, and the conformal quantile of the errors relative to it."""
    pipeline = calibration.pipeline
    training = calibration.dataset.training
    features = calibration.dataset.samples.x
    rows = calibration.rows
    residuals = calibration.labels - calibration.outputs
    if allows_for_drift:
        residuals[rows] = _amplify_drift(residuals[rows])
    errors = np.abs(residuals)

    predicted = calibration.signals.select(rows).decode(calibration.outputs[rows])
    plain_features = features[rows, : len(pipeline.features)]
    if training.regressor_set.validation_uncertainty > 1 / _MIN_INDEPENDENT_FORECASTS:
        predicted = 0 * predicted
        plain_features = plain_features[:, :0]
    noise_models = []
    scales = np.full(errors.shape, np.nan)
    for index in range(len(pipeline.targets)):
        steps = slice(index, None, len(pipeline.targets))
        noise_model, scales[rows, steps] = fit_noise_model(errors[rows, steps], predicted[:, steps], plain_features)
        noise_models.append(noise_model)

    quantiles = [compute_conformal_quantile(relative, calibration.level) for relative in (errors / scales)[rows].T]
    half_widths = [None if quantile is None else quantile + 1e-12 for quantile in quantiles]
    variances = pipeline.ensemble.predict_with_variance(features, subsample_rows(training.row_indices, 1024))[1]
    calibration.append_stage(ConformalInterval(half_widths=half_widths))
    calibration.append_stage(
        IntervalScaleModel(noise_models=noise_models, usual_variance=np.quantile(variances, 0.95, axis=0))
    )
    calibration.residuals = residuals
    calibration.absolute_errors = errors
    calibration.half_widths = scales * np.array(half_widths, float)


def _amplify_drift(residuals: np.ndarray) -> np.ndarray:
    """Return residuals as the future will have them. A fold lies between rows that trained, and the future does not.

    So their low-frequency part is made up to twice as large, if there is enough of it to be drift. It is also
    shuffled, since it belongs to the time and not to the features.
    """
    window_size = max(25, len(residuals) // 16)
    drift = pd.DataFrame(residuals).rolling(window_size, center=True, min_periods=1).mean().fillna(0).to_numpy()
    fraction = np.mean(drift**2, axis=0) / (np.nanmean(residuals**2, axis=0) + 1e-30)
    return residuals - drift + np.interp(fraction, [0.05, 0.2], [1, 2]) * np.random.default_rng(0).permutation(drift)


def add_adaptive_scale(calibration: Calibration) -> None:
    """Add the stage that follows recent errors, and take the conformal quantile again with it."""
    pipeline = calibration.pipeline
    rows = calibration.rows
    spacing = max(target.spacing for target in pipeline.target_columns)
    window_size = round(_ADAPTIVE_WINDOW_SIZE * max(1, (pipeline.target_lag + pipeline.steps) / (4 * spacing)))
    relative_errors = calibration.absolute_errors / calibration.half_widths
    counts = np.isfinite(calibration.absolute_errors).sum(axis=0).clip(1)
    means = np.nan_to_num(np.nansum(relative_errors, axis=0) / counts) + 1e-9
    stage = AdaptiveIntervalScale(window_size=window_size, mean_relative_errors=means)
    corrections = np.ones(pipeline.output_count)
    for output, schedule in enumerate(calibration.schedules):
        factors = stage.compute_factors(schedule, relative_errors[:, output], output, rows)
        corrections[output] = (
            compute_conformal_quantile(relative_errors[rows, output] / factors, calibration.level) or 1
        )
        calibration.half_widths[rows, output] *= corrections[output] * factors
    conformal = pipeline.find_stage(ConformalInterval)
    assert conformal
    pairs = zip(conformal.half_widths, corrections.tolist(), strict=True)
    calibration.replace_stage(conformal, ConformalInterval(half_widths=[width and width * c for width, c in pairs]))
    calibration.append_stage(AdaptiveIntervalScale(window_size=window_size, mean_relative_errors=means / corrections))
