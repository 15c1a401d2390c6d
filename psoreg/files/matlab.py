"""Reading of MAT files: the variables are concatenated as the columns of one table."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from psoreg.errors import DataError
from psoreg.files import limits
from psoreg.files.matlab_variables import Variables, read_variables
from psoreg.files.read_options import ReadOptions, ReadRequest
from psoreg.files.table import Table
from psoreg.formatting import format_list
from psoreg.messages import Message, join_messages

_INPUT_OUTPUT_NAMES = [
    *[("input", "output"), ("inputs", "outputs"), ("inputs", "targets"), ("input", "target")],
    *[("features", "labels"), ("x", "y"), ("p", "t"), ("x", "t")],
]
_NAME_TEMPLATES = ["{}", "{}_train", "{}train", "train_{}", "train{}"]


def read_matlab(path: Path, options: ReadOptions, request: ReadRequest) -> Table:
    """Build a table of the requested variables. Unless `request.is_complete`, matching inputs or outputs are added."""
    variables, object_names = read_variables(path)
    targets = request.targets
    non_targets = [*request.inputs, *request.time, *request.group]
    is_complete = request.is_complete
    columns = [str(column) for column in [*non_targets, *targets]]
    if request.keep_all_rows and not any(_find_variable(column, variables) for column in columns):  # only the test pair
        variables = {_replace_in_name(name, "test", "train"): array for name, array in variables.items()}
    names = [name for column in [*non_targets, *targets] if (name := _find_variable(str(column), variables))]
    outputs = [name for column in targets if (name := _find_variable(str(column), variables))]
    pairs = _find_input_output_pairs(variables)
    if len(variables) == 1:
        names = list(variables)
    elif not names and pairs and all(isinstance(column, int) for column in targets):
        names = list(pairs[0])
        outputs = [pairs[0][1]]
    elif not outputs and not is_complete and not targets:
        outputs = [output for input_name, output in pairs if input_name in names][:1]
        names += outputs
    elif outputs and not is_complete:
        sample_count = max(variables[outputs[0]].shape)
        input_candidates = [input_name for input_name, output in pairs if output == outputs[0]]
        input_candidates = input_candidates or [
            name for name, array in variables.items() if sample_count in array.shape and name not in outputs
        ]
        # In a whole workspace, most variables of that length were computed from the target.
        names = (
            [*input_candidates, *names]
            if len(set(input_candidates) - set(names)) <= 1 or _are_all_vectors(variables, sample_count)
            else []
        )
    if not names and is_complete:
        raise DataError(
            f"{path.name} has no variable {str([*non_targets, *targets][0])!r}. {_describe_variables(variables)}"
        )
    if not names or (len(variables) > 1 and not is_complete and not outputs):
        raise DataError(
            f"{path.name}: name the variables in data.inputs and data.target. {_describe_variables(variables)}"
        )

    selected = {name: variables[name] for name in names}
    sample_count = _infer_sample_count(selected, columns, path.name)
    if options.layout and len(selected) == 1:  # only data.layout gives the orientation of a single matrix
        sample_count = variables[names[0]].shape[options.layout == "transposed"]
    table = _build_variable_table(path.name, selected, sample_count, outputs, len(variables) > 1)
    test_names = {
        name: test_name
        for name in selected
        if (test_name := _replace_in_name(name, "train", "test")) != name and test_name in variables
    }
    if len(test_names) == len(selected) and not request.keep_all_rows:
        test_variables = {name: variables[test_name] for name, test_name in test_names.items()}
        test_sample_counts = {array.size / len(table.aliases[name]) for name, array in test_variables.items()}
        if len(test_sample_counts) > 1 or not all(
            min(test_sample_counts) in array.shape for array in test_variables.values()
        ):
            raise DataError(
                f"{path.name}: {format_list(list(test_names.values()))} do not fit {format_list(names)}. "
                f"{_describe_variables(variables)}"
            )
        is_transposed = {name: len(array) != sample_count for name, array in selected.items()}
        test_variables = {
            name: array.T if is_transposed[name] and array.shape[0] == array.shape[1] else array
            for name, array in test_variables.items()
        }
        test_table = _build_variable_table(path.name, test_variables, int(min(test_sample_counts)), outputs, True)
        table = replace(
            table,
            test_table=replace(
                test_table, format_notes=[Message("test variables {names}", names=", ".join(test_names.values()))]
            ),
        )
    unused = [
        name for name in variables if name not in selected and not (table.test_table and name in test_names.values())
    ]
    for reason, skipped_names in (
        (Message("not read"), unused),
        (Message("not plain numbers, so not read"), object_names),
    ):
        table.format_notes.extend(
            [Message("{reason}: {names}", reason=reason, names=format_list(skipped_names))] if skipped_names else []
        )
    return table


def _replace_in_name(name: str, old: str, new: str) -> str:
    return name.replace(old, new).replace(old.title(), new.title()).replace(old.upper(), new.upper())


def _build_variable_table(
    source: str, selected: Variables, sample_count: int, outputs: list[str], has_header: bool
) -> Table:
    columns: dict[str, np.ndarray] = {}
    aliases = {}
    for name, array in selected.items():
        array = array if len(array) == sample_count else array.T
        limits.check_shape(source, sample_count, len(columns) + array.shape[1])
        aliases[name] = list(range(len(columns), len(columns) + array.shape[1]))
        columns |= {
            f"{name}_{index + 1}" if array.shape[1] > 1 else name: array[:, index] for index in range(array.shape[1])
        }
    cells = pd.DataFrame(columns, pd.RangeIndex(1, sample_count + 1))
    target_columns = [cells.columns[position] for name in outputs for position in aliases[name]]
    format_notes: list[str] = [
        Message("variable{s} {selected}", s="s" * (len(selected) > 1), selected=join_messages(", ", selected))
    ]
    format_notes += [Message("samples in columns")] * any(len(array) != sample_count for array in selected.values())
    return Table(source, cells, format_notes, has_header, aliases, targets=target_columns)


def _find_variable(column: str, variables: Variables) -> str | None:
    """Return the variable that a `column` such as `name` or `name_3` refers to."""
    candidates = (column, re.sub(r"_\d+$", "", column))
    exact_matches = [name for name in candidates if name in variables]
    caseless_matches = [
        name for name in variables for candidate in candidates if name.casefold() == candidate.casefold()
    ]
    return next(iter(exact_matches + caseless_matches), None)


def _find_input_output_pairs(variables: Variables) -> list[tuple[str, str]]:
    """Return the (input, output) pairs of variables that have conventional names and compatible shapes."""
    candidates = [
        [_find_variable(template.format(base_name), variables) for base_name in pair]
        for template in _NAME_TEMPLATES
        for pair in _INPUT_OUTPUT_NAMES
    ]
    stems = [name[:-6] for name in variables if name.endswith("Inputs")]  # the toolbox's own data sets
    candidates += [[f"{stem}Inputs", _find_variable(f"{stem}Targets", variables)] for stem in stems]
    pairs = [(x, y) for x, y in candidates if x and y and max(variables[y].shape) in variables[x].shape]
    return [
        (x, y) for x, y in pairs if not (y.casefold() == "t" and _is_evenly_spaced(variables[y]))
    ]  # t is also the time


def _is_evenly_spaced(array: np.ndarray) -> bool:
    steps = np.diff(array.ravel().astype(float))
    return bool(np.allclose(steps, steps[0]))


def _are_all_vectors(variables: Variables, sample_count: int) -> bool:
    return all(array.shape == (sample_count, 1) for array in variables.values())


def _infer_sample_count(selected: Variables, columns: list[str], source: str) -> int:
    """Return the length of the sample axis: the largest axis length that all `selected` variables have."""
    common_lengths = set.intersection(*(set(array.shape) for array in selected.values()))
    if not common_lengths - {1} and len(selected) > 1:
        raise DataError(
            f"{source}: the variables must hold the same number of samples. {_describe_variables(selected)}"
        )
    for name, array in selected.items():  # a prediction file may have fewer samples than columns
        column_count = sum(bool(re.fullmatch(rf"{re.escape(name)}_\d+", column)) for column in columns)
        if column_count > 1 and column_count in array.shape and array.size // column_count in common_lengths:
            return array.size // column_count
    return max(common_lengths)


def _describe_variables(variables: Variables) -> str:
    shapes = [f"{name} ({array.shape[0]} x {array.shape[1]})" for name, array in variables.items()]
    return f"It holds {', '.join(shapes[:40])}{' and more' * (len(shapes) > 40)}."
