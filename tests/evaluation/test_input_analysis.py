"""Correlations against pandas, and MIV and SHAP values against the closed forms for a linear model."""

import numpy as np
import pandas as pd
import pytest

from psoreg.evaluation.contributions import compute_contributions
from psoreg.evaluation.correlation import compute_correlations, correlate_columns

SLOPES = pd.Series({"a": 2.0, "b": -3.0, "c": 0.5})


@pytest.fixture
def linear_frame():
    values = np.random.default_rng(0).normal([10, 4, -20], [1, 2, 3], (100, 3)).round(3)
    frame = pd.DataFrame(values, columns=SLOPES.index)
    return frame.assign(y=7 + frame @ SLOPES)


def test_correlate_columns_matches_pandas_with_missing_constant_and_offset_columns():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(80, 5)) @ rng.normal(size=(5, 5))
    values[rng.random(values.shape) < 0.2] = np.nan
    expected = pd.DataFrame(values * [1, 1, 1, 1, 0]).corr()
    values = values * [1, 1e-12, 1e12, 1, 0] + [0, 0, 0, 1e7, 0.1]
    assert np.allclose(correlate_columns(values, values), expected, atol=1e-7, equal_nan=True)


def test_correlation_matrix_reads_only_training_rows(make_dataset, linear_frame):
    dataset = make_dataset(linear_frame)
    correlations = compute_correlations(dataset)
    pd.testing.assert_frame_equal(correlations.matrix, linear_frame.iloc[dataset.split.train_rows].corr())
    assert not correlations.by_lag


def test_correlation_by_lag_reads_only_training_rows_and_finds_the_delay(make_dataset, make_series):
    frame = make_series()
    dataset = make_dataset(frame, {"window.length": 3})
    training = frame[["a", "b", "y"]].where(pd.Series(dataset.is_training), axis=0)
    assert training.iloc[dataset.split.test_rows].isna().all(axis=None)
    table = compute_correlations(dataset).by_lag["y"]
    expected = pd.DataFrame({lag: training.shift(lag).corrwith(training["y"]) for lag in range(25)})
    assert np.allclose(table, expected)
    assert table.loc["a"].idxmax() == 1


def test_miv_of_a_linear_model_has_the_sign_of_the_slope_also_for_a_negative_input(
    make_dataset, fit_linear_model, linear_frame
):
    dataset = make_dataset(linear_frame)
    miv = compute_contributions(dataset, fit_linear_model(dataset), 0, with_shap=False).miv["y"]
    assert np.allclose(miv, 0.2 * SLOPES * linear_frame[SLOPES.index].iloc[dataset.split.train_rows].abs().mean())


@pytest.mark.parametrize(("extra_input_count", "unit"), [(0, 1e-12), (17, 1)])
def test_shap_values_of_a_linear_model(make_dataset, fit_linear_model, linear_frame, extra_input_count, unit):
    pytest.importorskip("shap")
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(100, extra_input_count))).add_prefix("noise")
    frame = pd.concat([noise, linear_frame.assign(y=unit * linear_frame["y"])], axis=1)
    dataset = make_dataset(frame, {"split.test": 0.1}, inputs=list(frame.columns[:-1]))
    shap = compute_contributions(dataset, fit_linear_model(dataset), 0, with_shap=True).shap
    assert np.array_equal(shap.row_indices, dataset.split.test_rows)
    assert set(shap.background_rows) <= set(dataset.split.train_rows)
    inputs = frame[shap.columns]
    deviations = inputs.iloc[shap.row_indices] - inputs.iloc[shap.background_rows].mean()
    assert np.allclose(
        shap.values[:, :-1, 0] / unit, deviations * SLOPES.reindex(shap.columns, fill_value=0), atol=1e-6
    )
    assert np.allclose(shap.base_values + shap.values[..., 0].sum(axis=1), frame["y"][shap.row_indices], atol=0)


def test_contributions_of_a_delayed_input_cover_the_whole_window(make_dataset, fit_linear_model, make_series):
    pytest.importorskip("shap")
    frame = make_series().assign(y=lambda frame: 10 - 2 * np.roll(frame["a"], 2))
    dataset = make_dataset(frame, {"window.length": 3, "window.horizon": 0, "window.target_history": False})
    contributions = compute_contributions(dataset, fit_linear_model(dataset), 0, with_shap=True)
    delayed = frame["a"].shift(2)
    assert np.allclose(contributions.miv["y"], [-0.4 * delayed[dataset.split.train_rows].abs().mean(), 0], atol=1e-6)
    shap = contributions.shap
    expected = -2 * (delayed[shap.row_indices] - delayed[shap.background_rows].mean())
    assert np.allclose(shap.values[:, 0, 0], expected, atol=1e-6)
    assert np.corrcoef(shap.feature_values[:, 0, 0], expected)[0, 1] == pytest.approx(-1)
