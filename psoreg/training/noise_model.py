"""Learning where a model's errors are large and where they are small, from its out-of-fold errors."""

import numpy as np

from psoreg.pipeline.curve import Curve
from psoreg.stages.interval_scale_model import NoiseModel

_MAX_FEATURE_COUNT = 12
_MAX_ERROR_COUNT = 20_000
_FOLD_COUNT = 4
_MIN_RELATIVE_ERROR = 0.03  # so that no interval shrinks to nothing
_PENALTIES = [(1e9, 1e9), (30, 1e9), (3, 1e9), (30, 300), (3, 300), (30, 10), (3, 10)]
"""On the curve in the prediction, and on those in the features. Each pair must validate better than those before it."""


def fit_noise_model(errors: np.ndarray, predicted: np.ndarray, features: np.ndarray) -> tuple[NoiseModel, np.ndarray]:
    """Return a model of one target's absolute `errors` [rows, steps], relative to each step's mean.

    Also return its out-of-fold value for each error.
    """
    rows, steps = np.nonzero(~np.isnan(errors))
    relative_errors = errors[rows, steps] / (np.nanmean(errors, axis=0)[steps] + 1e-12) + _MIN_RELATIVE_ERROR
    sample = np.random.default_rng(0).permutation(len(rows))[:_MAX_ERROR_COUNT]
    sizes = relative_errors[sample]
    indices = _screen_features(features[rows[sample]], sizes)
    knots = [_place_knots(predicted[rows, steps], 8), *(_place_knots(features[:, index], 4) for index in indices)]
    columns = [predicted[rows[sample], steps[sample]], *features[rows[sample]].T[indices]]
    design = np.hstack([_build_hat_basis(values, points) for values, points in zip(columns, knots, strict=True)])
    is_prediction_term = np.arange(design.shape[1]) < len(knots[0])
    folds = _FOLD_COUNT * rows[sample] // len(errors)

    def build_model(coefficients: np.ndarray) -> NoiseModel:
        heights = np.split(coefficients, np.cumsum([len(points) for points in knots])[:-1])
        by_prediction, *curves = (Curve(x=x, y=y) for x, y in zip(knots, heights, strict=True))
        by_feature = [
            (int(index), curve) for index, curve in zip(indices, curves, strict=True) if np.ptp(curve.y) > 1e-3
        ]
        return NoiseModel(by_prediction=by_prediction, by_feature=by_feature)

    best_loss = np.inf
    best_penalties = np.empty(0)
    best_fits: list[np.ndarray] = []
    for pair in _PENALTIES:
        penalties = np.where(is_prediction_term, *pair)
        fits = [_fit_gamma_regression(design[folds != k], sizes[folds != k], penalties) for k in range(_FOLD_COUNT)]
        log_means = np.vecdot(design, np.array(fits)[folds])
        if (loss := np.mean(sizes * np.exp(-log_means) + log_means)) < best_loss - 0.005 - 1 / len(sample):
            best_loss = loss
            best_penalties = penalties
            best_fits = fits
    out_of_fold = np.empty(errors.shape)
    for fold, coefficients in enumerate(best_fits):
        is_held_out = _FOLD_COUNT * np.arange(len(errors)) // len(errors) == fold
        out_of_fold[is_held_out] = build_model(coefficients).predict(predicted[is_held_out], features[is_held_out])
    return build_model(_fit_gamma_regression(design, sizes, best_penalties)), out_of_fold


def _screen_features(features: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the features with which the errors correlate most, either along them or towards their ends."""
    centered = features - np.median(features, axis=0)
    sizes = (sizes - sizes.mean()) / (sizes.std() + 1e-12)
    z_scores = np.maximum(
        *(
            np.abs(sizes @ part) / (part.std(axis=0) + 1e-12) / np.sqrt(len(part))
            for part in (centered, np.abs(centered))
        )
    )
    return np.sort(np.argsort(-z_scores, kind="stable")[: min(_MAX_FEATURE_COUNT, np.sum(z_scores > 2.5))])


def _place_knots(values: np.ndarray, count: int) -> np.ndarray:
    return np.unique(np.quantile(values, np.linspace(0.02, 0.98, count)))


def _build_hat_basis(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.transpose([np.interp(values, knots, heights) for heights in np.eye(len(knots))])


def _fit_gamma_regression(design: np.ndarray, sizes: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Fit mean = exp(design @ coefficients) by Fisher scoring, with a ridge penalty on each coefficient."""
    inverse_information = np.linalg.inv(design.T @ design + np.diag(penalties))
    coefficients = np.zeros(len(penalties))
    for _ in range(12):
        residuals = np.minimum(sizes * np.exp(-design @ coefficients) - 1, 6)  # which bounds an outlier's influence
        coefficients += 0.7 * inverse_information @ (design.T @ residuals - penalties * coefficients)
    return coefficients
