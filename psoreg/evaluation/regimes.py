"""Two operating states, such as a stopped and a running plant, whose difference is most of a target's variance."""

from dataclasses import dataclass

import numpy as np

from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.metrics import Scores, compute_metrics
from psoreg.formatting import format_number
from psoreg.messages import Message

_MIN_BETWEEN_FRACTION = 0.5  # the fraction of the variance that lies between the states
# Between the states' means, in the SD of each. A halved sine wave gives 4 for both, a daily load about 5.
_MIN_SEPARATION = 3
_MIN_QUIET_SEPARATION = 15  # for the state that varies less
_MIN_RUNNING_VALUES = 10  # distinct ones; fewer are scores or classes, and give no meaningful R²
_GOOD_R2 = 0.9  # with this much skill while running, the pooled score does not mislead
_MIN_R2_DROP = 0.05


@dataclass(frozen=True, slots=True)
class Regimes:
    running: Scores
    stopped: Scores
    running_rows: str
    """Which rows count as running, such as "rows with purity above 47.5"."""


def find_regimes(evaluation: Evaluation, target_index: int) -> Regimes | None:
    """Return the held-out scores in each state, if the pooled R² overstates the skill while running."""
    held_out = evaluation.held_out
    pooled_r2 = held_out.compute_target_metrics(target_index)["r2"]
    if held_out.is_binary or pooled_r2 is None or pooled_r2 < _MIN_BETWEEN_FRACTION:
        return None
    is_measured = ~np.isnan(held_out.actual[..., target_index])
    actual = held_out.actual[..., target_index][is_measured]
    predicted = held_out.predicted[..., target_index][is_measured]
    sample_indices = (held_out.row_indices[:, None] + np.arange(is_measured.shape[1]))[is_measured]
    threshold = _find_threshold(actual)
    if threshold is None:
        return None
    is_high = actual > threshold
    groups = evaluation.dataset.records.groups
    if groups is not None and not set(groups.codes[sample_indices[is_high]]) & set(
        groups.codes[sample_indices[~is_high]]
    ):
        return None  # the states are groups of different size, which are graded one by one
    runs_high = _is_high_state_running(evaluation, actual, sample_indices, is_high)
    is_running = is_high == runs_high
    if len(np.unique(actual[is_running])) < _MIN_RUNNING_VALUES:
        return None
    running = compute_metrics(actual[is_running], predicted[is_running])
    if running["r2"] >= min(_GOOD_R2, pooled_r2 - _MIN_R2_DROP):
        return None
    description = (
        Message(
            "rows with {name} above {threshold}",
            name=held_out.targets[target_index],
            threshold=format_number(threshold),
        )
        if runs_high
        else Message(
            "rows with {name} below {threshold}",
            name=held_out.targets[target_index],
            threshold=format_number(threshold),
        )
    )
    return Regimes(running, compute_metrics(actual[~is_running], predicted[~is_running]), description)


def _find_threshold(values: np.ndarray) -> float | None:
    """Return the value that separates two states: beside a repeated extreme value, or else in a wide gap (Otsu)."""
    levels, counts = np.unique(values, return_counts=True)
    low_counts = np.cumsum(counts)[:-1]
    low_sums = np.cumsum((levels - values.mean()) * counts)[:-1]
    between_fractions = low_sums**2 / (low_counts * (len(values) - low_counts)) / values.var()
    thresholds = (levels[:-1] + levels[1:]) / 2
    for end in (0, -1):
        if counts[end] > 1 and between_fractions[end] > _MIN_BETWEEN_FRACTION:
            return float(thresholds[end])
    best_index = between_fractions.argmax()
    low = values[values <= thresholds[best_index]]
    high = values[values > thresholds[best_index]]
    quiet_sd, active_sd = sorted([low.std(), high.std()])
    is_separated = high.mean() - low.mean() > max(_MIN_QUIET_SEPARATION * quiet_sd, _MIN_SEPARATION * active_sd)
    return (
        float(thresholds[best_index])
        if is_separated and between_fractions[best_index] > _MIN_BETWEEN_FRACTION
        else None
    )


def _is_high_state_running(
    evaluation: Evaluation, actual: np.ndarray, sample_indices: np.ndarray, is_high: np.ndarray
) -> bool:
    """Whether the `is_high` rows are the running ones. A stopped plant may read high, as oxygen in flue gas does."""
    if not np.ptp(actual[is_high]) or not np.ptp(actual[~is_high]):
        return bool(np.ptp(actual[is_high]))
    dataset = evaluation.dataset
    columns = dataset.records.frame[dataset.pipeline.inputs].select_dtypes("number").iloc[sample_indices]
    columns = columns.assign(**{dataset.pipeline.targets[0]: actual})
    high_spread, low_spread = ((part - part.median()).abs().median() for part in (columns[is_high], columns[~is_high]))
    return bool(((high_spread - low_spread) / (high_spread + low_spread)).sum() >= 0)
