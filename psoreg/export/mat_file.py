"""A model's programs as a MAT file, which `psoreg_step.m` and `psoreg_predict.m` interpret."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import savemat

from psoreg.export.graph import Operation, Program
from psoreg.export.packing import get_state_size, pack_program
from psoreg.export.portable import Portable

FUNCTION_FILE_NAMES = ("psoreg_step.m", "psoreg_predict.m")
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_ARGUMENT_NUMBERS = {"input": 1, "state": 2}
"""In `run_graph`, the arguments come before the operations' values, and indices count from 1."""
_FIRST_VALUE_NUMBER = 3


def write_matlab_function(file_name: str, path: Path) -> None:
    """Each function file gets its own copy of the local functions, so that it works alone."""
    parts = [(_TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8") for name in (file_name, "local_functions.m")]
    path.write_text("".join(parts), encoding="utf-8")


def write_mat(model: Portable, path: Path) -> None:
    program = pack_program(model.step)
    variables: dict[str, Any] = {
        "step": {
            "columns": _pad_texts([column.name for column in model.columns]),
            "lags": np.array([column.lag for column in model.columns], float),
            "labels": [_pad_texts(column.labels or []) for column in model.columns],
            "descriptions": _pad_texts([column.description for column in model.columns]),
            "outputs": _pad_texts(model.outputs),
            "notes": _pad_texts(model.notes),
            "state_size": float(get_state_size(program)),
            "graph": _describe_program(program),
        }
    }
    if window := model.window:
        variables |= window.parameters | {
            "inputs": _pad_texts(window.inputs),
            "lags": np.array(window.lags, float),
            "outputs": _pad_texts(window.outputs),
            "notes": _pad_texts(window.notes),
            "window": float(window.window_length),
            "graph": _describe_program(window.program),
        }
    with path.open("wb") as file:
        savemat(file, _convert_lists(variables), oned_as="row", do_compression=True)


def _describe_program(program: Program) -> dict[str, Any]:
    operations = program.operations
    results = [*program.results, *(value for _, value in program.updates)]
    # Operations share equal parameters, and the file holds each once.
    constants = {id(each.parameter): _convert_parameter(each) for each in operations}
    constant_numbers = {key: number for number, key in enumerate(constants, 1)}
    last_uses = {operand: index for index, each in enumerate(operations) for operand in each.operands}

    def number_values(indices: Any) -> np.ndarray:
        return np.array(indices, float) + _FIRST_VALUE_NUMBER

    return {
        "kinds": [each.kind for each in operations],
        "operands": [
            float(_ARGUMENT_NUMBERS[each.kind]) if each.kind in _ARGUMENT_NUMBERS else number_values(each.operands)
            for each in operations
        ],
        "dead_values": [
            number_values(
                [operand for operand in each.operands if last_uses[operand] == index and operand not in results]
            )
            for index, each in enumerate(operations)
        ],
        "sizes": np.array([each.size for each in operations], float),
        "parameters": np.array([constant_numbers[id(each.parameter)] for each in operations], float),
        "constants": list(constants.values()),
        "results": number_values(results),
    }


def _convert_parameter(operation: Operation) -> np.ndarray:
    values = np.array([] if operation.parameter is None else operation.parameter, float)
    return np.moveaxis(values, 0, -1) if operation.kind == "matmul" else values


def _pad_texts(texts: list[str]) -> list[str]:
    # SciPy states a text's length in characters, and Octave reads that many bytes. Padding keeps Chinese names whole.
    return [text.ljust(len(text.encode())) for text in texts]


def _convert_lists(value: Any) -> Any:
    """Turn each list into a cell array."""
    if isinstance(value, dict):
        return {key: _convert_lists(item) for key, item in value.items()}
    return np.fromiter(map(_convert_lists, value), dtype=object) if isinstance(value, list) else value
