"""The columns that `data.derived` and `data.angles` compute, and the rows that `data.where` excludes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from psoreg.errors import ConfigError, DataError, suggest_name
from psoreg.files.expressions import Expression, ExpressionError, list_names, parse_expression, quote_names
from psoreg.files.read_options import ReadOptions
from psoreg.files.records import ColumnKind, Records


def resolve_expression(text: str, key: str, column_names: list[str]) -> str:
    """Check the expression of the config's `key`, and return it with backticks around the names that need them."""
    text = quote_names(" ".join(text.split()), column_names)
    try:
        for name in list_names(text):
            if name not in column_names:
                is_call = f"{name}(" in text.replace(" ", "")
                hint = suggest_name(name, column_names)
                raise ExpressionError(f"there is no {'function or ' * is_call}column {name!r}. {hint}")
        expression = parse_expression(text)
        if not expression.columns:
            raise ExpressionError("it does not depend on any column.")
        if key == "data.where" and not expression.is_condition:
            raise ExpressionError('it compares nothing. Write a condition, such as "load > 50".')
    except ExpressionError as error:
        raise ConfigError(f"{_describe_setting(key, text)}: {error}") from None
    return text


def _describe_setting(key: str, text: str) -> str:
    return f"{key}: {text[:200]!r}"


def define_angle_components(name: str) -> dict[str, str]:
    """Return the derived columns that stand in for an input in degrees."""
    return {f"{function}({name})": f"{function}d(`{name}`)" for function in ("sin", "cos")}


def collapse_angle_components(names: Iterable[str], options: ReadOptions) -> list[str]:
    angles = {component: name for name in options.angles for component in define_angle_components(name)}
    return list(dict.fromkeys(angles.get(name, name) for name in names))


def find_sources(names: Iterable[str], derived: Mapping[str, str]) -> list[str]:
    """Return the columns of the files from which `names` are computed. Such a column is its own source."""
    sources_by_name: dict[str, list[str]] = {}

    def expand(columns: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(source for name in columns for source in sources_by_name.get(name, [name])))

    for name, text in derived.items():  # each uses only those before it
        sources_by_name[name] = expand(parse_expression(text).columns)
    return expand(names)


def find_measured_columns(targets: list[str], inputs: list[str], options: ReadOptions) -> list[str]:
    """Return the columns of the files whose values are labels, and so are never carried forward to other rows."""
    input_sources = find_sources(inputs, options.derived)
    return [name for name in find_sources(targets, options.derived) if name not in input_sources]


def list_condition_columns(options: ReadOptions) -> list[str]:
    return parse_expression(options.where).columns if options.where else []


def list_labels(options: ReadOptions) -> dict[str, list[str]]:
    """Return the columns that an expression compares with labels, and those labels."""
    labels: dict[str, list[str]] = {}
    for text in filter(None, [options.where, *options.derived.values()]):
        for name, column_labels in parse_expression(text).labels.items():
            labels[name] = list(dict.fromkeys([*labels.get(name, []), *column_labels]))
    return labels


def get_source_kinds(names: Iterable[str], options: ReadOptions) -> dict[str, ColumnKind]:
    labels = list_labels(options)
    return {name: "text" if name in labels else "number" for name in find_sources(names, options.derived)}


def derive_columns(
    columns: Mapping[str, Any], categories: Mapping[str, list[str]], options: ReadOptions
) -> dict[str, Any]:
    """Return `columns` with each derived column whose sources they hold. The arguments are as in `evaluate`."""
    columns = dict(columns)
    for name, text in options.derived.items():
        expression = parse_expression(text)
        if all(source in columns for source in expression.columns):
            values = expression.evaluate(columns, categories)
            for sign, limit in zip((-1, 1), options.limits.get(name, (None, None)), strict=True):
                values = values if limit is None else np.where(sign * values > sign * limit, np.nan, values)
            columns[name] = values
    return columns


def find_excluded_rows(columns: Mapping[str, Any], categories: Mapping[str, list[str]], options: ReadOptions) -> Any:
    """Return a mask of the rows that `options.where` excludes."""
    assert options.where
    truth = parse_expression(options.where).evaluate(columns, categories)
    return truth == 0 if options.keeps_undecided_rows else truth != 1


def apply_expressions(records: Records) -> Records:
    """Fill the derived columns of `frame`, and empty the excluded rows. Call it again after masking source cells."""
    options = records.read_options
    if not (options.derived or options.where):
        return records
    frame = records.frame.copy(deep=False)
    columns: dict[str, np.ndarray] = {}
    categories = {}
    settings = {f"data.derived.{name}": text for name, text in options.derived.items()}
    settings["data.where"] = options.where or ""
    for key, text in settings.items():
        for name in list_names(text):
            if name in frame and name not in options.derived:
                _check_kind(frame[name], parse_expression(text), _describe_setting(key, text))
                if frame[name].dtype == "category":
                    categories[name] = list(frame[name].cat.categories)
                    columns[name] = np.where(frame[name].isna(), np.nan, frame[name].cat.codes)
                else:
                    columns[name] = frame[name].to_numpy()
    columns = derive_columns(columns, categories, options)
    for name in options.derived:
        if name in columns and name in frame:
            frame[name] = columns[name]
    records = replace(records, frame=frame)
    if not options.where:
        return records
    # A new file need not have the target.
    empty_columns = {name: np.full(len(frame), np.nan) for name in list_condition_columns(options)}
    is_excluded = records.get_excluded_mask() | find_excluded_rows(empty_columns | columns, categories, options)
    unfiltered_frame = frame if records.unfiltered_frame is None else records.unfiltered_frame
    filtered_frame = frame.mask(pd.Series(is_excluded), axis=0)
    return replace(records, frame=filtered_frame, is_excluded=is_excluded, unfiltered_frame=unfiltered_frame)


def _check_kind(column: pd.Series, expression: Expression, setting: str) -> None:
    name = column.name
    if column.dtype == "category" and name not in expression.labels:
        raise DataError(f'{setting}: {name!r} holds labels, not numbers. Compare it with one, as in {name} == "run".')
    if column.dtype != "category" and name in expression.labels:
        raise DataError(f"{setting}: {name!r} holds numbers, not labels. Compare it with a number, without quotes.")
