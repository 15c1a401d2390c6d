"""Linear conditions such as "water + 0.5*ash <= 0.4*cement". They are parsed into weights, and never executed."""

import ast
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from psoreg.errors import UsageError, suggest_name
from psoreg.files.expressions import ExpressionError, list_names, parse_expression

_SYNTAX_HINT = (
    'Write sums of numbers times columns, as in "a + 0.5*b <= 10", and put names with spaces or signs in backticks.'
)


@dataclass(frozen=True, slots=True, eq=False)
class Condition:
    """`weights @ [inputs, targets]` is at most `limit`, or equal to it."""

    text: str
    """The condition's text in error messages."""
    weights: np.ndarray
    limit: float
    is_equality: bool


def parse_condition(text: str, column_names: list[str]) -> list[Condition]:
    """Return a condition for each comparison in the text: "1 <= a <= 2" has two."""
    option_text = f'--where "{text[:200]}"'
    try:
        for name in list_names(text):
            if name not in column_names:
                is_partial_name = any(name in known_name for known_name in column_names)
                quoting_hint = " Put a name with spaces or signs in backticks." * is_partial_name
                raise UsageError(
                    f"the model has no input or target {name!r}. {suggest_name(name, column_names)}{quoting_hint}"
                )
        tree = parse_expression(text).tree
        if isinstance(tree, ast.BoolOp) or any(isinstance(node, ast.NotEq) for node in ast.walk(tree)):
            raise UsageError("and, or and != are not allowed here. Give each condition its own --where.")
        if not isinstance(tree, ast.Compare):
            raise UsageError(f"it compares nothing: <=, >= or = is missing. {_SYNTAX_HINT}")
        with np.errstate(all="ignore"):
            sides = [_compute_coefficients(side, column_names) for side in (tree.left, *tree.comparators)]
            differences = [left - right for left, right in pairwise(sides)]
        if not np.isfinite(differences).all():
            raise UsageError("it divides by 0, or a number is too large.")
        if not all(difference[:-1].any() for difference in differences):
            raise UsageError(f"it does not depend on any column. {_SYNTAX_HINT}")
    except UsageError as error:
        raise UsageError(f"{option_text}: {error}") from None
    except ExpressionError as error:
        raise UsageError(f"{option_text}: {error} {_SYNTAX_HINT}") from None
    differences = [
        -difference if isinstance(operator, ast.Gt | ast.GtE) else difference
        for difference, operator in zip(differences, tree.ops, strict=True)
    ]
    return [
        Condition(option_text, difference[:-1], -difference[-1], isinstance(operator, ast.Eq))
        for difference, operator in zip(differences, tree.ops, strict=True)
    ]


def _compute_coefficients(node: ast.expr, column_names: list[str]) -> np.ndarray:
    """Return the coefficient of each column in `node`, followed by the constant term."""
    match node:
        case ast.Constant(value=float(value)):
            return np.append(np.zeros(len(column_names)), value)
        case ast.Name(id=name):
            return np.eye(1, len(column_names) + 1, column_names.index(name))[0]
        case ast.UnaryOp(op=ast.UAdd() | ast.USub() as operator, operand=operand):
            return _compute_coefficients(operand, column_names) * (-1 if isinstance(operator, ast.USub) else 1)
        case ast.BinOp(left=left_node, op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as operator, right=right_node):
            left = _compute_coefficients(left_node, column_names)
            right = _compute_coefficients(right_node, column_names)
            if isinstance(operator, ast.Add | ast.Sub):
                return left + right if isinstance(operator, ast.Add) else left - right
            if not right[:-1].any():
                return left * right[-1] if isinstance(operator, ast.Mult) else left / right[-1]
            if isinstance(operator, ast.Mult) and not left[:-1].any():
                return left[-1] * right
    raise UsageError('it is not linear. Multiply a ratio out: "a / b <= 0.5" becomes "a <= 0.5*b".')
