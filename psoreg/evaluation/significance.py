"""Paired tests: is a mean difference in loss more than chance?"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05


@dataclass(frozen=True, slots=True)
class MeanDifference:
    """A mean whose ratio to its standard error follows Student's t."""

    mean: float
    standard_error: float
    degrees_of_freedom: float
    test_name: str
    alpha_fraction: float = 1.0
    """The fraction of ALPHA that this test spends, if it is one of several tests of the same mean (Bonferroni)."""

    @property
    def p_greater(self) -> float:
        """The one-sided p-value for a mean above zero."""
        if self.standard_error == 0:
            return float(1 - np.sign(self.mean)) / 2
        return float(stdtr(self.degrees_of_freedom, -self.mean / self.standard_error))

    @property
    def p_value(self) -> float:
        return min(1.0, 2 * min(self.p_greater, 1 - self.p_greater) / self.alpha_fraction)

    @property
    def margin(self) -> float:
        """Half the width of the two-sided confidence interval."""
        return float(stdtrit(self.degrees_of_freedom, 1 - self.alpha_fraction * ALPHA / 2)) * self.standard_error


def run_paired_t_test(differences: np.ndarray, test: str = "paired t", overlap: float = 0.0) -> MeanDifference:
    """Test independent differences. A single difference has an infinite standard error."""
    sample_size = len(differences)
    standard_error = math.sqrt((1 / sample_size + overlap) * differences.var(ddof=1)) if sample_size > 1 else math.inf
    return MeanDifference(float(differences.mean()), standard_error, max(sample_size - 1, 1), test)


def run_nadeau_bengio_test(differences: np.ndarray, test_over_train: float) -> MeanDifference:
    """Test one difference per fold, allowing for the training rows that folds share (Nadeau and Bengio 2003)."""
    return run_paired_t_test(differences, "Nadeau-Bengio", test_over_train)


def run_diebold_mariano_test(differences: np.ndarray, horizon: int) -> MeanDifference | None:
    """Test forecasts `horizon` rows ahead, in the form of Harvey, Leybourne and Newbold (1997). None if undefined."""
    sample_size = len(differences)
    covariances = _compute_autocovariances(differences)
    variance = (covariances[0] + 2 * covariances[1:horizon].sum()) / sample_size
    if horizon >= sample_size or variance <= 0:
        return None
    correction = (sample_size + 1 - 2 * horizon + horizon * (horizon - 1) / sample_size) / sample_size
    return MeanDifference(
        float(differences.mean()), math.sqrt(variance / correction), sample_size - 1, "Diebold-Mariano"
    )


def estimate_mean_with_long_run_variance(differences: np.ndarray) -> MeanDifference:
    """Test differences that stay correlated for an unknown time.

    The variance is the mean power of the lowest-frequency cosines (Lazarus, Lewis, Stock and Watson 2018). Their
    number, and with it the degrees of freedom, shrinks with the lag at which the autocorrelation reaches zero.
    """
    sample_size = len(differences)
    if sample_size < 3:
        return run_paired_t_test(differences)
    zero_crossing_lag = max(1, int(np.argmax(_compute_autocovariances(differences) <= 0)))
    cosine_count = int(max(2, min(sample_size / (12 * zero_crossing_lag), math.sqrt(sample_size))))
    spectrum = np.fft.rfft(differences - differences.mean(), 2 * sample_size)[1 : cosine_count + 1]
    cosines = (spectrum * np.exp(-0.5j * np.pi * np.arange(1, cosine_count + 1) / sample_size)).real
    standard_error = math.sqrt(2 * np.mean(cosines**2)) / sample_size
    return MeanDifference(float(differences.mean()), standard_error, cosine_count, "Diebold-Mariano, long-run variance")


def estimate_autoregressive_mean(differences: np.ndarray) -> MeanDifference:
    """Test differences that follow an AR(1) process, on the effective sample size n (1 - rho) / (1 + rho)."""
    if len(differences) < 3 or not np.ptp(differences):
        return run_paired_t_test(differences)
    covariances = _compute_autocovariances(differences)
    correlation = max(0.0, covariances[1] / covariances[0])
    effective_size = max(2.0, len(differences) * (1 - correlation) / (1 + correlation))
    standard_error = math.sqrt(differences.var(ddof=1) / effective_size)
    return MeanDifference(float(differences.mean()), standard_error, effective_size - 1, "paired t, AR(1)")


def run_row_test(differences: np.ndarray, horizon: int | None) -> MeanDifference:
    """Test one difference per row. `horizon` is None for independent rows, else the forecast horizon."""
    if horizon is None:
        return run_paired_t_test(differences)
    return select_most_conservative(
        estimate_mean_with_long_run_variance(differences), run_diebold_mariano_test(differences, horizon)
    )


def linearize_log_ratio(
    numerators: np.ndarray, denominators: np.ndarray, numerator_mean: float, denominator_mean: float
) -> np.ndarray:
    """Return terms whose mean is the logarithm of the ratio of the two means, and has its variance (delta method)."""
    return np.log(numerator_mean / denominator_mean) + numerators / numerator_mean - denominators / denominator_mean


def select_most_conservative(*tests: MeanDifference | None) -> MeanDifference:
    return max((test for test in tests if test), key=lambda test: test.margin)


def add_independent_error(main: MeanDifference, noise: MeanDifference) -> MeanDifference:
    """Add a second, independent source of error to a test, with Welch and Satterthwaite's degrees of freedom."""
    variance = main.standard_error**2 + noise.standard_error**2
    if not 0 < variance < math.inf:
        return main
    degrees = 1 / sum((part.standard_error**2 / variance) ** 2 / part.degrees_of_freedom for part in (main, noise))
    return MeanDifference(main.mean, math.sqrt(variance), degrees, f"{main.test_name}, {noise.test_name}")


def apply_holm_correction(p_values: list[float]) -> list[float]:
    """Correct p-values for their number, so that ALPHA bounds the chance of any false alarm among them (Holm 1979)."""
    order = np.argsort(p_values)
    corrected = np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected.tolist()


def _compute_autocovariances(values: np.ndarray) -> np.ndarray:
    sample_size = len(values)
    fft_length = 1 << (2 * sample_size).bit_length()
    return np.fft.irfft(np.abs(np.fft.rfft(values - values.mean(), fft_length)) ** 2)[:sample_size] / sample_size
