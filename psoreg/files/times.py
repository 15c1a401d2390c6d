"""Detection of the time columns, and parsing of them as dates or as numbers."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pandas as pd

from psoreg.errors import DataError
from psoreg.files import dates
from psoreg.files.cells import find_first_non_null, format_cell, is_missing_token, parse_numbers
from psoreg.files.dates import ParsedTimes
from psoreg.files.read_options import ReadOptions
from psoreg.files.table import Table

_TIME_NAME_PATTERN = re.compile(
    r"(.*[\s_])?(date|datum|date[\s_]?time|time[\s_]?stamp|time|day)([\s_](utc|start|ms))?|month|.*(日期|时间|月份|年月)",
    re.I,
)
_TIME_HINT_PATTERN = re.compile(r"time|date|ymd|epoch|unix|^ts$|时间|日期", re.I)
_SERIAL_NAME_PATTERN = re.compile(r"(^|[\s_])(id|no\.?)$|号$", re.I)
_DAY_OF_YEAR_PATTERN = re.compile(r"doy|[jy]day|julian.*|day.?of.?year|日序数?", re.I)
_COMPONENT_NAME_PATTERNS = [
    "#?(year|yr|yy|yyyy|jahr)|年[份度]?",
    "month|mon?|mm|月份?",
    "day|dy|dd|日期?|天",
    "hour|hr|hh|小?时",
    "minute|min|mn|分钟?",
]
_ORDINAL_DATE_FORMAT = "%Y %j"
MIN_NUMERIC_DATE = 30_000  # 1982 as a spreadsheet's serial date; every other numeric date encoding is larger
_MINUTE_MS = 60_000
_DAY_MS = 86_400_000
_TIME_ADVICE = "Correct it, give its format in data.date_format, or name another column or false in data.time."
CellErrorFormatter = Callable[[int, str, str], str]
"""Takes a row index, a column name and a cause, and returns the error message for that cell."""


def _sample_texts(cells: pd.Series) -> list[str]:
    first_index = find_first_non_null(cells)
    texts = [] if first_index is None else map(format_cell, cells.iloc[first_index : first_index + 50])
    return [text for text in texts if not is_missing_token(text, ())]


def is_date_column(cells: pd.Series) -> bool:
    texts = [] if cells.dtype.kind in "fiub" else _sample_texts(cells)
    return 2 * dates.count_dates(tuple(texts)) > len(texts)


def is_clock_column(cells: pd.Series) -> bool:
    texts = [] if cells.dtype.kind in "fiub" else _sample_texts(cells)
    return 2 * sum(map(dates.is_clock_time, texts)) > len(texts)


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME_PATTERN.fullmatch(name))


def _parse_values(cells: pd.Series) -> np.ndarray:
    return parse_numbers(cells, (), ".")[0]


def _parse_numeric_dates(values: np.ndarray, has_time_name: bool = True) -> np.ndarray | None:
    """Parse `values` as dates. A serial date such as 40000 is accepted only with `has_time_name`."""
    digit_dates = dates.parse_digit_dates(values)
    return dates.parse_serial_dates(values, has_time_name) if digit_dates is None else digit_dates


def _has_regular_step(times: np.ndarray) -> bool:
    """Whether most steps of `times` are equal, which is true of timestamps but not of a cumulative meter."""
    steps = np.diff(times[:1000].astype(float))
    steps = steps[np.abs(steps) > 0]
    return len(steps) >= 4 and bool(np.isclose(steps, np.median(steps), rtol=0.05).mean() > 0.6)


def _is_time_column(name: str, cells: pd.Series, date_format: str | None) -> bool:
    if (
        not date_format and cells.dtype.kind in "fib" and cells.iloc[0] < MIN_NUMERIC_DATE
    ):  # most columns of a wide table
        return False
    head = cells.iloc[:100].dropna()
    parsed_count = pd.notna(dates.parse_formatted_dates([head], date_format).local_times).sum() if date_format else 0
    if 2 * parsed_count > len(head) or is_date_column(cells):
        return True
    if not all(_parse_numeric_dates(_parse_values(part), is_time_name(name)) is not None for part in (head, cells)):
        return False
    if _SERIAL_NAME_PATTERN.search(name):
        return False
    if is_time_name(name) or _TIME_HINT_PATTERN.search(name):
        return True
    if dates.parse_digit_dates(values := _parse_values(head)) is not None:
        return cells.nunique() >= 5
    if not _has_regular_step(values) or np.ptp(values) < len(values):  # with a step of 1, it may be a serial number
        return False
    times = dates.parse_serial_dates(values, allow_serial_days=False)
    return times is not None and _has_clock_step(times)


def _has_clock_step(times: np.ndarray) -> bool:
    """Whether the median step divides a minute, is whole minutes that divide a day, or is whole days.

    Other quantities in the range of Unix time, such as a sweep from 1.2 GHz, advance by round decimal steps.
    """
    steps = np.abs(np.diff(times[~np.isnat(times)]) / np.timedelta64(1, "ms"))
    median_step = np.quantile(steps[steps > 0], 0.5, method="lower")
    step = round(median_step, -3 if median_step >= 1000 else 0) or 1
    return _MINUTE_MS % step == 0 or (step % _MINUTE_MS == 0 and _DAY_MS % step == 0) or step % _DAY_MS == 0


def find_time_columns(
    table: Table, assigned_columns: set[str], options: ReadOptions, group_columns: list[str]
) -> tuple[list[str], str | None]:
    """Return the time columns, excluding `assigned_columns`, and the `date_format` that they need."""
    last_column = table.names[-1]  # the default target, unless it is clearly a time column
    assigned_columns = (
        assigned_columns
        if is_time_name(last_column) or is_date_column(table.cells[last_column]) or _is_component_name(last_column)
        else {*assigned_columns, last_column}
    )
    available_columns = [name for name in table.names if name not in assigned_columns]
    constant_times = []  # such as the date of the export
    for name in available_columns:
        if _is_time_column(name, table.cells[name], options.date_format):
            if not _is_constant(table.cells[name]):
                return [name], options.date_format
            constant_times.append(name)
    if constant_times:
        return constant_times[:1], options.date_format
    component_columns, date_format = _find_component_columns(table.cells.iloc[:2000], available_columns, group_columns)
    clock_columns = [name for name in available_columns if is_clock_column(table.cells[name])]
    regular_clock_columns = [
        name for name in clock_columns if _has_regular_step(dates.parse_clock_times(table.cells[name].iloc[:1000])[0])
    ]
    return component_columns or regular_clock_columns[:1], options.date_format or date_format


def _is_constant(cells: pd.Series) -> bool:
    return all(part.nunique() <= 1 for part in (cells.iloc[:100], cells))  # the first rows usually decide


def _find_component_columns(
    head: pd.DataFrame, available_columns: list[str], group_columns: list[str]
) -> tuple[list[str], str | None]:
    """Find a year column and any smaller components. Components that several rows share are ordinary inputs."""

    def are_unique(times: np.ndarray) -> bool:
        keys = pd.concat([head[group_columns].ffill(), pd.Series(times, head.index)], axis=1).iloc[:100]
        return not pd.isna(times[:100]).any() and not keys.duplicated().any()

    def parse_columns(names: list[str]) -> list[np.ndarray]:
        return [_parse_values(head[name]) for name in names]

    named_components = list(
        takewhile(bool, (_find_matching_name(available_columns, pattern) for pattern in _COMPONENT_NAME_PATTERNS))
    )
    if len(named_components) > 1 and are_unique(dates.assemble_dates(parse_columns(named_components))):
        return named_components, None
    year_columns = [
        name
        for name in [*named_components[:1], *available_columns[:2]]
        if np.isin(_parse_values(head[name]), range(1600, 2101)).all()
    ]
    year_columns += named_components[:1] * (head.shape[1] <= 2)
    for year_column in year_columns[:1]:
        component_columns = available_columns[available_columns.index(year_column) :][:5]
        year_values, *later_components = parse_columns(component_columns)
        if are_unique(year_values):
            is_yearly = year_column == head.columns[0] and len(head) >= 5 and set(np.abs(np.diff(year_values))) == {1}
            return [year_column] * (is_yearly or year_column in named_components), None
        date_format = (
            _ORDINAL_DATE_FORMAT
            if later_components
            and (later_components[0].max() > 12 or _DAY_OF_YEAR_PATTERN.fullmatch(component_columns[1]))
            else None
        )
        for count in range(1, min(len(later_components), 2 if date_format else 4) + 1):
            if date_format:
                days = dates.parse_formatted_dates(
                    [head[name] for name in component_columns[:2]], date_format
                ).local_times
                times = days if count == 1 else dates.add_seconds(days, 3600 * later_components[1])
            else:
                times = dates.assemble_dates([year_values, *later_components[:count]])
            if are_unique(times) and _has_regular_step(times):
                return component_columns[: count + 1], date_format
    return [], None


def _is_component_name(name: str) -> bool:
    return any(re.fullmatch(pattern, name, re.I) for pattern in _COMPONENT_NAME_PATTERNS)


def _find_matching_name(names: list[str], pattern: str) -> str:
    return next((name for name in names if re.fullmatch(pattern, name, re.I)), "")


def append_clock_column(table: Table, time_columns: list[str], assigned_columns: set[str]) -> list[str]:
    """Append the column of clock times or hours that belongs to a single date column in `time_columns`."""
    if len(time_columns) != 1 or any(
        re.search(r"[1-9]0?:|:0?[1-9]", text) for text in _sample_texts(table.cells[time_columns[0]])
    ):
        return time_columns
    days = table.cells[time_columns[0]]
    available_columns = [name for name in table.names if name not in {*assigned_columns, *time_columns}]
    has_repeated_days = days.iloc[:100].ffill().duplicated().any()
    # If no date repeats, a duration column is an input.
    clock_columns = [
        name
        for name in available_columns
        if is_clock_column(table.cells[name]) and (has_repeated_days or table.cells[name].dtype.kind != "m")
    ]
    if (hour_column := _find_matching_name(available_columns, _COMPONENT_NAME_PATTERNS[3])) and has_repeated_days:
        clock_columns += [hour_column] * bool(
            np.isin(_parse_values(table.cells[hour_column].iloc[:100]), range(25)).all()
        )
    return (
        time_columns + clock_columns[:1]
        if clock_columns and (is_date_column(days) or _parse_numeric_dates(_parse_values(days)) is not None)
        else time_columns
    )


def parse_times(
    columns: dict[str, pd.Series],
    options: ReadOptions,
    decimal: str | None,
    describe_cell_error: CellErrorFormatter,
    is_numeric_time: bool,
) -> ParsedTimes:
    """Return the times of the rows. For a single numeric column, `local_times` contains its numbers.

    With `is_numeric_time`, numbers are never parsed as dates.
    """
    names = list(columns)
    name = names[0]
    first_cells = columns[names[0]]

    def check_parsed(values: np.ndarray, column: str, expected: str) -> np.ndarray:
        unparsed_indices = np.flatnonzero(pd.isna(values) & columns[column].notna().to_numpy())
        for row_index, cell in zip(unparsed_indices, columns[column].iloc[unparsed_indices], strict=True):
            if not is_missing_token(format_cell(cell), options.missing):
                raise DataError(describe_cell_error(int(row_index), column, f"is not {expected}. {_TIME_ADVICE}"))
        return values

    def parse_numeric_column(column: str) -> np.ndarray:
        values = parse_numbers(columns[column], options.missing, decimal)[0]
        check_parsed(parse_numbers(columns[column], (), decimal)[0], column, "a date or a number like the others")
        return values

    has_clock_column = len(names) > 1 and is_clock_column(columns[names[-1]])
    parsed = None
    used_column_count = 1
    if date_format := options.date_format:
        used_column_count = (
            len(names)
            if re.search("%[HI]", date_format)
            else min(len(names) - has_clock_column, 1 + date_format.count(" "))
        )
        parsed = dates.parse_formatted_dates(
            [columns[column] for column in names[:used_column_count]], date_format, options.format_keeps_offsets
        )
        if np.isnat(parsed.local_times).all() and is_date_column(
            first_cells
        ):  # a spreadsheet has converted them to date cells
            parsed = None
            used_column_count = 1
        else:
            check_parsed(parsed.local_times, name, f"a date of the form {date_format!r}")
    if parsed:
        pass
    elif is_date_column(first_cells):
        parsed = _parse_text_dates(first_cells, name, options, describe_cell_error)
        check_parsed(parsed.local_times, name, "a date like the others")
    elif is_clock_column(first_cells):
        seconds = check_parsed(dates.parse_clock_times(first_cells)[0], name, "a time like the others")
        seconds[np.isfinite(seconds)] = np.unwrap(seconds[np.isfinite(seconds)], period=86400)  # past midnight
        return ParsedTimes(seconds)
    elif (
        not is_numeric_time
        and (numeric_dates := _parse_numeric_dates(parse_numeric_column(name), is_time_name(name) or len(names) > 1))
        is not None
    ):
        parsed = ParsedTimes(numeric_dates)
    elif (used_column_count := len(names) - has_clock_column) > 1:
        parts = [parse_numeric_column(column) for column in names[:used_column_count]]
        parsed = ParsedTimes(dates.assemble_dates(parts))
        check_parsed(
            np.where(np.isnat(parsed.local_times) & np.isfinite(sum(parts)), np.nan, 0), name, "the year of a date"
        )
    else:
        return ParsedTimes(parse_numeric_column(name))

    for column in names[used_column_count : used_column_count + 1]:
        seconds, offsets = (
            dates.parse_clock_times(columns[column])
            if has_clock_column
            else (3600 * parse_numeric_column(column), np.array(np.nan))
        )
        days = pd.Series(parsed.local_times).ffill().to_numpy()  # a day may be written only in its first row
        local_times = dates.add_seconds(days, check_parsed(seconds, column, "a time like the others"))
        parsed = replace(parsed, local_times=local_times, offsets=offsets if np.isfinite(offsets).any() else None)
    return parsed


def _parse_text_dates(
    cells: pd.Series, name: str, options: ReadOptions, describe_cell_error: CellErrorFormatter
) -> ParsedTimes:
    try:
        return dates.parse_dates(cells, options.date_order)
    except dates.AmbiguousDateOrderError as error:
        cause = (
            "can be read with the day or the month first, and no other row settles it. "
            "Set data.date_order to day-first or month-first."
        )
        raise DataError(describe_cell_error(int(error.args[0]), name, cause)) from None
    except dates.InconsistentDateFormatsError as error:
        cause = (
            f"is followed by {format_cell(cells.iloc[error.args[1]])[:60]!r}, and the two spellings disagree about the "
            "rows' order. A spreadsheet has probably converted only some of the dates. Export the column again as "
            "text, or set data.time to false to keep the file's order."
        )
        raise DataError(describe_cell_error(int(error.args[0]), name, cause)) from None
