"""What a column's own values show: that it holds no information, or that it may merely number the rows."""

import re

import numpy as np
import pandas as pd

from psoreg.files.times import is_time_name
from psoreg.messages import Message

MAX_LABELS = 30
"""A text column with more distinct values is not one-hot encoded by default."""
_MIN_ID_COUNT = 30  # fewer whole-numbered measurements are often all distinct by chance
_MIN_REGULAR_FRACTION = 0.9  # of the steps; the rest may be deleted rows
_ELAPSED_TIME_NAME = re.compile(r"(t|k|sec(onds)?|min(utes)?|hours?|elapsed|time|时间)(\W.*|_.*)?", re.I)


def describe_uninformative(column: pd.Series) -> str | None:
    """Return why no model could learn from the column, or None."""
    if not column.count():
        return Message("empty")
    if column.dtype != "category":
        return Message("constant") if column.min() == column.max() else None
    label_count = column.nunique()
    if label_count <= min(MAX_LABELS, max(2, column.count() / 2)):
        return Message("constant") if label_count == 1 else None
    if is_time_name(str(column.name)):
        return Message("times that are not read as dates; write them as 2024-03-15 08:30")
    return Message("an identifier or free text, with {label_count:,} different values", label_count=label_count)


def is_mostly_empty(column: pd.Series) -> bool:
    return bool(2 * column.count() < len(column))


def has_whole_numbers(column: pd.Series) -> bool:
    return column.dtype != "category" and not (column.iloc[:100] % 1).any() and not (column % 1).any()


def is_counter(column: pd.Series, row_numbers: np.ndarray) -> bool:
    """Whether the column counts the rows, in the order of `row_numbers` or an earlier one, as a cycle number does."""
    if column.count() < 5 or not has_whole_numbers(column):
        return False
    values = column.dropna().to_numpy()
    row_numbers = row_numbers[column.notna()]
    distinct_count = len(pd.unique(values))
    follows_rows = (
        max(np.mean(np.diff(values) == sign * np.diff(row_numbers)) for sign in (1, -1)) >= _MIN_REGULAR_FRACTION
    )
    # An hour or a month counts up too, but wraps around within one file.
    if follows_rows and 2 * distinct_count > len(pd.unique(row_numbers)):
        return True
    return (
        distinct_count == len(values) >= _MIN_ID_COUNT
        and 0 <= values.min() <= values.max() <= 1.05 * row_numbers.max() + 2
    )


def is_unique_number(column: pd.Series) -> bool:
    """Whether every row has its own whole number, as with a serial number, but also with a large count."""
    return has_whole_numbers(column) and column.nunique() == column.count() >= _MIN_ID_COUNT


def is_serial_number(column: pd.Series) -> bool:
    """Whether the column holds unique whole numbers in the order of the rows."""
    return column.dtype != "category" and column.is_monotonic_increasing and is_unique_number(column)


def is_descriptive(column: pd.Series, row_numbers: np.ndarray) -> bool:
    """Whether the column says something about most rows other than their position in the file."""
    return not (describe_uninformative(column) or is_mostly_empty(column) or is_counter(column, row_numbers))


def is_clock(column: pd.Series) -> bool:
    """Whether the column is the rows' own number or time, rather than something by which they were sorted."""
    if column.dtype == "category" or column.count() < 3 or not has_even_steps(column):
        return False
    name = str(column.name)
    step = column.dropna().diff().median()
    counts_rows = step == 1 and column.min() in (0, 1)
    return bool(step > 0 and (counts_rows or is_time_name(name) or _ELAPSED_TIME_NAME.fullmatch(name)))


def has_even_steps(column: pd.Series) -> bool:
    steps = np.diff(column.dropna().to_numpy())
    if len(steps) < 2 or not (step := np.median(steps)):
        return False
    return bool(np.isclose(steps, step, rtol=0.01, atol=0).mean() >= _MIN_REGULAR_FRACTION)
