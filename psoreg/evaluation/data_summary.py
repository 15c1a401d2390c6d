"""A description of how the columns and rows were read, filtered and split, for the summary and the report."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from psoreg.config.plan import Plan
from psoreg.data.leakage_groups import ALL_INPUTS
from psoreg.data.schema import Input
from psoreg.data.selection import UNSELECTED_REASON
from psoreg.data.sentinels import Cells
from psoreg.data.timeline import describe_time_step, find_segment_starts
from psoreg.evaluation.forecasts import get_row_locations
from psoreg.formatting import format_count, format_list
from psoreg.messages import Message, join_messages
from psoreg.pipeline.dataset import Dataset

_DATE_ORDER_TEXTS = {
    "day-first": Message("day first"),
    "month-first": Message("month first"),
    "year-first": Message("year first"),
}


def summarize_data(plan: Plan, dataset: Dataset) -> list[tuple[str, str]]:
    """Return (label, sentence) pairs that describe how the files were read and split."""
    records = dataset.records
    pipeline = dataset.pipeline
    input_texts = [_describe_input(column, plan) for column in pipeline.input_columns]
    unselected_names = [name for name, reason in dataset.left_out.items() if reason == UNSELECTED_REASON]
    left_out_texts = [
        Message("{name} ({reason})", name=name, reason=reason)
        for name, reason in dataset.left_out.items()
        if reason != UNSELECTED_REASON
    ]
    format_descriptions = records.format_descriptions
    if len(format_descriptions) > 6:
        format_descriptions = [*format_descriptions[:5], Message("{count:,} more", count=len(format_descriptions) - 5)]
    entries = [
        *((Message("File"), description) for description in format_descriptions),
        (
            Message("Duplicates"),
            (
                Message(
                    "{rows} dropped as exact copies of earlier ones", rows=format_count(records.duplicate_count, "row")
                )
                if records.duplicate_count
                else ""
            ),
        ),
        (Message("Inputs"), format_list(input_texts, 30) if input_texts else ""),
        (Message("Left out"), _format_phrases(left_out_texts)),
        (
            Message("Not selected"),
            Message("{unselected_names} (network.select_inputs)", unselected_names=format_list(unselected_names, 8))
            if unselected_names
            else "",
        ),
        (Message("Time"), _describe_time_column(dataset)),
        (
            Message("Groups"),
            ""
            if records.groups is None
            else Message("{count:,} by {group}", count=len(records.groups.categories), group=pipeline.group),
        ),
        (Message("Out of limits"), _format_phrases(list(_describe_out_of_range_cells(dataset)))),
        (
            Message("Sentinels"),
            _format_phrases([describe_cells(dataset, cells) for cells in get_sentinel_cells(dataset)]),
        ),
        (Message("Outliers"), _format_phrases([describe_cells(dataset, cells) for cells in dataset.outliers])),
        (
            Message("Held"),
            join_messages(
                "; ",
                (
                    Message("{name} is measured only where it changes (data.held)", name=name)
                    for name in records.read_options.held
                ),
            ),
        ),
        (Message("Empty inputs"), _describe_missing_inputs(dataset)),
        (
            Message("Rows lost"),
            join_messages(
                "; ",
                (
                    Message("{count:,} {cause}", count=count, cause=cause)
                    for cause, count in dataset.split.dropped_row_counts.items()
                ),
            ),
        ),
        (
            Message("Scaling"),
            join_messages("; ", (clause for stage in pipeline.stages for clause in stage.describe(pipeline))),
        ),
        (Message("Split"), _describe_split(plan, dataset)),
        (Message("Kept apart"), describe_split_rule(plan, dataset)),
        (
            Message("No effect"),
            join_messages(
                "; ",
                (
                    Message("{key}, which needs {needs}", key=key, needs=needs)
                    for key, needs in plan.inactive_settings.items()
                ),
            ),
        ),
    ]
    return [(label, sentence) for label, sentence in entries if sentence]


def _describe_input(column: Input, plan: Plan) -> str:
    details = [format_count(len(column.categories), "label")] if column.categories else []
    if delays := plan.task.input_delays.get(column.name):
        details.append(
            Message(
                "delay{s} {delays}", s="s" * (len(delays) > 1), delays=format_list([str(delay) for delay in delays])
            )
        )
    return (
        Message("{name} ({reason})", name=column.name, reason=join_messages("; ", details)) if details else column.name
    )


def describe_split_rule(plan: Plan, dataset: Dataset) -> str:
    """Describe in one sentence which rows the split separates, the reason, and the config key that overrides it."""
    rule = plan.task.split
    records = dataset.records
    time_name = dataset.records.time_name
    clauses = []
    if plan.task.is_chronological:
        reason = (
            Message("the rows are a recording in which neighbours are alike")
            if rule.dependence.is_time_ordered
            else Message("the config asks")
        )
        if time_name:
            reason = Message("rows close in {time_name} are not independent", time_name=time_name)
        elif rule.dependence.concurrent_site_column is not None:
            site_name = rule.dependence.concurrent_site_column or records.read_options.group or Message("file")
            reason = Message("the rows of each {site_name} run side by side", site_name=site_name)
        elif plan.task.window and not rule.dependence.is_time_ordered:
            reason = Message("windows overlap")
        clauses = [
            Message("earlier rows from later ones, because {reason} (split.mode)", reason=reason)
            if time_name
            else Message("earlier rows from later ones in file order, because {reason} (split.mode)", reason=reason)
        ]
    if is_split_by_group(dataset):
        clauses.append(Message("each {group} from the others (data.group)", group=records.read_options.group))
    if group_texts := [
        Message("equal or nearly equal inputs") if key == ALL_INPUTS else Message("one {key}", key=key)
        for key in rule.together
    ]:
        clauses.append(
            Message(
                "rows with {group_texts} stay on one side, because they repeat one case (split.together)",
                group_texts=join_messages(" or ", group_texts),
            )
        )
    if clauses:
        return join_messages("; ", clauses)
    if rule.dependence.is_time_ordered or plan.task.window or rule.dependence.together:
        key = "split.together" if rule.dependence.together else "split.mode"
        return Message("nothing, as the config asks ({key})", key=key)
    return Message("nothing, because the rows look independent of each other (split.mode)")


def is_split_by_group(dataset: Dataset) -> bool:
    """Whether the rows that are scored come from groups that did not train."""
    groups = dataset.records.groups
    split = dataset.split
    train_indices = split.train_rows if len(split.test_rows) else split.folds[0].train_rows
    scored_indices = split.test_rows if len(split.test_rows) else split.folds[0].held_out_rows
    return groups is not None and not np.isin(groups.codes[scored_indices], groups.codes[train_indices]).any()


def get_sentinel_cells(dataset: Dataset) -> list[Cells]:
    """Return the masked sentinel cells, except those of columns that were excluded for another reason."""
    return [cells for cells in dataset.sentinel_cells if "empty" in dataset.left_out.get(cells.column, "empty")]


def describe_cells(dataset: Dataset, cells: Cells) -> str:
    locations = get_row_locations(dataset.source.records, cells.row_indices)
    return Message(
        "{value:g} in {column} ({rows})",
        value=cells.value,
        column=cells.column,
        rows=_format_row_numbers(locations, dataset),
    )


def _format_row_numbers(locations: pd.DataFrame, dataset: Dataset) -> str:
    has_multiple_files = len(dataset.records.files.categories) > 1
    row_texts = [
        Message("{row} of {file}", row=cell.row, file=cell.file) if has_multiple_files else str(cell.row)
        for cell in locations[:3].itertuples()
    ]
    remainder_texts = [Message("{count:,} more", count=len(locations) - 3)] * (len(locations) > 3)
    return Message("data row{s} {rows}", s="s" * (len(locations) > 1), rows=format_list(row_texts + remainder_texts))


def _describe_out_of_range_cells(dataset: Dataset) -> Iterator[str]:
    for name, cells in dataset.records.out_of_range_cells.groupby("column", sort=False):
        values = f"{cells['value'].iloc[0]:g}" if cells["value"].nunique() == 1 else format_count(len(cells), "value")
        yield Message(
            "{values} in {name} (outside data.limits; {rows})",
            values=values,
            name=name,
            rows=_format_row_numbers(cells, dataset),
        )


def _format_phrases(phrases: Sequence[str]) -> str:
    return format_list(phrases, 20) if phrases else ""


def _describe_time_column(dataset: Dataset) -> str:
    records = dataset.source.records
    step = dataset.pipeline.step
    if records.times is None:
        return ""
    times = pd.Series(records.get_local_times())
    start, end = pd.Series([times.min(), times.max()]).astype(str).str.removesuffix(".0")
    clauses: list[str] = [
        Message("{time_name}, from {start} to {end}", time_name=records.time_name, start=start, end=end)
    ]
    if records.read_options.date_order:
        clauses.append(_DATE_ORDER_TEXTS[records.read_options.date_order])
    if step:
        gap_count = int(
            (
                find_segment_starts(records, step)
                & ~records.get_series_start_mask()
                & np.roll(records.get_has_time_mask(), 1)
            ).sum()
        )
        clauses += [
            Message("a step of {step}", step=describe_time_step(step)),
            format_count(gap_count, "gap") if gap_count else Message("no gaps"),
        ]
    is_same_series = ~records.get_series_start_mask()[1:]
    if repeat_count := int((is_same_series & (records.times[1:] == records.times[:-1])).sum()):
        repeats = format_count(repeat_count, "repeated time")
        clauses.append(
            Message("{repeats} (if they are several series, set data.group)", repeats=repeats)
            if 3 * repeat_count > len(records)
            else repeats
        )
    if (is_same_series & (np.diff(records.row_numbers) < 0)).any():
        clauses.append(Message("rows put in time order"))
    return join_messages("; ", clauses)


def _describe_missing_inputs(dataset: Dataset) -> str:
    frame = dataset.source.records.frame
    is_included = ~dataset.source.records.get_excluded_mask()
    read_options = dataset.records.read_options
    missing_counts = {name: int(frame[name][is_included].isna().sum()) for name in dataset.pipeline.inputs}
    column_texts = [
        Message("{name} ({count:,})", name=name, count=count)
        for name, count in sorted(missing_counts.items(), key=lambda pair: -pair[1])
        if count
    ]
    if not column_texts:
        return ""
    fill_method = Message("filled with the training rows' median or most frequent label")
    if not read_options.fill:
        fill_method = Message("not filled")
    elif dataset.pipeline.window:
        fill_method = Message(
            "filled with the last value, for up to {rows}", rows=format_count(read_options.max_fill, "row")
        )
    return Message(
        "{cells} in {columns}; {fill_method}",
        cells=format_count(sum(missing_counts.values()), "cell"),
        columns=format_list(column_texts),
        fill_method=fill_method,
    )


def _describe_split(plan: Plan, dataset: Dataset) -> str:
    records = dataset.records
    split = dataset.split
    validation_text = (
        Message("one validation block")
        if len(split.folds) == 1
        else Message("{count} validation folds", count=len(split.folds))
    )
    clauses = [
        Message(
            "{mode}; {count:,} samples train, in {validation}",
            mode=Message(plan.task.split.mode),
            count=len(split.train_rows),
            validation=validation_text,
        )
    ]
    clauses.append(
        Message("{count:,} test", count=len(split.test_rows))
        if len(split.test_rows)
        else Message("none is held out for a test")
    )
    if split.gap:
        clauses.append(Message("a gap of {gap:,}", gap=split.gap))
    if not dataset.source.is_complete:
        series_count = records.get_series_start_mask().sum()
        return join_messages(
            "; ",
            [
                *clauses,
                Message(
                    "these are from {series_count:,} series, and the direct network trains on all",
                    series_count=series_count,
                ),
            ],
        )
    for kind, labels in (("group", records.groups), ("file", records.files)):
        if labels is None:
            continue
        train_labels, test_labels = (
            set(labels[row_indices].unique()) for row_indices in (split.train_rows, split.test_rows)
        )
        if test_labels and not test_labels & train_labels:
            clauses.append(
                Message(
                    "test {kind}s: {names}",
                    kind=Message(kind),
                    names=format_list([name for name in labels.categories if name in test_labels]),
                )
            )
        if unused_labels := [name for name in labels.categories if name not in train_labels | test_labels]:
            clauses.append(
                Message(
                    "no sample comes from {kind} {unused_labels}",
                    kind=Message(kind),
                    unused_labels=format_list(unused_labels),
                )
            )
    return join_messages("; ", clauses)
