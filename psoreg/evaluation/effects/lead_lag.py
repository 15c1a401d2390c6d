"""Which series follows which, by regression on both past and future changes (Sims 1972).

Series that share a cause are correlated equally at leads and at lags. A follower depends on its leader's past only.
"""

import numpy as np

from psoreg.data.lag_blocks import build_block_edges, compute_block_means

_MAX_LAG = 100
_ROWS_PER_LAG = 30
_MIN_LAG = 4
_BLOCK_GROWTH = 2.0
_MAX_DESIGN_SIZE = 1_000_000
_JACKKNIFE_GROUP_COUNT = 12
_MIN_T = 4.0  # a two-sided level of 0.002 at 11 degrees of freedom; see benchmarks/identifiability.py
_MAX_LEADER_COUNT = 6
_WHITENING = 0.75


def estimate_delayed_gains(series: np.ndarray, history: np.ndarray, follower_indices: list[int]) -> np.ndarray:
    """Return [follower, leader]: the part of a follower's lasting response that comes after the leader's own row.

    It is 0 unless it is significant. `series` [rows, columns] is standardised; see `compute_valid_history`.
    """
    column_count = series.shape[1]
    gains = np.zeros((column_count, column_count))
    rows = np.flatnonzero(history >= 1)
    if (max_lag := min(_MAX_LAG, len(rows) // _ROWS_PER_LAG)) < _MIN_LAG or column_count == 1:
        return gains
    lag_edges = build_block_edges(1, max_lag, _BLOCK_GROWTH)
    edges = np.append(1 - lag_edges[::-1], lag_edges)
    rows = rows[-_MAX_DESIGN_SIZE // (len(edges) * column_count) :]
    # Quasi-differences keep drift from showing as a dependence.
    changes = np.where(history[:, None] >= 1, series - _WHITENING * np.roll(series, 1, axis=0), 0)
    changes -= changes[rows].mean(axis=0)
    design = compute_block_means(changes, rows, edges).reshape(len(rows), -1)
    grams = np.array([group.T @ group for group in np.array_split(design, _JACKKNIFE_GROUP_COUNT)])
    grams = grams.sum(axis=0) - grams
    indices = np.arange(design.shape[1]).reshape(-1, column_count).T
    for follower in follower_indices:
        label_index = indices[follower, len(lag_edges) - 1]
        others = np.delete(np.arange(column_count), follower)
        pairwise = _regress_on_leaders(grams, label_index, indices[others, None])[:, 0]
        # A joint regression clears a series that is only correlated with a real leader.
        strongest = np.argsort(-np.abs(pairwise))[: min(_MAX_LEADER_COUNT, np.count_nonzero(pairwise))]
        if len(leaders := others[strongest]):
            gains[follower, leaders] = _regress_on_leaders(grams, label_index, indices[None, leaders])[0]
    return gains


def _regress_on_leaders(grams: np.ndarray, label_index: int, indices: np.ndarray) -> np.ndarray:
    """Return the delayed gains [regressions, leaders], given the regressors' `indices` [regressions, leaders, blocks].

    `grams` has a Gram matrix for each jackknife sample.
    """
    flat = indices.reshape(len(indices), -1)
    matrices = grams[:, flat[:, :, None], flat[:, None]]
    jitter = (1e-9 * matrices.max() + 1e-30) * np.eye(flat.shape[1])
    coefficients = np.linalg.solve(matrices + jitter, grams[:, flat, label_index, None]).reshape(-1, *indices.shape)
    middle = indices.shape[-1] // 2
    # Sums over long horizons are noisy, so each horizon is tested. The last axis becomes the horizon.
    leads = coefficients[..., middle - 1 :: -1].cumsum(axis=-1)
    lags = coefficients[..., middle + 1 :].cumsum(axis=-1)
    totals = leads + coefficients[..., middle, None] + lags
    signs = np.sign(totals.mean(axis=0))
    delayed = lags - leads * (signs * leads.mean(axis=0) > 0)
    estimates = signs * np.array([delayed, totals])
    means = estimates.mean(axis=1)
    is_significant = (means > _MIN_T * estimates.std(axis=1) * np.sqrt(len(grams) - 1)).all(axis=0)
    gains = signs * means.min(axis=0) * is_significant
    return np.take_along_axis(gains, np.abs(gains).argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
