"""A compact basis for long impulse responses: the means of a series over blocks of lags that widen geometrically.

Each block has a steady-state gain of 1, so the sum of a regression's coefficients is its steady-state gain.
"""

import numpy as np

from psoreg.data.samples import compute_segment_offsets


def build_block_edges(first_lag: int, max_lag: int, growth: float) -> np.ndarray:
    """Return the edges. Block i holds the lags from `edges[i]` up to, but not including, `edges[i + 1]`."""
    edges = [first_lag]
    while edges[-1] <= max_lag:
        edges.append(min(max_lag + 1, max(edges[-1] + 1, round(growth * edges[-1]))))
    return np.array(edges)


def compute_block_means(series: np.ndarray, rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return [rows, blocks, columns] for `series` [all rows, columns]. NaN and rows outside the series count as 0."""
    sums = np.pad(np.nan_to_num(series), ((1, 0), (0, 0))).cumsum(axis=0)
    sums_at_edges = sums[(rows[:, None] + 1 - edges).clip(0, len(series))]
    return (sums_at_edges[:, :-1] - sums_at_edges[:, 1:]) / np.diff(edges)[:, None]


def expand_blocks(coefficients: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the weight of each lag from 0 on, given a coefficient for each of the first blocks."""
    widths = np.diff(edges)[: len(coefficients)]
    return np.append(np.zeros(edges[0]), np.repeat(coefficients / widths, widths))


def compute_valid_history(series: np.ndarray, is_segment_start: np.ndarray) -> np.ndarray:
    """Return for each row the number of directly preceding complete rows in its segment; -1 if it has a NaN."""
    is_complete = np.isfinite(series).all(axis=1)
    return np.where(is_complete, compute_segment_offsets(is_segment_start | ~np.roll(is_complete, 1)), -1)
