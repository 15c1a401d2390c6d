"""The schema that the training rows give: which columns are inputs, their labels and ranges, and the time step."""

import numpy as np
import pandas as pd

from psoreg.config.plan import Task
from psoreg.data.angles import FULL_TURN, HALF_TURN, align_angles, compute_circular_mean
from psoreg.data.closed_days import add_closed_days
from psoreg.data.holiday_table import HolidayTable, build_holiday_table
from psoreg.data.schema import Input, Schema, Target, TimeStep
from psoreg.data.selection import choose_inputs
from psoreg.data.timeline import compute_local_seconds, describe_time_step, infer_time_step
from psoreg.errors import ConfigError, DataError
from psoreg.files.cells import normalize_label
from psoreg.files.civil_time import compute_days
from psoreg.files.derived import find_sources, list_condition_columns, list_labels
from psoreg.files.records import Records
from psoreg.formatting import format_list

_MAX_LABEL_COUNT = 500  # of a column that the config lists


def fit_schema(
    records: Records, task: Task, is_training: np.ndarray, sentinels: dict[str, list[float]]
) -> tuple[Schema, dict[str, str]]:
    """Return the schema, and the columns that are left out with the reason."""
    if task.calendar and not records.has_dates:
        raise ConfigError("data.calendar needs dates. Name their column in data.time.")
    targets = [_describe_target(records, task, name, is_training) for name in records.targets]
    input_names, left_out = choose_inputs(records, task, is_training)
    records.require_columns(input_names)
    inputs = [_describe_input(records.frame[name][is_training]) for name in input_names]
    if not (inputs or task.calendar or (task.window and task.window.target_history)):
        reasons = [f"{name} ({reason})" for name, reason in left_out.items()]
        raise DataError(
            f"There is nothing to predict {format_list(records.targets)} from."
            f"{f' Left out: {format_list(reasons)}.' if reasons else ''} List columns in data.inputs, or "
            "set window.target_history to true to use its own past."
        )
    step = infer_time_step(records, is_training) if task.window and records.times is not None else None
    holidays = _tabulate_holidays(task.holidays, records, step) if task.holidays else None
    schema = Schema(
        reading=records.read_options,
        columns=records.columns,
        has_header=records.has_header,
        input_columns=[column.model_copy(update={"sentinels": sentinels.get(column.name, [])}) for column in inputs],
        target_columns=[column.model_copy(update={"sentinels": sentinels.get(column.name, [])}) for column in targets],
        source_columns=_describe_sources(records, input_names, is_training, sentinels),
        window=task.window,
        step=add_closed_days(step, holidays, records, is_training) if step and holidays else step,
        holidays=holidays,
        is_binary=task.output == "logistic",
    )
    return schema, records.unused_columns | left_out


def _tabulate_holidays(region: str, records: Records, step: TimeStep | None) -> HolidayTable:
    if not records.has_dates:
        raise ConfigError("data.holidays needs dates. Name their column in data.time.")
    if step and not step.is_daily_or_finer:
        raise ConfigError(
            f"data.holidays needs a row for each day or more, but the step is {describe_time_step(step)}. Remove it, "
            "or add a column that counts each row's holidays and list it in data.known_ahead."
        )
    days = compute_days(compute_local_seconds(records))
    return build_holiday_table(region, np.nanmin(days), np.nanmax(days))


def _describe_sources(
    records: Records, input_names: list[str], is_training: np.ndarray, sentinels: dict[str, list[float]]
) -> list[Input]:
    options = records.read_options
    derived_names = [name for name in [*input_names, *records.targets] if name in options.derived]
    names = find_sources([*derived_names, *list_condition_columns(options)], options.derived)
    columns = []
    for name in (name for name in names if name not in records.targets):
        values = records.frame[name][is_training]
        column = _describe_input(values) if values.count() else Input(name=name)
        known_labels = set(map(normalize_label, column.categories or ()))
        labels = [label for label in list_labels(options).get(name, ()) if normalize_label(label) not in known_labels]
        categories = [*(column.categories or ()), *labels] or None
        columns.append(column.model_copy(update={"categories": categories, "sentinels": sentinels.get(name, [])}))
    return columns


def _describe_target(records: Records, task: Task, name: str, is_training: np.ndarray) -> Target:
    column = records.frame[name].to_numpy()
    rows = np.flatnonzero(is_training & ~np.isnan(column))
    values = column[rows]
    if not len(values):
        raise records.build_target_error(name, "is empty in the training rows")
    if values.min() == values.max():
        raise records.build_target_error(name, f"is constant: it is {values[0]:g} in every training row")
    if task.output == "logistic" and len(invalid := np.flatnonzero(~np.isnan(column) & (column != 0) & (column != 1))):
        raise DataError(
            f"network.output: logistic needs targets of 0 and 1, but {name!r} is {column[invalid[0]]:g} in data row "
            f"{records.row_numbers[invalid[0]]}. Recode it, or set network.output to linear."
        )
    spacing = int(np.median(np.diff(rows)))
    if name in records.read_options.angles:
        low = -HALF_TURN if values.min() < 0 and values.max() <= HALF_TURN else 0
        center = align_angles(compute_circular_mean(values), low + HALF_TURN)
        return Target(name=name, low=low, high=low + FULL_TURN, spacing=spacing, angle_center=center)
    return Target(name=name, low=values.min(), high=values.max(), spacing=spacing)


def _describe_input(column: pd.Series) -> Input:
    name = str(column.name)
    column = column.dropna()
    if column.empty:
        raise DataError(f"The input {name!r} is empty in the training rows. Leave it out of the config.")
    if column.dtype != "category":
        values = column.to_numpy()
        is_integer = bool((values % 1 == 0).all())
        return Input(name=name, low=values.min(), high=values.max(), median=np.median(values), is_integer=is_integer)
    counts = {label: count for label, count in column.value_counts().items() if count}
    spellings: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(normalize_label(label), label)
    labels = list(spellings.values())
    if len(labels) > _MAX_LABEL_COUNT or len(labels) == len(column) > 2:
        raise DataError(
            f"The input {name!r} holds {len(labels):,} different texts, such as {labels[0][:60]!r}: too many to "
            "learn from. Write plain numbers in it, or leave it out of the config."
        )
    return Input(name=name, categories=labels)
