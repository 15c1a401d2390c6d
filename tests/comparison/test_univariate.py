"""`--with ets,theta`, against the forecasts of statsmodels itself. The data is simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from psoreg.comparison import exponential_smoothing
from psoreg.comparison.exponential_smoothing import SeriesJob, forecast_series
from psoreg.comparison.univariate import check_univariate_rival, predict_univariate
from psoreg.errors import UsageError
from psoreg.workers import Workers

ets = pytest.importorskip("statsmodels.tsa.exponential_smoothing.ets")
theta = pytest.importorskip("statsmodels.tsa.forecasting.theta")

STEPS = np.arange(62)
VALUES = (20 + STEPS / 2) * (1 + 0.3 * np.sin(STEPS * np.pi / 2) + np.random.default_rng(0).normal(0, 0.02, 62))
LEADS = np.arange(1, 11)[None]


@pytest.mark.filterwarnings("ignore:Maximum Likelihood")
@pytest.mark.parametrize("kind", ["add", "mul"])
def test_ets_forecasts_from_a_later_origin_as_statsmodels_does(monkeypatch, kind):
    scale = VALUES[:42].mean()
    form = {"error": kind, "trend": "add", "damped_trend": kind == "mul", "seasonal": kind, "seasonal_periods": 4}
    fitted = ets.ETSModel(VALUES[:42] / scale, **form).fit(disp=False, maxiter=3)
    monkeypatch.setattr(exponential_smoothing, "fit_ets", lambda training, period: fitted)
    expected = ets.ETSModel(pd.Series(VALUES[:55] / scale), **form).smooth(fitted.params).forecast(10)
    actual = forecast_series("ets", SeriesJob(VALUES, 42, 4, np.array([[54]]), LEADS))
    assert actual[0] == pytest.approx(scale * expected.to_numpy())


@pytest.mark.parametrize(("offset", "period"), [(0, 4), (-30, 4), (0, 1)])
def test_theta_forecasts_as_statsmodels_does(offset, period):
    values = VALUES + offset
    expected = theta.ThetaModel(values[:42], period=period, deseasonalize=period > 1).fit().forecast(10)
    actual = forecast_series("theta", SeriesJob(values, 42, period, np.array([[41]]), LEADS))
    assert actual[0] == pytest.approx(expected.to_numpy(), rel=1e-3)


@pytest.mark.parametrize("name", ["ets", "theta"])
def test_no_later_row_affects_a_forecast(make_dataset, monkeypatch, name):
    monkeypatch.setattr(exponential_smoothing, "_MAX_ESTIMATED_SIZE", 0)
    frame = pd.DataFrame({"time": pd.date_range("2000", periods=62, freq="QS"), "y": VALUES}).drop(index=20)
    dataset = make_dataset(frame, {"window.steps": 2, "window.seasons": [4], "split.test_from": "2012"})
    changed_frame = dataset.records.frame.assign(y=lambda rows: rows["y"].where(rows.index < 52, -5.0))
    signals = type(dataset.signals)(dataset.pipeline, replace(dataset.records, frame=changed_frame))
    expected, actual = (
        predict_univariate(name, rows, Workers(), lambda fraction: None)[0]
        for rows in (dataset, replace(dataset, signals=signals))
    )
    np.testing.assert_array_equal(actual[:53], expected[:53])
    assert not np.allclose(actual[53], expected[53])
    assert np.nanmean(np.abs(expected / dataset.labels - 1)[dataset.split.test_rows]) < 0.04


def test_a_task_without_the_targets_history_is_refused(make_plan_and_dataset, make_series):
    with pytest.raises(UsageError, match="--with ets forecasts a number from its own past"):
        check_univariate_rival("ets", *make_plan_and_dataset(make_series(), {"window.horizon": 0}))
