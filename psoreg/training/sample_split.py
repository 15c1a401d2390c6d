"""Selection of the training, validation and test samples, with the gaps that prevent leakage between them."""

import numpy as np

from psoreg.config.plan import Task
from psoreg.data.dependence import compute_time_ranks, has_same_time
from psoreg.data.leakage_groups import compute_leakage_groups
from psoreg.data.samples import Fold, Samples
from psoreg.data.split import MIN_TRAINING_SAMPLE_COUNT, Split, find_cuts, merge_ranks, rank_rows
from psoreg.errors import DataError
from psoreg.files.records import Records
from psoreg.formatting import format_count, format_list
from psoreg.messages import Message
from psoreg.pipeline.signals import Signals


def split_samples(
    signals: Signals, samples: Samples, task: Task, outer_fold: Fold, max_window_length: int, gap: int
) -> Split:
    """Keep the rows of `outer_fold` that yield usable samples, and divide the training ones into validation folds."""
    records = signals.records
    pipeline = signals.pipeline
    is_training, is_test = np.zeros((2, len(records)), bool)
    is_training[outer_fold.train_rows] = True
    is_test[outer_fold.held_out_rows] = True
    is_assigned = is_training | is_test
    is_labelled = ~np.isnan(samples.y).all(axis=1)
    is_usable = is_labelled & (samples.history_lengths >= max_window_length) & records.get_has_time_mask()
    window = task.window
    lag = (window.horizon or window.target_lag * window.target_history) if window else 0
    has_origin_time = is_usable & has_same_time(records, lag) & bool(lag)
    is_eligible = is_usable & ~has_origin_time
    segment_ids = np.cumsum(signals.timeline.rows_before == 0) if window else np.cumsum(records.get_series_start_mask())
    purge_gap = max(gap, pipeline.steps - 1)  # no training label may lie in a held-out row
    train = _purge_adjacent_rows(
        np.flatnonzero(is_training & is_eligible), outer_fold.held_out_rows, purge_gap, segment_ids
    )
    test = np.flatnonzero(is_test & is_eligible)

    dropped_counts = _count_dropped_rows(signals, is_labelled, is_assigned & ~is_usable, max_window_length)
    same_time_count = int((has_origin_time & is_assigned).sum())
    dropped_counts[Message("with the time of the row that they would be forecast from (data.time)")] = same_time_count
    purged_count = int((is_training & is_eligible).sum()) - len(train)
    dropped_counts[Message("between training and test rows (split.gap)")] = purged_count
    leakage_groups = compute_leakage_groups(records, task.split.together)
    if not (task.split.test_file_count or task.split.test_groups):
        separated = _separate_leakage_groups(Fold(train, test), leakage_groups, task.split.seed)
        leaking_count = len(train) + len(test) - len(separated.train_rows) - len(separated.held_out_rows)
        dropped_counts[Message("tied to rows on the other side (split.together)")] = leaking_count
        train = separated.train_rows
        test = separated.held_out_rows
    dropped_counts = {cause: count for cause, count in dropped_counts.items() if count}

    if is_test.any() and not len(test):
        _check_test_inputs(records, pipeline.inputs, is_test)
    test_count = len(test) if is_test.any() else None
    _check_sample_counts(records, dropped_counts, len(train), test_count, int(is_labelled[is_assigned].sum()))
    is_output_labelled = (~np.isnan(samples.y[train])).any(axis=0)
    for name, has_label in zip(pipeline.targets * pipeline.steps, is_output_labelled, strict=True):
        if not has_label:
            raise records.build_target_error(name, "has no value in the rows that can train")

    folds = []
    if task.split.folds <= len(train):
        folds = _build_validation_folds(records, task, leakage_groups, train, purge_gap, segment_ids)
    case_ids = leakage_groups
    if task.is_chronological:
        case_ids = merge_ranks(compute_time_ranks(records, task.split.dependence), leakage_groups, train, 20)
    return Split(train, test, folds, max_window_length, gap, dropped_counts, case_ids)


def _build_validation_folds(
    records: Records, task: Task, leakage_groups: np.ndarray, train: np.ndarray, gap: int, segment_ids: np.ndarray
) -> list[Fold]:
    """Return `split.folds` folds of the rows `train`. A single fold holds out the fraction `split.validation`."""
    fold_count = task.split.folds
    ranks = rank_rows(records, task, leakage_groups, train, max(2, fold_count), random_stream=2)[train]
    fractions = np.arange(1, fold_count) / fold_count if fold_count > 1 else [1 - task.split.validation]
    blocks = np.searchsorted(find_cuts(ranks, fractions), ranks, side="right")
    folds = []
    for index, block in enumerate(range(fold_count) if fold_count > 1 else [1]):
        held_out = train[blocks == block]
        fold = Fold(_purge_adjacent_rows(train[blocks != block], held_out, gap, segment_ids), held_out)
        folds.append(_separate_leakage_groups(fold, leakage_groups, task.split.seed + index))
    return folds


def _count_dropped_rows(
    signals: Signals, is_labelled: np.ndarray, is_dropped: np.ndarray, max_window_length: int
) -> dict[str, int]:
    """Count the rows in `is_dropped`, each under its first cause."""
    records = signals.records
    obstacles = signals.find_obstacles(max_window_length)
    pipeline = signals.pipeline
    config_key = "window.seasons" if pipeline.get_required_history(1) > pipeline.lag else "window.length"
    series_name = (
        Message("a file or group ({config_key}, data.group)", config_key=config_key)
        if records.get_series_start_mask().sum() > 1
        else Message("the data ({config_key})", config_key=config_key)
    )
    unfilled_cause = Message(
        "with empty cells that are not filled (data.{key})", key="max_fill" if records.read_options.fill else "fill"
    )
    if records.read_options.fill and not signals.pipeline.window:
        unfilled_cause = Message("without any input")
    is_measured = ~np.isnan(signals.get_labels()).all(axis=1)
    causes = {
        Message("excluded by data.where"): obstacles["excluded"],
        Message("without a target"): ~is_labelled & ~is_measured & ~obstacles["excluded"],
        Message("with an outlier, which gets no weight"): ~is_labelled & is_measured,
        Message("without a time"): is_labelled & obstacles["time"],
        Message("too near the start of {series_name}", series_name=series_name): is_labelled & obstacles["start"],
        Message("too soon after excluded rows (data.where)"): is_labelled & obstacles["restart"],
        Message("too soon after a gap in time (data.max_gap)"): is_labelled & obstacles["gap"],
    }
    counts = {cause: int((is_dropped & mask).sum()) for cause, mask in causes.items()}
    return counts | {unfilled_cause: int(is_dropped.sum()) - sum(counts.values())}


def _purge_adjacent_rows(train: np.ndarray, held_out: np.ndarray, gap: int, segment_ids: np.ndarray) -> np.ndarray:
    """Return the rows of `train` that are more than `gap` rows from every `held_out` row in their segment."""
    if not gap or not len(held_out):
        return train
    next_indices = np.searchsorted(held_out, train)
    is_adjacent = np.zeros(len(train), bool)
    for indices in (np.maximum(next_indices - 1, 0), np.minimum(next_indices, len(held_out) - 1)):
        neighbours = held_out[indices]
        is_adjacent |= (np.abs(neighbours - train) <= gap) & (segment_ids[neighbours] == segment_ids[train])
    return train[~is_adjacent]


def _separate_leakage_groups(fold: Fold, leakage_groups: np.ndarray, seed: int) -> Fold:
    """Remove the training rows that share a leakage group with a held-out row.

    Groups that span the whole data would leave no training rows. So if over a third of the training rows would be
    removed, only a random third of the held-out groups stays held out.
    """
    held_out = fold.held_out_rows
    training_groups = leakage_groups[fold.train_rows]
    if 3 * np.isin(training_groups, leakage_groups[held_out]).sum() > len(fold.train_rows):
        selected_groups = np.random.default_rng(seed).permutation(np.unique(leakage_groups[held_out]))[::3]
        held_out = held_out[np.isin(leakage_groups[held_out], selected_groups)]
    return Fold(fold.train_rows[~np.isin(training_groups, leakage_groups[held_out])], held_out)


def _check_test_inputs(records: Records, inputs: list[str], is_test: np.ndarray) -> None:
    """Raise DataError if an input has no value in any test row, as after a sensor has stopped."""
    if empty_inputs := [repr(name) for name in inputs if records.frame[name][is_test].isna().all()]:
        raise DataError(
            f"No row can be tested, "
            f"because all {is_test.sum():,} test rows lack a value of {format_list(empty_inputs)}. "
            "List such inputs in data.exclude, or remove the rows after their last value."
        )


def _check_sample_counts(
    records: Records, dropped_counts: dict[str, int], train_count: int, test_count: int | None, labelled_count: int
) -> None:
    """`test_count` is None if no test rows were requested."""
    causes = "; ".join(f"{count:,} {cause}" for cause, count in dropped_counts.items())
    if 2 * sum(count for cause, count in dropped_counts.items() if "max_gap" in cause) > labelled_count:
        raise DataError(
            f"Gaps in {records.time_name!r} remove most windows. Rows lost: {causes}. Raise data.max_gap (now "
            f"{records.read_options.max_gap:g} median steps), shorten window.length, or set data.time to false."
        )
    if train_count < MIN_TRAINING_SAMPLE_COUNT or test_count == 0:
        remainder = "no sample to test on"
        if train_count < MIN_TRAINING_SAMPLE_COUNT:
            remainder = f"only {format_count(train_count, 'sample')} to train on"
        raise DataError(
            f"Of {len(records):,} rows, the split leaves {remainder}. Rows lost: {causes}. "
            "Add rows, or change the keys named there or split.test."
        )
