"""A test for degradation of the errors, with a low false alarm rate under daily repetition.

The newest 50, 100, 200 ... errors are compared with the reference errors of the run. Absolute errors are capped, so
that one mistyped lab value cannot decide the result. Autocorrelated errors carry little evidence each, so their first
differences are tested too: those are nearly independent, and scale with the errors.
"""

from dataclasses import dataclass

import numpy as np

from psoreg.model.profile import ErrorStatistics, ReferenceMetrics

MIN_MEASUREMENT_COUNT = 12
"""With fewer measured values than this, only gross errors are reported."""

_MIN_WINDOW_LENGTH = 50
_MAX_ERROR_RATIO = 4  # times the reference mean absolute error: 3.2 SD of a normal error
_MIN_Z_SCORE = 3.2  # benchmarks/monitor.py measures the resulting false alarm rate and detection delay
_MIN_DEGRADATION_RATIO = 1.3  # a smaller increase is not reported, however significant
_GROSS_DEGRADATION_RATIO = 5  # a larger increase is reported, however few errors show it


@dataclass(frozen=True, slots=True)
class Degradation:
    """The RMSE and bias of the newest `error_count` errors."""

    error_count: int
    rmse: float
    bias: float


def compute_reference_metrics(errors: np.ndarray, row_indices: np.ndarray, rmse: float) -> ReferenceMetrics:
    """Summarise `errors`, which are in time order. `row_indices` index the records, where each group is contiguous."""
    if len(errors) < MIN_MEASUREMENT_COUNT:
        return make_normal_reference(len(errors), rmse)
    spacing = max(1, int(np.median(np.diff(np.sort(row_indices)))))
    differences = _compute_differences(errors, row_indices, spacing)
    # Autocorrelated errors may also have autocorrelated magnitudes, though a short record rarely shows it.
    return ReferenceMetrics(
        rmse=rmse,
        errors=_summarize_errors(errors, _compute_autocorrelation_time(errors)),
        error_differences=_summarize_errors(differences),
        spacing=spacing,
    )


def make_normal_reference(error_count: int, rmse: float) -> ReferenceMetrics:
    """Return the reference for `error_count` errors with this `rmse`, assumed to be independent and normal."""
    return ReferenceMetrics(
        rmse=rmse,
        errors=ErrorStatistics(
            error_count=error_count,
            mean_absolute_error=0.8 * rmse,
            coefficient_of_variation=0.75,
            autocorrelation_time=1,
        ),
        error_differences=None,
        spacing=1,
    )


def detect_degradation(errors: np.ndarray, row_indices: np.ndarray, reference: ReferenceMetrics) -> Degradation | None:
    """Return the trailing window with the most significant degradation, or None. `errors` are in time order."""
    if len(errors) < MIN_MEASUREMENT_COUNT:
        is_gross = len(errors) >= 3 and np.median(np.abs(errors)) > _GROSS_DEGRADATION_RATIO * reference.rmse
        return Degradation(len(errors), float(np.sqrt(np.mean(errors**2))), float(errors.mean())) if is_gross else None
    differences = _compute_differences(errors, row_indices, reference.spacing)
    degradation = None
    max_z_score = _MIN_Z_SCORE
    for error_count in sorted({min(_MIN_WINDOW_LENGTH << power, len(errors)) for power in range(16)}):
        rmse = float(np.sqrt(np.mean(errors[-error_count:] ** 2)))
        if rmse <= _MIN_DEGRADATION_RATIO * reference.rmse:
            continue
        # Slow drift may appear only after the run's own rows.
        autocorrelation_time = _compute_autocorrelation_time(errors[:-error_count][-2000:])
        z_score = max(
            _compute_z_score(errors[-error_count:], reference.errors, autocorrelation_time),
            _compute_z_score(differences[-error_count:], reference.error_differences),
        )
        if z_score > max_z_score:
            degradation = Degradation(error_count, rmse, float(errors[-error_count:].mean()))
            max_z_score = z_score
    return degradation


def _compute_differences(errors: np.ndarray, row_indices: np.ndarray, spacing: int) -> np.ndarray:
    """Return the first differences of `errors` within each group; NaN after a gap, over which they may have drifted."""
    order = np.argsort(row_indices)
    differences = np.full(len(errors), np.nan)
    differences[order[1:]] = np.where(np.diff(row_indices[order]) <= 1.5 * spacing, np.diff(errors[order]), np.nan)
    return differences


def _summarize_errors(errors: np.ndarray, autocorrelation_time: float = 1) -> ErrorStatistics:
    absolute_errors = np.abs(errors[~np.isnan(errors)])
    absolute_errors = np.minimum(absolute_errors, _MAX_ERROR_RATIO * absolute_errors.mean())
    # A seasonal pattern, such as larger errors by day, is autocorrelated but averages out within a window.
    window_length = min(_MIN_WINDOW_LENGTH, len(absolute_errors) // 2)
    window_means = np.convolve(absolute_errors, np.ones(window_length) / window_length, "valid")
    batch_means_time = 2 * window_length * window_means.var() / (absolute_errors.var() or 1)
    return ErrorStatistics(
        error_count=len(absolute_errors),
        mean_absolute_error=absolute_errors.mean(),
        # The lower bound is the value for normal errors: a small sample may vary less by chance.
        coefficient_of_variation=max(0.75, absolute_errors.std() / (absolute_errors.mean() or 1)),
        autocorrelation_time=max(
            autocorrelation_time, min(_compute_autocorrelation_time(absolute_errors), batch_means_time)
        ),
    )


def _compute_autocorrelation_time(values: np.ndarray) -> float:
    """Return the integrated autocorrelation time, summed up to the first lag with a negligible autocorrelation."""
    centered = values - values.sum() / max(1, len(values))
    autocorrelation_time = 1.0
    for lag in range(1, min(len(values) // 4, 2000)):
        if (correlation := centered[lag:] @ centered[:-lag] / (centered @ centered or 1)) < 0.5 / np.sqrt(len(values)):
            break
        autocorrelation_time += 2 * correlation
    return autocorrelation_time


def _compute_z_score(errors: np.ndarray, reference: ErrorStatistics | None, autocorrelation_time: float = 1) -> float:
    """Return the z-score of the excess of `errors` over `reference`, allowing for the sampling error of both."""
    absolute_errors = np.abs(errors[~np.isnan(errors)])
    if not reference or len(absolute_errors) < MIN_MEASUREMENT_COUNT:
        return 0
    absolute_errors = absolute_errors / (reference.mean_absolute_error or 1e-100)
    ratio = max(np.minimum(absolute_errors, _MAX_ERROR_RATIO).mean(), float(np.median(absolute_errors)))
    autocorrelation_time = max(autocorrelation_time, reference.autocorrelation_time)
    standard_error = reference.coefficient_of_variation * np.sqrt(
        sum(min(1, autocorrelation_time / error_count) for error_count in (len(absolute_errors), reference.error_count))
    )
    return (
        float(np.log(ratio) / min(standard_error, np.log(_GROSS_DEGRADATION_RATIO) / _MIN_Z_SCORE))
        if ratio > _MIN_DEGRADATION_RATIO
        else 0
    )
