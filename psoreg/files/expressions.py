"""Expressions over columns, such as "load > 50" or "air / coal". They are parsed into a tree, and never executed.

The evaluation is plain NumPy without branches on values, so that an export can trace it. A condition is 1 where it is
true, 0 where it is false, and NaN where an empty cell leaves it undecided.
"""

import ast
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from psoreg.files.cells import normalize_label

_MAX_TEXT_LENGTH = 2000
_MAX_DEPTH = 300  # of the tree, which is walked recursively
_MAX_MAGNITUDE = 1e150  # the square of a larger result would overflow
_MAX_INTEGER_EXPONENT = 16
_NUMBER_PATTERN = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LABEL_PATTERN = r"""\"[^"]*"|'[^']*'|“[^”]*”"""
_NAME_PATTERN = r"[^\W\d][\w.]*"
_TOKEN_PATTERN = re.compile(
    rf"`(?P<quoted>[^`]+)`|(?P<label>{_LABEL_PATTERN})|(?P<number>{_NUMBER_PATTERN})"
    rf"|(?P<name>{_NAME_PATTERN})(?P<call>(?=\s*[(（]))?|(?P<operator>[<>=!~]=|<>|\*\*|&&|\|\||\S)"
)
_OPERATORS = {operator: operator for operator in "+ - * / ** ( ) , < > <= >= == !=".split()}  # noqa: SIM905
_OPERATORS |= {"=": "==", "≤": "<=", "≥": ">=", "≠": "!=", "~=": "!=", "<>": "!=", "×": "*", "÷": "/", "−": "-"}
_OPERATORS |= {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or"}
_KEYWORDS = ("and", "or", "not", "AND", "OR", "NOT")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log10": lambda values: np.log(values) / np.log(10),
    "sin": np.sin,
    "cos": np.cos,
    "sind": lambda degrees: np.sin(degrees * (np.pi / 180)),
    "cosd": lambda degrees: np.cos(degrees * (np.pi / 180)),
    "min": np.minimum,
    "max": np.maximum,
}
_BINARY_FUNCTIONS = ("min", "max")
_UFUNCS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


class ExpressionError(ValueError):
    """The caller adds the key or option that holds the expression."""


@dataclass(frozen=True, eq=False)
class Expression:
    tree: ast.expr
    """A `Name` holds the name of a column."""
    columns: list[str]
    labels: dict[str, list[str]]
    """The columns that are compared with labels, and those labels."""
    is_condition: bool

    def evaluate(self, columns: Mapping[str, Any], categories: Mapping[str, Sequence[str]] = {}) -> Any:
        """Return the value for each row, or NaN if it is not finite.

        A column that is compared with labels is given as indices into its `categories`.
        """
        with np.errstate(all="ignore"):
            values = _evaluate_node(self.tree, columns, categories)
            return np.where(np.abs(values) < _MAX_MAGNITUDE, values, np.nan)


def list_names(text: str) -> list[str]:
    """Return the names of columns that `text` mentions, also if it cannot be parsed."""
    return list(dict.fromkeys(filter(None, map(_get_column_name, _TOKEN_PATTERN.finditer(text)))))


def quote_names(text: str, column_names: Iterable[str]) -> str:
    """Put backticks around each of `column_names` that needs them, such as `feed (t/h)`. The longest match wins."""
    names = [
        name for name in column_names if name in text and not re.fullmatch(f"{_NAME_PATTERN}|{_NUMBER_PATTERN}", name)
    ]
    if not names:
        return text
    alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = rf"`[^`]+`|(?<![\w.])(?P<name>{alternatives})(?![\w.])|{_LABEL_PATTERN}"
    return re.sub(pattern, lambda match: f"`{match[0]}`" if match["name"] else match[0], text)


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Expression:
    if len(text) > _MAX_TEXT_LENGTH:
        raise ExpressionError(f"it is longer than {_MAX_TEXT_LENGTH:,} characters.")
    tokens = list(_TOKEN_PATTERN.finditer(text))
    # Only numbers, operators, known functions and numbered placeholders reach `ast.parse`.
    words = [_translate_token(token, index) for index, token in enumerate(tokens)]
    word_ends = np.cumsum([len(word) + 1 for word in words])

    def locate(offset: int) -> str:
        index = int(np.searchsorted(word_ends, offset, "right"))
        return "its end" if offset < 0 or index >= len(tokens) else _describe_token(tokens[index])

    try:
        tree = ast.parse(" ".join(words), mode="eval").body
    except SyntaxError as error:
        cause = ": a bracket is not closed" * ("never closed" in error.msg)
        raise ExpressionError(f"it cannot be read at {locate((error.offset or 0) - 1)}{cause}.") from None
    except (RecursionError, MemoryError):
        raise ExpressionError("it cannot be read: it is nested too deeply.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id.startswith("_"):
            token = tokens[int(node.id[1:])]
            node.id = _get_column_name(token) or ""
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = tokens[int(node.value)]["label"][1:-1]
    labels: dict[str, list[str]] = {}
    numeric_columns: set[str] = set()

    def check_node(node: ast.expr, depth: int) -> bool:
        """Return whether `node` is a condition."""
        if depth > _MAX_DEPTH:
            raise ExpressionError("it cannot be read: it is nested too deeply.")
        operands: list[ast.expr] = []
        is_logical = isinstance(node, ast.BoolOp) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))
        match node:
            case ast.Compare(ast.Name(id=name), [ast.Eq() | ast.NotEq()], [ast.Constant(value=str(label))]):
                labels.setdefault(name, []).append(label)
            case ast.Constant(value=str()):
                raise ExpressionError(
                    f'{locate(node.col_offset)} is a label, which needs the form mode == "run" or mode != "stop". '
                    "A column's name goes in backticks."
                )
            case ast.Constant(value=float()):
                pass
            case ast.Name(id=name):
                numeric_columns.add(name)
            case ast.Call(ast.Name(id=name), operands, []) if _is_function(tokens, word_ends, node):
                if len(operands) != (count := 1 + (name in _BINARY_FUNCTIONS)):
                    raise ExpressionError(f"{locate(node.col_offset)} takes {count} value{'s' * (count > 1)}.")
            case ast.Call(ast.Name()):
                raise ExpressionError(
                    f"it cannot be read: {locate(node.col_offset)} is no function. "
                    f"The functions are {', '.join(_FUNCTIONS)}."
                )
            case ast.BinOp(left, _, right):
                operands = [left, right]
            case ast.UnaryOp(_, operand):
                operands = [operand]
            case ast.Compare(left, _, comparators):
                operands = [left, *comparators]
            case ast.BoolOp(_, operands):
                pass
            case _:
                raise ExpressionError(f"it cannot be read at {locate(node.col_offset)}.")
        for operand in operands:
            if not check_node(operand, depth + 1) and is_logical:
                raise ExpressionError(f"and, or and not need a comparison, but {locate(operand.col_offset)} is none.")
        return is_logical or isinstance(node, ast.Compare)

    is_condition = check_node(tree, 0)
    if mixed_columns := sorted(numeric_columns & set(labels)):
        raise ExpressionError(f"it uses {mixed_columns[0]!r} both as a number and as a label.")
    return Expression(tree, list_names(text), labels, is_condition)


def _is_function(tokens: list[re.Match[str]], word_ends: np.ndarray, call: ast.Call) -> bool:
    token = tokens[np.searchsorted(word_ends, call.col_offset, "right")]
    return token["name"] in _FUNCTIONS


def _get_column_name(token: re.Match[str]) -> str | None:
    is_reserved = token["name"] in _KEYWORDS or (token["name"] in _FUNCTIONS and token["call"] is not None)
    return None if is_reserved else token["quoted"] or token["name"]


def _describe_token(token: re.Match[str]) -> str:
    return f"{token[0][:60]!r} (character {token.start() + 1})"


def _translate_token(token: re.Match[str], index: int) -> str:
    if _get_column_name(token):
        return f"_{index}"
    if token["name"]:
        return token["name"].lower()
    if token["label"]:
        return f"'{index}'"
    if token["number"]:
        return repr(float(token["number"])).replace("inf", "1e999")
    if (operator := unicodedata.normalize("NFKC", token["operator"])) not in _OPERATORS:
        raise ExpressionError(f"{_describe_token(token)} has no meaning here.")
    return _OPERATORS[operator]


def _evaluate_node(node: ast.expr, columns: Mapping[str, Any], categories: Mapping[str, Sequence[str]]) -> Any:
    def evaluate(operand: ast.expr) -> Any:
        return _evaluate_node(operand, columns, categories)

    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name):
            return columns[name]
        case ast.Call(ast.Name(id=name), arguments):
            return _FUNCTIONS[name](*map(evaluate, arguments))
        case ast.UnaryOp(ast.Not(), operand):
            return 1 - evaluate(operand)
        case ast.UnaryOp(operator, operand):
            return evaluate(operand) * (-1 if isinstance(operator, ast.USub) else 1)
        case ast.BinOp(left, ast.Pow(), right):
            return _raise_to_power(evaluate(left), evaluate(right))
        case ast.BinOp(left, operator, right):
            return _UFUNCS[type(operator)](evaluate(left), evaluate(right))
        case ast.Compare(ast.Name(id=name), [operator], [ast.Constant(value=str(label))]):
            known_labels = [normalize_label(category) for category in categories[name]]
            indices = [index for index, known in enumerate(known_labels) if known == normalize_label(label)]
            tests = [_compare(ast.Eq(), columns[name], index) for index in indices]
            is_equal = sum(tests, 0 * columns[name])
            return is_equal if isinstance(operator, ast.Eq) else 1 - is_equal
        case ast.Compare(left, operators, comparators):
            pairs = pairwise(map(evaluate, [left, *comparators]))
            return reduce(_conjoin, [_compare(each, *pair) for each, pair in zip(operators, pairs, strict=True)])
        case ast.BoolOp(ast.And(), operands):
            return reduce(_conjoin, map(evaluate, operands))
        case ast.BoolOp(_, operands):
            return 1 - reduce(_conjoin, [1 - evaluate(operand) for operand in operands])
    raise AssertionError(node)


def _raise_to_power(base: Any, exponent: Any) -> Any:
    """A small integer power is a product, which an export can also take of a negative base."""
    if isinstance(exponent, float) and exponent.is_integer() and 0 < abs(exponent) <= _MAX_INTEGER_EXPONENT:
        product = np.power(base, int(abs(exponent)))
        return product if exponent > 0 else 1 / product
    return np.power(base, exponent)


def _compare(operator: ast.cmpop, left: Any, right: Any) -> Any:
    return np.where(np.isnan(left) | np.isnan(right), np.nan, np.where(_UFUNCS[type(operator)](left, right), 1.0, 0.0))


def _conjoin(left: Any, right: Any) -> Any:
    """The `and` of three-valued logic: a false operand decides, even if the other is undecided."""
    return np.where(np.equal(left, 0) | np.equal(right, 0), 0.0, left * right)
