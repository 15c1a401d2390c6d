"""The denominator of MASE: the mean absolute error of the seasonal naive forecast on the training rows."""

import numpy as np
import pandas as pd

from psoreg.data.angles import align_angles
from psoreg.data.seasonal_periods import detect_seasonal_periods
from psoreg.files.records import Records
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.signals import Signals


def get_seasonal_periods(dataset: Dataset) -> list[int]:
    """Return the model's seasonal periods. A forecast of several steps that has none gets those of its data."""
    pipeline = dataset.pipeline
    periods = pipeline.window.seasons if pipeline.window else []
    return periods if periods or pipeline.steps == 1 else detect_training_periods(dataset)


def detect_training_periods(dataset: Dataset) -> list[int]:
    is_training = np.isin(np.arange(len(dataset.records)), dataset.split.train_rows)
    return dataset.signals.get_cached(
        detect_training_periods, lambda: detect_seasonal_periods(dataset.records, dataset.pipeline.step, is_training)
    )


def get_mase_period(dataset: Dataset) -> int:
    """Return the shortest seasonal period, which is the convention of the M competitions, or else 1."""
    return min((period for period in get_seasonal_periods(dataset) if period > 1), default=1)


def compute_naive_errors(dataset: Dataset, records: Records | None = None) -> np.ndarray | None:
    """Return [rows of `records`, targets]: the error of each row's group, or NaN if that has no training rows.

    `records` default to those of `dataset`. A table and a classifier have no MASE, and get None.
    """
    if not dataset.pipeline.window or dataset.pipeline.is_binary:
        return None
    if records is None:
        return dataset.signals.get_cached(compute_naive_errors, lambda: compute_naive_errors(dataset, dataset.records))
    period = get_mase_period(dataset)
    source = dataset.source
    signals = dataset.signals if source.is_complete else Signals(dataset.pipeline, source.records)
    changes = {}
    for name in dataset.pipeline.targets:
        values = np.where(source.is_training, signals.get_measured(name), np.nan)
        differences = values - signals.timeline.delay(values, period)
        changes[name] = np.abs(align_angles(differences, 0) if name in dataset.pipeline.angle_targets else differences)
    errors = pd.DataFrame(changes)
    if records.groups is None:
        return np.broadcast_to(errors.mean().to_numpy(), (len(records), len(changes)))
    errors_by_group = errors.groupby(source.records.groups, observed=True).mean()
    return errors_by_group.reindex(records.groups.categories).to_numpy()[records.groups.codes]
