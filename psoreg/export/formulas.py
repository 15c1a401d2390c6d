"""A program as spreadsheet formulas. Each row of cells computes one step from the initial state.

An error value stands for NaN. A spreadsheet has no infinity, so the largest power of ten stands for it.
"""

from collections import Counter
from dataclasses import dataclass, field
from math import isnan

import numpy as np
from openpyxl.utils import get_column_letter

from psoreg.errors import UsageError
from psoreg.export.graph import Operation, Program
from psoreg.files.writer import MAX_SHEET_COLUMN_COUNT

ROW_PLACEHOLDER = "@"
"""It stands for the row number in a formula."""
CONSTANTS_SHEET = "Weights"
_MAX_NUMBER = 1e307
_MAX_INLINED_LENGTH = 160
"""A longer expression gets a cell. That keeps a formula within Excel's 8,192 characters and 64 nested functions."""
_TEMPLATES = {
    "add": "({}+{})",
    "subtract": "({}-{})",
    "multiply": "({}*{})",
    "divide": "({}/{})",
    "maximum": "MAX({},{})",
    "minimum": "MIN({},{})",
    "less": "IFERROR(IF({}<{},1,0),0)",
    "equal": "IFERROR(IF({}={},1,0),0)",
    "where": "IF(IFERROR({},1),{},{})",
    "exp": "EXP({})",
    "log": "LN({})",
    "sqrt": "SQRT({})",
    "tanh": "TANH({})",
    "sign": "SIGN({})",
    "floor": "INT({})",
    "sin": "SIN({})",
    "take": "INDEX({},1,{}+1)",
    "matmul": "SUMPRODUCT({},{})",
    "count_less": "IFERROR(SUMPRODUCT(--({}<{})),0)",
    "reduce_sum": "SUM({})",
    "reduce_max": "MAX({})",
    "sort": "SMALL({},{})",
}


@dataclass(frozen=True)
class _Node:
    """One scalar, or with the kind `range` several in adjacent cells."""

    kind: str
    operands: tuple[int, ...] = ()
    text: str = ""
    """The expression of a node without operands."""


@dataclass(eq=False)
class Formulas:
    cells: list[tuple[str, str]] = field(default_factory=list)
    """For each column of the row, the kind of its last operation and its formula."""
    constant_rows: list[list[float | str]] = field(default_factory=list)
    """The rows of `CONSTANTS_SHEET`."""
    result_columns: list[list[str]] = field(default_factory=list)
    """For each result of the program, the column letter of each element."""


def translate_program(program: Program, input_expressions: list[str]) -> Formulas:
    graph = _ScalarGraph()
    values: list[list[int]] = []
    for operation in program.operations:
        if operation.kind == "input":
            values.append([graph.add_node("input", text=expression) for expression in input_expressions])
        else:
            values.append(graph.expand_operation(operation, [values[index] for index in operation.operands]))
    return _assign_cells(graph, [values[index] for index in program.results])


class _ScalarGraph:
    def __init__(self) -> None:
        self.nodes: list[_Node] = []
        self.constant_rows: dict[tuple, int] = {}
        self._indices: dict[_Node, int] = {}
        self._numbers: dict[int, float] = {}

    def add_node(self, kind: str, *operands: int, text: str = "") -> int:
        node = _Node(kind, operands, text)
        if node not in self._indices:
            self._indices[node] = len(self.nodes)
            self.nodes.append(node)
        return self._indices[node]

    def _add_number(self, value: float) -> int:
        text = "NA()" if isnan(value) else repr(_clip_number(value)).upper().removesuffix(".0")
        index = self.add_node("constant", text=text)
        self._numbers[index] = value
        return index

    def _add_constant_range(self, values: list[float]) -> int:
        _check_column_count(len(values))
        row = tuple("=NA()" if isnan(value) else _clip_number(value) for value in values)
        number = self.constant_rows.setdefault(row, len(self.constant_rows) + 1)
        return self.add_node("constant", text=f"{CONSTANTS_SHEET}!$A${number}:${get_column_letter(len(row))}${number}")

    def _add_ranges(self, elements: list[int], length: int) -> list[int]:
        runs = [elements[start : start + length] for start in range(0, len(elements), length)]
        return [
            self._add_constant_range([self._numbers[index] for index in run])
            if self._numbers.keys() >= set(run)
            else self.add_node("range", *run)
            for run in runs
        ]

    def _match_table_comparison(self, operation: Operation, elements: list[int]) -> tuple[int, int] | None:
        """Match `sum(constants < value)`, which then takes one cell and not one for each constant."""
        nodes = [self.nodes[index] for index in elements]
        if operation.size > 1 or any(node.kind != "less" for node in nodes):
            return None
        constants, values = zip(*(node.operands for node in nodes), strict=True)
        numbers = [self._numbers.get(index, np.nan) for index in constants]
        if len(set(values)) > 1 or np.isnan(numbers).any():
            return None
        return self._add_constant_range(numbers), values[0]

    def expand_operation(self, operation: Operation, operands: list[list[int]]) -> list[int]:
        """Return the node of each element of the operation's result."""
        kind = operation.kind
        parameter = np.asarray(operation.parameter)
        match kind:
            case "constant" | "state":
                return [self._add_number(value) for value in parameter.astype(float).tolist()]
            case "concatenate":
                return [element for operand in operands for element in operand]
            case "gather":
                return [operands[0][index] for index in parameter]
            case "take":
                [values] = self._add_ranges(operands[0], len(operands[0]))
                return [self.add_node(kind, values, index) for index in operands[1]]
            case "matmul":
                batches = np.reshape(self._add_ranges(operands[0], parameter.shape[1]), (len(parameter), -1))
                return [
                    self.add_node(kind, row, self._add_constant_range(weights))
                    for rows, matrix in zip(batches.tolist(), parameter, strict=True)
                    for row in rows
                    for weights in matrix.T.tolist()
                ]
            case "reduce_sum" if comparison := self._match_table_comparison(operation, operands[0]):
                return [self.add_node("count_less", *comparison)]
            case "reduce_sum" | "reduce_max":
                runs = self._add_ranges(operands[0], len(operands[0]) // operation.size)
                return [self.add_node(kind, run) for run in runs]
            case "sort":
                ranks = [self._add_number(rank + 1) for rank in range(parameter[0])]
                return [
                    self.add_node(kind, run, rank)
                    for run in self._add_ranges(operands[0], len(ranks))
                    for rank in ranks
                ]
        columns = [operand * (operation.size // len(operand)) for operand in operands]
        return [self._add_elementwise(kind, *elements) for elements in zip(*columns, strict=True)]

    def _add_elementwise(self, kind: str, *operands: int) -> int:
        """Fold what is constant, such as all that follows from the initial state."""
        if kind == "where" and operands[0] in self._numbers:
            return operands[1] if self._numbers[operands[0]] != 0 else operands[2]
        if self._numbers.keys() >= set(operands):
            with np.errstate(all="ignore"):
                return self._add_number(float(getattr(np, kind)(*(self._numbers[index] for index in operands))))
        return self.add_node(kind, *operands)


def _clip_number(value: float) -> float:
    """Excel refuses subnormal numbers, too."""
    return max(-_MAX_NUMBER, min(value, _MAX_NUMBER)) if abs(value) >= 1 / _MAX_NUMBER else 0


def _check_column_count(count: int) -> None:
    if count > MAX_SHEET_COLUMN_COUNT:
        raise UsageError(
            f"The model's formulas need more than the {MAX_SHEET_COLUMN_COUNT:,} columns of a sheet. Use --format c, "
            "or train with fewer inputs or a smaller network.hidden or network.ensemble."
        )


def _assign_cells(graph: _ScalarGraph, results: list[list[int]]) -> Formulas:
    """Give a cell to each node that is used several times, or is part of a range. The others are inlined."""
    nodes = graph.nodes
    use_counts = Counter(index for result in results for index in result)
    for index in reversed(range(len(nodes))):
        if use_counts[index]:
            use_counts.update(nodes[index].operands)

    formulas = Formulas(constant_rows=[list(row) for row in graph.constant_rows])
    expressions: dict[int, str] = {}
    positions: dict[int, int] = {}

    def add_cell(index: int) -> str:
        _check_column_count(len(formulas.cells) + 1)
        formulas.cells.append((nodes[index].kind, f"={expressions[index]}"))
        positions[index] = len(formulas.cells)
        letter = get_column_letter(positions[index])
        if nodes[index].kind != "constant":
            expressions[index] = letter + ROW_PLACEHOLDER
        return letter

    for index, node in enumerate(nodes):
        if not use_counts[index]:
            continue
        if node.kind == "range":
            start = positions.get(node.operands[0], 0)
            if any(positions.get(operand) != position for position, operand in enumerate(node.operands, start)):
                start = len(formulas.cells) + 1
                for operand in node.operands:
                    add_cell(operand)
            ends = (start, start + len(node.operands) - 1)
            expressions[index] = ":".join(get_column_letter(end) + ROW_PLACEHOLDER for end in ends)
            continue
        expressions[index] = node.text or _TEMPLATES[node.kind].format(*(expressions[each] for each in node.operands))
        if node.kind != "constant" and (use_counts[index] > 1 or len(expressions[index]) > _MAX_INLINED_LENGTH):
            add_cell(index)
    formulas.result_columns = [[add_cell(index) for index in result] for result in results]
    return formulas
