"""Columns whose equal values mark one subject, such as an animal, a specimen or a batch, found by their content.

The levels of a factor repeat too, but their effect is smooth or follows from the inputs. The effect of a subject can
only be memorized, so a test on known subjects would report skill that new subjects do not get.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from psoreg.data.probe import (
    MAX_PROBE_ROWS,
    add_hinges,
    compute_residuals,
    encode_columns,
    make_grouped_folds,
    select_correlated,
    standardize_columns,
)
from psoreg.data.usefulness import MAX_LABELS, has_whole_numbers
from psoreg.files.duplicates import compute_row_codes
from psoreg.files.records import Records

# The R² that memorizing groups may earn. Below it lies what the probe misses of a nonlinear response in real tables.
_MAX_MEMORIZED_R2 = 0.3
_MIN_NAMED_SUBJECTS = 6  # one for each validation fold and one for the test
_MIN_SUBJECTS = 10  # fewer levels are a factor or a category
_MIN_SUBJECTS_WITHOUT_ATTRIBUTES = 15
# The fraction of an input's variance that lies between subjects, if it is constant within each but for noise.
_MIN_ATTRIBUTE_FRACTION = 0.8
_SMOOTH_CORRELATION = 0.75  # arbitrary codes give 0 and a smooth response 1; 15 subjects pass 0.5 by chance too often
_HELD_CORRELATION = 0.5
_MIN_Z_SCORE = 4  # strict, because every column is tested
_MAX_VALIDATED_COLUMNS = 5
# A few labels with an effect on the target may be subjects or categories. Only the header can tell which.
_SUBJECT_NAME = re.compile(
    r"批号|批次|炉号|炉次|样品号?|受试者|患者"
    r"|(subject|patient|participant|person|animal|specimen|sample|batch|lot|run)([\s_]?(id|no\.?|nr|number|#))?",
    re.I,
)


@dataclass(frozen=True)
class SubjectColumns:
    confirmed: list[str]
    """These mark subjects whether or not the rows are in time order."""
    suspected: list[str]
    """These mark subjects in a table. In a series, an input that is held while the target drifts looks the same."""


def has_subject_name(column: pd.Series) -> bool:
    is_code = bool(_SUBJECT_NAME.fullmatch(str(column.name))) and _is_label_or_whole(column)
    return is_code and _has_repeated_values(column, _MIN_NAMED_SUBJECTS)


def is_dense_code(column: pd.Series) -> bool:
    """Whether the values are whole numbers that fill most of their range, as numbers assigned to subjects do."""
    return has_whole_numbers(column) and 2 * column.nunique() > column.max() - column.min()


def find_subject_columns(records: Records, inputs: pd.DataFrame) -> SubjectColumns:
    """Search the `inputs` and the columns that are no inputs. Labels that the config lists as inputs are categories."""
    roles = records.roles
    skipped = {*records.targets, *roles.categorical, *roles.known_ahead}
    columns = {
        name: column
        for name, column in [*records.frame.items(), *records.auxiliary_frame.items()]
        if name not in skipped
    }
    indices = np.flatnonzero(records.frame[records.targets].notna().any(axis=1))[:MAX_PROBE_ROWS]
    if len(indices) < 2 * _MIN_NAMED_SUBJECTS:
        return SubjectColumns([], [])
    all_targets = standardize_columns(records.frame[records.targets].iloc[indices].to_numpy(float))
    # Rows with equal inputs are grouped anyway, and would make every column look like a subject.
    is_first = np.ones(len(indices), bool)
    if inputs.shape[1]:
        is_first = ~pd.Index(compute_row_codes(inputs.iloc[indices])).duplicated()

    confirmed = []
    candidates = {}
    for name, column in columns.items():
        is_listed = name in (roles.inputs or ())
        is_text = column.dtype == "category"
        sample = column.iloc[indices]
        if is_text and is_listed:
            continue
        is_named = not is_listed and has_subject_name(column) and not _is_smooth(sample, all_targets).any()
        if is_named or (is_text and _has_repeated_values(column, MAX_LABELS + 1)):
            confirmed.append(name)
        elif _has_repeated_values(sample[is_first], _MIN_SUBJECTS):
            candidates[name] = sample[is_first]
    if not candidates:
        return SubjectColumns(confirmed, [])

    targets = all_targets[is_first]
    distinct_inputs = inputs.iloc[indices[is_first]].drop(columns=confirmed, errors="ignore")
    between_variances = {name: _compute_between_variance(column, targets).max() for name, column in candidates.items()}
    # A column that merges several subjects explains less, so the finest grouping comes first; codes before attributes.
    ranked = sorted(candidates, key=lambda name: (-round(between_variances[name], 6), not _is_code(candidates[name])))
    plausible = [
        name
        for name in ranked
        if between_variances[name] > _MAX_MEMORIZED_R2 and not _is_smooth(candidates[name], targets).all()
    ]
    for name in plausible[:_MAX_VALIDATED_COLUMNS]:
        if columns[name].value_counts().loc[lambda counts: counts > 0].median() < 2:
            continue  # a measurement with a few frequent values, such as a detection limit
        column = candidates[name]
        has_attributes = _has_attributes(column, distinct_inputs.drop(columns=name, errors="ignore"))
        if (has_attributes or _is_possibly_arbitrary(column)) and _has_memorizable_effect(
            column, distinct_inputs, targets
        ):
            is_confirmed = has_attributes or abs(column.autocorr()) < _HELD_CORRELATION
            return SubjectColumns([*confirmed, name], []) if is_confirmed else SubjectColumns(confirmed, [name])
    return SubjectColumns(confirmed, [])


def _is_label_or_whole(column: pd.Series) -> bool:
    return column.dtype == "category" or has_whole_numbers(column)


def _is_code(column: pd.Series) -> bool:
    return column.dtype == "category" or is_dense_code(column)


def _has_repeated_values(column: pd.Series, min_group_count: int) -> bool:
    return bool(min_group_count <= column.nunique() <= 0.95 * column.count())


def _encode_groups(column: pd.Series) -> np.ndarray:
    """Number the distinct values in ascending order. Each empty cell is a group of its own, after all others."""
    codes = pd.factorize(column, sort=True)[0]
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)


def _compute_group_means(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(codes, column) for column in values.T]) / np.bincount(codes)[:, None]


def _compute_between_variance(column: pd.Series, values: np.ndarray) -> np.ndarray:
    """Return, for each column of `values`, the variance that rows with equal `column` share; 0 if it may be chance."""
    codes = _encode_groups(column)
    group_count = codes.max() + 1
    within_degrees = len(codes) - group_count
    total = values.var(axis=0, ddof=1)
    within = np.square(values - _compute_group_means(codes, values)[codes]).sum(axis=0) / within_degrees
    # The standard error of the adjusted R² of a one-way analysis of variance, if the groups have no effect.
    standard_error = np.sqrt(2 * group_count / (len(codes) * within_degrees))
    return np.where(total - within > _MIN_Z_SCORE * standard_error * total, total - within, 0)


def _is_smooth(column: pd.Series, values: np.ndarray) -> np.ndarray:
    """Return, for each column of `values`, whether its means are alike at neighbouring levels of a numeric `column`."""
    is_known = column.notna().to_numpy()
    if column.dtype == "category" or column.nunique() < 3:
        return np.zeros(values.shape[1], bool)
    means = _compute_group_means(_encode_groups(column[is_known]), values[is_known])
    # The von Neumann ratio is 2 (1 - autocorrelation).
    max_ratio = 2 * (1 - _SMOOTH_CORRELATION) * np.clip(12 / len(means), 1, 2)  # few levels make any curve rough
    return np.square(np.diff(means, axis=0)).mean(axis=0) < max_ratio * means.var(axis=0, ddof=1)


def _has_attributes(column: pd.Series, other_inputs: pd.DataFrame) -> bool:
    """Whether another input is constant within each group without being a smooth function of the column."""
    numbers = standardize_columns(other_inputs.select_dtypes("number").to_numpy(float))
    if not numbers.shape[1]:
        return False
    return bool(
        ((_compute_between_variance(column, numbers) > _MIN_ATTRIBUTE_FRACTION) & ~_is_smooth(column, numbers)).any()
    )


def _is_possibly_arbitrary(column: pd.Series) -> bool:
    return column.dtype != "category" and column.nunique() >= _MIN_SUBJECTS_WITHOUT_ATTRIBUTES


def _has_memorizable_effect(column: pd.Series, inputs: pd.DataFrame, targets: np.ndarray) -> bool:
    """Whether rows of one group share much of a target's variance that the inputs cannot predict for unseen groups."""
    features = select_correlated(encode_columns(inputs), targets)
    folds = make_grouped_folds(_encode_groups(column))
    residuals = compute_residuals([features, add_hinges(features)], targets, folds)
    is_large = _compute_between_variance(column, residuals) > _MAX_MEMORIZED_R2
    return bool((is_large & ~_is_smooth(column, residuals)).any())
