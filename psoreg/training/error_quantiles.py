"""Estimating the quantiles of a model's errors from its out-of-fold residuals, each divided by its row's half-width."""

import numpy as np

from psoreg.pipeline.curve import Curve
from psoreg.stages.error_quantiles import ErrorQuantiles, compute_log_odds
from psoreg.training.calibration import Calibration
from psoreg.training.intervals import compute_conformal_quantile

_MAX_RESIDUAL_COUNT = 200_000
_LOG_ODDS_SPACING = 0.2
_MAX_LOG_ODDS = 14  # a probability of about 1e-6
_MIN_TAIL_COUNT = 3  # residuals beyond the last quantile that is read from them
_BLOCK_COUNT = 10
_MIN_SKEW_T = 2.5
_MIN_OVERCOVERAGE_EVIDENCE = 10  # a log likelihood ratio
# Rows that are always covered count for a fifth. If they are half of all rows, a 90 % interval then covers 88 % of the
# others and 94 % in all. With full weight that is 80 % and 90 %, and with none 90 % and 95 %.
_OVERCOVERED_WEIGHT = 0.2


def add_error_quantiles(calibration: Calibration) -> None:
    pipeline = calibration.pipeline
    rows = calibration.rows[:: -(-len(calibration.rows) * pipeline.steps // _MAX_RESIDUAL_COUNT)]
    batch = calibration.signals.select(rows)
    outputs = calibration.outputs[rows]
    unbounded = calibration.residuals[rows] / calibration.half_widths[rows]
    # The limits lie around the output as it is bounded, so a night that is predicted below 0 is no error.
    shifts = np.round((outputs - batch.apply_bounds(outputs)) / calibration.half_widths[rows], 9)
    predicted = batch.decode(outputs)
    curves = []
    for index in range(len(pipeline.targets)):
        steps = slice(index, None, len(pipeline.targets))
        is_known = np.isfinite(unbounded[:, steps] + shifts[:, steps])
        residuals = (unbounded + shifts)[:, steps][is_known]
        if (unit := compute_conformal_quantile(unbounded[:, steps][is_known], calibration.level)) is None:
            curves.append(Curve(x=[0], y=[0]))  # the target has no half-widths either
            continue
        is_kept = ~_find_overcovered(residuals, predicted[:, steps][is_known], calibration.level, pipeline.steps)
        is_kept |= np.random.default_rng(0).random(len(is_kept)) < _OVERCOVERED_WEIGHT
        # In this unit, errors that are symmetric keep the limits at one half-width, with each step's conformal margin.
        # It is near 1, unless the fit is exact.
        curves.append(fit_quantile_curve(residuals[is_kept] / max(unit, 0.5), calibration.level))
    calibration.append_stage(ErrorQuantiles(curves=curves, level=calibration.level))


def _find_overcovered(residuals: np.ndarray, predicted: np.ndarray, level: float, step_count: int) -> np.ndarray:
    """Return a mask of the lowest and highest predictions, as far as the interval almost never misses there.

    Those are rows such as a solar plant's nights. They would let all the misses that the level allows fall on the
    other rows. Each end is a change point in the rate of misses, from a tenth of the nominal one to that itself.
    """
    miss_rate = 1 - level
    is_missed = np.abs(residuals) > 1
    log_ratios = np.where(is_missed, np.log(0.1), np.log((1 - miss_rate / 10) / level))
    is_overcovered = np.zeros(len(residuals), bool)
    for sign in (1, -1):
        order = np.argsort(sign * predicted, kind="stable")
        evidence = np.cumsum(log_ratios[order]) / step_count  # each label is predicted once for each step
        if evidence.max() > _MIN_OVERCOVERAGE_EVIDENCE:
            is_overcovered[order[: evidence.argmax() + 1]] = True
    return is_overcovered


def fit_quantile_curve(residuals: np.ndarray, level: float) -> Curve:
    """Return the quantiles of `residuals`, which are in time order. They are skewed as far as that is beyond chance."""
    count = len(residuals)
    limit = float(compute_log_odds(np.array((1 + level) / 2)))
    max_log_odds = max(limit, np.log(count / _MIN_TAIL_COUNT))
    log_odds = np.arange(_LOG_ODDS_SPACING, max_log_odds, _LOG_ODDS_SPACING)
    log_odds = np.unique([0, *log_odds, limit, max_log_odds])
    upper_probabilities = 1 / (1 + np.exp(-log_odds))
    ranks = np.ceil(np.round((count + 1) * (2 * upper_probabilities - 1), 9)).astype(int)
    sizes = np.append(0, np.sort(np.abs(residuals)))[ranks.clip(max=count)]

    x = np.append(-log_odds[:0:-1], log_odds)
    symmetric = np.append(-sizes[:0:-1], sizes)
    empirical = np.quantile(residuals, 1 / (1 + np.exp(-x)), method="weibull")
    y = symmetric + _compute_skew_weight(residuals) * (empirical - symmetric)
    # Beyond the residuals, each tail is exponential, with the slope of its outer half.
    inner = np.interp([-max_log_odds / 2, max_log_odds / 2], x, y)
    ends = y[[0, -1]] + (y[[0, -1]] - inner) * (_MAX_LOG_ODDS - max_log_odds) / (max_log_odds / 2)
    if max_log_odds < _MAX_LOG_ODDS:
        x = np.array([-_MAX_LOG_ODDS, *x, _MAX_LOG_ODDS])
        y = np.array([ends[0], *y, ends[1]])
    return Curve(x=x, y=np.maximum.accumulate(y))


def _compute_skew_weight(residuals: np.ndarray) -> float:
    """Return from 0 to 1 how clearly one sign prevails, among all the residuals or among the largest.

    The standard error also comes from blocks of rows, since a drift gives one sign to many rows at once.
    """
    if len(residuals) < 2 * _BLOCK_COUNT:
        return 0
    squared_t = 0.0
    for threshold in (0, *np.quantile(np.abs(residuals), [0.8, 0.9])):
        signs = np.sign(residuals) * (np.abs(residuals) > threshold)
        block_means = [block.mean() for block in np.array_split(signs, _BLOCK_COUNT)]
        variance = max(np.var(block_means, ddof=1) / _BLOCK_COUNT, np.mean(signs**2) / len(signs))
        squared_t = max(squared_t, signs.mean() ** 2 / (variance + 1e-300))
    return 1 - (_MIN_SKEW_T**2 / max(squared_t, _MIN_SKEW_T**2)) ** 2
