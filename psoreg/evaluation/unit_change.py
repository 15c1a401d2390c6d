"""Detection of a column whose newest values are on another scale than its earlier ones."""

from dataclasses import dataclass

import numpy as np

MIN_CHANGED_ROWS = 5
"""A shorter run of abnormal values is a spike, which the fit tolerates."""
MIN_REFERENCE_ROWS = 20
"""Fewer values do not establish a range."""
_SMALL_FRACTION = 0.01  # of the largest magnitude; the limit at which `predict` warns `changed-unit`


@dataclass(frozen=True, slots=True, eq=False)
class UnitChange:
    column: str
    first_row: int
    """The data row at which the new scale starts."""
    earlier_median: float
    """The median magnitude before `first_row`."""
    later_median: float
    record_indices: np.ndarray
    """The rows from `first_row` on."""


def find_scale_break(values: np.ndarray) -> int | None:
    """Return the index from which most of the finite `values`, oldest first, are off the scale of all earlier ones.

    Only the second half is searched: a scale that most rows share is the column's own.
    """
    midpoint = len(values) // 2
    if midpoint < MIN_REFERENCE_ROWS:
        return None
    votes = np.where(_is_off_scale(values[midpoint:], values[:midpoint]), 1, -1)
    start = midpoint + int(np.cumsum(votes[::-1])[::-1].argmax())
    # A trend or a counter also leaves the range of the first half, but starts close to the rows just before it.
    first_values = values[start : start + 2 * MIN_CHANGED_ROWS - 1]
    return start if _is_off_scale(first_values, values[:start]).sum() >= MIN_CHANGED_ROWS else None


def _is_off_scale(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Mark values a whole range beyond `reference`, or of a magnitude far smaller than it usually has."""
    span = np.ptp(reference)
    if not span:
        return np.zeros(len(values), bool)
    is_beyond = (values < reference.min() - span) | (values > reference.max() + span)
    magnitudes = np.abs(reference)
    # The quantile exempts a column that is often near 0, such as solar power.
    small_limit = min(_SMALL_FRACTION * magnitudes.max(), np.quantile(magnitudes, _SMALL_FRACTION))
    return is_beyond | (np.abs(values) < small_limit)
