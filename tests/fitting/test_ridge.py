import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter
from sklearn.linear_model import Ridge

from psoreg.data.samples import Fold
from psoreg.fitting.prewhitening import Prewhitener
from psoreg.fitting.ridge import fit_linear_paths, fit_ridge_baseline
from psoreg.fitting.shifted import solve_shifted
from psoreg.workers import Workers


def fit_linear_path(plan, dataset):
    training = dataset.training
    return fit_linear_paths(
        plan, training, training.y, [Fold(dataset.split.train_rows, dataset.split.test_rows)], Workers(), Prewhitener()
    )[0]


def test_the_baseline_is_scikit_learns_ridge_at_some_penalty(make_job):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 12)) + rng.normal(size=(80, 1))
    plan, dataset = make_job(pd.DataFrame(x).add_prefix("x").assign(y=x[:, :6].sum(axis=1) + rng.normal(0, 4, 80)))
    x = dataset.samples.x[dataset.split.train_rows]
    y = dataset.samples.y[dataset.split.train_rows, 0]
    actual = fit_ridge_baseline(plan, dataset.training).ensemble.linear

    def fit_reference(log_penalty):
        return Ridge(10**log_penalty).fit(x, y)

    def compute_distance(log_penalty):
        return np.sum((fit_reference(log_penalty).coef_ - actual.slopes.ravel()) ** 2)

    log_penalty = minimize_scalar(compute_distance, bounds=(-2, 4), options={"xatol": 1e-9}).x
    assert 0 < log_penalty < 3  # these rows need shrinking
    assert_allclose(actual.slopes.ravel(), fit_reference(log_penalty).coef_, atol=1e-6)
    assert_allclose(actual.intercept, fit_reference(log_penalty).intercept_, atol=1e-6)


def test_the_linear_path_finds_a_delayed_effect_under_slow_drift(make_job):
    rng = np.random.default_rng(0)
    u = lfilter([1], [1, -0.9], rng.normal(size=(1200, 3)), axis=0)
    y = 0.5 * np.roll(u[:, 0], 3) + 0.1 * np.cumsum(rng.normal(size=1200))
    plan, dataset = make_job(pd.DataFrame(u).add_prefix("u").assign(y=y), window={"horizon": 0})
    slopes = fit_linear_path(plan, dataset).slopes[..., 0] * y[:840].std() / u[:840].std(axis=0)
    assert 0.25 < slopes[-4, 0] <= 0.5  # shrunk, as ridge does
    slopes[-4, 0] = 0
    assert_allclose(slopes, 0, atol=0.05)


def test_on_a_random_walk_the_linear_path_stays_near_persistence(make_job):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.cumsum(rng.normal(size=(600, 4)), axis=0), columns=[*"abcy"])
    plan, dataset = make_job(frame, window={"horizon": 5})
    samples = dataset.samples
    test = dataset.split.test_rows
    actual = fit_linear_path(plan, dataset).predict(samples.x, test)
    persistence = samples.x[test] @ samples.persistence_weights
    assert np.mean((actual - samples.y[test]) ** 2) < 1.1 * np.mean((persistence - samples.y[test]) ** 2)


def test_among_too_many_inputs_the_correlated_ones_are_kept(make_job, monkeypatch):
    monkeypatch.setattr("psoreg.fitting.ridge._MAX_FEATURE_COUNT", 5)
    x = np.random.default_rng(0).normal(size=(300, 40))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=3 * x[:, 7] - 4 * x[:, 33])
    plan, dataset = make_job(frame, network={"select_inputs": False})
    slopes = fit_linear_path(plan, dataset).slopes.ravel()
    assert np.count_nonzero(slopes) <= 5
    assert_allclose(slopes[[7, 33]], [0.6, -0.8], atol=0.05)


@pytest.mark.parametrize("size, columns", [(1, 2), (2, 1), (70, 3)])
def test_all_penalties_at_once_match_one_solve_for_each(size, columns):
    rng = np.random.default_rng(0)
    shifts = np.array([1e-5, 0.1, 30])
    design = rng.normal(size=(40, size))
    right_side = rng.normal(size=(size, columns))
    expected = [np.linalg.solve(design.T @ design + shift * np.eye(size), right_side) for shift in shifts]
    np.testing.assert_allclose(solve_shifted(design.T @ design, right_side, shifts).swapaxes(0, 1), expected, rtol=1e-5)
