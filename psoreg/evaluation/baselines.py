"""The forecasts that need no network: the mean, persistence, the seasonal naive forecast and ridge regression."""

from dataclasses import replace

import numpy as np
import pandas as pd

from psoreg.config.plan import Plan
from psoreg.evaluation.forecasts import Forecasts
from psoreg.evaluation.naive_errors import get_seasonal_periods
from psoreg.files.records import Records
from psoreg.model.model import Model
from psoreg.model.trained import TrainedModel
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.seasonal_smoother import find_same_phase
from psoreg.pipeline.signals import Signals


def predict_baselines(plan: Plan, dataset: Dataset, rows: np.ndarray, ridge: TrainedModel) -> dict[str, Forecasts]:
    """`rows` are the test rows or, if there are none, the validation rows, which are forecast without their fold."""
    predicted = predict_naive(dataset, rows)
    for fold in dataset.split.folds:
        is_held_out = np.isin(rows, fold.held_out_rows)
        predicted["mean"][is_held_out] = predict_mean(dataset, fold.train_rows, dataset.records, rows[is_held_out])
    if (
        len(dataset.split.test_rows) or plan.task.is_simulation
    ):  # a simulating ridge may have seen the rows, which favours it
        predicted["ridge"] = predict_rival(plan, dataset, ridge.model, rows)
    else:
        predicted["ridge"] = (
            pd.DataFrame(ridge.validation_predictions[0], ridge.validation_rows).reindex(rows).to_numpy()
        )
    return {name: Forecasts.from_predictions(dataset, rows, values) for name, values in predicted.items()}


def predict_rival(plan: Plan, dataset: Dataset, model: Model, rows: np.ndarray) -> np.ndarray:
    """Return what ridge or a rival predicts for `rows`, in the data's units."""
    signals = dataset.signals.with_pipeline(model)
    if plan.task.is_simulation:  # beside a simulation, it has to simulate too
        records = replace(dataset.records, frame=dataset.records.frame.copy())
        records.frame.loc[rows, model.targets] = np.nan
        signals = Signals(model, records)
    return signals.select(rows).decode(signals.predict(rows, is_worst_case=True).outputs[rows])


def predict_naive(dataset: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the training mean and, where they apply, persistence and the seasonal naive forecast."""
    mean = predict_mean(dataset, dataset.split.train_rows, dataset.records, rows)
    if not (dataset.pipeline.window and dataset.pipeline.window.expects_targets):
        return {"mean": mean}
    period = select_seasonal_period(dataset, get_seasonal_periods(dataset))
    return {"mean": mean} | predict_from_history(dataset.signals, rows, period, mean)


def predict_from_history(
    signals: Signals, rows: np.ndarray, period: int | None, default: np.ndarray
) -> dict[str, np.ndarray]:
    """Return persistence and, with a `period`, the seasonal naive forecast. A row without history gets `default`."""
    pipeline = signals.pipeline
    newest = [signals.timeline.delay(signals.get_filled(name), pipeline.target_lag) for name in pipeline.targets]
    persistence = np.tile(np.transpose(newest)[rows], pipeline.steps)
    predicted = {"persistence": np.where(np.isnan(persistence), default, persistence)}
    if period:
        seasonal = _repeat_last_period(signals, rows, period)
        predicted["seasonal"] = np.where(np.isnan(seasonal), predicted["persistence"], seasonal)
    return predicted


def select_seasonal_period(dataset: Dataset, periods: list[int]) -> int | None:
    """Return the one of `periods` whose seasonal naive forecast fits the training rows best."""
    train = dataset.split.train_rows

    def compute_training_error(period: int) -> float:
        encoded = dataset.signals.select(train).encode(_repeat_last_period(dataset.signals, train, period))
        return float(np.nanmean((encoded - dataset.samples.y[train]) ** 2))

    return min(periods, key=compute_training_error) if len(periods) > 1 else next(iter(periods), None)


def _repeat_last_period(signals: Signals, rows: np.ndarray, period: int) -> np.ndarray:
    """Return, shaped like the labels of `rows`, the newest usable measurement at each predicted row's phase."""
    pipeline = signals.pipeline
    is_start, slots = signals.timeline.grid
    series_ids = np.cumsum(is_start)
    slot_count = slots.max() + 1
    target_slots = signals.timeline.get_target_slots(rows, np.arange(pipeline.steps))
    source_slots = find_same_phase(target_slots, np.roll(slots, pipeline.target_lag)[rows, None], period)
    keys = (series_ids * period + slots % period) * slot_count + slots  # by series, then phase, then time
    queries = (series_ids[rows, None] * period + source_slots % period) * slot_count + source_slots
    by_target = []
    for values in map(signals.get_measured, pipeline.targets):
        known_rows = np.flatnonzero(~np.isnan(values))
        known_rows = known_rows[np.unique(keys[known_rows], return_index=True)[1]]
        sources = known_rows[np.searchsorted(keys[known_rows], queries, side="right") - 1]
        is_match = (keys[sources] // slot_count == queries // slot_count) & (slots[sources] <= source_slots)
        by_target.append(np.where(is_match, values[sources], np.nan))
    return np.stack(by_target, axis=2).reshape(len(rows), pipeline.output_count)


def predict_mean(dataset: Dataset, train: np.ndarray, records: Records, rows: np.ndarray) -> np.ndarray:
    """Return the mean label of `train` for the `rows` of `records`; by group where the model knows their sizes."""
    labels = pd.DataFrame(dataset.labels[train])
    groups = dataset.records.groups
    means = np.tile(labels.mean().fillna(pd.DataFrame(dataset.labels[dataset.split.train_rows]).mean()), (len(rows), 1))
    has_group_scales = dataset.pipeline.group_scales.keys() & set(dataset.pipeline.targets)
    if groups is not None and records.groups is not None and has_group_scales:
        group_means = labels.groupby(groups.codes[train]).mean().reindex(records.groups.codes[rows]).to_numpy()
        means = np.where(np.isnan(group_means), means, group_means)
    return means
