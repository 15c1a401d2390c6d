"""Error metrics and conformal intervals, in the data's units. An undefined metric is None."""

import math
from typing import Any

import numpy as np

Scores = dict[str, Any]

_MIN_PROBABILITY = 1e-15  # keeps the log loss of a wrong 0 or 1 finite


def compute_metrics(actual: np.ndarray, predicted: np.ndarray, *, binary: bool = False) -> Scores:
    """Score one target over the values that were observed. `binary` adds the metrics for 0/1 targets."""
    is_observed = ~np.isnan(actual)
    actual = actual[is_observed]
    predicted = predicted[is_observed]
    row_count = len(actual)
    errors = predicted - actual
    is_nonzero = actual != 0
    ss_res = float(errors @ errors)
    # Rounding leaves a constant such as 0.1 a tiny spread around its own mean.
    ss_tot = float(np.sum((actual - actual.mean()) ** 2)) if row_count and np.ptp(actual) else 0.0
    mse = _compute_mean(errors**2)
    scores = {
        "n": row_count,
        "r2": 1 - ss_res / ss_tot if ss_tot else None,
        "mae": _compute_mean(np.abs(errors)),
        "mse": mse,
        "rmse": None if mse is None else math.sqrt(mse),
        "mape": _compute_mean(100 * np.abs(errors[is_nonzero] / actual[is_nonzero])),
        "mape_left_out": int(row_count - is_nonzero.sum()),
        "mbe": _compute_mean(errors),
        "rpd": math.sqrt(ss_tot / (row_count - 1) / mse) if ss_tot and mse else None,
        "ss_res": ss_res,
        "ss_tot": ss_tot,
    }
    if binary:
        true_class_probability = np.clip(np.where(actual == 1, predicted, 1 - predicted), _MIN_PROBABILITY, 1)
        scores |= {
            "accuracy": _compute_mean((predicted >= 0.5) == actual),
            "log_loss": _compute_mean(-np.log(true_class_probability)),
        }
    return scores


def compute_forecast_metrics(actual: np.ndarray, predicted: np.ndarray, naive_errors: np.ndarray) -> Scores:
    """Return MASE, and sMAPE in percent from 0 to 200, as the M4 competition defines them.

    `naive_errors` is each value's MASE denominator. MASE leaves out the values for which it is NaN or 0.
    """
    is_observed = ~np.isnan(actual)
    errors = np.abs(predicted - actual)
    is_scaled = is_observed & (naive_errors > 0)
    magnitudes = (np.abs(actual) + np.abs(predicted))[is_observed]
    return {
        "mase": _compute_mean(errors[is_scaled] / naive_errors[is_scaled]),
        "smape": _compute_mean(200 * errors[is_observed] / np.where(magnitudes == 0, 1, magnitudes)),
    }


def compute_interval_metrics(
    actual: np.ndarray, predicted: np.ndarray, lower: np.ndarray, upper: np.ndarray, level: float
) -> Scores:
    """Score the observed values that have an interval. The pinball loss is a mean over its limits and `predicted`."""
    is_scored = ~np.isnan(actual + lower + upper)
    actual, predicted, lower, upper = (values[is_scored] for values in (actual, predicted, lower, upper))
    tail = (1 - level) / 2
    probabilities = np.array([[tail], [0.5], [1 - tail]])
    residuals = actual - np.array([lower, predicted, upper])
    excess = np.maximum(lower - actual, 0) + np.maximum(actual - upper, 0)
    return {
        "pinball": _compute_mean(np.maximum(probabilities * residuals, (probabilities - 1) * residuals).ravel()),
        "winkler": _compute_mean(upper - lower + excess / tail),
    }


def compute_coverage(residuals: np.ndarray, lower_widths: np.ndarray, upper_widths: np.ndarray) -> float | None:
    """Return the fraction of residuals within their interval, among those that are observed and have one."""
    margins = np.minimum(upper_widths - residuals, lower_widths + residuals)
    return _compute_mean(margins[~np.isnan(margins)] >= 0)


def to_strict_json(tree: Any) -> Any:
    """Return a copy that strict JSON can hold: Python's own numbers, and None for NaN and infinity."""
    if isinstance(tree, dict):
        return {key: to_strict_json(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [to_strict_json(value) for value in tree]
    if isinstance(tree, np.generic):
        tree = tree.item()
    return None if isinstance(tree, float) and not math.isfinite(tree) else tree


def _compute_mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
