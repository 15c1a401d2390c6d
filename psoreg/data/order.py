"""Detection of time order in rows that have no time column.

Adjacent rows are correlated in a time series, but also in a sorted table and in a designed experiment. The checks use
ranks, so that no single cell decides the result.
"""

import numpy as np
import pandas as pd

_MAX_ROW_COUNT = 20_000
_MAX_INPUT_COUNT = 40
_MAX_LAG = 50  # the maximum number of interleaved sites in a file
# A measured input changes in more than this fraction of the rows, and an experimental factor in less.
_MIN_CHANGE_FRACTION = 0.8


def is_time_series(
    inputs: pd.DataFrame, targets: pd.DataFrame, other_columns: pd.DataFrame, group_codes: np.ndarray
) -> bool:
    """Whether the rows form a time series.

    `other_columns` are further possible sort keys. Rows with equal `group_codes` are similar regardless of their order.
    """
    input_names = list(inputs.select_dtypes("number"))
    target_names = list(targets)
    group_codes = group_codes[:_MAX_ROW_COUNT]
    table = pd.concat([inputs, targets, other_columns], axis=1)[:_MAX_ROW_COUNT]
    table = pd.DataFrame({name: _encode_labels(column) for name, column in table.items()})
    input_names = input_names[:: len(input_names) // _MAX_INPUT_COUNT + 1]
    table = table[list(dict.fromkeys([*input_names, *target_names, *_find_sort_keys(table)]))].rank()
    if not input_names:
        return False
    setting_codes = table.groupby(input_names, dropna=False).ngroup()
    if (
        setting_codes.duplicated().mean() > 0.5
        and _is_autocorrelated_within(table[target_names], setting_codes)
        and not _find_sort_keys(table[target_names])
    ):
        # A step test: replicates are uncorrelated, but this target is autocorrelated while the inputs are constant.
        return True
    run_ids = np.cumsum(np.diff(group_codes, prepend=-1) != 0)
    if 1.5 * run_ids[-1] > len(run_ids):
        return _has_serial_dependence(table, input_names, target_names)
    return _has_serial_dependence(table.groupby(run_ids).mean(), input_names, target_names) or (
        _is_autocorrelated_within(table[target_names], run_ids)
        and _has_serial_dependence(table, input_names, target_names)
    )


def has_common_shocks(inputs: pd.DataFrame, targets: pd.DataFrame, groups: np.ndarray, time_ranks: np.ndarray) -> bool:
    """Whether the groups are concurrent sites whose targets have common shocks, rather than batches on one smooth
    curve.
    """
    rows_per_time = pd.Series(time_ranks).groupby(time_ranks).transform("size").to_numpy()
    if (rows_per_time > 1).mean() < 0.5 or not _has_mostly_signals(inputs.select_dtypes("number")):
        return False
    for _, target in targets.items():
        steps = target.groupby(groups).diff().groupby(groups)
        step_quantiles = (steps.rank() - 0.5) / steps.transform("count")
        mean_quantiles = step_quantiles.groupby(time_ranks).mean().dropna()
        if (
            len(mean_quantiles) >= 15
            and compute_explained_fraction(step_quantiles, time_ranks) > 0.1 + 4 / len(step_quantiles) ** 0.5
            and _compute_lag_correlations(mean_quantiles)[0] < 0.3
        ):
            return True
    return False


def compute_explained_fraction(values: pd.Series, labels: np.ndarray) -> float:
    """Return the fraction of the rank variance of `values` that `labels` explain, adjusted for the number of labels."""
    labels = labels[values.notna()]
    values = values.dropna().rank()
    residual_degrees = len(values) - len(pd.unique(labels))
    within_squares = ((values - values.groupby(labels).transform("mean")) ** 2).sum()
    return 1 - within_squares / residual_degrees / values.var() if residual_degrees and values.var() else 0.0


def _has_serial_dependence(table: pd.DataFrame, input_names: list[str], target_names: list[str]) -> bool:
    if len(table) < 12:
        return False
    # If the table is sorted by columns with few levels, test within each block of equal levels.
    factor_names = [name for name in _find_sort_keys(table) if 5 * table[name].nunique() <= len(table)]
    block_codes = table.groupby(factor_names, dropna=False).ngroup() if factor_names else pd.Series(0, table.index)
    sort_keys = _find_sort_keys(table, block_codes)
    unsorted_inputs = table[[name for name in input_names if name not in sort_keys]]
    # Targets with cyclic levels were the factors of an experiment.
    if not unsorted_inputs.shape[1] or (factor_names and any(_has_cyclic_levels(table[name]) for name in target_names)):
        return False
    # Everything that depends on a sort key has a trend, but only a time series has a stochastic trend around it.
    if set(sort_keys) - set(factor_names):
        long_lag = max(4, len(table) // 10)
        has_trending_inputs = (
            np.mean([_has_stochastic_trend(column, long_lag) for _, column in unsorted_inputs.items()]) >= 0.5
        )
        # The inputs of a step test are piecewise constant.
        has_stepwise_inputs = all(
            _compute_lag_correlations(column)[0] > _compute_correlation_threshold(len(table))
            for _, column in unsorted_inputs.items()
        )
        return (_has_mostly_signals(unsorted_inputs) or has_stepwise_inputs) and bool(
            has_trending_inputs or any(_has_stochastic_trend(table[name], 4) for name in {*target_names} - {*sort_keys})
        )
    table = table - table.groupby(block_codes).transform("mean")
    correlations = [np.median([_compute_lag_correlations(table[name]).max() for name in unsorted_inputs])]
    correlations += [
        np.abs(_compute_lag_correlations(table[name], table[[name, *unsorted_inputs]])).max() for name in target_names
    ]
    if _has_mostly_signals(unsorted_inputs):
        return bool(max(correlations) > _compute_correlation_threshold(len(table)))
    is_grid = any(_has_cyclic_levels(column) for _, column in unsorted_inputs.items()) and not any(
        _is_measured_signal(column) for _, column in unsorted_inputs.items()
    )
    return not is_grid and any(_compute_lag_correlations(table[name])[0] > 0.95 for name in target_names)


def _compute_correlation_threshold(row_count: int) -> float:
    """Return the minimum autocorrelation that indicates time order. Tables collected in batches come close to it."""
    return min(0.75, 0.3 + 3 / row_count**0.5)


def _encode_labels(column: pd.Series) -> pd.Series:
    """Encode labels in order of appearance, so that a column sorted by label is non-decreasing."""
    return pd.Series(pd.factorize(column)[0], column.index, float) if column.dtype == "category" else column


def _find_sort_keys(table: pd.DataFrame, block_codes: pd.Series | None = None) -> list[str]:
    """Return the columns that are monotonic within each block, and not constant."""
    steps = (table.ffill() if block_codes is None else table.groupby(block_codes).ffill().groupby(block_codes)).diff()
    return list(table.columns[~((steps > 0).any() & (steps < 0).any()) & (table.max() > table.min())])


def _compute_lag_correlations(column: pd.Series, predictors: pd.DataFrame | None = None) -> np.ndarray:
    """Return the correlations of `column` with `predictors`, or else with itself, at lags 1, 2, ..."""
    is_known = column.notna()
    values = np.column_stack([column[is_known], (column if predictors is None else predictors)[is_known]])
    if len(values) < 3:
        return np.zeros(1)
    values = np.nan_to_num(values - pd.DataFrame(values).mean().to_numpy())
    values /= np.maximum(np.sqrt((values**2).sum(axis=0)), 1e-6)
    lags = range(1, min(_MAX_LAG, len(values) // 10) + 2)
    return np.concatenate([values[lag:, 0] @ values[:-lag, 1:] for lag in lags])


def _is_autocorrelated_within(targets: pd.DataFrame, group_codes: pd.Series | np.ndarray) -> bool:
    deviations = targets - targets.groupby(group_codes).transform("mean")
    return any(
        _compute_lag_correlations(column)[0] > _compute_correlation_threshold(len(deviations))
        for _, column in deviations.items()
    )


def _has_stochastic_trend(column: pd.Series, lag: int) -> bool:
    """Whether second differences are larger at `lag` than at lag 1, which does not hold for white noise."""
    column = column.dropna()
    short_curvature, long_curvature = (column.diff(k).diff(k).abs().mean() for k in (1, lag))
    return bool(
        len(column) >= 30
        and long_curvature > (1.3 + 2 / len(column) ** 0.5) * short_curvature
        and _compute_lag_correlations(column)[0] > _compute_correlation_threshold(len(column))
    )


def _has_frequent_changes(column: pd.Series) -> bool:
    return bool((column.dropna().diff() != 0).mean() > _MIN_CHANGE_FRACTION)


def _has_cyclic_levels(column: pd.Series) -> bool:
    """Whether a few levels repeat in a fixed order, as the innermost factor of a designed experiment does."""
    level_count = column.nunique()
    transition_count = (column + 1j * column.shift()).nunique()
    return _has_frequent_changes(column) and 3 * level_count <= len(column) and transition_count <= 1.5 * level_count


def _is_measured_signal(column: pd.Series) -> bool:
    """Whether `column` varies like a measurement.

    A low-resolution sensor changes rarely, but in small steps in both directions over many levels, unlike a factor.
    """
    if _has_frequent_changes(column):
        return not _has_cyclic_levels(column)
    steps = column.dropna().diff()
    is_bidirectional = min((steps > 0).sum(), (steps < 0).sum()) > max(15, 0.4 * (steps != 0).sum())
    return bool(is_bidirectional and column.nunique() > 4 and _compute_lag_correlations(column)[0] > 0.9)


def _has_mostly_signals(inputs: pd.DataFrame) -> bool:
    return 2 * sum(_is_measured_signal(column) for _, column in inputs.items()) > inputs.shape[1]
