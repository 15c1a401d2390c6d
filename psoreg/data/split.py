"""Selection of held-out rows: the test rows, and the outer folds of a comparison."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from psoreg.config.plan import Task
from psoreg.data.cutoff import find_rows_from
from psoreg.data.dependence import compute_time_ranks, get_series_codes
from psoreg.data.leakage_groups import compute_leakage_groups, merge_groupings
from psoreg.data.samples import Fold
from psoreg.errors import ConfigError, DataError, suggest_name
from psoreg.files.cells import match_label
from psoreg.files.records import Records
from psoreg.formatting import format_count

MIN_TRAINING_SAMPLE_COUNT = 4
"""The minimum number of training samples."""


@dataclass(frozen=True, eq=False)
class Split:
    """Row indices into `Samples`. Each has an observed label, and a depth of the maximum window length or more."""

    train_rows: np.ndarray
    test_rows: np.ndarray
    folds: list[Fold]
    """The validation folds, inside `train_rows`."""
    max_window_length: int
    """The maximum window length of any candidate."""
    gap: int
    dropped_row_counts: dict[str, int]
    """The number of rows in neither `train_rows` nor `test_rows`, by cause."""
    case_ids: np.ndarray
    """For each row, an ID shared by rows that are not statistically independent. It increases with time, if any."""


def find_labelled_rows(records: Records) -> np.ndarray:
    """Return the indices of the rows that have a time, if there is one, and a target."""
    return np.flatnonzero(records.frame[records.targets].notna().any(axis=1).to_numpy() & records.get_has_time_mask())


def split_train_test(records: Records, task: Task) -> Fold:
    """Assign every row, labelled or not, to training or test."""
    _check_size(records, task)
    rule = task.split
    is_test = records.get_test_file_mask(rule.test_file_count)
    if rule.test_groups:
        if records.groups is None:
            raise ConfigError("split.test_groups needs groups. Name their column in data.group.")
        test_groups = [match_label(group.strip(), records.groups.categories) for group in rule.test_groups]
        for group in test_groups:
            if group not in records.groups.categories:
                hint = suggest_name(group, records.groups.categories)
                raise ConfigError(f"split.test_groups: {records.read_options.group!r} has no value {group!r}. {hint}")
        is_test |= records.groups.isin(test_groups)
    if rule.test_from is not None:
        is_test = find_rows_from(records, rule.test_from, "split.test_from")
    if rule.test:
        labelled_rows = find_labelled_rows(records)
        min_training_rank_count = max(2, rule.folds)
        leakage_groups = compute_leakage_groups(records, rule.together)
        ranks = rank_rows(records, task, leakage_groups, labelled_rows, min_training_rank_count + 1, random_stream=0)
        is_test = ranks >= find_cuts(ranks[labelled_rows], [1 - rule.test], min_training_rank_count)[0]
    return Fold(np.flatnonzero(~is_test), np.flatnonzero(is_test))


def build_outer_folds(records: Records, task: Task, fold_count: int) -> list[Fold]:
    """Return splits in which most rows are tested once: k-fold if shuffled, else a rolling origin."""
    labelled_rows = find_labelled_rows(records)
    is_rolling = task.split.mode == "chronological"
    leakage_groups = compute_leakage_groups(records, task.split.together)
    ranks = rank_rows(records, task, leakage_groups, labelled_rows, fold_count + 2 * is_rolling, random_stream=1)
    if not is_rolling:
        cuts = find_cuts(ranks[labelled_rows], np.arange(1, fold_count) / fold_count)
        blocks = np.searchsorted(cuts, ranks, side="right")
        return [Fold(np.flatnonzero(blocks != k), np.flatnonzero(blocks == k)) for k in range(fold_count)]
    # The first origin lies halfway, so that every model is trained on at least half of the rows.
    cuts = find_cuts(ranks[labelled_rows], 0.5 + np.arange(fold_count) / (2 * fold_count), 2)
    blocks = np.searchsorted(cuts, ranks, side="right")
    return [Fold(np.flatnonzero(blocks <= k), np.flatnonzero(blocks == k + 1)) for k in range(fold_count)]


def rank_rows(
    records: Records,
    task: Task,
    leakage_groups: np.ndarray,
    row_indices: np.ndarray,
    block_count: int,
    random_stream: int,
) -> np.ndarray:
    """Rank all rows in the order of their assignment to blocks. Rows that must stay in one block share a rank."""
    rule = task.split
    series_codes = get_series_codes(records)
    if task.is_chronological:
        ranks = merge_ranks(compute_time_ranks(records, rule.dependence), series_codes, row_indices, block_count)
        return merge_ranks(ranks, leakage_groups, row_indices, block_count)
    # With several steps, shuffling single rows would make every training label overlap a held-out one.
    ranks = np.arange(len(records)) // (1 + 8 * (task.window.steps - 1 if task.window else 0))
    if records.groups is not None and len(np.unique(series_codes[row_indices])) >= block_count:
        ranks = series_codes
    if rule.together and _is_splittable(
        merged_ranks := merge_groupings(ranks, leakage_groups), row_indices, block_count
    ):
        ranks = merged_ranks
    return np.random.default_rng([rule.seed, random_stream]).permutation(ranks.max() + 1)[ranks]


def merge_ranks(ranks: np.ndarray, group_codes: np.ndarray, row_indices: np.ndarray, block_count: int) -> np.ndarray:
    """Merge the ranks that each group spans, so that no cut divides one. If groups mostly overlap, return `ranks`."""
    has_time = (ranks > 0) | (ranks[row_indices].min() == 0)  # rank 0 may be that of rows without a time
    spans = pd.Series(ranks[has_time]).groupby(group_codes[has_time]).agg(["min", "max"])
    span_ends = np.arange(ranks.max() + 1)
    np.maximum.at(span_ends, spans["min"], spans["max"])
    is_start = np.maximum.accumulate(span_ends)[:-1] < np.arange(1, len(span_ends))
    merged_ranks = np.append(0, np.cumsum(is_start))[ranks]
    return merged_ranks if _is_splittable(merged_ranks, row_indices, block_count) else ranks


def _is_splittable(ranks: np.ndarray, row_indices: np.ndarray, block_count: int) -> bool:
    """Whether `row_indices` have at least `block_count` distinct ranks, none with more than half of the rows."""
    row_counts = np.bincount(ranks[row_indices])
    return bool(np.count_nonzero(row_counts) >= block_count and row_counts.max() <= len(row_indices) / 2)


def find_cuts(ranks: np.ndarray, fractions: np.ndarray | list[float], min_first_rank_count: int = 1) -> np.ndarray:
    """Return the ranks at which blocks begin, after these `fractions` of the rows.

    The first block has at least `min_first_rank_count` distinct ranks, if that leaves one for each other block.
    """
    row_counts = np.bincount(ranks)
    unique_ranks = np.flatnonzero(row_counts)
    preceding_counts = np.cumsum(row_counts[unique_ranks]) - row_counts[unique_ranks]
    if len(unique_ranks) <= len(fractions):
        raise DataError(
            f"{len(ranks):,} usable rows cannot be cut into {len(fractions) + 1} blocks. "
            "Add rows, or ask for fewer folds."
        )
    max_first_cut = len(unique_ranks) - len(fractions)
    cuts = [min(min_first_rank_count, max_first_cut) - 1]
    for index, fraction in enumerate(fractions):
        nearest = int(np.argmin(np.abs(preceding_counts - fraction * len(ranks))))
        cuts.append(min(max(nearest, cuts[-1] + 1), max_first_cut + index))
    return unique_ranks[cuts[1:]]


def _check_size(records: Records, task: Task) -> None:
    labelled_count = len(find_labelled_rows(records))
    window = task.window
    for name in records.targets:
        if not records.frame[name].count():
            raise records.build_target_error(name, "is empty")
    if labelled_count <= MIN_TRAINING_SAMPLE_COUNT:
        is_wide = len(records.columns) > 2 * len(records) + 5
        hint = " If each sample is a column, set data.layout to transposed." if is_wide else ""
        raise DataError(
            f"The data has {format_count(labelled_count, 'row')} with a target, "
            f"and at least {MIN_TRAINING_SAMPLE_COUNT + 1} are needed.{hint}"
        )
    if window and max(window.horizon, window.target_delay) + window.steps >= len(records):
        raise DataError(
            f"window.horizon, target_delay and steps span all {len(records):,} rows. Lower them, or add rows."
        )
