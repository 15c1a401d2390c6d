"""Rewriting a program for array runtimes (ONNX and MATLAB), whose caller keeps the state."""

import numpy as np

from psoreg.export.graph import Graph, Program
from psoreg.export.runs import find_stride, split_runs

_MIN_SLICE_LENGTH = 64
"""For fewer elements, another operation costs more than a table of indices."""


def pack_program(program: Program) -> Program:
    """Return an equivalent program with one `state` operation, whose initial values are all 0, and one update.

    The first element of that state is 1 after any step. While it is 0, the original initial values replace the others.
    A long run in a `gather` becomes the operation `slice`, whose parameter is its first index and its stride.
    """
    graph = Graph()
    updates = sorted(program.updates)
    states = [program.operations[state] for state, _ in updates]
    initial_values = np.concatenate([[0.0], *(np.ravel(state.parameter) for state in states)])  # type: ignore[arg-type]
    size = len(initial_values)
    packed_state = graph.add_operation("state", (), size, np.zeros(size))
    has_started = _add_gather(graph, packed_state, np.zeros(1, int))
    initial_state = graph.add_operation("constant", (), size, initial_values)
    current_state = graph.add_operation("where", [has_started, packed_state, initial_state], size)

    new_indices = {}
    offset = 1
    for (index, _), state in zip(updates, states, strict=True):
        new_indices[index] = _add_gather(graph, current_state, offset + np.arange(state.size))
        offset += state.size
    for index, operation in enumerate(program.operations):
        operands = [new_indices[operand] for operand in operation.operands]
        if operation.kind == "gather":
            new_indices[index] = _add_gather(graph, operands[0], np.asarray(operation.parameter))
        elif operation.kind != "state":
            new_indices[index] = graph.add_operation(operation.kind, operands, operation.size, operation.parameter)

    parts = [graph.add_operation("constant", (), 1, np.ones(1)), *(new_indices[value] for _, value in updates)]
    next_state = graph.add_operation("concatenate", parts, size)
    results = [new_indices[result] for result in program.results]
    return Program(graph.operations, results, [(packed_state, next_state)])


def get_state_size(packed_program: Program) -> int:
    return packed_program.operations[packed_program.updates[0][0]].size


def _add_gather(graph: Graph, operand: int, indices: np.ndarray) -> int:
    parts = []
    for start, stop in split_runs(indices, _MIN_SLICE_LENGTH):
        run = indices[start:stop]
        if stride := find_stride(run):
            parts.append(graph.add_operation("slice", [operand], len(run), np.array([run[0], stride])))
        else:
            parts.append(graph.add_operation("gather", [operand], len(run), run))
    return graph.add_operation("concatenate", parts, len(indices)) if len(parts) > 1 else parts[0]
