"""Averaging the best candidates into one model."""

from collections.abc import Iterator

import numpy as np

from psoreg.config.schema import Metric
from psoreg.network.ensemble import Linear

BOOTSTRAP_BLOCK_COUNT = 16
"""Held-out rows are reweighted in this many segments, since adjacent errors in a series are correlated."""
_SELECTION_STEP_COUNT = 10
_TARGET_NETWORK_COUNT = 6
_MAX_ABSOLUTE_ERROR_COUNT = 100_000  # over all models: the MAE has no Gram matrix, so each step reads every error
_MIN_RELATIVE_WEIGHT = 0.1  # Relative to the largest weight. A model with less does not justify its prediction time.


def draw_bootstrap_weights(draw_count: int, block_count: int) -> np.ndarray:
    """Return weights [draw_count, block_count]: a Bayesian bootstrap (Rubin 1981), overdispersed because data drifts.

    A selection that is averaged over the draws does not depend on a few held-out rows.
    """
    return np.random.default_rng(0).dirichlet(np.full(block_count, 0.3), draw_count)


def compute_ensemble_weights(errors: np.ndarray, metric: Metric = "rmse") -> np.ndarray:
    """Return each model's ensemble weight, given the out-of-fold `errors` [models, rows, outputs].

    This is greedy ensemble selection with replacement (Caruana et al. 2004), averaged over bootstrap weights of the
    rows.
    """
    block_weights = draw_bootstrap_weights(30, BOOTSTRAP_BLOCK_COUNT)
    select_models = _select_by_absolute_error if metric == "mae" else _select_by_squared_error
    total_counts = np.bincount(list(select_models(errors, block_weights)), minlength=len(errors))
    total_counts[total_counts < _MIN_RELATIVE_WEIGHT * total_counts.max()] = 0
    return total_counts / total_counts.sum()


def _select_by_squared_error(errors: np.ndarray, block_weights: np.ndarray) -> Iterator[int]:
    block_grams = [
        np.tensordot(block, block, ((1, 2), (1, 2))) for block in np.array_split(errors, BOOTSTRAP_BLOCK_COUNT, axis=1)
    ]
    for gram in np.tensordot(block_weights, block_grams, 1):
        selection_counts = np.zeros(len(errors))
        for _ in range(_SELECTION_STEP_COUNT):
            index = int(np.argmin(2 * gram @ selection_counts + gram.diagonal()))
            selection_counts[index] += 1
            yield index


def _select_by_absolute_error(errors: np.ndarray, block_weights: np.ndarray) -> Iterator[int]:
    errors = errors.reshape(len(errors), -1)
    if errors.size > _MAX_ABSOLUTE_ERROR_COUNT:
        column_count = max(3000, _MAX_ABSOLUTE_ERROR_COUNT // len(errors))
        errors = errors[:, np.sort(np.random.default_rng(0).permutation(errors.shape[1])[:column_count])]
    block_indices = np.arange(errors.shape[1]) * BOOTSTRAP_BLOCK_COUNT // errors.shape[1]
    for error_weights in block_weights[:, block_indices]:
        error_sum = np.zeros(errors.shape[1])
        for _ in range(_SELECTION_STEP_COUNT):
            index = int(np.argmin(np.abs(errors + error_sum) @ error_weights))
            error_sum += errors[index]
            yield index


def compute_shrinkage_factor(uncertainty: float, loss_ratio: float) -> float:
    """Return the part of its weight that a model keeps. `loss_ratio` is the loss with it over the loss without."""
    return 1 / (1 + 6 * uncertainty * loss_ratio)


def count_refitted_networks(weight: float, fold_count: int) -> int:
    """Return how many of a candidate's networks are refitted and kept. Measuring their disagreement needs two."""
    return min(fold_count, max(2, round(weight * _TARGET_NETWORK_COUNT)))


def sum_linear_models(weighted_models: list[tuple[float, Linear]]) -> Linear:
    """Return the linear model that equals the weighted sum of `weighted_models`."""
    slopes = np.zeros(max(linear.slopes.shape for _, linear in weighted_models))
    for weight, linear in weighted_models:
        slopes[-len(linear.slopes) :] += weight * linear.slopes
    return Linear(
        slopes=slopes, intercept=np.sum([weight * linear.intercept for weight, linear in weighted_models], axis=0)
    )
