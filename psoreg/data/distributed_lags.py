"""Distributed-lag regression with AR(1) errors (Hildreth and Lu 1960), and selection of its length and terms."""

from typing import NamedTuple

import numpy as np

from psoreg.data.lag_blocks import build_block_edges, compute_block_means, expand_blocks

_MAX_LAG = 400
_BLOCK_GROWTH = 1.12  # coarser kernels misfit the edge of a dead time, which biases the gain
_MIN_ROWS_PER_COEFFICIENT = 5
_MAX_DESIGN_SIZE = 5_000_000
_AUTOCORRELATIONS = (0, 0.5, 0.8, 0.95)
_TAIL_KERNEL_COUNT = 3  # AIC cuts off a tail whose weights are each small, but whose sum biases the gain


class DistributedLagFit(NamedTuple):
    term_indices: list[int]
    weights: np.ndarray
    """[selected terms, lags]"""
    intercept: float
    residual_sd: float
    standard_error: float
    """Of the mean residual."""


def fit_distributed_lags(
    terms: np.ndarray, labels: np.ndarray, history: np.ndarray, required_count: int, pilot_count: int
) -> DistributedLagFit:
    """Regress `labels` on the lags of `terms` [rows, terms]. `history` is as `compute_valid_history` returns it.

    The first `required_count` terms are always used, and each later term if it lowers BIC. All have the length that AIC
    selects for the first `pilot_count` terms.
    """
    depths = history[history >= 0]
    max_lag = int(np.clip(min(len(depths) // 8, np.median(depths) - 1), 0, _MAX_LAG))
    edges = build_block_edges(0, max_lag + 1, _BLOCK_GROWTH)
    edges = edges[: 2 + max(1, len(depths) // (_MIN_ROWS_PER_COEFFICIENT * pilot_count))]
    is_series = max_lag > 0
    max_row_count = _MAX_DESIGN_SIZE // (pilot_count * len(edges))

    def select_rows(edges: np.ndarray) -> np.ndarray:
        return np.flatnonzero(history >= (edges[-1] - 1) * is_series)[-max_row_count:]

    autocorrelations = _AUTOCORRELATIONS if is_series else (0,)
    scores = [_score_lengths(terms[:, :pilot_count], labels, select_rows(edges), edges, r) for r in autocorrelations]
    autocorrelation_index, last_kernel = np.unravel_index(np.argmin(scores), np.shape(scores))
    autocorrelation = autocorrelations[autocorrelation_index]
    edges = edges[: last_kernel + 3 + _TAIL_KERNEL_COUNT]
    rows = select_rows(edges)

    whitened_terms = _whiten_series(terms, autocorrelation)
    y = _whiten_series(labels, autocorrelation)[rows]
    selected = _select_terms(whitened_terms, y, rows, edges, required_count)
    design = _build_design(whitened_terms[:, selected], rows, edges)
    coefficients = np.linalg.lstsq(design - design.mean(axis=0), y - y.mean(), rcond=1e-7)[0]
    residuals = labels[rows] - _build_design(terms[:, selected], rows, edges) @ coefficients
    weights = np.array([_expand_kernels(kernels, edges) for kernels in coefficients.reshape(-1, len(selected)).T])
    standard_error = residuals.std() * np.sqrt((1 + autocorrelation) / (1 - autocorrelation) / len(rows))
    return DistributedLagFit(selected, weights, residuals.mean(), residuals.std(), standard_error)


def _whiten_series(values: np.ndarray, autocorrelation: float) -> np.ndarray:
    return values - autocorrelation * np.roll(np.nan_to_num(values), 1, axis=0)


def _build_design(terms: np.ndarray, rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return `terms` filtered by triangular kernels, each of which rises over one block and falls over the next.

    Rectangular kernels would bias the gain, as whitening leaves only their edges to be fitted.
    """
    means = compute_block_means(np.nancumsum(terms, axis=0), rows, edges)
    return (means[:, :-1] - means[:, 1:]).reshape(len(rows), -1)


def _expand_kernels(coefficients: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the weight of each lag, given a coefficient for each kernel of `_build_design`."""
    return expand_blocks(np.diff(coefficients, prepend=0, append=0), edges).cumsum()[:-1]


def _score_lengths(
    terms: np.ndarray, labels: np.ndarray, rows: np.ndarray, edges: np.ndarray, autocorrelation: float
) -> np.ndarray:
    """Return the AIC for each number of leading kernels."""
    design = _build_design(_whiten_series(terms, autocorrelation), rows, edges)
    covariance = np.cov(design.T, _whiten_series(labels, autocorrelation)[rows])
    covariance += (1e-9 * covariance.diagonal().max() + 1e-300) * np.eye(len(covariance))
    return compute_nested_aic(covariance, design.shape[1], terms.shape[1], len(rows))[0]


def _select_terms(
    terms: np.ndarray, labels: np.ndarray, rows: np.ndarray, edges: np.ndarray, required_count: int
) -> list[int]:
    """Return the indices of the required terms, and of each later term that lowers BIC."""
    selected = list(range(required_count))
    basis = np.linalg.qr(np.column_stack([np.ones(len(rows)), _build_design(terms[:, selected], rows, edges)]))[0]
    errors = labels - basis @ (basis.T @ labels)
    kernel_count = len(edges) - 2
    for index in range(required_count, terms.shape[1]):
        if 2 * (basis.shape[1] + kernel_count) > len(rows):
            break
        design = _build_design(terms[:, [index]], rows, edges)
        addition = np.linalg.qr(design - basis @ (basis.T @ design))[0]
        new_errors = errors - addition @ (addition.T @ errors)
        if new_errors @ new_errors < errors @ errors * len(rows) ** (-kernel_count / len(rows)):
            selected.append(index)
            basis = np.hstack([basis, addition])
            errors = new_errors
    return selected


def compute_nested_aic(covariance: np.ndarray, regressor_count: int, group_size: int, row_count: int) -> np.ndarray:
    """Return [labels, groups]: the corrected AIC of regressing each label on each number of leading regressor groups.

    `covariance` is positive definite, and has the regressors first and then the labels.
    """
    factor = np.linalg.cholesky(covariance)[regressor_count:]
    variances = np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1]
    counts = np.arange(group_size, regressor_count + 1, group_size)
    return row_count * np.log(variances[:, counts]) + 2 * counts * row_count / np.maximum(row_count - counts - 2, 1)
