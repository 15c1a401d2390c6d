"""A cheap, deterministic ridge regression that evaluates columns before any network is trained."""

import numpy as np
import pandas as pd

from psoreg.data.samples import Fold

FOLD_COUNT = 5
MAX_PROBE_ROWS = 5000
"""Callers subsample to this many rows, which bounds the cost for any file."""
MAX_PROBE_COLUMNS = 30
_ROWS_PER_KNOT = 15
_MAX_KNOTS = 5
_PENALTIES = (1e-3, 1.0, 30.0)  # for standardized features: from least squares to the weight of 30 rows


def standardize_columns(values: np.ndarray) -> np.ndarray:
    """Scale each column to mean 0 and SD 1. Missing values and constant columns become 0."""
    is_known = np.isfinite(values)
    counts = is_known.sum(axis=0).clip(1)
    centered = np.where(is_known, values - np.where(is_known, values, 0).sum(axis=0) / counts, 0)
    deviations = np.sqrt((centered**2).sum(axis=0) / counts)
    return centered / np.where(deviations > 1e-12 * np.abs(np.nan_to_num(values)).max(axis=0), deviations, np.inf)


def encode_columns(frame: pd.DataFrame) -> np.ndarray:
    """Return standardized features: numbers as they are, and the most frequent labels one-hot."""
    blocks = [frame.select_dtypes("number").to_numpy(float)]
    for _, column in frame.select_dtypes("category").items():
        codes = column.cat.codes
        blocks.append(codes.to_numpy()[:, None] == codes.value_counts().index[:MAX_PROBE_COLUMNS].to_numpy())
    return standardize_columns(np.hstack(blocks))


def select_correlated(features: np.ndarray, targets: np.ndarray, count: int = MAX_PROBE_COLUMNS) -> np.ndarray:
    """Return the `count` standardized features that correlate most with the standardized targets."""
    strength = np.square(features.T @ targets).sum(axis=1)
    return features[:, np.argsort(-strength, kind="stable")[:count]]


def add_hinges(features: np.ndarray) -> np.ndarray:
    """Append hinge functions at each feature's quantiles, so that ridge can fit a piecewise linear response."""
    knot_count = min(_MAX_KNOTS, len(features) // _ROWS_PER_KNOT)
    knots = np.quantile(features, np.arange(1, knot_count + 1) / (knot_count + 1), axis=0)
    return np.hstack([features, *(standardize_columns(np.maximum(features - knot, 0)) for knot in knots)])


def make_grouped_folds(group_codes: np.ndarray) -> list[Fold]:
    """Return shuffled folds in which rows with one code stay together."""
    codes = pd.factorize(group_codes)[0]
    fold_indices = np.random.default_rng(0).permutation(codes.max() + 1)[codes] % FOLD_COUNT
    return [Fold(np.flatnonzero(fold_indices != k), np.flatnonzero(fold_indices == k)) for k in range(FOLD_COUNT)]


def make_forward_folds(time_ranks: np.ndarray) -> list[Fold]:
    """Return forward-chaining folds: each block is predicted from all earlier rows, starting from a third of them."""
    order = np.argsort(time_ranks, kind="stable")
    cuts = np.linspace(len(order) / 3, len(order), FOLD_COUNT + 1).astype(int)
    return [Fold(order[: cuts[k]], order[cuts[k] : cuts[k + 1]]) for k in range(FOLD_COUNT)]


def compute_residuals(designs: list[np.ndarray], targets: np.ndarray, folds: list[Fold]) -> np.ndarray:
    """Return the out-of-fold residuals [rows, targets] of the design matrix and penalty that validate best.

    Rows that no fold holds out have a residual of 0.
    """
    residuals = np.zeros((len(designs), len(_PENALTIES), *targets.shape))
    for design_index, design in enumerate(designs):
        for fold in (fold for fold in folds if len(fold.train_rows)):
            features = design - design[fold.train_rows].mean(axis=0)
            centered_targets = targets - targets[fold.train_rows].mean(axis=0)
            training_features = features[fold.train_rows]
            gram = training_features.T @ training_features
            moments = training_features.T @ centered_targets[fold.train_rows]
            for penalty_index, penalty in enumerate(_PENALTIES):
                slopes = np.linalg.solve(gram + penalty * np.eye(len(gram)), moments)
                errors = centered_targets[fold.held_out_rows] - features[fold.held_out_rows] @ slopes
                residuals[design_index, penalty_index, fold.held_out_rows] = errors
    return min(residuals.reshape(-1, *targets.shape), key=lambda errors: float(np.square(errors).sum()))
