import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from psoreg import PSORegressor
from psoreg.network.ensemble import OutputClipper

A, B, C, NOISE = np.random.default_rng(0).normal(size=(4, 5000))


def fit_predictor(y, *columns):
    regressor = PSORegressor(swarm=3, iterations=0, epochs=50, final_epochs=150)
    model = regressor.fit(np.transpose(columns)[:1000], y[:1000]).model_
    return lambda *new_columns: model.predict(pd.DataFrame(np.transpose(new_columns)).add_prefix("x"))


@pytest.mark.parametrize("driver", [A, B], ids=["with the level", "with another input"])
def test_interval_width_tracks_heteroscedastic_noise(driver):
    y = 2 * A + 0.2 * np.exp(0.8 * driver.clip(-2, 2)) * NOISE
    table = fit_predictor(y, A, B)(A[1000:], B[1000:])
    is_covered = (table["y0_lo"] <= y[1000:]) & (y[1000:] <= table["y0_hi"])
    widths = table["y0_hi"] - table["y0_lo"]
    terciles = np.array_split(np.argsort(driver[1000:]), 3)
    assert_allclose([is_covered[tercile].mean() for tercile in terciles], 0.9, atol=0.06)
    assert widths[terciles[2]].mean() > 3 * widths[terciles[0]].mean()


def test_censored_target_is_never_predicted_beyond_its_bound():
    y = A.clip(0) * (1 + 0.2 * NOISE).clip(0)
    table = fit_predictor(y, A, B)(A[1000:], B[1000:])
    assert table["y0_lo"].min() == table["y0_pred"].min() == 0
    assert table["y0_hi"][A[1000:] < -0.5].mean() < 0.1 * (table["y0_hi"] - table["y0_lo"])[A[1000:] > 1].mean()


def test_novel_input_combination_gets_a_note_and_a_wider_interval():
    table = fit_predictor(A + C + 0.1 * NOISE, A, A + 0.05 * B, C)([1, 1], [1, -1], [0, 0])
    assert list(table["note"]) == ["", "x0 and x1 together are unlike the training rows"]
    baseline_width, novel_width = table["y0_hi"] - table["y0_lo"]
    assert novel_width > 2 * baseline_width


def test_clipper_limits_outliers_but_allows_extrapolation():
    clipper = OutputClipper(feature_range=[[0], [1]], output_range=[[10], [20]])
    windows = np.array([0.5, 0.5, 3, 3])[:, None, None]
    assert clipper.clip_outputs(np.array([[-150.0], [19], [40], [900]]), windows)[:, 0].tolist() == [5, 19, 40, 65]
