"""Detection of totals and other statistics below a table. The label selects a statistic; the values must match it."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

_Statistic = Callable[[np.ndarray], Any]
_SUM_LABELS = r"(grand |sub)?totals?|sum|summe|gesamt|合计|总计|小计|总和"
_STATISTICS_BY_LABEL: dict[str, list[_Statistic]] = {
    _SUM_LABELS: [np.sum, np.mean],  # a row of totals averages the columns that cannot be added
    r"mean|average|avg|平均值?|均值": [np.mean],
    r"median": [np.median],
    r"min(imum)?|最小值": [np.min],
    r"max(imum)?|最大值": [np.max],
    r"count": [len],
    r"variance|方差": [np.var, partial(np.var, ddof=1)],
    r"sd|st(d|andard)?\.? ?(dev\.?|deviation)|std|标准差": [np.std, partial(np.std, ddof=1)],
}
_RELATIVE_TOLERANCE = 1e-3  # a statistic is often computed before the cells above it are rounded


def _match_label(pattern: str, label: str) -> bool:
    return bool(re.fullmatch(f"({pattern}) ?[:：]?", label, re.I))


def is_statistic_label(label: str) -> bool:
    return any(_match_label(pattern, label) for pattern in _STATISTICS_BY_LABEL)


def is_statistic_row(label: str, row: np.ndarray, samples: np.ndarray) -> bool:
    """Whether `row` contains the statistic of `samples` that `label` names, in most columns.

    One column is enough for a sum that exceeds every sample, since the others may hold ratios.
    """
    statistics = [
        statistic
        for pattern, group in _STATISTICS_BY_LABEL.items()
        if _match_label(pattern, label)
        for statistic in group
    ]
    matches = []
    for value, column in _pair_columns(row, samples):
        matching = [statistic for statistic in statistics if _equals_rounded(value, statistic(column))]
        if np.sum in matching and abs(value) > np.abs(column).max():
            return True
        matches.append(bool(matching))
    return 2 * sum(matches) > len(matches)


def is_unconfirmed_total(label: str, row: np.ndarray, samples: np.ndarray) -> bool:
    """Whether `row` is labelled as a sum and exceeds every sample in most columns, like the total of a longer table."""
    exceeds = [value > column.max() for value, column in _pair_columns(row, samples)]
    return _match_label(_SUM_LABELS, label) and 2 * sum(exceeds) > len(exceeds)


def _pair_columns(row: np.ndarray, samples: np.ndarray) -> list[tuple[float, np.ndarray]]:
    """Return each value of `row` with the values above it, where those vary."""
    pairs = [(value, column[np.isfinite(column)]) for value, column in zip(row, samples.T, strict=True)]
    return [(value, column) for value, column in pairs if np.isfinite(value) and len(np.unique(column)) > 1]


def _equals_rounded(value: float, expected: float) -> bool:
    """Whether `value` is `expected`, rounded to as many decimals as `value` has."""
    decimal_count = len(np.format_float_positional(value).partition(".")[2])
    return abs(value - expected) <= 0.5 * 10.0**-decimal_count + _RELATIVE_TOLERANCE * abs(expected)
