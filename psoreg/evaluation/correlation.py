"""Pearson correlations among the numeric columns of the training rows: a matrix, or for a series by lag."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from psoreg.data.sentinels import mask_cells
from psoreg.pipeline.dataset import Dataset

_MIN_MAX_LAG = 24
_MAX_LAG_COUNT = 61
_MAX_MATRIX_INPUT_COUNT = 100
_CELL_BUDGET = 4_000_000  # rows * columns * lags, which takes about 0.1 s
_MIN_ROW_COUNT = 500


@dataclass(frozen=True, slots=True, eq=False)
class Correlations:
    """A correlation is NaN where a column is constant, or fewer than 3 rows have both values."""

    targets: list[str]
    matrix: pd.DataFrame
    """Among the inputs and the targets, in the same row. Of very many inputs, it has those most related to a target."""
    by_lag: dict[str, pd.DataFrame]
    """For each target of a series, [columns, lags]: the column at row t - lag with the target at row t."""


def compute_correlations(dataset: Dataset) -> Correlations:
    pipeline = dataset.pipeline
    targets = pipeline.targets
    frame = mask_cells(dataset.records, dataset.source.take_cells(dataset.outliers)).frame
    # Columns that the input selection left out are shown too, since the plot is used to judge that choice.
    candidates = {*pipeline.inputs, *dataset.left_out} - {*targets, dataset.records.time_name}
    inputs = [name for name, dtype in frame.dtypes.items() if name in candidates and dtype.kind == "f"]
    inputs = [name for name in inputs if frame[name].min() < frame[name].max()]
    names = [*inputs, *targets]
    columns = [frame[name].to_numpy(float) for name in names]
    rows_before = dataset.signals.timeline.rows_before
    lags = _select_lags(dataset)
    row_indices = np.flatnonzero(dataset.is_training & frame[targets].notna().any(axis=1).to_numpy())
    max_row_count = max(_MIN_ROW_COUNT, _CELL_BUDGET // (len(names) * len(lags)))
    if len(row_indices) > max_row_count:
        row_indices = np.sort(np.random.default_rng(0).choice(row_indices, max_row_count, replace=False))
    groups = dataset.records.groups if pipeline.window else None

    def read_values(lag: int) -> np.ndarray:
        lagged_indices = np.maximum(row_indices - lag, 0)
        values = np.column_stack([column[lagged_indices] for column in columns])
        values[(lag > rows_before[row_indices]) | ~dataset.is_training[lagged_indices]] = np.nan
        if groups is None:
            return values
        # Differences between the levels of the series would otherwise give every lag a correlation near 1.
        return values - pd.DataFrame(values).groupby(groups.codes[row_indices]).transform("mean").to_numpy()

    values = read_values(0)
    target_values = values[:, len(inputs) :]
    by_lag = np.array([correlate_columns(target_values, read_values(lag)) for lag in lags])
    strengths = np.nan_to_num(np.abs(by_lag[..., : len(inputs)])).max(axis=(0, 1))
    indices = [*np.sort(np.argsort(-strengths)[:_MAX_MATRIX_INPUT_COUNT]), *range(len(inputs), len(names))]
    matrix_names = [names[index] for index in indices]
    matrix = pd.DataFrame(correlate_columns(values[:, indices], values[:, indices]), matrix_names, matrix_names)
    tables = {target: pd.DataFrame(by_lag[:, index].T, names, lags) for index, target in enumerate(targets)}
    return Correlations(targets, matrix, tables if pipeline.window else {})


def _select_lags(dataset: Dataset) -> range:
    """Return the lags that the model may read, and at least `_MIN_MAX_LAG` if the training rows are 4 times as many."""
    window = dataset.pipeline.window
    if not window:
        return range(1)
    max_lag = max(_MIN_MAX_LAG, dataset.split.max_window_length + dataset.pipeline.lag, min(window.seasons or [0]))
    longest_segment = dataset.signals.timeline.rows_before[dataset.is_training].max() + 1
    max_lag = min(max_lag, max(1, longest_segment // 4))
    return range(0, max_lag + 1, -(-(max_lag + 1) // _MAX_LAG_COUNT))


def correlate_columns(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return [left columns, right columns], each pair over the rows in which neither is NaN."""
    left, left_mask = _center_columns(left)
    right, right_mask = _center_columns(right)
    counts = left_mask.T @ right_mask
    left_sums = left.T @ right_mask
    right_sums = left_mask.T @ right
    with np.errstate(all="ignore"):
        covariances = left.T @ right - left_sums * right_sums / counts
        left_variances = (left**2).T @ right_mask - left_sums**2 / counts
        right_variances = left_mask.T @ right**2 - right_sums**2 / counts
        correlations = covariances / np.sqrt(left_variances) / np.sqrt(right_variances)
    return np.where((counts >= 3) & np.isfinite(correlations), correlations.clip(-1, 1), np.nan)


def _center_columns(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Subtract each column's first value, which makes a constant column exactly 0. Also return 1 where it has one."""
    has_value = ~np.isnan(values)
    first_values = values[has_value.argmax(axis=0), np.arange(values.shape[1])]
    return np.where(has_value, values - first_values, 0), has_value.astype(float)
