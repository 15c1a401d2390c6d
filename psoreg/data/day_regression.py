"""Estimating what kinds of days add to a series: the regression step of calendar adjustment.

The level and the weekly profile are filtered out of the values and of the days' indicators alike. By the
Frisch-Waugh theorem, a regression of the one on the other then gives the effects.
"""

import numpy as np

_LEVEL_RADIUS = 7  # in days; the window is longer than the longest break
_PROFILE_RADIUS = 4  # in weeks
_ITERATION_COUNT = 15
_MAX_RESIDUAL_IN_SCALES = 30


class DayPanel:
    """The rows of all series as one array [days, slots of the day], in which empty weeks separate the series."""

    def __init__(self, days: np.ndarray, slots: np.ndarray, slot_count: int, series_codes: np.ndarray) -> None:
        """The arguments are integers, and describe each row. `series_codes` count from 0 and leave none out."""
        days = days - days.min()
        first_days = np.full(series_codes.max() + 1, days.max())
        last_days = np.zeros(len(first_days), int)
        np.minimum.at(first_days, series_codes, days)
        np.maximum.at(last_days, series_codes, days)
        lengths = last_days - first_days + 1 + 7 * _PROFILE_RADIUS
        starts = np.cumsum(lengths) - lengths
        self.series_codes = np.repeat(np.arange(len(lengths)), lengths)
        self.day_indices = np.minimum(np.arange(lengths.sum()) + (first_days - starts)[self.series_codes], days.max())
        """For each day of the panel, the days since the first day of any series."""
        self._cells = (days + (starts - first_days)[series_codes]) * slot_count + slots
        self._shape = (lengths.sum(), slot_count)

    def compute_anomalies(self, values: np.ndarray) -> np.ndarray:
        """Return the filtered mean of the rows in each day and slot; NaN where there is none."""
        return filter_level_and_week(_average_by_key(values, self._cells, np.prod(self._shape)).reshape(self._shape))

    def average_by_series(self, values: np.ndarray) -> np.ndarray:
        return _average_by_key(values.ravel(), self.series_codes.repeat(self._shape[1]), self.series_codes[-1] + 1)

    def pool_series(self, anomalies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean over the series in units of each one's scale, and those scales.

        Series share their shocks, such as the weather, so a date counts as one observation however many it has.
        """
        scales = np.nan_to_num(self.average_by_series(np.abs(anomalies)))
        scaled = anomalies / np.where(scales > 1e-9, scales, np.nan)[self.series_codes, None]
        scaled = scaled.clip(-_MAX_RESIDUAL_IN_SCALES, _MAX_RESIDUAL_IN_SCALES)
        day_count = self.day_indices.max() + 1
        return np.column_stack([_average_by_key(slot, self.day_indices, day_count) for slot in scaled.T]), scales

    def fit_gains(self, anomalies: np.ndarray, scales: np.ndarray, pooled_fit: np.ndarray) -> np.ndarray:
        """Return each series' multiple of `pooled_fit`. One that has seen few of the days stays near its scale."""
        fitted = np.where(np.isnan(anomalies), np.nan, pooled_fit[self.day_indices])
        day_counts = np.bincount(self.series_codes, np.isfinite(anomalies).any(axis=1))
        products, squares = (
            np.nan_to_num(self.average_by_series(fitted * other)) * day_counts for other in (anomalies, fitted)
        )
        prior_weight = np.pi / 2  # the variance of normal noise whose mean absolute value is 1
        return (products + prior_weight * scales) / (squares + prior_weight)


def _average_by_key(values: np.ndarray, keys: np.ndarray, key_count: int) -> np.ndarray:
    counts = np.bincount(keys, np.isfinite(values), key_count)
    return np.bincount(keys, np.nan_to_num(values), key_count) / np.where(counts, counts, np.nan)


def filter_level_and_week(values: np.ndarray) -> np.ndarray:
    """Subtract from [days, columns] the mean of the same weekday in nearby weeks, then that of the nearby days."""
    values = values - _compute_moving_mean(values, _PROFILE_RADIUS, 7)
    return values - _compute_moving_mean(values, _LEVEL_RADIUS, 1)


def _compute_moving_mean(values: np.ndarray, radius: int, stride: int) -> np.ndarray:
    totals, counts = (
        sum(padded[offset : offset + len(values)] for offset in range(0, 2 * radius * stride + 1, stride))
        for part in (np.nan_to_num(values), np.isfinite(values).astype(np.int8))
        for padded in [np.pad(part, [(radius * stride,) * 2, (0, 0)])]
    )
    return totals / np.maximum(counts, 1)


def remove_covariates(anomalies: np.ndarray, covariates: list[np.ndarray]) -> np.ndarray:
    """Return the residuals of a regression on the covariates' anomalies, slot by slot."""
    if not covariates:
        return anomalies
    residuals = anomalies.copy()
    for slot, values in enumerate(anomalies.T):
        design = np.nan_to_num([covariate[:, slot] for covariate in covariates]).T * np.isfinite(values)[:, None]
        residuals[:, slot] -= design @ np.linalg.lstsq(design, np.nan_to_num(values), rcond=1e-6)[0]
    return residuals


def fit_sparse_effects(design: np.ndarray, anomalies: np.ndarray) -> np.ndarray:
    """Return [indicators, slots] by adaptive ridge regression, which sets effects under two standard errors to 0."""
    gram = design.T @ design
    moments = design.T @ anomalies
    total_variance = np.mean(anomalies**2) + 1e-12
    variance = total_variance
    prior_variances = np.full(len(gram), 4 * variance)
    for _ in range(_ITERATION_COUNT):
        effects = np.linalg.solve(gram + np.diag(variance / (prior_variances + 1e-12 * variance)), moments)
        prior_variances = np.mean(effects**2, axis=1)
        # The floor keeps the system regular where collinear indicators fit exactly.
        variance = np.mean((anomalies - design @ effects) ** 2) + 1e-6 * total_variance
    return np.where(prior_variances[:, None] > 1e-4 * variance, effects, 0)


def compute_validation_errors(design: np.ndarray, anomalies: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return each day's mean squared error under the effects that are fitted without its fold."""
    errors = np.empty(len(design))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        effects = fit_sparse_effects(design[~is_held_out], anomalies[~is_held_out])
        errors[is_held_out] = np.mean((anomalies[is_held_out] - design[is_held_out] @ effects) ** 2, axis=1)
    return errors
