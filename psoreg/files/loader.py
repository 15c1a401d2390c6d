"""Loading of the config's data files as typed records, with the role of each column resolved."""

import hashlib
import re
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from psoreg.config.data import Data
from psoreg.errors import ConfigError, DataError
from psoreg.files.cells import find_first_non_null, parse_numbers
from psoreg.files.column_catalog import (
    ColumnCatalog,
    add_source_columns,
    build_catalog,
    list_main_columns,
    resolve_expressions,
)
from psoreg.files.derived import (
    apply_expressions,
    find_measured_columns,
    find_sources,
    list_condition_columns,
)
from psoreg.files.duplicates import drop_duplicate_rows
from psoreg.files.held import mask_held_values
from psoreg.files.join import JoinTable, compute_tolerance, join_columns, open_join_file, require_times
from psoreg.files.layouts import check_row_layout, reshape_table
from psoreg.files.read_options import ReadOptions, ReadRequest
from psoreg.files.reader import convert_frame_to_table, read_table
from psoreg.files.records import ColumnKind, ColumnRoles, Records, build_records
from psoreg.files.resampling import resample_records
from psoreg.files.table import RANGE_ADVICE, Table, is_unnamed
from psoreg.files.times import append_clock_column, find_time_columns, is_date_column
from psoreg.messages import Message

_REMARK_NAME_PATTERN = re.compile(r"remark|comment|note|quality|status|bemerkung|备注|说明", re.I)
_COLUMN_KEYS = {"time", "group", "limits", "held", "join", "where", "derived", "angles"}  # they need the file's names


def load_records(data: Data, frame: pd.DataFrame | None = None) -> Records:
    """Read the config's files, or use `frame` instead of `data.path`."""
    if frame is None and not data.path:
        raise ConfigError("data.path names no file, as after a run on a DataFrame. Name one, or in Python give data=.")
    options = ReadOptions(**data.model_dump(include=set(ReadOptions.model_fields) - _COLUMN_KEYS))
    options = options.model_copy(update={"format_keeps_offsets": True})
    paths = [*(data.path if frame is None else []), *data.test_path]
    if len(set(paths)) < len(paths):
        raise ConfigError("data.path and data.test_path name the same file twice. List each file once.")
    group = [] if data.group is None else [data.group]
    join_tables = [open_join_file(file, data) for file in data.join]
    request = ReadRequest(
        targets=list_main_columns(data.target or [], data, join_tables),
        inputs=list_main_columns([*(data.inputs or []), *data.known_ahead], data, join_tables),
        time=data.time or (),
        group=group,
        label_columns=[*data.categorical, *group],
        is_complete=None not in (data.inputs, data.target),
    )
    loaded_files = [(path.name, *read_table(path, options, request)) for path in paths]
    if frame is not None:
        table = convert_frame_to_table(frame)
        content = pd.util.hash_pandas_object(table.cells, index=False).to_numpy().tobytes() + repr(table.names).encode()
        loaded_files.insert(0, ("data", table, hashlib.sha256(content).hexdigest()))
    file_names, tables, digests = map(list, zip(*loaded_files, strict=True))
    if data.layout is None:
        check_row_layout(tables[0], options, request)
    test_tables = [] if data.test_path else [table.test_table for table in tables if table.test_table]
    file_names += [
        f"{name} (test)" for name, table in zip(file_names, tables, strict=True) if table.test_table and test_tables
    ]
    first_table, *remaining_tables = (reshape_table(table, options, request) for table in [*tables, *test_tables])
    tables = [
        first_table,
        *(
            table if table.has_header and first_table.has_header else table.rename_by_position([first_table.names])
            for table in remaining_tables
        ),
    ]

    catalog = build_catalog(data, first_table, join_tables)
    data = _resolve_columns(data, first_table, catalog.table, options)
    data, expressions = resolve_expressions(data, catalog)
    options = options.model_copy(update=expressions)
    kinds, unused = _assign_column_kinds(data, catalog.table)
    add_source_columns(kinds, unused, data, catalog, options)
    roles = ColumnRoles(**data.model_dump(include={field.name for field in fields(ColumnRoles)}))
    auxiliary_columns = [
        name for name in first_table.names if name not in {*kinds, *unused, *(data.time or []), data.group}
    ]
    auxiliary_columns = [name for name in auxiliary_columns if _is_possible_identifier(first_table.cells[name])]
    kinds |= dict.fromkeys(auxiliary_columns, "either")
    options = options.model_copy(update=data.model_dump(include={"time", "group", "limits", "held", "date_format"}))
    options = options.model_copy(update={"value_column": first_table.value_column})
    if (
        options.resample
        and not first_table.time
        and sum(is_date_column(cells) for _, cells in first_table.cells.items()) > 1
    ):
        # In a short prediction file these columns could be detected as per-tag times, so store the row layout.
        options = options.model_copy(update={"layout": options.layout or "rows"})
    main_kinds = {name: kind for name, kind in kinds.items() if name in first_table.cells}
    inputs = [name for name in kinds if name not in {*unused, *roles.target}]
    measured_columns = find_measured_columns(roles.target, inputs, options)
    main_roles = replace(roles, target=[name for name in measured_columns if name in main_kinds])
    records = build_records(tables, file_names, main_roles, main_kinds, options)
    if join_tables:
        require_times(records)
    digests += [source.sha256 for source in join_tables]
    sha256 = digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
    records = replace(
        records,
        frame=records.frame.drop(columns=auxiliary_columns),
        auxiliary_frame=records.frame[auxiliary_columns],
        unused_columns=unused,
        sha256=sha256,
        test_file_count=len(data.test_path) + len(test_tables),
    )
    _check_targets(records)
    records = resample_records(mask_held_values(drop_duplicate_rows(records, records.test_file_count)))
    if catalog.table is first_table:
        return records
    records = replace(_join_files(records, join_tables, catalog, kinds, measured_columns), roles=roles)
    records = replace(
        records, frame=records.frame.reindex(columns=[name for name in kinds if name not in auxiliary_columns])
    )
    _check_targets(records)
    records.require_columns(find_sources([*options.derived, *list_condition_columns(options)], options.derived))
    records = apply_expressions(records)
    if records.get_excluded_mask().all():
        raise DataError(f"data.where: {options.where!r} holds in no row. Check its numbers and labels.")
    return records


def _check_targets(records: Records) -> None:
    for name in records.targets:
        if records.frame[name].dtype == "category":
            raise records.build_target_error(name, "holds text, not numbers", f" {RANGE_ADVICE}")
    records.require_columns(records.targets)


def _join_files(
    records: Records,
    join_tables: list[JoinTable],
    catalog: ColumnCatalog,
    kinds: dict[str, ColumnKind],
    measured_columns: list[str],
) -> Records:
    files = []
    for source, names in zip(join_tables, catalog.joined_columns, strict=True):
        file_kinds = {name: kinds[name] for name in names if name in kinds}
        tolerance = compute_tolerance(records)
        records, file = join_columns(records, source, file_kinds, measured_columns, tolerance)
        files.append(file)
    return replace(records, read_options=records.read_options.model_copy(update={"join": files}))


def _is_possible_identifier(cells: pd.Series) -> bool:
    """Whether a column could identify subjects: it contains labels or integers."""
    return not (cells.iloc[:100] % 1).any() if cells.dtype.kind == "f" else not is_date_column(cells)


def _resolve_columns(data: Data, table: Table, catalog: Table, options: ReadOptions) -> Data:
    """Return `data` with each column reference resolved to its name in `catalog`, and `target` and `time` set."""
    keys = ("target", "inputs", "exclude", "time", "known_ahead", "categorical", "held", "manipulated", "responses")
    resolved: dict[str, Any] = {key: catalog.resolve_columns(getattr(data, key) or [], f"data.{key}") for key in keys}
    table.resolve_columns(data.time or [], "data.time")  # the main file must have it
    group = table.resolve_columns([] if data.group is None else [data.group], "data.group")[:1]
    assigned_columns = {*resolved["target"], *resolved["exclude"], *resolved["categorical"], *group}
    if table.time and data.time != []:
        resolved["time"] = table.time
    elif data.time is None:
        resolved["time"], resolved["date_format"] = find_time_columns(table, assigned_columns, options, group)
        if (
            resolved["time"]
            and resolved["time"][0] in resolved["inputs"]
            and not is_date_column(table.cells[resolved["time"][0]])
        ):
            resolved["time"] = []
    elif len(resolved["time"]) > 1 and not data.date_format:  # a year and a day of the year need their format
        detected_columns, date_format = find_time_columns(
            table, set(table.names) - set(resolved["time"]), options, group
        )
        resolved["date_format"] = date_format if detected_columns == resolved["time"] else None
    resolved["time"] = append_clock_column(table, resolved["time"], assigned_columns)
    inputs = [*resolved["inputs"], *resolved["known_ahead"]]
    if not resolved["target"]:
        assigned_columns |= {*inputs, *resolved["time"], *table.skipped_columns}
        assigned_columns |= {*resolved["manipulated"], *resolved["responses"]}
        resolved["target"] = table.targets or [_find_default_target(catalog, assigned_columns, data)]
    for name in resolved["target"]:
        if name in {*inputs, *resolved["time"], *group}:
            raise ConfigError(
                f"{name!r} is the target, so it cannot also be an input, the time or the group. "
                "For its past values as inputs, set window.target_history to true."
            )
    resolved["inputs"] = (
        None if data.inputs is None else [name for name in dict.fromkeys(inputs) if name not in resolved["exclude"]]
    )
    resolved["limits"] = {
        name: bounds
        for column, bounds in data.limits.items()
        for name in catalog.resolve_columns([column], "data.limits")
    }
    return data.model_copy(update=resolved | {"group": group[0] if group else None})


def _find_default_target(table: Table, assigned_columns: set[str], data: Data) -> str:
    """Return the last non-empty column that is not dates, remarks or a caption next to the table."""
    spacer_indices = [
        index
        for index, name in enumerate(table.names)
        if is_unnamed(name) and find_first_non_null(table.cells[name]) is None
    ]
    for index, name in reversed(list(enumerate(table.names))):
        cells = table.cells[name]
        if name in assigned_columns or is_date_column(cells):
            continue
        values, is_invalid = parse_numbers(cells, data.missing, table.decimal)
        non_empty_count = np.sum(~np.isnan(values) | is_invalid)
        is_caption = (is_unnamed(name) or index > min(spacer_indices, default=index)) and non_empty_count <= min(
            10, len(cells) / 4
        )
        is_remark = np.isnan(values).all() and (non_empty_count < len(cells) / 2 or _REMARK_NAME_PATTERN.search(name))
        if name in table.column_errors or (non_empty_count and not is_caption and not is_remark):
            return name
    raise DataError(f"{table.source} has no column left to predict. Name one in data.target.")


def _assign_column_kinds(data: Data, table: Table) -> tuple[dict[str, ColumnKind], dict[str, str]]:
    """Return the kind of each target and candidate input, and the reason why each unused column is skipped."""
    kinds: dict[str, ColumnKind] = {}
    unused = {}
    # A month or an hour that is part of the time is still a useful input.
    time_columns = [
        name for index, name in enumerate(data.time or []) if not index or table.cells[name].dtype.kind not in "fi"
    ]
    non_input_columns = {*time_columns, data.group, *data.exclude, *(data.target or [])} - set(data.known_ahead)
    for name in (
        [name for name in table.names if name not in non_input_columns]
        if data.inputs is None
        else map(str, data.inputs)
    ):
        if name in data.categorical or name == data.group:
            kinds[name] = "text"
        elif name in table.skipped_columns and data.inputs is None and name not in data.known_ahead:
            unused[name] = table.skipped_columns[name]
        elif not is_date_column(table.cells[name]):
            kinds[name] = "either"
        elif data.inputs is None:
            unused[name] = Message("dates")
        else:
            raise ConfigError(f"data.inputs: {name!r} holds dates. Name it in data.time, and see data.calendar.")
    for name in map(str, data.target or []):
        kinds[name] = "either"
    return kinds, unused
