"""Which predictions read a given cell."""

import numpy as np

from psoreg.pipeline.pipeline import Pipeline


def get_lag_range(pipeline: Pipeline, name: str, window_length: int | None = None) -> tuple[int, int]:
    """Return the lags of the newest and the oldest value of column `name` that a prediction reads.

    `window_length` defaults to the regressor's. With 1, only the newest row of features counts.
    """
    lags = [feature.lag for feature in pipeline.features if feature.column == name]
    max_feature_lag = pipeline.lag if name in pipeline.targets else max(lags)
    return min(lags), (window_length or pipeline.ensemble.length) - 1 + max_feature_lag


def is_in_window(mask: np.ndarray, min_lag: int, max_lag: int) -> np.ndarray:
    """Return for each row t whether `mask` holds in any of the rows t - max_lag to t - min_lag."""
    if not mask.any():
        return mask
    rows = np.flatnonzero(mask)
    starts, ends = np.clip([rows + min_lag, rows + max_lag + 1], 0, len(mask))
    is_separate = np.append(True, starts[1:] > ends[:-1])  # else the range joins the one before it
    edges = np.c_[starts[is_separate], ends[np.roll(is_separate, -1)]].ravel()
    return np.repeat(np.arange(len(edges) + 1) % 2 == 1, np.diff(edges, prepend=0, append=len(mask)))
