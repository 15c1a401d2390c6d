"""ETS and Theta from statsmodels, fitted to the start of one series and then run over all of it.

statsmodels forecasts only from the end of the fitted values. So the model's states are filtered through the later
values with fixed parameters, and each origin's forecast is read from its state.
"""

import warnings
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

MIN_TRAINING_VALUE_COUNT = 10
"""statsmodels needs so many to initialise the states."""
_MAX_ESTIMATED_SIZE = 500
_MAX_ESTIMATED_PERIOD = 12
"""The initial states of a longer series or period come from a heuristic. Estimating them is slow and gains little."""
_MIN_POSITIVE_VALUE = 1e-6  # relative to the mean; a multiplicative model cannot read a later 0


@dataclass(frozen=True, eq=False)
class SeriesJob:
    values: np.ndarray
    """One for each time step, the first not NaN."""
    training_count: int
    period: int
    origins: np.ndarray
    """[forecasts, 1]: the index of the newest value that each may use."""
    leads: np.ndarray
    """[forecasts, steps]: how many time steps after the origin each predicted value lies."""


def forecast_series(name: str, job: SeriesJob) -> np.ndarray:
    """Return the forecasts [forecasts, steps] of `ets` or `theta`. An empty value repeats an earlier one."""
    period = job.period if job.training_count >= max(2 * job.period, MIN_TRAINING_VALUE_COUNT + job.period) else 1
    filled = pd.Series(job.values).groupby(np.arange(len(job.values)) % period).ffill().ffill().to_numpy()
    if not np.ptp(training := filled[: job.training_count]):
        return np.broadcast_to(filled[job.origins], job.leads.shape)
    scale = np.abs(training).mean()  # the optimisers' tolerances are absolute
    forecast = _forecast_ets if name == "ets" else _forecast_theta
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return scale * forecast(filled / scale, period, job)


def fit_ets(training: np.ndarray, period: int) -> Any:
    """Select by AICc: additive or multiplicative, with no, a linear or a damped trend, with or without a season."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    is_estimated = len(training) <= _MAX_ESTIMATED_SIZE and period <= _MAX_ESTIMATED_PERIOD
    errors = ["add", "mul"] if training.min() > 0 else ["add"]
    results = []
    for error, trend, has_season in product(errors, (None, "linear", "damped"), {False, period > 1}):
        model = ETSModel(
            training,
            error=error,
            trend="add" if trend else None,
            damped_trend=trend == "damped",
            seasonal=error if has_season else None,
            seasonal_periods=period if has_season else None,
            initialization_method="estimated" if is_estimated else "heuristic",
        )
        results.append(model.fit(disp=False))
    return min(results, key=lambda result: np.nan_to_num(result.aicc, nan=np.inf))


def _forecast_ets(values: np.ndarray, period: int, job: SeriesJob) -> np.ndarray:
    fitted = fit_ets(values[: job.training_count], period)
    model = fitted.model
    extended = type(model)(
        values.clip(_MIN_POSITIVE_VALUE) if model.error == "mul" else values,
        error=model.error,
        trend=model.trend,
        damped_trend=model.damped_trend,
        seasonal=model.seasonal,
        seasonal_periods=model.seasonal_periods if model.seasonal else None,
        initialization_method="known",
        initial_level=fitted.initial_level,
        initial_trend=fitted.initial_trend if model.trend else None,
        initial_seasonal=fitted.initial_seasonal if model.seasonal else None,
    )
    parameters = dict(zip(model.param_names, fitted.params, strict=True))
    states = extended.smooth([parameters[name] for name in extended.param_names], return_raw=True)[1]
    forecasts = states[job.origins, 0] + np.zeros(job.leads.shape)
    if model.trend:
        damping = fitted.damping_trend if model.damped_trend else 1
        forecasts += states[job.origins, 1] * np.cumsum(damping ** np.arange(1, job.leads.max() + 1))[job.leads - 1]
    if not model.seasonal:
        return forecasts
    seasons = states[(job.origins + job.leads + -job.leads // period * period).clip(0), -1]
    return forecasts * seasons if model.seasonal == "mul" else forecasts + seasons


def _forecast_theta(values: np.ndarray, period: int, job: SeriesJob) -> np.ndarray:
    """Simple exponential smoothing with half the linear trend as its drift (Hyndman and Billah 2003)."""
    from statsmodels.tsa.forecasting.theta import ThetaModel

    fitted = ThetaModel(values[: job.training_count], period=period, deseasonalize=period > 1).fit()
    slope, alpha = fitted.params
    seasons = np.roll(fitted.forecast_components(period)["seasonal"], job.training_count)
    is_multiplicative = fitted.model.method.startswith("mul")
    remove_season, add_season = (np.divide, np.multiply) if is_multiplicative else (np.subtract, np.add)
    adjusted = remove_season(values, np.resize(seasons, len(values)))
    levels = lfilter([alpha], [1, alpha - 1], adjusted - adjusted[0]) + adjusted[0]
    lags = (1 - (1 - alpha) ** (job.origins + 1)) / alpha if alpha > 0 else 0
    forecasts = levels[job.origins] + slope / 2 * (job.leads - 1 + lags)
    return add_season(forecasts, seasons[(job.origins + job.leads) % period])
