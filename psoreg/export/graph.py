"""A list of operations on vectors of doubles: all that an exporter has to translate."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

ELEMENTWISE = (
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "less", "equal", "where"),
    *("exp", "log", "sqrt", "tanh", "sign", "floor", "sin"),
)
"""Named as in NumPy. The operands have one size, or size 1.

`less` and `equal` give 1 or 0, and 0 for NaN. `where` gives its second operand where the first is not 0, else its
third. No result depends on what `maximum`, `minimum`, `sign` or `tanh` make of NaN.
"""


@dataclass(frozen=True, eq=False)
class Operation:
    """Its result is a vector of `size` numbers."""

    kind: str
    """One of `ELEMENTWISE`, or one of these:

    - `input`: the program's argument.
    - `state`: `parameter` in the first step, and later what the step before stored.
    - `constant`: `parameter`.
    - `concatenate`: its operands, joined.
    - `gather`: the elements at the indices `parameter`.
    - `take`: the elements of the first operand at the indices that the second holds, from 0. They are in range.
    - `matmul`: the operand as [batch, rows, k], times `parameter` [batch, k, n].
    - `reduce_sum`, `reduce_max`: over each of `size` equal runs.
    - `sort`: ascending within each run of `parameter[0]` elements. They are not NaN.
    """
    operands: tuple[int, ...]
    """The indices of earlier operations."""
    size: int
    parameter: np.ndarray | None = None
    """Equal parameters are one object."""


@dataclass(frozen=True, eq=False)
class Program:
    operations: list[Operation]
    results: list[int]
    updates: list[tuple[int, int]] = field(default_factory=list)
    """Each `state` operation, with the operation that gives its next value. All are stored at once, after a step."""


class Graph:
    """A program under construction. An operation that it already has is not added again."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.updates: dict[int, int] = {}
        self._parameters: dict[tuple, np.ndarray] = {}
        self._indices: dict[tuple, int] = {}

    def add_operation(self, kind: str, operands: Sequence[int], size: int, parameter: np.ndarray | None = None) -> int:
        if parameter is not None:  # every step of a recurrent network has the same matrix
            parameter = self._parameters.setdefault((parameter.dtype, parameter.shape, parameter.tobytes()), parameter)
        key = kind, tuple(operands), size, id(parameter)
        if kind == "state" or key not in self._indices:
            self._indices[key] = len(self.operations)
            self.operations.append(Operation(kind, tuple(operands), size, parameter))
        return self._indices[key]

    def extract_program(self, results: list[int]) -> Program:
        """Return only the operations that `results` need, in this step or through a state in a later one."""
        needed: set[int] = set()
        pending = list(results)
        while pending:
            if (index := pending.pop()) not in needed:
                needed.add(index)
                operation = self.operations[index]
                pending += [self.updates[index]] if operation.kind == "state" else operation.operands
        new_indices = {old: new for new, old in enumerate(sorted(needed))}
        operations = [
            replace(operation, operands=tuple(new_indices[operand] for operand in operation.operands))
            for operation in (self.operations[index] for index in new_indices)
        ]
        updates = [(new_indices[state], new_indices[value]) for state, value in self.updates.items() if state in needed]
        return Program(operations, [new_indices[result] for result in results], updates)
