"""Detection of long, transposed and day-per-row layouts, and reshaping to one row per sample."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from psoreg.errors import DataError
from psoreg.files import dates, limits
from psoreg.files.cells import factorize_cells, find_first_non_null, parse_numbers
from psoreg.files.long_layout import detect_long_layout, find_long_columns, is_numeric_column
from psoreg.files.read_options import AmbiguousDataError, ReadOptions, ReadRequest
from psoreg.files.table import Table, is_unnamed, make_unique_names
from psoreg.files.times import append_clock_column, find_time_columns, is_date_column, is_time_name
from psoreg.formatting import format_count, format_list
from psoreg.messages import Message

_END_TIME_PATTERN = re.compile(
    r"(^|[\s_])(end|stop|finish)|结束", re.I
)  # the end time of a sample, not the time of another tag
_DAILY_SLOT_COUNTS = (24, 48, 96, 144, 288, 1440)


def reshape_table(table: Table, options: ReadOptions, request: ReadRequest) -> Table:
    """Return `table` with one row per timestamp. A table that already has the requested columns is unchanged."""
    required_columns = [name for name in request.inputs or request.targets if isinstance(name, str)]
    if options.layout in ("long", "day-per-row") and not (
        request.keep_all_rows and all(map(table.match_column, required_columns))
    ):
        return (_pivot_long_table if options.layout == "long" else _melt_day_rows)(table, options, request)
    may_stack = options.resample and options.layout != "rows"
    return _stack_time_blocks(table, blocks) if may_stack and (blocks := _find_time_blocks(table)) else table


def check_row_layout(table: Table, options: ReadOptions, request: ReadRequest) -> None:
    """Raise if `table` appears to need reshaping, since its rows would define the wrong task."""
    rows_advice = "If each row is a sample as it stands, set data.layout to rows."

    def build_layout_error(
        cause: str, layout: str, extra_advice: str = "", is_certain: bool = True
    ) -> AmbiguousDataError:
        message = f"{table.source} {cause}. Set data.layout to {layout}. {extra_advice}{rows_advice}"
        return AmbiguousDataError(message, {"data.layout": layout} if is_certain else {})

    targets = table.match_columns(request.targets)
    time_columns, group_columns = _find_key_columns(table, options, request)
    slots = _find_time_slots(table, time_columns)
    if (
        len(slots) in _DAILY_SLOT_COUNTS
        and targets <= set(slots)
        and (time_columns or any(":" in name for name in slots))
    ):
        values = _parse_head_matrix(table, list(slots))
        if np.nanmedian(np.abs(np.diff(values))) < 0.6 * np.nanstd(values) or any(":" in name for name in slots):
            raise build_layout_error(
                f"has a day in each row, in {len(slots)} columns from {next(iter(slots))!r} on", "day-per-row"
            )
    if not time_columns and not request.inputs and _is_likely_transposed(table, targets):
        raise build_layout_error("seems to have a variable in each row and a sample in each column", "transposed")
    is_wide = not table.has_header and len(table.names) > 5 * len(table.cells)
    if is_wide and not (time_columns or request.inputs or is_numeric_column(table, table.names[0])):
        raise build_layout_error(
            "has no header, and few long rows that each begin with a name", "transposed", is_certain=False
        )
    if not group_columns and (columns := detect_long_layout(table, time_columns, request)):
        group_advice = f"If they are sites or batches of one quantity, set data.group to {columns.tag!r} instead. "
        raise build_layout_error(
            f"has a row for each time and {columns.tag!r}", "long", group_advice, columns.has_standard_name
        )
    if not options.resample and (blocks := _find_time_blocks(table)):
        times = [table.cells[name] for name in blocks]
        are_identical = all(times[0].equals(cells) for cells in times[1:])
        have_equal_lengths = len({cells.last_valid_index() for cells in times}) == 1
        if not are_identical and not (request.time and have_equal_lengths):
            cause = f"has its own times for each tag, in {format_list(list(blocks))}"
            raise _build_resample_error(table, cause, times, rows_advice)


def _build_resample_error(
    table: Table, cause: str, times: list[pd.Series], extra_advice: str = ""
) -> AmbiguousDataError:
    """Return an error that suggests `data.resample` with the sampling interval of the fastest tag."""
    steps = [pd.Series(_parse_first_times(cells)).diff().abs().median().total_seconds() for cells in times]
    seconds = min((step for step in steps if step > 0), default=60)
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    unit_seconds, unit = next(((length, symbol) for length, symbol in units if seconds >= 0.95 * length), (1, "s"))
    step = f"{round(seconds / unit_seconds) or seconds:g}{unit}"
    message = f"{table.source} {cause}. Set data.resample to a step, such as {step}, to line them up. {extra_advice}"
    return AmbiguousDataError(message.strip(), {"data.resample": step})


def _parse_first_times(cells: pd.Series) -> np.ndarray:
    """Parse the first 200 times leniently, which suffices to estimate their order and step."""
    for order in ("day-first", "month-first"):
        if dates.is_monotonic(times := dates.parse_dates(cells.dropna().iloc[:200], order, strict=False).local_times):
            break
    return times


def _find_key_columns(table: Table, options: ReadOptions, request: ReadRequest) -> tuple[list[str], list[str]]:
    """Return the time columns and the group columns, before any reshaping."""
    time_columns = [name for column in request.time if (name := table.match_column(str(column)))]
    group_columns = [name for column in request.group if (name := table.match_column(str(column)))]
    group_columns = group_columns or sorted(table.match_columns(request.group))
    time_columns = time_columns or find_time_columns(table, set(group_columns), options, group_columns)[0]
    if options.layout == "long":  # this layout requires a time column, so a numeric one is accepted
        time_columns = time_columns or list(filter(is_time_name, table.names))[:1]
    return append_clock_column(table, time_columns, set(group_columns)), group_columns


def _parse_head_matrix(table: Table, names: list[str]) -> np.ndarray:
    return np.column_stack([parse_numbers(table.cells[name].iloc[:200], (), table.decimal)[0] for name in names])


def _is_likely_transposed(table: Table, targets: set[str]) -> bool:
    """Whether the column names are years or dates, or the magnitudes vary more between rows than within them."""
    names = table.names
    row_count = len(table.cells)
    time_names = [name for name in names if dates.is_date(name) or re.fullmatch(r"(19|20)\d\d(\.0)?", name)]
    years = [float(name) for name in time_names if not dates.is_date(name)]
    if len(time_names) >= max(5, len(names) - 4) and (not years or set(np.abs(np.diff(years))) <= {1, 5, 10}):
        return targets <= set(time_names) and len(time_names) <= 130 + 1000 * (not years)  # else they are wavelengths
    if len(names) < max(8, 2 * row_count) or row_count < 2 or targets:
        return False
    log_magnitudes = pd.DataFrame(np.abs(_parse_head_matrix(table, names[:500]))).replace(0, np.nan).apply(np.log)
    return bool(log_magnitudes.median(axis=1).std() > max(0.7, 2 * log_magnitudes.std(axis=1).median()))


def _find_time_slots(table: Table, keys: list[str]) -> dict[str, float]:
    """Map each column that is named by a time of day to its seconds since midnight."""
    names_by_template = defaultdict(list)
    for name in table.names:
        if name not in keys and re.search(r"\d", name):
            names_by_template[re.sub(r"\d+|[ap]m|(?<=\d)_\d$", "", name.lower())].append(name)
    names = max(names_by_template.values(), key=len, default=[])
    digits = [re.findall(r"\d+", name)[0] for name in names]
    if all(len(hhmm) == 4 for hhmm in digits):  # T0015
        seconds = np.array([3600 * int(hhmm[:2]) + 60 * int(hhmm[2:]) for hhmm in digits])
    elif all(re.search(":|[ap]m$", name, re.I) for name in names):
        clocks = pd.Series(names).str.replace(r"^[^\d上下]*|_\d$", "", regex=True)
        seconds = dates.parse_clock_times(clocks.str.replace(r"^(\d+)(?= ?[aApP])", r"\1:00", regex=True))[0]
    elif all(int(current) - int(previous) == 1 for previous, current in pairwise(digits)) and 86400 % len(names) == 0:
        first_slot = digits[0].lstrip("0") == "1" and not is_unnamed(names[0])  # hour 1 ends at 01:00
        seconds = (np.arange(len(names)) + first_slot) * 86400 / len(names)
    else:
        return {}
    seconds = seconds + 86400 * np.cumsum(np.diff(seconds, prepend=0) < 0)  # a shift continues past midnight
    return dict(zip(names, seconds, strict=True)) if len(names) > 1 and np.ptp(seconds) <= 86400 else {}


def _melt_day_rows(table: Table, options: ReadOptions, request: ReadRequest) -> Table:
    time_columns, group_columns = _find_key_columns(table, options, request)
    if not (slots := _find_time_slots(table, [*time_columns, *group_columns])):
        raise DataError(
            f"data.layout: {table.source} has no columns for the times of a day. Name them like 00:15, T0015 or h1."
        )
    limits.check_shape(table.source, len(table.cells) * len(slots), 2)
    requested_inputs = table.match_columns([name for name in request.inputs if isinstance(name, str)])
    retained_columns = [
        name for name in table.names if name in {*time_columns, *group_columns, *requested_inputs} and name not in slots
    ]
    cells = table.cells[retained_columns].iloc[np.repeat(np.arange(len(table.cells)), len(slots))]
    if time_columns:
        cells["clock"] = pd.to_timedelta(np.tile(list(slots.values()), len(table.cells)), "s")
    cells["value"] = table.cells[list(slots)].to_numpy().ravel()
    if request.keep_all_rows and (trailing_null_count := find_first_non_null(cells["value"][::-1])):
        cells = cells[:-trailing_null_count]  # the remaining slots of the last day are in the future
    format_note = Message("a day in each row, as {values}", values=format_count(len(slots), "value"))
    return _build_reshaped_table(
        table,
        cells,
        format_note,
        {*retained_columns, *slots},
        time=[*time_columns, "clock"] if time_columns else [],
        targets=["value"],
    )


def _pivot_long_table(table: Table, options: ReadOptions, request: ReadRequest) -> Table:
    time_columns, group_columns = _find_key_columns(table, options, request)
    long_columns = (
        find_long_columns(table, time_columns, group_columns, request, options.value_column) if time_columns else None
    )
    if long_columns is None:
        raise DataError(
            f"data.layout: long needs a column each for the tag, the time and the value, but {table.source} has "
            f"{format_list(table.names)}. Call them tag and value, and name the time in data.time."
        )
    tag_column = long_columns.tag
    value_column = long_columns.value
    keys = table.cells[[*time_columns, *group_columns]].ffill()
    tag_codes, tags = factorize_cells(table.cells[tag_column].ffill())
    tag_codes, tags = pd.factorize(np.array([" ".join(name.split()) for name in tags], object)[tag_codes])
    time_codes = keys.groupby([*time_columns, *group_columns], sort=False, dropna=False).ngroup().to_numpy()
    # A timestamp that repeats for a tag, as at the end of daylight saving time, gets a second row.
    occurrence_indices = pd.Series(time_codes).groupby([time_codes, tag_codes]).cumcount().to_numpy()
    row_indices = pd.factorize(time_codes * (occurrence_indices.max() + 1) + occurrence_indices)[0]
    limits.check_shape(table.source, row_indices.max() + 1, len(tags) + keys.shape[1])
    source_indices = np.full((row_indices.max() + 1, len(tags)), -1)
    source_indices[row_indices, tag_codes] = np.arange(len(row_indices))
    if not options.resample and not request.keep_all_rows and (source_indices >= 0).mean(axis=0).max() < 0.75:
        times_per_tag = [
            keys[time_columns[0]][tag_codes == code] for code in range(min(len(tags), 20))
        ] * is_date_column(keys[time_columns[0]])
        raise _build_resample_error(table, "has tags that were recorded at different times", times_per_tag)
    names = make_unique_names([*keys, *tags])
    values = table.cells[value_column].reset_index(drop=True)
    columns = [keys.iloc[source_indices.max(axis=1)], *(values.reindex(column) for column in source_indices.T)]
    cells = pd.concat([column.set_axis(columns[0].index) for column in columns], axis=1).set_axis(names, axis=1)
    source_rows = dict(zip(names[keys.shape[1] :], table.cells.index.to_numpy()[source_indices.T], strict=True))
    format_note = Message(
        "a column for each of the {tags} in {tag_column}",
        tags=format_count(len(tags), "tag"),
        tag_column=repr(tag_column),
    )
    return _build_reshaped_table(
        table,
        cells,
        format_note,
        {*keys, tag_column, value_column},
        time=time_columns,
        source_rows=source_rows,
        value_column=value_column,
    )


def _find_time_blocks(table: Table) -> dict[str, list[str]]:
    """Map each time column to the value columns on its right, if `table` consists of several such blocks."""
    blocks: dict[str, list[str]] = {}
    for name in table.names:
        if is_date_column(table.cells[name]):
            if not (blocks and _has_repeated_days(table.cells[name])):
                blocks[name] = []
        elif blocks and find_first_non_null(table.cells[name]) is not None:
            blocks[next(reversed(blocks))].append(name)
    has_multiple_blocks = len(blocks) > 1 and all(blocks.values()) and not any(map(_END_TIME_PATTERN.search, blocks))
    return (
        blocks
        if has_multiple_blocks and all(dates.is_monotonic(_parse_first_times(table.cells[name])) for name in blocks)
        else {}
    )


def _has_repeated_days(cells: pd.Series) -> bool:
    """Whether `cells` contains dates that several rows share. The timestamps of a tag are unique."""
    times = pd.DatetimeIndex(_parse_first_times(cells))
    return times.has_duplicates and times.is_normalized


def _stack_time_blocks(table: Table, blocks: dict[str, list[str]]) -> Table:
    """Concatenate `blocks` vertically, with one time column. Resampling then joins their rows."""
    time_column = next(iter(blocks))
    limits.check_shape(table.source, int(table.cells[list(blocks)].count().sum()), len(table.names) - len(blocks))
    leading_columns = table.names[: table.names.index(time_column)]
    parts = [
        table.cells[[*leading_columns, name, *values]].dropna(subset=name).rename(columns={name: time_column})
        for name, values in blocks.items()
    ]
    return _build_reshaped_table(
        table,
        pd.concat(parts),
        Message("{count} columns of times", count=len(blocks)),
        set(table.names),
        time=[time_column],
        column_errors=table.column_errors,
        skipped_columns=table.skipped_columns,
    )


def _build_reshaped_table(
    table: Table, cells: pd.DataFrame, format_note: str, used_columns: set[str], **field_values: Any
) -> Table:
    unused_columns = [name for name in table.names if name not in used_columns]
    format_notes = [
        *table.format_notes,
        format_note,
        *(
            [Message("not read: {unused_columns}", unused_columns=format_list(unused_columns))]
            if unused_columns
            else []
        ),
    ]
    return replace(Table(table.source, cells, format_notes, sheet=table.sheet, decimal=table.decimal), **field_values)
