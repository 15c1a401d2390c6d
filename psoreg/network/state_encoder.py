"""Fitting the encoder, which estimates a state-space network's state from a window of measured rows."""

import numpy as np

from psoreg.network.subspace import solve_ridge

_MIN_PENALTY = 1e-10


def fit_encoder(windows: np.ndarray, states: np.ndarray, level_indices: np.ndarray, penalty: float) -> np.ndarray:
    """Regress `states` [rows, states] on `windows` [rows, length, features]. The last row of the result is the bias.

    The first states are the levels of the features `level_indices`. They move one for one with those, and no other
    state does.
    """
    row_count, length, feature_count = windows.shape
    size = length * feature_count
    newest_indices = size - feature_count + level_indices
    basis = np.eye(size + 1)
    for feature_index, newest_index in zip(level_indices, newest_indices, strict=True):
        basis[newest_index, feature_index:size:feature_count] -= 1
    sources = np.column_stack([windows.reshape(row_count, size), np.ones(row_count)])
    scales = np.sqrt(np.mean((sources @ basis) ** 2, axis=0))
    basis /= np.where(scales > 0, scales, 1)
    labels = states.copy()
    labels[:, : len(level_indices)] -= sources[:, newest_indices]
    weights = basis @ solve_ridge(sources @ basis, labels, penalty + _MIN_PENALTY)
    weights[newest_indices, np.arange(len(level_indices))] += 1
    return weights
