"""The tag and value columns of a long table, among the ids, second times and quality codes of a historian's export."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from psoreg.files.cells import factorize_cells, find_first_non_null, parse_numbers
from psoreg.files.read_options import ReadRequest
from psoreg.files.table import Table
from psoreg.files.times import MIN_NUMERIC_DATE, is_date_column, is_time_name

_TAG_NAME_PATTERN = re.compile(
    r"(.*[\s_])?(tag|point|sensor|signal|variable|parameter|metric|channel|item)[\s_]?(name|id|index|path)?"
    r"|.*(位号|测点|点名|标签|变量|参数|指标)(名称?|编号)?",
    re.I,
)
_VALUE_NAME_PATTERN = re.compile(r"(.*[\s_])?(val|value|reading|wert)|.{0,4}值", re.I)
_QUALITY_NAME_PATTERN = re.compile(r".*(quality|status|flag|质量|状态).*", re.I)
_MAX_EXAMINED_ROW_COUNT = 100_000
_MAX_EXAMINED_COLUMN_COUNT = 40
_MIN_ROWS_PER_TAG = 3
_MAX_CODE_COUNT = 3  # good, uncertain and bad
_MAX_REPEATED_KEY_FRACTION = 0.1  # allows for overlapping exports and the hour repeated when DST ends
_MIN_SHARED_TIME_FRACTION = 0.25  # two tags with the same times share half of the rows
_MAX_WITHIN_TAG_VARIANCE_FRACTION = 0.1  # quantities in different units differ far more than each one varies


@dataclass(frozen=True)
class LongColumns:
    tag: str
    value: str
    measurements: list[str]
    """The numeric columns that are not ids, times or codes."""

    @property
    def has_standard_name(self) -> bool:
        """Whether the header has a standard name for the tag or the value."""
        return bool(_TAG_NAME_PATTERN.fullmatch(self.tag) or _VALUE_NAME_PATTERN.fullmatch(self.value))


def is_numeric_column(table: Table, name: str) -> bool:
    cells = table.cells[name].iloc[find_first_non_null(table.cells[name]) :][:200].dropna()
    return 2 * np.isfinite(parse_numbers(cells, (), table.decimal or ".")[0]).sum() > len(cells)


def find_long_columns(
    table: Table,
    time_columns: list[str],
    group_columns: list[str],
    request: ReadRequest,
    value_column: str | None = None,
) -> LongColumns | None:
    """Return the likeliest tag and value columns. `value_column` is the one that a trained model has stored."""
    head = table.cells.iloc[:_MAX_EXAMINED_ROW_COUNT]
    keys = [*time_columns, *group_columns]
    available_columns = [
        name
        for name in table.names[:_MAX_EXAMINED_COLUMN_COUNT]
        if name not in keys and not _QUALITY_NAME_PATTERN.fullmatch(name)
    ]
    available_columns = [
        name
        for name in available_columns
        if find_first_non_null(table.cells[name]) is not None and not is_date_column(head[name])
    ]
    numeric_columns = [name for name in available_columns if is_numeric_column(table, name)]
    candidates = [
        name for name in available_columns if name not in numeric_columns or _TAG_NAME_PATTERN.fullmatch(name)
    ]
    if not candidates:
        return None
    requested_names = {str(name) for name in (*request.targets, *request.inputs)}

    def rank_tag(name: str) -> tuple[bool, ...]:
        tags = factorize_cells(table.cells[name])[1]
        return (
            not requested_names.isdisjoint(tags),
            1 < len(tags) <= len(table.cells) / _MIN_ROWS_PER_TAG and _is_unique_key(head, [*keys, name]),
            name not in numeric_columns,
            bool(_TAG_NAME_PATTERN.fullmatch(name)),
        )

    tag = max(candidates, key=rank_tag) if len(candidates) > 1 else candidates[0]
    numeric_columns = [name for name in numeric_columns if name != tag]
    tags = head[tag].ffill()
    measurements = [name for name in numeric_columns if not _is_metadata(_read_numbers(table, name), tags)]
    stored_value_column = table.match_column(value_column) if value_column else None
    value_candidates = [
        *filter(None, [stored_value_column]),
        *filter(_VALUE_NAME_PATTERN.fullmatch, available_columns),
        *reversed(measurements or numeric_columns),
    ]
    return next((LongColumns(tag, value, measurements) for value in value_candidates if value != tag), None)


def detect_long_layout(table: Table, time_columns: list[str], request: ReadRequest) -> LongColumns | None:
    """Return the tag and value columns if reading each row as a sample would pool different quantities."""
    has_dates = bool(time_columns)
    if not has_dates and any(map(_TAG_NAME_PATTERN.fullmatch, table.names)):
        time_columns = list(filter(is_time_name, table.names))[:1]
    columns = find_long_columns(table, time_columns, [], request) if time_columns else None
    if columns is None or not table.match_columns(request.targets) <= {columns.value}:
        return None
    head = table.cells.iloc[:_MAX_EXAMINED_ROW_COUNT]
    if not 1 < head[columns.tag].nunique() <= len(head) / _MIN_ROWS_PER_TAG:
        return None
    has_tag_name = bool(_TAG_NAME_PATTERN.fullmatch(columns.tag))
    if has_tag_name and _VALUE_NAME_PATTERN.fullmatch(columns.value):
        return columns
    if not set(columns.measurements) <= {columns.value}:
        return None
    if has_tag_name:
        return columns
    if not _is_unique_key(head, [*time_columns, columns.tag]):
        return None
    has_shared_times = head[time_columns].ffill().duplicated().mean() > _MIN_SHARED_TIME_FRACTION
    return columns if has_shared_times or _has_interleaved_levels(table, time_columns, columns) else None


def _read_numbers(table: Table, name: str) -> pd.Series:
    cells = table.cells[name].iloc[:_MAX_EXAMINED_ROW_COUNT]
    return pd.Series(parse_numbers(cells, (), table.decimal or ".")[0], cells.index)


def _is_unique_key(rows: pd.DataFrame, names: list[str]) -> bool:
    return rows[names].ffill().duplicated().mean() < _MAX_REPEATED_KEY_FRACTION


def _is_metadata(values: pd.Series, tags: pd.Series) -> bool:
    """Whether `values` are a code, a property of the tag, a row id or a second time."""
    steps = values.groupby(tags).diff()
    if values.nunique() <= _MAX_CODE_COUNT or not steps.any():
        return True
    is_monotonic = not ((steps > 0).any() and (steps < 0).any())
    is_row_id = values.is_unique and not (values % 1).any()
    return is_monotonic and (is_row_id or values.min() >= MIN_NUMERIC_DATE)


def _has_interleaved_levels(table: Table, time_columns: list[str], columns: LongColumns) -> bool:
    """Whether the tags alternate over time, each at its own level, as tags with their own sampling times do."""
    head = table.cells.iloc[:_MAX_EXAMINED_ROW_COUNT]
    tags = head[columns.tag].ffill()
    values = _read_numbers(table, columns.value)
    residuals = values - values.groupby(tags).transform("mean")
    if not residuals.var() < _MAX_WITHIN_TAG_VARIANCE_FRACTION * values.var():
        return False
    time_order = head[time_columns].astype(str).sort_values(time_columns).index
    return bool((np.diff(pd.factorize(tags[time_order])[0]) != 0).mean() > 0.5)
