"""The retraining decision on simulated errors, and the detection of a change of unit."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from psoreg.evaluation.retraining import TargetComparison
from psoreg.evaluation.unit_change import find_scale_break

ROW_COUNT = 600


def simulate_noise(rng, memory):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=ROW_COUNT + 100))[100:]


def simulate_comparison(rng, unseen_count, memory=0.0, error_ratio=1.0, noise_sd=0.4):
    """The models' errors have a correlation of 0.5, and each training changes its RMSE by about 5 %."""
    signal, shared, new_part, live_part = (simulate_noise(rng, memory) for _ in range(4))
    new_scale, live_scale = noise_sd * np.exp(0.05 * rng.normal(size=2)) / np.sqrt(2)
    measured = signal + noise_sd * shared / np.sqrt(2)
    live_errors = live_scale * (shared + live_part)
    held_out = measured - error_ratio * new_scale * (shared + new_part)
    samples = pd.DataFrame({"measured": measured, "held_out": held_out, "served": held_out})
    samples = samples.assign(live=measured - live_errors, case=samples.index, is_validation=True)
    samples["is_unseen"] = samples.index >= ROW_COUNT - unseen_count
    live_mse = np.mean(live_errors[: ROW_COUNT - unseen_count] ** 2)
    live_validation = {"rmse": np.sqrt(live_mse), "r2": 1 - live_mse / measured.var()}
    return TargetComparison("y", samples, 1 if memory else None, live_validation)


def measure_hold_back_rate(case_count, *design, **options):
    rng = np.random.default_rng(0)
    return np.mean([bool(simulate_comparison(rng, *design, **options).find_regression()) for _ in range(case_count)])


@pytest.mark.parametrize("unseen_count, memory", [(0, 0), (5, 0), (24, 0.8), (200, 0.8)])
def test_an_equally_good_model_is_rarely_held_back(unseen_count, memory):
    assert measure_hold_back_rate(50, unseen_count, memory) <= 0.04


@pytest.mark.parametrize("unseen_count, memory", [(0, 0), (24, 0.8), (200, 0)])
def test_a_model_with_twice_the_error_is_held_back(unseen_count, memory):
    assert measure_hold_back_rate(20, unseen_count, memory, error_ratio=2) >= 0.9


def test_two_nearly_exact_fits_count_as_equal():
    assert measure_hold_back_rate(5, 200, error_ratio=3, noise_sd=0.001) == 0


def test_a_deficit_of_the_last_fold_alone_is_excused():
    comparison = simulate_comparison(np.random.default_rng(0), 40)
    samples = comparison.samples
    samples.loc[samples["is_unseen"], "held_out"] += 0.8
    assert comparison.summarize()["p_worse"] < 0.001
    assert comparison.find_regression() is None
    samples["served"] = samples["held_out"]
    assert "significantly higher" in comparison.find_regression()


def test_a_gain_on_an_altered_history_does_not_outweigh_a_deficit_on_new_rows():
    comparison = simulate_comparison(np.random.default_rng(0), 40)
    samples = comparison.samples
    samples.loc[~samples["is_unseen"], "live"] += 2
    assert comparison.is_better()
    samples.loc[samples["is_unseen"], "held_out"] += 1
    assert not comparison.is_better()


@given(st.integers(0, 1000), st.sampled_from([(0, 1000), (0, 0.001), (20, 1.8), (20, 0.1)]), st.integers(10, 200))
def test_a_change_of_unit_is_located(seed, mean_and_factor, changed_count):
    mean, factor = mean_and_factor
    values = mean + np.random.default_rng(seed).normal(size=ROW_COUNT)
    values[-changed_count:] *= factor
    assert find_scale_break(values) == pytest.approx(ROW_COUNT - changed_count, abs=4)


@given(st.integers(0, 1000), st.integers(40, ROW_COUNT))
def test_trends_nights_flags_and_spikes_are_no_change_of_unit(seed, length):
    noise = np.random.default_rng(seed).normal(size=length)
    hours = np.arange(length)
    solar = np.sin(hours * np.pi / 12).clip(0)
    spike = np.where(hours == length - 1, 1000, noise)
    for values in (noise, hours, 1.02**hours, solar, 1.0 * (hours > length - 10), spike):
        assert find_scale_break(values) is None
