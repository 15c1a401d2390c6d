"""Runs of equal values in a column, and the length at which a run shows a frozen sensor."""

import numpy as np

from psoreg.data.samples import compute_segment_offsets

MIN_FAULT_RUN_LENGTH = 20
_RUN_LENGTH_MARGIN = 3
_MIN_CHANGE_COUNT = 30  # a column with fewer changes is a setpoint or a switch


def count_repeats(values: np.ndarray, is_series_start: np.ndarray) -> np.ndarray:
    """Return the length of the constant run that ends at each row. An empty cell gets 0, and does not end a run."""
    rows = np.flatnonzero(~np.isnan(values))
    series_ids = np.cumsum(is_series_start)[rows]
    is_run_start = (np.diff(values[rows], prepend=np.nan) != 0) | (np.diff(series_ids, prepend=-1) != 0)
    run_lengths = np.zeros(len(values), int)
    run_lengths[rows] = compute_segment_offsets(is_run_start) + 1
    return run_lengths


def find_usual_run_length(values: np.ndarray) -> int | None:
    """Return the second longest constant run, so that one failure does not count as normal. None if changes are few."""
    values = values[~np.isnan(values)]
    run_lengths = np.diff(np.flatnonzero(np.diff(values, prepend=np.nan, append=np.nan) != 0))
    return int(np.partition(run_lengths, -2)[-2]) if len(run_lengths) > _MIN_CHANGE_COUNT else None


def get_fault_run_length(usual_run_length: int) -> int:
    """Return the shortest run that counts as a sensor fault."""
    return max(MIN_FAULT_RUN_LENGTH, _RUN_LENGTH_MARGIN * usual_run_length)
