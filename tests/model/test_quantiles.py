"""Quantiles, and the interval that they give. The data is simulated."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from psoreg.errors import UsageError
from psoreg.fitting.ridge import fit_ridge_baseline
from psoreg.stages.error_quantiles import compute_log_odds
from psoreg.store.model_file import save_model
from psoreg.training.assembly import assemble_model
from psoreg.training.error_quantiles import fit_quantile_curve

PROBABILITIES = [0.025, 0.05, 0.1, 0.5, 0.9, 0.95]
COLUMNS = ["y_q2.5", "y_q5", "y_q10", "y_q50", "y_q90", "y_q95"]
A, NOISE = np.random.default_rng(0).normal(size=(2, 6000))
SKEWED_NOISE = np.random.default_rng(1).exponential(size=6000)


@pytest.fixture
def fit_model(make_plan_and_dataset):
    """Return ridge regression with all the stages of a model's interval."""

    def fit_ridge(frame, settings=None, **data):
        plan, dataset = make_plan_and_dataset(frame, {"split.test": 0} | (settings or {}), target="y", **data)
        return assemble_model(plan, dataset, *fit_ridge_baseline(plan, dataset.training)).model

    return fit_ridge


@pytest.mark.parametrize("distribution", [stats.norm(), stats.expon(-1), stats.t(4), stats.gumbel_l(0.577)])
def test_the_curve_matches_the_distribution(distribution):
    curve = fit_quantile_curve(distribution.rvs(5000, random_state=0), 0.9)
    probabilities = np.array([1e-5, 0.01, *PROBABILITIES, 0.99, 1 - 1e-5])
    assert_allclose(distribution.cdf(curve.interpolate(compute_log_odds(probabilities))), probabilities, atol=0.015)


@pytest.mark.parametrize("count", [9, 30, 300])
def test_symmetric_noise_keeps_the_conformal_limits(count):
    curve = fit_quantile_curve(NOISE[:count], 0.9)
    half_width = np.sort(np.abs(NOISE[:count]))[int(np.ceil(0.9 * (count + 1))) - 1]
    assert_allclose(curve.interpolate(compute_log_odds(np.array([0.05, 0.95]))), [-half_width, half_width])


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        (2 * A + SKEWED_NOISE, {"network.type": "bp"}),
        (np.exp(A / 2 - SKEWED_NOISE / 3), {"network.type": "bp", "logarithm": True}),
        (5 * np.sin(np.arange(6000) * np.pi / 6) - SKEWED_NOISE, {"window.steps": 3, "window.seasons": [12]}),
    ],
    ids=["table", "logarithm", "forecast"],
)
def test_skewed_quantiles_are_calibrated_ordered_and_agree_with_the_interval(fit_model, values, settings):
    frame = pd.DataFrame({"a": A, "y": values})
    table = fit_model(frame[:2000], settings).predict(frame[2000:], quantiles=PROBABILITIES[::-1]).dropna()
    assert [name for name in table if "_q" in name] == COLUMNS
    assert_allclose(table[COLUMNS].ge(table["y"], axis=0).mean(), PROBABILITIES, atol=0.03)
    assert (np.diff(table[COLUMNS]) >= 0).all()
    assert_allclose(table[["y_q5", "y_q95"]], table[["y_lo", "y_hi"]], atol=1e-9)


def test_nights_do_not_take_the_coverage_from_daylight(fit_model):
    sun = np.sin(np.arange(6000) * np.pi / 12).clip(0).round(9)
    frame = pd.DataFrame({"sun": sun * (1 + 0.1 * A), "y": sun * (1 + 0.2 * NOISE).clip(0)})
    table = fit_model(frame[:2000], {"network.type": "bp"}).predict(frame[2000:])
    is_covered = table["y"].between(table["y_lo"], table["y_hi"])
    assert 0.86 < is_covered[sun[2000:] > 0].mean() < 0.92


def test_quantiles_of_a_binary_target_are_0_or_1(make_dataset, fit_linear_model):
    frame = pd.DataFrame({"a": A[:200], "y": 1 * (A[:200] + NOISE[:200] > 0)})
    model = fit_linear_model(make_dataset(frame, {"network.output": "logistic"}), half_width=None)
    table = model.predict(frame, quantiles=[0.2])
    assert_array_equal(table["y_q20"], stats.bernoulli.ppf(0.2, table["y_pred"]).clip(0))


@pytest.mark.parametrize("quantiles", [[0], [0.1, 90], [np.nan], "0.1,0.9"])
def test_probabilities_outside_0_and_1_are_refused(make_dataset, fit_linear_model, table_frame, quantiles):
    with pytest.raises(UsageError, match="is not between 0 and 1"):
        fit_linear_model(make_dataset(table_frame)).predict(table_frame, quantiles=quantiles)


def test_the_command_writes_quantiles_or_says_why_not(run_cli, fit_model, table_frame, write_file, request):
    frame = table_frame.assign(y=table_frame["y"] + NOISE[:60])
    path = write_file(frame)
    save_model(fit_model(frame), path.with_name("new.json"))
    table = pd.read_csv(io.StringIO(run_cli("predict", "new.json", path, "--quantiles", "0.9, 0.1").stdout))
    assert list(table)[2:] == ["y_pred", "y_lo", "y_hi", "y_q10", "y_q90", "note", "status"]
    assert "not a list of numbers" in run_cli("predict", "new.json", path, "--quantiles", "10%").stderr
    directory = request.path.parents[1] / "store/format1"
    result = run_cli("predict", directory / "elman", directory / "simulated.csv", "--quantiles", "0.5")
    assert result.exit_code == 2 and "Train it again" in result.stderr
