"""Further files whose columns are matched to the rows by time (`data.join`). No value is used before its own time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from psoreg.config.data import Data, JoinFile
from psoreg.errors import DataError, UsageError
from psoreg.files.cells import normalize_label
from psoreg.files.held import mask_held_values
from psoreg.files.read_options import JoinedFile, ReadOptions, ReadRequest
from psoreg.files.reader import read_table
from psoreg.files.records import ColumnKind, ColumnRoles, Records, build_records
from psoreg.files.table import Table
from psoreg.files.times import append_clock_column, find_time_columns
from psoreg.formatting import format_count
from psoreg.messages import Message

_STEP_QUANTILE = 0.9  # covers jitter in the rows' times, but not their gaps


@dataclass(frozen=True, eq=False)
class JoinTable:
    path: Path
    table: Table
    options: ReadOptions
    sha256: str

    @property
    def value_columns(self) -> list[str]:
        return [name for name in self.table.names if name not in (*self.options.time, self.options.group)]


def open_join_file(file: JoinFile, data: Data) -> JoinTable:
    """Read a file for training."""
    options = ReadOptions(**file.model_dump(exclude={"path", "time"}), missing=data.missing)
    label_columns = [name for name in (*data.categorical, data.group) if isinstance(name, str)]
    request = ReadRequest(time=file.time or (), label_columns=label_columns, keep_all_rows=True)
    table, sha256 = _read_table(file.path, options, request)
    group = table.match_column(data.group) if isinstance(data.group, str) else None
    date_format = file.date_format
    if file.time:
        time = table.resolve_columns(file.time, "data.join.time")
    else:
        time, date_format = find_time_columns(table, {group} if group else set(), options, [group] if group else [])
        time = time or [name for column in data.time or () if (name := table.match_column(str(column)))]
    if not time:
        raise DataError(
            f"data.join: {table.source} has no column of times to match its rows by. "
            f"Name one, as in join: [{{path: {file.path.name}, time: NAME}}]."
        )
    time = append_clock_column(table, time, set())
    detected = {"time": time, "group": group, "date_format": date_format, "format_keeps_offsets": True}
    return JoinTable(file.path, table, options.model_copy(update=detected), sha256)


def reopen_join_file(file: JoinedFile, path: Path) -> JoinTable:
    """Read a file for a trained model."""
    options = file.reading
    group = [options.group] if options.group else []
    request = ReadRequest(
        inputs=file.columns,
        time=options.time,
        group=group,
        label_columns=group,
        keep_all_rows=True,
        allow_any_sheet=True,
    )
    table, sha256 = _read_table(path, options, request)
    return JoinTable(path, table, options, sha256)


def _read_table(path: Path, options: ReadOptions, request: ReadRequest) -> tuple[Table, str]:
    try:
        return read_table(path, options, request)
    except UsageError as error:
        raise _locate_error(error, path) from None


def _locate_error(error: UsageError, path: Path) -> DataError:
    """The reader's advice names keys of `data`, which apply only to the main file."""
    advice = f" For this file, such keys go beside its path: join: [{{path: {path.name}, KEY: VALUE}}]."
    keys = [f"data.{key}" for key in JoinFile.model_fields if key != "path"]
    return DataError(f"data.join: {error}{advice * any(key in str(error) for key in keys)}")


def require_times(records: Records) -> None:
    if records.times is None:
        raise DataError("data.join matches rows by time, but the data has no times. Name their column in data.time.")


def compute_tolerance(records: Records) -> float:
    """Return the usual time from one row to the next."""
    steps = np.diff(_convert_to_seconds(records, False))[~records.get_series_start_mask()[1:]]
    return float(np.quantile(steps[steps > 0], _STEP_QUANTILE, method="lower")) if (steps > 0).any() else 0


def join_columns(
    records: Records,
    source: JoinTable,
    kinds: Mapping[str, ColumnKind],
    measured_columns: list[str],
    tolerance: float,
    required_columns: list[str] | None = None,
    known_labels: Mapping[str, list[str]] | None = None,
) -> tuple[Records, JoinedFile]:
    """Add the columns in `kinds`, and return with them how the file was read.

    A value of `measured_columns` goes to the first row at or after its time, if that is less than `tolerance` later.
    Any other value holds until the next one.
    Each of `required_columns` must get a value. By default, some value must lie within `tolerance` before a row.
    """
    name = source.table.source
    main_options = records.read_options
    shared_options = {key: getattr(main_options, key) for key in ("missing", "limits", "held")}
    options = source.options.model_copy(update=shared_options)
    options = options.model_copy(update={"date_order": options.date_order or main_options.date_order})
    roles = ColumnRoles(measured_columns, None)
    try:
        other = build_records([source.table], [source.path.name], roles, kinds, options, False, known_labels)
    except UsageError as error:
        raise _locate_error(error, source.path) from None
    other = mask_held_values(other)
    if other.has_dates != records.has_dates:
        time_kinds = ("dates", "numbers") if other.has_dates else ("numbers", "dates")
        raise DataError(
            f"data.join: {other.time_name!r} of {name} holds {time_kinds[0]}, but {records.time_name!r} of the data "
            f"holds {time_kinds[1]}. Name columns of one kind, in data.time and in the joined file's `time`."
        )
    is_local = records.utc_offsets is None or other.utc_offsets is None
    by_group = records.groups is not None and other.groups is not None
    rows, other_rows = (_list_keys(each, is_local, by_group) for each in (records, other))
    frame = records.frame.copy(deep=False)
    matched_rows = np.zeros(len(other), bool)
    for column_name, column in other.frame.items():
        candidates = other_rows[column.notna().to_numpy()[other_rows["index"]]]
        candidates = candidates.assign(value_time=candidates["time"]).rename(columns={"index": "value_index"})
        matches = pd.merge_asof(rows, candidates, on="time", by="group").set_index("index").reindex(frame.index)
        indices = matches["value_index"].fillna(-1).to_numpy(int)
        ages = (matches["time"] - matches["value_time"]).to_numpy()
        is_first_use = (indices != np.roll(indices, 1)) | records.get_series_start_mask()
        is_new = is_first_use & ((ages < tolerance) | (ages == 0))
        matched_rows[indices[is_new]] = True
        indices = np.where(is_new, indices, -1) if column_name in measured_columns else indices
        frame[column_name] = column.reindex(indices).set_axis(frame.index)
    is_unmatched = frame[required_columns].isna().all().any() if required_columns else False
    if is_unmatched or (required_columns is None and kinds and not matched_rows.any()):
        other.require_columns(list(kinds))
        for column_name in required_columns or kinds:
            if not other.frame[column_name].count():
                raise DataError(f"data.join: the column {column_name!r} of {name} is empty. Check the export.")
        condition = f" in the same {options.group}" * by_group
        raise DataError(
            f"data.join: no value of {name} matches the time of a row{condition}. Its {other.time_name!r} runs "
            f"{_describe_span(other)}, and {records.time_name!r} of the data {_describe_span(records)}. "
            "Check the files' periods, and the order of day and month."
        )
    description = Message(
        "{description}; {rows} matched by {time_name}",
        description=source.table.description,
        rows=format_count(matched_rows.sum(), "row"),
        time_name=other.time_name,
    )
    joined = replace(
        records,
        frame=frame,
        column_errors=records.column_errors | other.column_errors,
        format_descriptions=[*records.format_descriptions, description],
        out_of_range_cells=pd.concat([records.out_of_range_cells, other.out_of_range_cells], ignore_index=True),
    )
    reading = other.read_options.model_copy(update={"missing": [], "limits": {}, "held": []})
    return joined, JoinedFile(path=str(source.path), reading=reading, columns=list(kinds), tolerance=tolerance)


def _convert_to_seconds(records: Records, is_local: bool) -> np.ndarray:
    assert records.times is not None
    times = records.get_local_times() if is_local else records.times
    return (times - np.datetime64(0, "us")) / np.timedelta64(1, "s") if records.has_dates else times


def _list_keys(records: Records, is_local: bool, by_group: bool) -> pd.DataFrame:
    """Return the `index`, `time` and `group` of each row that has a time, in the order of the times."""
    groups = pd.Series(records.groups).map(normalize_label).astype(str) if by_group else 0
    keys = pd.DataFrame({"index": np.arange(len(records)), "time": _convert_to_seconds(records, is_local)})
    return keys.assign(group=groups).dropna(subset="time").sort_values("time", kind="stable")


def _describe_span(records: Records) -> str:
    times = pd.Series(records.get_local_times())
    return f"from {times.min()} to {times.max()}"
