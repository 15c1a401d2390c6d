"""Which rows are not independent of each other. This is decided once, and every split and test follows from it."""

import numpy as np
import pandas as pd

from psoreg.config.split import Dependence
from psoreg.data.leakage_groups import (
    ALL_INPUTS,
    compute_leakage_groups,
    get_column,
    merge_groupings,
    select_case_inputs,
)
from psoreg.data.order import compute_explained_fraction, has_common_shocks, is_time_series
from psoreg.data.subjects import find_subject_columns
from psoreg.data.timeline import find_segment_starts, infer_time_step
from psoreg.data.usefulness import describe_uninformative, is_clock, is_mostly_empty
from psoreg.files.duplicates import compute_row_codes
from psoreg.files.records import Records
from psoreg.files.times import is_time_name


def find_dependence(records: Records, test_files: int) -> Dependence:
    """Detect the dependence between rows, ignoring those of the last `test_files` files."""
    if test_files:
        records = records.take_rows(~records.get_test_file_mask(test_files))
    targets = records.frame[records.targets]
    inputs = select_case_inputs(records)
    subjects = find_subject_columns(records, inputs)
    groupings = {
        name: compute_leakage_groups(records, [name])
        for name in [*subjects.confirmed, *_find_period_columns(records, inputs), ALL_INPUTS]
    }
    groupings = {name: codes for name, codes in groupings.items() if codes.max() + 1 < len(codes)}
    panel_column = None if records.has_dates else _find_panel_column(records, inputs)
    is_ordered = (
        records.times is not None
        or panel_column is not None
        or _detect_time_series(records, inputs, list(groupings.values()))
    )
    if not is_ordered:
        groupings = {name: compute_leakage_groups(records, [name]) for name in subjects.suspected} | groupings
    grouping_names = _select_groupings(groupings, inputs, targets, is_ordered)
    has_shared_times = records.times is not None and has_same_time(records, 1).mean() > 1 / 3
    return Dependence(
        is_ordered,
        panel_column,
        bool(has_shared_times),
        0 if has_shared_times else _compute_irregular_gap(records),
        grouping_names,
    )


def get_series_codes(records: Records) -> np.ndarray:
    """Return each row's group code, or its file code if there are no groups."""
    return pd.factorize((records.files if records.groups is None else records.groups).codes)[0]


def compute_time_ranks(records: Records, dependence: Dependence) -> np.ndarray:
    """Return each row's rank in time. Rows with equal times have equal ranks, whatever their group."""
    if records.has_dates or dependence.concurrent_site_column is not None:
        return _rank_site_times(records, _get_site_codes(records, dependence.concurrent_site_column))
    return np.cumsum(~has_same_time(records, 1)) - 1


def has_same_time(records: Records, lag: int) -> np.ndarray:
    """Return a mask of the rows whose time equals that of the row `lag` rows earlier in the same series."""
    if records.times is None:
        return np.zeros(len(records), bool)
    series_ids = pd.Series(np.cumsum(records.get_series_start_mask()))
    return (records.times == np.roll(records.times, lag)) & (series_ids.diff(lag) == 0).to_numpy()


def _rank_site_times(records: Records, site_codes: np.ndarray) -> np.ndarray:
    if records.times is None:
        return pd.Series(site_codes).groupby(site_codes).cumcount().to_numpy()
    return pd.factorize(records.times, sort=True)[0] + 1  # rows without a time come first


def _get_site_codes(records: Records, name: str | None) -> np.ndarray:
    return pd.factorize(get_column(records, name))[0] if name else get_series_codes(records)


def _find_panel_column(records: Records, inputs: pd.DataFrame) -> str | None:
    """Return the column that identifies concurrent series: "" for the groups or files, None if there are none.

    Without groups, several files or times, test the first three columns that partition the rows into long blocks.
    """
    names = [""] if get_series_codes(records).any() else []
    if not names and records.times is None:
        columns = [name for name in [*records.frame, *records.auxiliary_frame] if name not in records.targets]
        names = [name for name in columns if _has_long_blocks(get_column(records, name))][:3]
    for name in names if inputs.shape[1] else ():
        site_codes = _get_site_codes(records, name)
        is_first_replicate = np.diff(compute_row_codes(inputs), prepend=-1) != 0  # replicates count once
        other_columns = inputs.drop(columns=name, errors="ignore")
        targets = records.frame[records.targets]
        if has_common_shocks(
            other_columns[is_first_replicate],
            targets[is_first_replicate],
            site_codes[is_first_replicate],
            _rank_site_times(records, site_codes)[is_first_replicate],
        ):
            return name
    return None


def _has_long_blocks(column: pd.Series) -> bool:
    if column[:10].nunique() != 1 or column.hasnans:
        return False
    codes = pd.factorize(column)[0]
    return bool(codes.any() and (np.diff(codes) >= 0).all() and np.bincount(codes).min() >= 10)


def _find_period_columns(records: Records, inputs: pd.DataFrame) -> list[str]:
    """Return the inputs that index a day or a similar period, with several rows for each value."""
    time_names = [name for name in inputs if is_time_name(name)] if records.times is records.groups is None else []
    return [name for name in time_names if 20 <= inputs[name].nunique() <= len(inputs) / 2]


def _select_groupings(
    groupings: dict[str, np.ndarray], inputs: pd.DataFrame, targets: pd.DataFrame, is_ordered: bool
) -> list[str]:
    """Return the names of the leakage groupings that a split can respect, those that explain a target first."""
    explains_target = {
        name: max(compute_explained_fraction(y, codes) for _, y in targets.items()) > 0.2
        for name, codes in groupings.items()
    }
    if is_ordered and ALL_INPUTS in groupings:  # a few rounded signals repeat by chance
        log_combination_count = np.log(inputs.nunique().clip(1)).sum()
        explains_target[ALL_INPUTS] &= log_combination_count >= np.log(groupings[ALL_INPUTS].max() ** 2 / 4 + 1)
    selected_names: list[str] = []
    # In a chronological split, each further grouping drops rows. Equal doses would also merge all subjects into one
    # group.
    for name in sorted(groupings, key=lambda name: not explains_target[name]):
        group_sizes = np.bincount(
            merge_groupings(*(groupings[grouping_name] for grouping_name in [*selected_names, name]))
        )
        if (explains_target[name] or not is_ordered) and 2 * group_sizes.max() <= group_sizes.sum():
            selected_names.append(name)
    return selected_names


def _detect_time_series(records: Records, inputs: pd.DataFrame, groupings: list[np.ndarray]) -> bool:
    other_columns = pd.concat(
        [records.frame.drop(columns=[*inputs, *records.targets]), records.auxiliary_frame], axis=1
    )
    sort_key_names = [
        name
        for name, column in other_columns.items()
        if not (describe_uninformative(column) or is_mostly_empty(column))
    ]
    inputs = inputs[[name for name in inputs if not is_clock(inputs[name])]]
    other_columns = other_columns[[name for name in sort_key_names if not is_clock(other_columns[name])]]
    group_codes = merge_groupings(
        np.arange(len(records)) if records.groups is None else get_series_codes(records), *groupings
    )
    return is_time_series(inputs, records.frame[records.targets], other_columns, group_codes)


def _compute_irregular_gap(records: Records) -> float:
    """Return the tolerated gap, in median steps, if sampling is irregular in some part of the file; else 0."""
    row_indices = np.flatnonzero(
        records.get_has_time_mask()
        & np.roll(records.get_has_time_mask(), 1)
        & ~records.get_series_start_mask()
        & ~has_same_time(records, 1)
    )
    if records.times is None or len(row_indices) < 12:
        return 0
    is_gap = find_segment_starts(records, infer_time_step(records, records.get_has_time_mask()))[row_indices]
    steps = (records.times[row_indices] - records.times[row_indices - 1]).astype(float)
    median_step = np.median(steps)
    parts = np.array_split(np.arange(len(row_indices)), 3 if len(row_indices) >= 60 else 1)
    if any(is_gap[part].mean() > 0.1 and np.mean(np.abs(steps[part] / median_step - 1) < 0.25) < 0.5 for part in parts):
        return float(np.ceil(1.5 * np.quantile(steps, 0.95) / median_step))
    return 0
