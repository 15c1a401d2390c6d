"""The finding that a target holds class numbers, whose R² depends on how the classes happen to be numbered."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from psoreg.data.probe import MAX_PROBE_ROWS, standardize_columns
from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.findings.finding import Finding, make_warning
from psoreg.formatting import format_list
from psoreg.messages import Message
from psoreg.pipeline.dataset import Dataset

_MAX_CLASSES = 20
_MIN_ORDER_CLASSES = 4  # three centroids fit some order by chance
_MIN_CLASS_ROWS = 10
# A score or a count rounds a continuous quantity, which leaves even a perfect model a median error of 0.25.
_MAX_CLASS_ERROR = 0.25 / 2
# Squared distance of neighbours over the mean: 1 for arbitrary numbers, at most 0.3 for four or more collinear ones.
_MAX_ORDERED_RATIO = 0.6
_LINEAR_R2 = 0.99


def check_class_target(evaluation: Evaluation, target_index: int) -> Iterator[Finding]:
    """Report a target of a few consecutive whole numbers that behave like classes, not like scores or counts."""
    held_out = evaluation.held_out
    name = held_out.targets[target_index]
    classes = np.sort(evaluation.dataset.records.frame[name].dropna().unique())
    if held_out.is_binary or len(classes) > _MAX_CLASSES or (classes % 1).any() or np.ptp(classes) >= 2 * len(classes):
        return
    _, actual, predicted = held_out.get_observed_pairs(0, target_index)
    if not len(actual):
        return
    is_linear = (
        len(classes) >= _MIN_ORDER_CLASSES
        and (evaluation.baselines["ridge"].compute_target_metrics(target_index)["r2"] or 0) > _LINEAR_R2
    )
    is_stepwise = not is_linear and _has_integer_predictions(classes, actual, predicted)
    if len(classes) == 2 or is_stepwise or _has_arbitrary_order(evaluation.dataset, name):
        accuracy = np.mean(classes[np.abs(predicted[:, None] - classes).argmin(axis=1)] == actual)
        yield make_warning(
            "class-target",
            Message(
                "{name} takes only the values {values}, which behave like class numbers, so R² is no grade for "
                "it. The nearest value is right in {accuracy:.1%} of the {part} rows.",
                name=name,
                values=format_list([f"{value:.0f}" for value in classes], _MAX_CLASSES),
                accuracy=accuracy,
                part=Message(evaluation.scored_on),
            ),
            Message(
                "For classes, list one column of 0 and 1 for each in data.target, and set network.output: "
                "logistic. If the values are quantities, read the RMSE."
            ),
        )


def _has_integer_predictions(classes: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> bool:
    """Predictions pile up at both ends of any bounded scale, so only the inner values count."""
    is_inner = (actual > classes[0]) & (actual < classes[-1])
    errors = pd.Series(np.abs(predicted - actual)[is_inner])
    return bool(errors.groupby(actual[is_inner]).median().median() < _MAX_CLASS_ERROR)


def _has_arbitrary_order(dataset: Dataset, name: str) -> bool:
    """Whether the inputs set the classes apart, and classes with neighbouring numbers are no closer than any others."""
    indices = dataset.split.train_rows[:: len(dataset.split.train_rows) // MAX_PROBE_ROWS + 1]
    features = pd.DataFrame(standardize_columns(dataset.samples.x[indices].astype(float)))
    by_class = features.groupby(dataset.records.frame[name].to_numpy()[indices])
    is_frequent = by_class.size() >= _MIN_CLASS_ROWS
    if is_frequent.sum() < _MIN_ORDER_CLASSES:
        return False
    centroids = by_class.mean()[is_frequent].to_numpy()
    sampling_variance = (by_class.var().sum(axis=1) / by_class.size())[is_frequent].to_numpy()
    distances = np.square(centroids[:, None] - centroids).sum(axis=2) - sampling_variance - sampling_variance[:, None]
    mean_distance = distances[np.triu_indices(len(centroids), 1)].mean()
    # Neighbouring centroids must also be one SD apart, or the inputs show no classes at all.
    return bool(np.diagonal(distances, 1).mean() > max(1, _MAX_ORDERED_RATIO * mean_distance))
