"""Leakage groups: rows that are repeated observations of one case, with equal inputs or a shared identifier."""

import re

import numpy as np
import pandas as pd

from psoreg.data.subjects import has_subject_name
from psoreg.data.usefulness import is_descriptive, is_serial_number
from psoreg.files.duplicates import compute_row_codes
from psoreg.files.records import Records

ALL_INPUTS = "inputs"
"""In `split.together`, this word stands for all inputs at once."""

_REPLICATE_NAME = re.compile(
    r"(rep|replicate|repeat|repetition|trial|visit)([\s_]?(no\.?|id))?|(重复|平行)(号|样)?", re.I
)
_MAX_NEAR_DUPLICATE_ROWS = 10_000
_RECURRING_SIZE_RATIO = 20  # to the median number of rows with equal inputs; replicates vary far less


def get_column(records: Records, name: str) -> pd.Series:
    return (records.frame if name in records.frame else records.auxiliary_frame)[name]


def select_case_inputs(records: Records) -> pd.DataFrame:
    """Return the inputs that identify a row's case, without replicate and serial numbers."""
    names = [
        name
        for name, column in records.frame.items()
        if name not in records.targets
        and not _REPLICATE_NAME.fullmatch(name)
        and (
            name in records.roles.categorical
            or (is_descriptive(column, records.row_numbers) and not has_subject_name(column))
        )
    ]
    # A serial number would hide that two rows are otherwise equal.
    serial_names = [name for name in names if is_serial_number(records.frame[name])]
    return records.frame[[name for name in names if name not in serial_names] or names]


def compute_leakage_groups(records: Records, grouping_names: list[str]) -> np.ndarray:
    """Return each row's leakage group code, in order of appearance.

    Rows linked directly or transitively share a code.
    """
    groupings = [np.arange(len(records))]
    for name in grouping_names:
        if name in records.frame or name in records.auxiliary_frame:
            codes = pd.factorize(get_column(records, name))[0]
            groupings.append(np.where(codes < 0, len(codes) + groupings[0], codes))
        elif (inputs := select_case_inputs(records)).shape[1]:
            codes = _group_near_duplicates(inputs)
            group_sizes = np.bincount(codes)[codes]
            # A setting that is far more frequent than the others, such as an idle plant, will recur at prediction time.
            recurring_size = min(len(codes) / 8, _RECURRING_SIZE_RATIO * np.median(np.bincount(pd.factorize(codes)[0])))
            groupings.append(
                np.where((group_sizes >= recurring_size) & (group_sizes > 5), len(codes) + groupings[0], codes)
            )
    return merge_groupings(*groupings[1:]) if groupings[1:] else groupings[0]


def merge_groupings(*groupings: np.ndarray) -> np.ndarray:
    """Return the code of each row's connected component, where equal codes in any of `groupings` link two rows."""
    root_indices = np.arange(len(groupings[0]))
    while True:
        previous_roots = root_indices
        for codes in groupings:
            group_roots = np.full(codes.max() + 1, len(codes))
            np.minimum.at(group_roots, codes, root_indices)
            root_indices = root_indices[group_roots[codes]]
        if len(groupings) == 1 or (root_indices == previous_roots).all():
            return pd.factorize(root_indices)[0]


def _group_near_duplicates(inputs: pd.DataFrame) -> np.ndarray:
    """Return codes of equal rows. If most rows have a few near duplicates, treat those as one case with input noise."""
    codes = compute_row_codes(inputs)
    if inputs.shape[1] < 2 or not 20 <= codes.max() < _MAX_NEAR_DUPLICATE_ROWS:
        return codes
    distinct_rows = inputs.iloc[np.unique(codes, return_index=True)[1]]
    numeric_rows = distinct_rows.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    points = (numeric_rows.rank() / len(numeric_rows)).fillna(0.5).to_numpy()
    neighbor_distances = np.sort(_compute_distances(points[:: len(points) // 200 + 1], points))[
        :, 1 : 2 + min(32, len(points) // 8)
    ]
    distance_ratios = neighbor_distances[:, 1:] / neighbor_distances[:, :-1]
    if np.mean(distance_ratios.max(axis=1) > 3) < 0.6:
        return codes
    radius = np.median(
        np.sqrt(neighbor_distances[:, 1:] * neighbor_distances[:, :-1])[
            np.arange(len(distance_ratios)), distance_ratios.argmax(axis=1)
        ]
    )
    blocks = np.array_split(points, len(points) // 500 + 1)
    root_indices = np.concatenate([(_compute_distances(block, points) < radius).argmax(axis=1) for block in blocks])
    while (root_indices != root_indices[root_indices]).any():
        root_indices = root_indices[root_indices]
    return root_indices[codes]


def _compute_distances(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.sqrt(((points**2).sum(axis=1) - 2 * queries @ points.T + (queries**2).sum(axis=1)[:, None]).clip(1e-12))
