import numpy as np
import pytest
from pytest import approx
from scipy import fft, stats

from psoreg.evaluation.significance import (
    add_independent_error,
    apply_holm_correction,
    estimate_autoregressive_mean,
    estimate_mean_with_long_run_variance,
    run_diebold_mariano_test,
    run_nadeau_bengio_test,
    run_paired_t_test,
    run_row_test,
)


def test_paired_t_matches_scipy():
    differences = np.random.default_rng(0).normal(0.3, 1, 25)
    actual = run_paired_t_test(differences)
    expected = stats.ttest_1samp(differences, 0)
    assert actual.p_value == approx(expected.pvalue)
    assert actual.p_greater == approx(stats.ttest_1samp(differences, 0, alternative="greater").pvalue)
    assert actual.mean + actual.margin == approx(expected.confidence_interval().high)
    assert run_diebold_mariano_test(differences, 1).p_value == approx(expected.pvalue)


def test_diebold_mariano_worked_by_hand():
    # Around the mean 3: -2 -1 0 1 2, so c0 = 2, c1 = 0.8 and V = 0.72. The correction is (6 - 4 + 0.4) / 5.
    test = run_diebold_mariano_test(np.array([1.0, 2, 3, 4, 5]), 2)
    assert (test.mean / test.standard_error, test.degrees_of_freedom) == (approx(3 / 0.72**0.5 * 0.48**0.5), 4)


def test_diebold_mariano_is_undefined_for_a_negative_variance():
    differences = np.tile([1.0, 3.0], 20)
    assert run_diebold_mariano_test(differences, 2) is None
    assert run_row_test(differences, 2).p_greater < 0.01


def test_the_effective_sample_size_worked_by_hand():
    # rho = c1 / c0 = 0.4, so 5 rows count as 5 * 0.6 / 1.4.
    test = estimate_autoregressive_mean(np.array([1.0, 2, 3, 4, 5]))
    assert (test.standard_error, test.degrees_of_freedom) == approx(((2.5 * 7 / 15) ** 0.5, 15 / 7 - 1))


def test_nadeau_bengio_worked_by_hand():
    test = run_nadeau_bengio_test(np.array([1.0, 2, 3, 4, 5]), 1 / 4)
    assert (test.mean / test.standard_error, test.degrees_of_freedom) == (approx(3 / (0.45 * 2.5) ** 0.5), 4)


def test_long_run_variance_is_the_power_of_the_lowest_frequency_cosines():
    differences = np.random.default_rng(1).normal(size=301)
    test = estimate_mean_with_long_run_variance(differences)
    cosines = fft.dct(differences, norm="ortho")[1 : test.degrees_of_freedom + 1]
    assert test.standard_error == approx(np.sqrt(np.mean(cosines**2) / 301))


def test_added_noise_matches_welch():
    a, b = np.random.default_rng(2).normal(size=(2, 30))
    test = add_independent_error(run_paired_t_test(a), run_paired_t_test(3 * b[:4]))
    welch = stats.ttest_ind(a, 3 * b[:4], equal_var=False)
    assert (test.standard_error, test.degrees_of_freedom) == approx(
        ((a.mean() - 3 * b[:4].mean()) / welch.statistic, welch.df)
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("horizon", [None, 1, 6])
@pytest.mark.parametrize("sample_size", [1, 2, 5, 100])
def test_identical_forecasts_do_not_differ(sample_size, horizon):
    test = run_row_test(np.zeros(sample_size), horizon)
    assert (test.mean, test.p_value) == (0, 1)


def test_holm_on_a_worked_example():
    # Sorted: 0.005 * 5, 0.01 * 4, 0.03 * 3, and 0.04 * 2, which may not fall below the one before it.
    assert np.allclose(apply_holm_correction([0.01, 0.04, 0.03, 0.005, 0.7]), [0.04, 0.09, 0.09, 0.025, 0.7])
    assert apply_holm_correction([0.6, 0.9]) == [1, 1]
