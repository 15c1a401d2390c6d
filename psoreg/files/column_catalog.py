"""The columns that a config can name: those of the main file, of the joined files, and the derived ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from psoreg.config.data import Column, Data
from psoreg.errors import ConfigError, DataError
from psoreg.files.derived import (
    define_angle_components,
    find_sources,
    get_source_kinds,
    list_condition_columns,
    resolve_expression,
)
from psoreg.files.expressions import list_names
from psoreg.files.join import JoinTable
from psoreg.files.read_options import ReadOptions
from psoreg.files.records import ColumnKind
from psoreg.files.table import Table
from psoreg.files.times import is_date_column
from psoreg.messages import Message


@dataclass(frozen=True, eq=False)
class ColumnCatalog:
    table: Table
    """The main table with a placeholder for each further column, from which its name and type can be told."""
    joined_columns: list[list[str]]
    """For each joined file, the columns that it adds."""
    ambiguous_columns: dict[str, str]
    """The columns that two files have, with the error message to raise if one is used."""
    derived: dict[str, str]
    angles: list[str]
    where: str | None


def build_catalog(data: Data, table: Table, join_tables: list[JoinTable]) -> ColumnCatalog:
    if not (join_tables or data.derived or data.angles or data.where is not None):
        return ColumnCatalog(table, [], {}, {}, [], None)
    joined_columns = []
    ambiguous_columns = {}
    for source in join_tables:
        for name in source.value_columns:
            if match := table.match_column(name):
                ambiguous_columns[match] = (
                    f"data.join: {table.source} and {source.table.source} both have a column {match!r}. "
                    "Rename it in one file, or list it in data.exclude."
                )
        names = [name for name in source.value_columns if not table.match_column(name)]
        joined_columns.append(names)
        cells = source.table.cells[names].reset_index(drop=True).reindex(range(len(table.cells)))
        table = replace(
            _append_cells(table, cells),
            source=Message("{source} with {other}", source=table.source, other=source.table.source),
        )
    derived = {}
    for name, text in data.derived.items():
        if match := table.match_column(name):
            raise ConfigError(f"data.derived: there is already a column {match!r}. Give the derived one another name.")
        derived[name] = resolve_expression(text, f"data.derived.{name}", table.names)
        table = _append_placeholders(table, [name])
    where = None if data.where is None else resolve_expression(data.where, "data.where", table.names)
    angles = table.resolve_columns(data.angles, "data.angles")
    components = {name: text for angle in angles for name, text in define_angle_components(angle).items()}
    if clashes := [name for name in components if name in table.names]:
        raise ConfigError(f"data.angles: there is already a column {clashes[0]!r}. Rename it.")
    table = _append_placeholders(table, list(components))
    return ColumnCatalog(table, joined_columns, ambiguous_columns, derived | components, angles, where)


def _append_placeholders(table: Table, names: list[str]) -> Table:
    return _append_cells(table, pd.DataFrame(np.nan, range(len(table.cells)), names))


def _append_cells(table: Table, cells: pd.DataFrame) -> Table:
    return replace(table, cells=pd.concat([table.cells, cells.set_axis(table.cells.index)], axis=1))


def list_main_columns(columns: list[Column], data: Data, join_tables: list[JoinTable]) -> list[Column]:
    """Return what to ask of the main file for `columns`. A MAT file gives only the variables that are asked for."""
    components = {name: angle for angle in data.angles for name in define_angle_components(str(angle))}
    columns = [components.get(str(column), column) for column in columns]
    for name, text in reversed(data.derived.items()):
        if name in columns:
            columns = [*(column for column in columns if column != name), *list_names(text)]
    return [name for name in columns if not any(source.table.match_column(str(name)) for source in join_tables)]


def resolve_expressions(data: Data, catalog: ColumnCatalog) -> tuple[Data, dict[str, Any]]:
    """Return `data` with each angle among the inputs replaced by its components, and the options of the expressions."""
    targets = list(map(str, data.target or []))
    components = {name: list(define_angle_components(name)) for name in catalog.angles}
    unused_components = {name for angle in components.keys() & targets for name in components[angle]}
    derived = {name: text for name, text in catalog.derived.items() if name not in unused_components}
    inputs = data.inputs and list(
        dict.fromkeys(part for name in data.inputs for part in components.get(str(name), [name]))
    )
    exclude = [*data.exclude, *(part for name in data.exclude for part in components.get(str(name), []))]
    # A column that is computed from plans is itself known ahead.
    plans = set(data.known_ahead)
    for name, text in derived.items():
        if set(list_names(text)) <= plans:
            plans.add(name)
    derived_plans = [name for name in derived if name in plans and name not in exclude and name in (inputs or derived)]
    known_ahead = [name for name in dict.fromkeys([*data.known_ahead, *derived_plans]) if name not in components]
    condition_sources = find_sources(list_names(catalog.where or ""), derived)
    expressions = {
        "where": catalog.where,
        "derived": derived,
        "angles": catalog.angles,
        # The rows of a plan have no measurements, and a new file need not have the target.
        "keeps_undecided_rows": bool(catalog.where and (known_ahead or set(targets) & set(condition_sources))),
    }
    return data.model_copy(update={"inputs": inputs, "exclude": exclude, "known_ahead": known_ahead}), expressions


def add_source_columns(
    kinds: dict[str, ColumnKind], unused: dict[str, str], data: Data, catalog: ColumnCatalog, options: ReadOptions
) -> None:
    """Update `kinds` and `unused` for the columns that expressions read, and for those that would leak a target."""
    targets = list(map(str, data.target or []))
    reasons = dict.fromkeys(catalog.derived.keys() - options.derived.keys(), "")
    reasons |= dict.fromkeys(options.angles, "an angle, read as its sine and cosine")
    if data.inputs is None:
        leaking_columns = set(find_sources(targets, options.derived))
        for names in catalog.joined_columns:
            leaking_columns |= set(names) if leaking_columns & set(names) else set()
        leaking_columns -= set(data.known_ahead)
        reasons |= {name: "measured with the target" for name in kinds if name in leaking_columns}
        for name in options.derived:
            if set(find_sources([name], options.derived)) & (leaking_columns - set(targets)):
                reasons[name] = "computed from a column that is measured with the target"
    for name, reason in reasons.items():
        if name in kinds and name not in targets:
            del kinds[name]
            unused |= {name: reason} if reason else {}
    for name in [name for name in kinds if name in options.derived and name not in targets]:
        others = {other: text for other, text in options.derived.items() if other not in targets}
        if leaked := [source for source in find_sources([name], others) if source in targets]:
            raise ConfigError(
                f"data.derived.{name} is computed from the target {leaked[0]!r}, so it cannot be an input. "
                "List it in data.exclude, or make it the target."
            )
    for name, kind in get_source_kinds([*kinds, *list_condition_columns(options)], options).items():
        if name not in kinds:
            if is_date_column(catalog.table.cells[name]):
                raise ConfigError(f"data.where and data.derived take numbers and labels, but {name!r} holds dates.")
            kinds[name] = "either" if kind == "number" else kind
            unused.setdefault(name, "only read by data.where or data.derived")
    for name in kinds.keys() & catalog.ambiguous_columns.keys():
        raise DataError(catalog.ambiguous_columns[name])
