"""Reading new rows for a trained model, with the read options of its training file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, TypeAlias

import pandas as pd

from psoreg.config.data import Data, JoinFile
from psoreg.config.loading import validate_section
from psoreg.data.timeline import check_time_step
from psoreg.errors import ConfigError, DataError, suggest_name
from psoreg.files.derived import apply_expressions, find_measured_columns, find_sources
from psoreg.files.duplicates import drop_duplicate_rows
from psoreg.files.held import mask_held_values
from psoreg.files.join import join_columns, reopen_join_file, require_times
from psoreg.files.layouts import reshape_table
from psoreg.files.read_options import JoinedFile, ReadOptions, ReadRequest
from psoreg.files.reader import convert_frame_to_table, read_table
from psoreg.files.records import ColumnKind, ColumnRoles, Records, build_records
from psoreg.files.resampling import apply_holds, resample_records
from psoreg.files.table import Table
from psoreg.files.times import is_date_column
from psoreg.formatting import format_count, format_list
from psoreg.pipeline.pipeline import Pipeline

DataSource: TypeAlias = str | Path | Sequence[str | Path] | pd.DataFrame

_FIXED_KEYS = ("limits", "where", "derived", "angles")


def read_prediction_input(
    pipeline: Pipeline, source: DataSource, settings: Mapping[str, Any], directory: Path | None = None
) -> tuple[Records, str]:
    """Return the records, and their source's name for messages. `settings` are dotted keys of `data`.

    A joined file is looked for in `directory`, by default that of `source`, and then where training found it.
    """
    read_options = _apply_overrides(pipeline.reading, settings)
    known_categories = {column.name: column.categories for column in pipeline.input_columns if column.categories}
    group_columns = [] if read_options.group is None else [read_options.group]
    kinds = _get_column_kinds(pipeline)
    target_sources = find_sources(pipeline.targets, read_options.derived)
    joined_columns = {name for file in read_options.join for name in file.columns}
    label_columns = [*(name for name, kind in kinds.items() if kind == "text"), *group_columns]
    # Without a header, columns are identified by their 1-based position.
    label_positions = [number for number, name in enumerate(pipeline.columns, 1) if name in label_columns]
    request = ReadRequest(
        targets=[name for name in target_sources if name not in joined_columns],
        inputs=[name for name in kinds if name not in {*joined_columns, *target_sources}],
        time=read_options.time,
        group=group_columns,
        label_columns=[*label_columns, *label_positions],
        is_complete=True,
        keep_all_rows=True,
        allow_any_sheet="data.sheet" not in settings,
    )
    if isinstance(source, pd.DataFrame):
        tables = [convert_frame_to_table(source, pipeline.time_name)]
        file_names = ["data"]
    else:
        paths = [Path(path) for path in ([source] if isinstance(source, str | Path) else source)]
        tables = [read_table(path, read_options, request)[0] for path in paths]
        file_names = [path.name for path in paths]
        directory = directory or paths[0].parent
    tables = [_align_columns(reshape_table(table, read_options, request), pipeline) for table in tables]
    source_name = format_list([table.source for table in tables])
    read_options = _resolve_key_columns(read_options, pipeline, tables)
    for name in read_options.held if "data.held" in settings else ():
        if name not in (model_columns := [*pipeline.targets, *pipeline.inputs]):
            hint = suggest_name(str(name), model_columns)
            raise ConfigError(f"--set data.held: the model has no column {name!r}. {hint}")

    history_columns = find_sources(pipeline.get_columns_by_role("target"), read_options.derived)
    required_columns = [*pipeline.required_columns, *history_columns]
    present_columns = {name for name in kinds if any(table.match_column(name) for table in tables)}
    joined_columns -= present_columns  # the file has been joined already
    for table in tables:
        if missing_targets := [
            name for name in history_columns if not (name in joined_columns or table.match_column(name))
        ]:
            problem = table.describe_missing_column(missing_targets[0])
            raise DataError(f"{problem} The model needs the target's history: it {pipeline.task}.")
    main_columns = {*required_columns, *present_columns} - joined_columns
    measured_columns = find_measured_columns(pipeline.targets, pipeline.inputs, read_options)
    records = build_records(
        tables,
        file_names,
        ColumnRoles([name for name in measured_columns if name in main_columns], pipeline.inputs),
        {name: kind for name, kind in kinds.items() if name in main_columns},
        read_options,
        bool(pipeline.step and pipeline.step.unit == "number"),
        known_categories,
    )
    records.require_columns(required_columns)
    if pipeline.window and records.times is not None:
        records = drop_duplicate_rows(records)
    records = apply_holds(
        resample_records(mask_held_values(records), pipeline.step.working_week if pipeline.step else None)
    )
    for file in read_options.join:
        if file_kinds := {name: kinds[name] for name in file.columns if name in joined_columns and name in kinds}:
            path = _find_joined_file(file, None if "data.join" in settings else directory)
            is_needed = pipeline.reads_measured_targets or not file_kinds.keys().isdisjoint(required_columns)
            if is_needed or (path.is_file() and records.times is not None) or "data.join" in settings:
                records = _join_file(records, file, path, file_kinds, pipeline)
    records.require_columns(required_columns)
    records = _add_derived_columns(replace(records, roles=ColumnRoles(pipeline.targets, pipeline.inputs)), pipeline)
    if pipeline.step and records.times is not None:
        check_time_step(records, pipeline.step, source_name)
    if pipeline.get_columns_by_role("calendar") and not records.has_dates:
        raise DataError(f"The model {pipeline.task}, so {source_name} needs dates. Name their column in data.time.")
    return records, source_name


def _get_column_kinds(pipeline: Pipeline) -> dict[str, ColumnKind]:
    """Return the kind of each column of the files that the model reads."""
    columns = {column.name: column for column in [*pipeline.source_columns, *pipeline.input_columns]}
    names = [*pipeline.required_columns, *find_sources(pipeline.targets, pipeline.reading.derived)]
    return {name: "text" if name in columns and columns[name].categories else "number" for name in names}


def _find_joined_file(file: JoinedFile, directory: Path | None) -> Path:
    neighbor = directory and directory / PureWindowsPath(file.path).name  # which splits at either kind of slash
    return neighbor if neighbor and neighbor.is_file() else Path(file.path)


def _join_file(
    records: Records, file: JoinedFile, path: Path, kinds: dict[str, ColumnKind], pipeline: Pipeline
) -> Records:
    require_times(records)
    if not path.exists():
        raise DataError(
            f"data.join: {path} does not exist, and the model reads {format_list(list(kinds))} from it. "
            "Put it beside the data file, or name it with --set data.join=FILE."
        )
    known_labels = {column.name: column.categories for column in pipeline.input_columns if column.categories}
    measured_columns = find_measured_columns(pipeline.targets, pipeline.inputs, pipeline.reading)
    source = reopen_join_file(file, path)
    # A short file may well lie between two lab samples, so only an input must have a value.
    input_columns = [name for name in kinds if name in pipeline.required_columns]
    return join_columns(records, source, kinds, measured_columns, file.tolerance, input_columns, known_labels)[0]


def _add_derived_columns(records: Records, pipeline: Pipeline) -> Records:
    derived = pipeline.reading.derived
    names = [
        name
        for name in [*pipeline.inputs, *pipeline.targets]
        if name in derived and all(source in records.frame for source in find_sources([name], derived))
    ]
    frame = records.frame.reindex(columns=[*records.frame, *names]) if names else records.frame
    return apply_expressions(replace(records, frame=frame))


def _replace_joined_files(files: list[JoinedFile], overrides: list[JoinFile]) -> list[JoinedFile]:
    if overrides and len(overrides) != len(files):
        raise ConfigError(
            f"--set data.join: the model was trained with {format_count(len(files), 'joined file')}, "
            f"not {len(overrides)}. Name as many, in the same order."
        )
    replaced = []
    for file, override in zip(files, overrides, strict=False):
        changes = override.model_dump(exclude={"path"}, exclude_none=True)
        changes |= {"time": list(map(str, override.time))} if override.time else {}
        reading = file.reading.model_copy(update=changes)
        replaced.append(file.model_copy(update={"path": str(override.path.expanduser()), "reading": reading}))
    return replaced


def _apply_overrides(read_options: ReadOptions, settings: Mapping[str, Any]) -> ReadOptions:
    allowed_keys = [
        f"data.{key}" for key in ReadOptions.model_fields if key in Data.model_fields and key not in _FIXED_KEYS
    ]
    for key in settings:
        if key not in allowed_keys:
            hint = suggest_name(key, allowed_keys)
            raise ConfigError(f"--set {key}: only the way the file is read can change now. {hint}")
    overrides = {key.removeprefix("data."): value for key, value in settings.items()}
    data = validate_section(Data, {"path": "unused", **overrides}, "--set data")
    changes = data.model_dump(include=set(overrides))
    if "join" in changes:
        changes["join"] = _replace_joined_files(read_options.join, data.join)
    if "time" in changes:
        changes["time"] = changes["time"] or []
    if "held" in changes:
        changes["held"] = changes["held"] or []
    if "missing" in changes:
        changes["missing"] = [*read_options.missing, *changes["missing"]]
    return read_options.model_copy(update=changes)


def _align_columns(table: Table, pipeline: Pipeline) -> Table:
    """Name the columns by position, if this file or the training file has no header."""
    sources = [*find_sources(pipeline.sources, pipeline.reading.derived), *pipeline.required_columns]
    if table.has_header and (pipeline.has_header or any(map(table.match_column, sources))):
        return table
    columns = pipeline.columns
    if table.aliases and all(map(table.match_column, sources)) and len(table.names) == len(columns):
        return table
    key_columns = {*pipeline.reading.time, pipeline.group}
    history_columns = pipeline.get_columns_by_role("target")
    layouts = [
        columns,
        [name for name in columns if name not in pipeline.targets or name in history_columns],
        [name for name in columns if name in {*sources, *key_columns}],
    ]
    return table.rename_by_position(layouts)


def _resolve_key_columns(read_options: ReadOptions, pipeline: Pipeline, tables: list[Table]) -> ReadOptions:
    """Find the time and group columns. A series requires those used in training; a table does not."""
    key_columns: dict[str, Any] = {}
    for key, columns in (
        ("time", read_options.time),
        ("group", [] if read_options.group is None else [read_options.group]),
    ):
        names = [
            name if isinstance(name, str) else tables[0].resolve_columns([name], f"data.{key}")[0] for name in columns
        ]
        problems = [
            table.describe_missing_column(name) for table in tables for name in names if not table.match_column(name)
        ]
        if (
            problems
            and key == "time"
            and len(names) == 2
            and all(_has_time_of_day(table, names[0]) for table in tables)
        ):
            names = names[:1]  # the date and the time of day now share a column
            problems = []
        if problems and pipeline.window:
            purpose = "order and gaps" if key == "time" else "groups"
            off_value = "false" if key == "time" else "null"
            raise DataError(
                f"{problems[0]} The model needs it for the rows' {purpose}. Name the column with "
                f"--set data.{key}=NAME, or use --set data.{key}={off_value} if the rows are one "
                "contiguous series."
            )
        key_columns[key] = [] if problems else names
    return read_options.model_copy(
        update={"time": key_columns["time"], "group": next(iter(key_columns["group"]), None)}
    )


def _has_time_of_day(table: Table, name: str) -> bool:
    column = table.match_column(name)
    return column is not None and is_date_column(table.cells[column]) and ":" in str(table.cells[column].iloc[0])
