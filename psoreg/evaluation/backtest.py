"""The forecasts of a backtest beside the baselines, and their metrics."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from psoreg.evaluation.baselines import predict_from_history, predict_mean, select_seasonal_period
from psoreg.evaluation.breakdowns import compute_breakdowns
from psoreg.evaluation.forecasts import Forecasts, get_row_locations
from psoreg.evaluation.metrics import Scores, compute_coverage
from psoreg.evaluation.monitoring import compute_period_metrics
from psoreg.evaluation.naive_errors import detect_training_periods
from psoreg.evaluation.origins import build_forecast
from psoreg.files.records import Records
from psoreg.files.resampling import apply_holds
from psoreg.model.forecast import Forecast
from psoreg.model.model import Model
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.signals import Signals

_MAX_SERIES_COUNT = 100_000
_MIN_PERIOD_VALUE_COUNT = 10


@dataclass(frozen=True, eq=False)
class ForecastBlock:
    """The forecasts of some origins. The arrays have a row for each origin and series, and are in the data's units."""

    rows: np.ndarray
    table: pd.DataFrame
    """The columns of `predict`, and the origin."""
    decoded: np.ndarray
    """[3, rows, outputs]: the predictions, and their lower and upper limits."""


def prepare_records(model: Model, records: Records) -> Records:
    """Apply what the model learnt about reading its data, as `predict` does."""
    return model.mask_sentinels(apply_holds(replace(records, read_options=model.reading)))


def forecast_origins(shared: tuple[Model, Records], origins: list[np.ndarray]) -> ForecastBlock:
    """Predict the `origins` in one pass over the rows that were known at the last of them. This runs on a worker."""
    model, records = shared
    forecast, rows = build_forecast(model, records, origins)
    predictions = forecast.predict(rows)
    table = _add_origin_column(forecast.build_table(predictions, model.level, rows), forecast, rows)
    decoded = np.where(forecast.is_predictable[rows, None], predictions.decode(rows), np.nan)
    return ForecastBlock(np.concatenate(origins), table, decoded)


def _add_origin_column(table: pd.DataFrame, forecast: Forecast, origin_rows: np.ndarray) -> pd.DataFrame:
    """Add each forecast's first time, or else its data row, and sort the lines by it."""
    records = forecast.records
    step_count = forecast.pipeline.steps
    rows = (origin_rows[:, None] + np.arange(step_count)).ravel()
    steps = np.tile(np.arange(step_count), len(origin_rows))
    order = np.lexsort((steps, records.row_numbers[rows], records.files.codes[rows]))  # that of the table's lines
    first_lines = np.argsort(order)[order - steps[order]]
    name = "origin"
    while name in table:
        name += "_"
    table[name] = table.iloc[:, 0 if records.times is None else 1].array.take(first_lines)
    return table.sort_values(name, kind="stable", ignore_index=True)


def concatenate_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables, ignore_index=True)
    table.attrs = tables[0].attrs
    return table


def compute_references(dataset: Dataset, model: Model, records: Records, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `measured` values and each baseline's forecast, as [rows, outputs]. `dataset` trained the model."""
    signals = Signals(model, records)
    steps = np.arange(model.steps)
    measured = records.frame[model.targets].to_numpy()[rows[:, None] + steps]
    measured[steps > signals.timeline.rows_after[rows, None]] = np.nan  # after a gap in time
    mean = predict_mean(dataset, dataset.split.train_rows, records, rows)
    references = {"measured": measured.reshape(len(rows), -1), "mean": mean}
    if (window := dataset.pipeline.window) and window.expects_targets:
        period = select_seasonal_period(dataset, window.seasons or detect_training_periods(dataset))
        references |= predict_from_history(signals, rows, period, mean)
    return references


def collect_forecasts(
    blocks: list[ForecastBlock], references: list[dict[str, np.ndarray]], model: Model, naive_errors: np.ndarray | None
) -> dict[str, Forecasts]:
    """Return the forecasts of the `model` and of each baseline. A value without a prediction is scored for none."""
    rows = np.concatenate([block.rows for block in blocks])
    shape = len(rows), model.steps, len(model.targets)
    predicted, *limits = np.concatenate([block.decoded for block in blocks], axis=1)
    # A fit that found no seasonal period has persistence as its seasonal forecast.
    arrays = {
        name: np.concatenate([fit.get(name, fit.get("persistence")) for fit in references]).reshape(shape)
        for name in max(references, key=len)
    }
    predicted = predicted.reshape(shape)
    actual = np.where(np.isnan(predicted), np.nan, arrays.pop("measured"))
    forecasts = Forecasts.from_arrays(model, rows, actual, predicted, naive_errors)
    baselines = {name: forecasts.with_predictions(values) for name, values in arrays.items()}
    return {"model": forecasts if model.is_binary else forecasts.with_interval(limits, model.level)} | baselines


def compute_backtest_metrics(forecasts_by_model: dict[str, Forecasts], records: Records) -> dict[str, Any]:
    """Return `metrics`, `baselines`, and both by step, period, group and file."""
    locations = get_row_locations(records, forecasts_by_model["model"].row_indices)

    def score_models(part: pd.DataFrame) -> dict[str, Any]:
        indices = part.index.to_numpy()
        return {name: _score_forecasts(forecasts.take_rows(indices)) for name, forecasts in forecasts_by_model.items()}

    scores = score_models(locations)
    min_origin_count = -(-_MIN_PERIOD_VALUE_COUNT // forecasts_by_model["model"].actual.shape[1])
    origins = locations if records.has_dates else locations.assign(time=0)
    periods = compute_period_metrics(origins, score_models, min_origin_count)
    suffix = " 00:00" if all(period["period"].endswith(" 00:00") for period in periods) else ""
    return {
        "metrics": scores.pop("model"),
        "baselines": scores,
        "by_period": {period.pop("period").removesuffix(suffix): period for period in periods},
        **compute_breakdowns(forecasts_by_model, records, _score_forecasts, _MAX_SERIES_COUNT),
    }


def _score_forecasts(forecasts: Forecasts) -> dict[str, Scores]:
    scores = forecasts.compute_all_metrics()
    if forecasts.limits is not None:
        margins = np.array([forecasts.predicted - forecasts.limits[0], forecasts.limits[1] - forecasts.predicted])
        for target, target_scores in enumerate(scores.values()):
            target_scores["coverage"] = compute_coverage(forecasts.residuals[..., target], *margins[..., target])
    return scores
