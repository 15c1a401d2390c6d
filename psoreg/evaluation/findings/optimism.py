"""Findings about a configured split that leaks test rows into training."""

from collections.abc import Iterator

import numpy as np

from psoreg.config.plan import Plan
from psoreg.data.leakage_groups import ALL_INPUTS
from psoreg.evaluation.data_summary import is_split_by_group
from psoreg.evaluation.findings.finding import Finding, make_warning
from psoreg.files.duplicates import compute_row_codes
from psoreg.messages import Message, join_messages
from psoreg.pipeline.dataset import Dataset


def check_split(plan: Plan, dataset: Dataset) -> Iterator[Finding]:
    """Report leakage across the split. A run with any of these findings is not graded."""
    split_rule = plan.task.split
    dependence = plan.task.split.dependence
    has_fixed_test_set = split_rule.test_file_count or split_rule.test_groups
    has_independent_groups = (
        is_split_by_group(dataset) and dependence.concurrent_site_column is None and not dataset.records.has_dates
    )
    if not (plan.task.is_chronological or has_fixed_test_set or has_independent_groups):
        advice = Message("Set split.mode: chronological. `psoreg compare --shuffled` then measures the difference.")
        if dataset.split.max_window_length > 1:
            message = Message(
                "The split is shuffled, so held-out windows share rows with training windows: the score is optimistic."
            )
            yield make_warning("shuffled-windows", message, advice)
        elif dependence.is_time_ordered or plan.task.window:
            message = Message(
                "The rows follow each other in time, but the split is shuffled, so each held-out row has its "
                "neighbours in training: the score is optimistic."
            )
            yield make_warning("shuffled-rows", message, advice)
    if not has_fixed_test_set and (
        ignored_groupings := [name for name in dependence.together if name not in split_rule.together]
    ):
        description = join_messages(
            " or ",
            (
                Message("equal inputs") if name == ALL_INPUTS else Message("one {name}", name=name)
                for name in ignored_groupings
            ),
        )
        message = Message(
            "Rows with {description} lie on both sides of the split, so the score is optimistic.",
            description=description,
        )
        yield make_warning("repeated-rows", message, Message("Leave split.together at its default."))
    elif has_fixed_test_set and (duplicate_fraction := _compute_duplicate_fraction(dataset)) >= 0.05:
        message = Message(
            "{duplicate_fraction:.0%} of the test rows repeat a training row exactly, so the score is optimistic.",
            duplicate_fraction=duplicate_fraction,
        )
        yield make_warning("repeated-rows", message, Message("Test on rows that the model has not seen."))


def _compute_duplicate_fraction(dataset: Dataset) -> float:
    pipeline = dataset.pipeline
    split = dataset.split
    codes = compute_row_codes(dataset.records.frame[[*pipeline.inputs, *pipeline.targets]])
    # Rows that are frequent in training will recur at prediction time, as with a seasonal period or discrete settings.
    is_duplicate = np.isin(np.bincount(codes[split.train_rows], minlength=len(codes)), (1, 2))[codes]
    if pipeline.window:  # single rows of a rounded signal recur by chance, but not ten in a row
        is_duplicate = np.all(
            [np.roll(is_duplicate & (np.diff(codes, prepend=-1) == 1), lag) for lag in range(10)], axis=0
        )
    return float(is_duplicate[split.test_rows].mean())
