"""The rows of one or more tables, typed and in time order. Training and prediction both start from these."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from psoreg.errors import DataError, suggest_name
from psoreg.files import cells
from psoreg.files.read_options import ReadOptions
from psoreg.files.table import RANGE_ADVICE, Table, make_unique_names
from psoreg.files.times import parse_times

ColumnKind = Literal["number", "text", "either"]


@dataclass(frozen=True)
class ColumnRoles:
    """Columns by their names in the file. Each field means what the config's `data` key of that name does."""

    target: list[str]
    inputs: list[str] | None
    """None if the config leaves the choice to the training rows."""
    exclude: list[str] = field(default_factory=list)
    known_ahead: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    manipulated: list[str] = field(default_factory=list)
    responses: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Records:
    """Every array has one entry per data row. The rows of one file and group are contiguous, oldest first."""

    frame: pd.DataFrame
    """Columns of float64 or categorical dtype, with no imputation."""
    auxiliary_frame: pd.DataFrame
    """The label or integer columns that the config omits. They are not inputs, but may identify subjects."""
    row_numbers: np.ndarray
    """The 1-based data row in its file."""
    files: pd.Categorical
    groups: pd.Categorical | None
    times: np.ndarray | None
    """datetime64[us], in UTC if the file has UTC offsets, or float64. Rows without a time come first."""
    utc_offsets: np.ndarray | None
    """UTC offsets in seconds, if the file has them."""
    read_options: ReadOptions
    """The read options, updated with the values that were detected in the files."""
    column_errors: dict[str, str]
    """For a column that is missing or has an invalid cell, the error message to raise if it is used."""
    roles: ColumnRoles
    columns: list[str]
    """Every column of the first file."""
    has_header: bool
    """Whether the first file has a header."""
    format_descriptions: list[str]
    """A one-sentence description of each file's format."""
    out_of_range_cells: pd.DataFrame
    """One row per cell that `read_options.limits` masked: `column`, `file`, `row` (as in `row_numbers`), `value`."""
    unused_columns: dict[str, str] = field(default_factory=dict)
    """The columns that cannot be inputs, with the reason for each. Those that an expression reads are in `frame`."""
    sha256: str = ""
    duplicate_count: int = 0
    """How many rows were dropped as duplicates of earlier ones."""
    test_file_count: int = 0
    """How many of the last files are test files. The test pair of a MAT file counts as one."""
    value_ages: pd.DataFrame | None = None
    """After resampling, the age of each input's value at each grid time, in the ticks of `resampling`."""
    is_excluded: np.ndarray | None = None
    """The rows that `data.where` excludes, if there is one. They are empty in `frame`."""
    unfiltered_frame: pd.DataFrame | None = None
    """With `data.where`, `frame` before those rows were emptied."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def targets(self) -> list[str]:
        return self.roles.target

    @property
    def time_name(self) -> str | None:
        return " ".join(self.read_options.time) or None

    @property
    def has_dates(self) -> bool:
        return self.times is not None and self.times.dtype.kind == "M"

    def get_local_times(self) -> np.ndarray:
        assert self.times is not None
        return self.times if self.utc_offsets is None else self.times + self.utc_offsets.astype("timedelta64[s]")

    def get_has_time_mask(self) -> np.ndarray:
        return np.ones(len(self), bool) if self.times is None else ~pd.isna(self.times)

    def get_series_start_mask(self) -> np.ndarray:
        """Return a mask of the rows that start a file or a group."""
        is_file_start = np.diff(self.files.codes, prepend=-1) != 0
        return is_file_start if self.groups is None else is_file_start | (np.diff(self.groups.codes, prepend=-1) != 0)

    def get_excluded_mask(self) -> np.ndarray:
        return np.zeros(len(self), bool) if self.is_excluded is None else self.is_excluded

    def get_test_file_mask(self, test_file_count: int) -> np.ndarray:
        """Return a mask of the rows from the last `test_file_count` files."""
        return self.files.codes >= len(self.files.categories) - test_file_count

    def take_rows(self, row_indices: np.ndarray) -> "Records":
        """Return the rows that `row_indices`, an index array or a boolean mask, selects."""
        tables = {name: getattr(self, name) for name in ("frame", "auxiliary_frame", "value_ages", "unfiltered_frame")}
        frames = {
            name: table.iloc[row_indices].reset_index(drop=True) for name, table in tables.items() if table is not None
        }
        array_names = "row_numbers", "files", "groups", "times", "utc_offsets", "is_excluded"
        arrays = {name: getattr(self, name) for name in array_names}
        return replace(
            self, **frames, **{name: array[row_indices] for name, array in arrays.items() if array is not None}
        )

    def require_columns(self, names: list[str]) -> None:
        for name in names:
            if name in self.column_errors:
                raise DataError(self.column_errors[name])

    def build_target_error(self, name: str, reason: str, extra_advice: str = "") -> DataError:
        numeric_frame = self.frame.select_dtypes("number")
        usable_columns = [
            candidate
            for candidate, column in numeric_frame.items()
            if candidate != name and column.min() < column.max()
        ]
        suggestion = (
            suggest_name("", usable_columns, max_count=30)
            if usable_columns
            else "No other column holds numbers that vary."
        )
        return DataError(
            f"The target {name[:80]!r} {reason}. Name another column in data.target. {suggestion}{extra_advice}"
        )


def build_records(
    tables: list[Table],
    file_names: list[str],
    roles: ColumnRoles,
    kinds: Mapping[str, ColumnKind],
    options: ReadOptions,
    is_numeric_time: bool = False,
    known_labels: Mapping[str, list[str]] | None = None,
) -> Records:
    """Parse the columns in `kinds` from `tables`, and sort the rows by time.

    For a trained model, `is_numeric_time` disables date parsing, and `known_labels` lists its categories.
    """
    row_counts = [len(table.cells) for table in tables]
    file_indices = np.repeat(np.arange(len(tables)), row_counts)
    row_numbers = np.concatenate([np.arange(1, row_count + 1) for row_count in row_counts])
    column_errors: dict[str, str] = {}

    def get_column_parts(name: str) -> list[pd.Series]:
        for table in tables:
            matched_name = table.match_column(name)
            cause = table.column_errors.get(matched_name) if matched_name else table.describe_missing_column(name)
            if cause:
                column_errors.setdefault(name, cause)
        return [
            table.cells[matched_name]
            if (matched_name := table.match_column(name))
            else pd.Series(np.nan, table.cells.index)
            for table in tables
        ]

    def concatenate_column(name: str) -> pd.Series:
        return pd.concat(get_column_parts(name), ignore_index=True)

    def describe_cell_error(position: int, name: str, cause: str) -> str:
        table = tables[file_indices[position]]
        row_index = row_numbers[position] - 1
        column = get_column_parts(name)[file_indices[position]]
        sheet_row = table.source_rows.get(name, column.index)[row_index]
        range_advice = f" {RANGE_ADVICE}" * bool(row_index < 10 or row_index >= len(column) - 30)
        cell_text = cells.format_cell(column.iloc[row_index])[:60]
        return f"{table.source}, row {sheet_row}, column {name!r}: {cell_text!r} {cause}{range_advice}"

    columns = {}
    for name, kind in kinds.items():
        if kind != "text":
            parsed_parts = [
                cells.parse_numbers(part, options.missing, table.decimal)
                for table, part in zip(tables, get_column_parts(name), strict=True)
            ]
            values, is_invalid = (
                parsed_parts[0] if len(parsed_parts) == 1 else map(np.concatenate, zip(*parsed_parts, strict=True))
            )
            columns[name] = values
            if not is_invalid.any():
                continue
            invalid_cells = concatenate_column(name)[is_invalid]
            first_text = cells.format_cell(invalid_cells.iloc[0])
            is_ambiguous_decimal = cells.is_number(first_text) and "," in first_text
            if kind == "number" or is_ambiguous_decimal or _is_mostly_numeric(values, invalid_cells):
                column_errors.setdefault(
                    name,
                    describe_cell_error(
                        int(np.argmax(is_invalid)), name, _describe_invalid_number(is_ambiguous_decimal)
                    ),
                )
                continue
        columns[name] = cells.parse_labels(
            concatenate_column(name), options.missing, (known_labels or {}).get(name, ())
        )

    file_labels = pd.Categorical.from_codes(file_indices, make_unique_names(file_names))
    out_of_range_frames = [pd.DataFrame({"column": "", "file": file_labels[:0], "row": row_numbers[:0], "value": 0.0})]
    for name, (low, high) in options.limits.items():
        if isinstance(columns.get(name), np.ndarray):
            values = columns[name]
            is_out_of_range = (values < (-np.inf if low is None else low)) | (
                values > (np.inf if high is None else high)
            )
            columns[name] = np.where(is_out_of_range, np.nan, values)
            masked_cells = {
                "column": name,
                "file": file_labels[is_out_of_range],
                "row": row_numbers[is_out_of_range],
                "value": values[is_out_of_range],
            }
            out_of_range_frames.append(pd.DataFrame(masked_cells))
        elif name in columns:
            raise DataError(f"data.limits: {name!r} holds labels, not numbers. Remove its limits.")

    key_columns = {name: concatenate_column(name) for name in [*options.time, *filter(None, [options.group])]}
    if invalid_keys := [name for name in key_columns if name in column_errors]:
        raise DataError(column_errors[invalid_keys[0]])
    groups = None
    if options.group:  # a label may be written only in the first row of its group
        labels = (
            pd.Series(cells.parse_labels(key_columns[options.group], options.missing)).groupby(file_indices).ffill()
        )
        groups = labels.cat.add_categories("").fillna("").cat.remove_unused_categories().array
    times = None
    offsets = None
    order: slice | np.ndarray = slice(None)
    if options.time:
        parsed_times = parse_times(
            {name: key_columns[name] for name in options.time},
            options,
            tables[0].decimal,
            describe_cell_error,
            is_numeric_time,
        )
        options = options.model_copy(update={"date_order": parsed_times.order or options.date_order})
        times = parsed_times.local_times
        if parsed_times.offsets is not None:
            offsets = np.nan_to_num(parsed_times.offsets).astype(np.int64)
            times = times - offsets.astype("timedelta64[s]")
        order = _compute_time_order(times, file_indices, groups)
    has_decimal_comma = tables[0].decimal == ","
    return Records(
        frame=pd.DataFrame(
            {name: values[order] for name, values in columns.items()}, range(len(row_numbers)), copy=False
        ),
        auxiliary_frame=pd.DataFrame(index=range(len(row_numbers))),
        row_numbers=row_numbers[order],
        files=file_labels[order],
        groups=None if groups is None else groups[order],
        times=None if times is None else times[order],
        utc_offsets=None if offsets is None else offsets[order],
        # A decimal point is not stored: it does not imply that 1,234 in another file has a thousands separator.
        read_options=options.model_copy(
            update={"sheet": tables[0].sheet} | ({"decimal": ","} if has_decimal_comma else {})
        ),
        column_errors=column_errors,
        roles=roles,
        columns=tables[0].names,
        has_header=tables[0].has_header,
        format_descriptions=[table.description for table in tables],
        out_of_range_cells=pd.concat(out_of_range_frames, ignore_index=True),
    )


def _is_mostly_numeric(values: np.ndarray, invalid_cells: pd.Series) -> bool:
    """Whether a column is numeric with invalid cells, not categorical. A failed sensor may log "Bad" in most rows."""
    finite_values = values[np.isfinite(values)]
    return len(finite_values) >= len(invalid_cells) or len(np.unique(finite_values)) > 2 * invalid_cells.nunique()


def _describe_invalid_number(is_ambiguous_decimal: bool) -> str:
    if is_ambiguous_decimal:
        return 'may have a decimal comma or a thousands comma. Set data.decimal to "," or ".".'
    return (
        "is not a finite number. Correct it, or add it to data.missing if it marks an empty cell. "
        "An input can also be listed in data.exclude, or in data.categorical if its values are labels."
    )


def _unwrap_dst_fallback(times: np.ndarray, series_codes: np.ndarray) -> np.ndarray:
    """Shift the times after a daylight saving time fallback by one hour, if that makes them monotonic."""
    local_times = pd.Series(times)
    steps = local_times.groupby(series_codes).diff().dt.total_seconds()
    median_step = steps.median()
    forward_steps = steps * np.sign(median_step)
    is_dst_night = local_times.dt.month.isin([3, 4, 9, 10, 11]) & ((local_times.dt.hour + 1) % 24 < 5)
    is_fallback = (
        is_dst_night
        & (forward_steps <= 0)
        & (forward_steps + 3600 > 0)
        & (forward_steps + 3600 <= 1.5 * abs(median_step))
    )
    if not is_fallback.any() or ((forward_steps < 0) & ~is_fallback).any():
        return times
    return times + (is_fallback.groupby(series_codes).cumsum() * np.sign(median_step) * 3600).to_numpy("timedelta64[s]")


def _compute_time_order(
    times: np.ndarray, file_indices: np.ndarray, groups: pd.Categorical | None
) -> slice | np.ndarray:
    """Return the stable sort order by time within each file and group. Dated time series sort by start time."""
    has_dates = times.dtype.kind == "M"
    sort_key = times.view(np.int64) if has_dates else np.nan_to_num(times, nan=-np.inf)  # NaT is the lowest integer
    if groups is None and not file_indices.any() and (sort_key[1:] >= sort_key[:-1]).all():
        return slice(None)
    series_codes = pd.factorize(
        file_indices if groups is None else file_indices * len(groups.categories) + groups.codes
    )[0]
    if not has_dates:
        return np.lexsort((sort_key, series_codes))
    sort_key = _unwrap_dst_fallback(times, series_codes).view(np.int64)
    start_times = pd.Series(times).groupby(series_codes).transform("min").to_numpy()
    # Time series with equal start times sort by name, so that the result is independent of the row order.
    name_codes = file_indices if groups is None else groups.reorder_categories(sorted(groups.categories)).codes
    return np.lexsort((sort_key, file_indices, name_codes, start_times))
