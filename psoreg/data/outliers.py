"""Outliers among the training rows, which get no weight in the fit. They stay in the data and in its history.

Least squares would bend the whole model to one such value, whether it is mistyped or real.
"""

import numpy as np
import pandas as pd

from psoreg.data.sentinels import Cells
from psoreg.files.records import Records

_MIN_VALUE_COUNT = 20
_VALUES_PER_OUTLIER = 40  # values that are more frequent than this are a part of the distribution
_MIN_OUTLIER_LIMIT = 3
_TAIL_SIZE = 20
_TAIL_SPACING_LIMIT = 4  # in mean spacings; a Pareto tail passes it with a probability of (1 + 4/20)^-20 = 2.6 %
_MIN_EXCURSION_LEVEL_COUNT = 3
_SIGNIFICANCE = 0.01
_MAX_LAG = 3  # rows between a cause and its effect


def find_outliers(records: Records, is_training: np.ndarray, is_series: bool) -> list[Cells]:
    """Return the training cells that lie far beyond the rest of their column, unless other columns predict them."""
    training_indices = np.flatnonzero(is_training)
    parts = _split_by_group(records, training_indices)
    outliers = []
    for name, column in records.frame.select_dtypes("number").items():
        if name in records.read_options.angles:  # a circle has no far end
            continue
        values = column.to_numpy()
        row_indices = np.sort(np.concatenate([part[is_outlier(values[part])] for part in parts]))
        if not len(events := row_indices):
            continue
        if is_series:
            row_indices = _drop_excursions(row_indices, values)
            events = row_indices[np.diff(row_indices, prepend=-2) > 1]  # consecutive rows are one event
        is_confirmed = None not in records.read_options.limits.get(name, [None])
        if len(events) > 1 and (is_confirmed or _share_condition(records, name, events, is_training, is_series)):
            continue
        outliers += [Cells(name, float(values[index]), np.array([index])) for index in row_indices]
    return outliers


def _drop_excursions(row_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A signal that keeps moving while far out is measuring the process. A typing error or a stuck code is not."""
    runs = np.cumsum(np.diff(row_indices, prepend=-2) > 1)
    level_counts = pd.Series(values[row_indices]).groupby(runs).transform("nunique").to_numpy()
    return row_indices[level_counts < _MIN_EXCURSION_LEVEL_COUNT]


def _split_by_group(records: Records, row_indices: np.ndarray) -> list[np.ndarray]:
    """Groups may differ in size, so each is judged alone. Those with few rows are pooled."""
    if records.groups is None:
        return [row_indices]
    codes = records.groups.codes[row_indices]
    codes = np.where(np.bincount(codes)[codes] < _MIN_VALUE_COUNT, -1, codes)
    return [row_indices[positions] for positions in pd.Series(codes).groupby(codes).indices.values()]


def is_outlier(values: np.ndarray) -> np.ndarray:
    """Mark the few values beyond a gap that is wider than the range of the others, and too wide for their tail.

    In a Pareto tail, k times the log-ratio of the k-th and (k + 1)-th largest distances is exponentially distributed,
    with one mean for all k (Hill 1975). So the smaller peaks of rain or emissions vouch for the largest.
    """
    mask = np.zeros(len(values), bool)
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < _MIN_VALUE_COUNT:
        return mask
    max_count = min(max(_MIN_OUTLIER_LIMIT, len(ordered) // _VALUES_PER_OUTLIER), len(ordered) // _MIN_VALUE_COUNT)
    median = ordered[len(ordered) // 2]
    for sign in (1, -1):
        distances = sign * (ordered[::-sign] - median)  # the largest first
        ranges = distances[1 : max_count + 1] - distances[-max_count - 1]
        gaps = -np.diff(distances[: max_count + 1])
        for count in np.flatnonzero((gaps > ranges) & (ranges > 0))[::-1] + 1:
            tail = distances[count - 1 : count + min(_TAIL_SIZE, len(ordered) // 5) + 1]
            tail = tail[tail > 0]
            if len(tail) < 3 or _is_gap_in_tail(tail, count):
                mask |= sign * (values - median) >= distances[count - 1]
                break
    return mask


def _is_gap_in_tail(tail: np.ndarray, count: int) -> bool:
    """`tail` holds the smallest of `count` suspects, and then the largest other distances, in descending order."""
    log_ratios = -np.diff(np.log(tail))
    other_spacings = log_ratios[1:] * np.arange(1, len(log_ratios))
    return bool(count * log_ratios[0] > _TAIL_SPACING_LIMIT * other_spacings.mean())


def _share_condition(records: Records, name: str, events: np.ndarray, is_training: np.ndarray, is_series: bool) -> bool:
    """Whether the events agree in another column, or in their date, by more than chance. Then they can be learnt."""
    is_target = name in records.targets
    others = records.frame.drop(columns=name) if is_target else records.frame[records.targets]
    conditions = [column.where(is_training) for _, column in others.items()]
    lags = range(_MAX_LAG + 1) if is_series else range(1)
    p_values = [
        _compute_agreement_p_value(column, events - lag * (1 if is_target else -1))
        for column in conditions
        for lag in lags
    ]
    if is_target and records.has_dates:
        times = pd.Series(records.get_local_times()).where(is_training).dt
        fields = (times.hour, times.day_of_week, times.day, 100 * times.month + times.day)
        p_values += [_compute_agreement_p_value(field.astype("category"), events) for field in fields]
    return bool(p_values) and min(p_values) * len(p_values) < _SIGNIFICANCE  # Bonferroni


def _compute_agreement_p_value(column: pd.Series, events: np.ndarray) -> float:
    """Return the chance that random rows would all have one label, or all lie as far to one side, as `events` do."""
    at_events = column.reindex(events).dropna()
    if len(at_events) < 2:
        return 1
    if column.dtype == "category":
        share = (column == at_events.iloc[0]).sum() / column.count()
        return float(share ** (len(at_events) - 1)) if at_events.nunique() == 1 else 1
    share = min((column >= at_events.min()).sum(), (column <= at_events.max()).sum()) / column.count()
    return float(2 * share ** len(at_events))
