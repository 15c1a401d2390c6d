"""A summary of a data file's columns, and a commented config for it."""

import os
import textwrap
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from psoreg.config import Config
from psoreg.config.plan import Plan
from psoreg.config.yaml_text import dump_inline_yaml, parse_yaml
from psoreg.evaluation.data_summary import describe_split_rule
from psoreg.pipeline.dataset import Dataset

_KEY_COMMENTS = {
    "data.path": "relative to this file",
    "data.target": "what to predict: a name, a column number or a list",
    "data.inputs": "default: every other usable column",
    "data.exclude": "columns to leave out",
    "data.sheet": "default: the first sheet that holds a table",
    "data.time": "puts the rows in order and shows gaps",
    "data.group": "a batch or site column; windows never cross a change in it",
    "data.date_order": "for dates such as 01/02/2024",
    "data.missing": "further sentinels for an empty cell",
    "data.held": "only a change in these columns is a measurement; [] if every row is one",
    "data.known_ahead": "inputs whose future values are known, such as plans and holidays",
    "window.horizon": "predict this many rows ahead; 0 is a soft sensor",
    "window.steps": "consecutive rows predicted at once",
    "window.target_history": "whether past targets are inputs; default: true unless horizon is 0",
    "window.target_delay": "rows until a measured target, such as a lab result, is known",
    "window.length": "rows that one prediction sees; a range is searched",
    "split.mode": "chronological for a series, shuffled for independent rows",
    "split.together": "rows that are equal in these stay on one side",
    "split.test": "the fraction of rows held out; 0 trains on all of them",
    "network.type": "elman for a series, bp for independent rows",
    "network.hidden": "a number is fixed, a range is searched",
    "pso.swarm": "particles; default: depends on the data's size",
    "pso.iterations": "more take longer and may fit better",
    "require.r2": "exit with status 3 if the model is worse",
}
_TIME_SERIES_COMMENT = (
    "# The rows are a time series, and each is predicted from its own inputs. For an Elman soft sensor, which also\n"
    "# sees the rows before, remove the # from the next line and set network.type to elman."
)
_TABLE_COMMENT = (
    "# If the rows are a series after all, remove the # from the next line, and set split.mode: chronological."
)


def generate_config(plan: Plan, dataset: Dataset, destination: Path, settings: Mapping[str, Any]) -> str:
    """Return a config to save at `destination`. Detected settings are set, and common options are commented out."""
    config = Config.model_validate(parse_yaml(plan.config_yaml, "config"))
    pipeline = dataset.pipeline
    config_values = config.model_dump(mode="json")
    active_keys = ["data.path", "data.target", "split.mode", *(".".join(key.split(".")[:2]) for key in settings)]
    suggestions: dict[str, Any] = {
        "data.inputs": pipeline.inputs,
        "data.exclude": [],
        "data.time": "a column",
        "data.group": "a column",
        "data.missing": [-9999],
        "window.horizon": 1,
        "window.steps": 1,
        "window.target_history": True,
        "window.length": config_values["window"]["length"] if config.window else 5,
        "split.test": config.split.test,
        "network.type": config.network.type,
        "network.hidden": {"min": 2, "max": 30},
        "pso.swarm": 20,
        "pso.iterations": 10,
        "require.r2": 0.7,
    }
    # Either key determines the task. With a window, network.type stays unset: its default depends on window.steps.
    active_keys += ["data.time"] * bool(config.data.time) + ["window.horizon" if config.window else "network.type"]
    active_keys += ["split.together"] * bool(config.split.together)
    active_keys += ["data.max_gap"] * bool(config.window and plan.task.split.dependence.suggested_max_gap)
    values: dict[str, Any] = {key: reduce(getitem, key.split("."), config_values) for key in active_keys}
    # data.missing applies to every column, so omit a sentinel within any column's range; a run detects it again.
    ranges = [(column.low, column.high) for column in pipeline.numeric_columns]
    detected_sentinels = {cells.value for cells in dataset.sentinel_cells}
    sentinels = [value for value in sorted(detected_sentinels) if not any(low <= value <= high for low, high in ranges)]
    if missing := [*pipeline.reading.missing, *sentinels]:
        values["data.missing"] = [
            int(value) if isinstance(value, float) and value % 1 == 0 else value for value in missing
        ]
    is_time_series = plan.task.split.dependence.is_time_ordered and not plan.task.split.dependence.has_repeated_times
    for key in {"data.path", "data.test_path"} & set(values):
        values[key] = [_format_config_path(path, destination) for path in config.get_value(key)]
    if "data.join" in values:
        blocks = [
            file.model_dump(exclude_none=True) | {"path": _format_config_path(file.path, destination)}
            for file in config.data.join
        ]
        values["data.join"] = [block if len(block) > 1 else block["path"] for block in blocks]
    for key in ("data.path", "data.target", "data.time"):
        if len(values.get(key, ())) == 1:
            values[key] = values[key][0]
    if pipeline.horizon and pipeline.inputs:
        suggestions["data.known_ahead"] = find_future_inputs(dataset) or pipeline.inputs[:1]
    if (spacing := max(target.spacing for target in pipeline.target_columns)) > 1:
        suggestions["window.target_delay"] = spacing
    for key in ("sheet", "date_order"):
        if detected := getattr(pipeline.reading, key):
            suggestions[f"data.{key}"] = detected

    lines = [f"# This model {pipeline.task}.", "# Remove the # before a key to set it."]
    keys = [key for key in dict.fromkeys([*_KEY_COMMENTS, *values]) if key in values or key in suggestions]
    for section in dict.fromkeys(key.partition(".")[0] for key in keys):
        lines.append("")
        if section in values:
            lines.append(f"{section}: {dump_inline_yaml(values[section])}")
            continue
        if section == "window" and not config.window:  # the mere presence of this block makes the task a series
            lines += [_TIME_SERIES_COMMENT if is_time_series else _TABLE_COMMENT, "# window: {horizon: 0}"]
            continue
        if section == "split":
            lines += textwrap.wrap(
                f"Kept apart: {describe_split_rule(plan, dataset)}.", 110, initial_indent="# ", subsequent_indent="# "
            )
        lines.append(f"{section}:")
        for key in keys:
            if key.startswith(f"{section}."):
                value = dump_inline_yaml((suggestions | values)[key])
                line = f"  {'' if key in values else '# '}{key.partition('.')[2]}: {value}"
                lines.append(f"{line:<34}  # {_KEY_COMMENTS[key]}" if key in _KEY_COMMENTS else line)
    return "\n".join(lines) + "\n"


def find_future_inputs(dataset: Dataset) -> list[str]:
    """Return the inputs that have values after a forecast's last measured target. They may be known ahead."""
    pipeline = dataset.pipeline
    frame = dataset.records.frame
    if not pipeline.horizon or any(target.spacing > 1 for target in pipeline.target_columns):
        return []
    future_rows = frame.iloc[frame[pipeline.targets].last_valid_index() + 1 :]
    return [name for name in pipeline.get_columns_by_role("input") if future_rows[name].notna().any()]


def _format_config_path(path: Path, destination: Path) -> str:
    directory = destination.resolve().parent
    is_nearby = path.is_relative_to(directory.parent) and directory.parent != directory.parent.parent
    return (Path(os.path.relpath(path, directory)) if is_nearby else path).as_posix()


def summarize_columns(dataset: Dataset) -> list[list[str]]:
    """Return for each target and input: its name, its role, its range and mean or its labels, and its empty cells."""
    frame = dataset.records.frame
    pipeline = dataset.pipeline
    categories_by_column = {column.name: column.categories for column in pipeline.input_columns}
    rows = []
    for name in [*pipeline.targets, *pipeline.inputs]:
        column = frame[name]
        if categories := categories_by_column.get(name):
            summary = ", ".join(sorted(categories)[:8]) + " ..." * (len(categories) > 8)
        else:
            summary = f"{column.min():.6g} to {column.max():.6g}, mean {column.mean():.6g}"
        role = "target" if name in pipeline.targets else "input"
        rows.append([name, role, summary, f"{column.isna().sum():,}"])
    return rows
