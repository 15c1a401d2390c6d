"""Recording NumPy code as a `Graph`.

The code runs once, on a `TracedArray` that stands for one sample. Reshaping, indexing and broadcasting only rearrange
its indices, so the graph needs few kinds of operation. A mask holds 1 and 0. An assignment to elements changes that
array alone, and not the one of which it is a view.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from psoreg.errors import UsageError
from psoreg.export.graph import ELEMENTWISE, Graph

_REARRANGEMENTS = (
    *(np.reshape, np.ravel, np.broadcast_to, np.moveaxis, np.swapaxes, np.transpose, np.expand_dims),
    *(np.tile, np.repeat, np.roll, np.delete, np.flip),
)
_JOINS = (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)


@dataclass(eq=False)
class TracedArray(NDArrayOperatorsMixin):
    graph: Graph
    operation: int
    indices: np.ndarray
    """For each element, its index in that operation's result."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.indices.shape

    @property
    def ndim(self) -> int:
        return self.indices.ndim

    @property
    def size(self) -> int:
        return self.indices.size

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(float)

    @property
    def T(self) -> "TracedArray":
        return self.transpose()

    @property
    def mT(self) -> "TracedArray":
        return self.swapaxes(-1, -2)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator["TracedArray"]:
        return map(self._rearrange, self.indices)

    def __bool__(self) -> NoReturn:
        raise TypeError("A traced array has no values. Use np.where in place of a branch.")

    def __getitem__(self, key: Any) -> "TracedArray":
        return self._rearrange(self.indices[key])

    def __setitem__(self, key: Any, values: Any) -> None:
        joined = _join(np.concatenate, [self.ravel(), np.ravel(values)])
        indices = joined.indices[: self.size].reshape(self.shape).copy()
        indices[key] = joined.indices[self.size :].reshape(np.shape(values))
        self.operation = joined.operation
        self.indices = indices

    def __getattr__(self, name: str) -> Callable:
        """Methods are the NumPy functions of the same name."""
        if name not in ("ravel", "swapaxes", "repeat", "clip", "sum", "mean", "max", "min", "any", "all", "take"):
            raise AttributeError(name)
        return partial(getattr(np, name), self)

    def reshape(self, *shape: Any) -> "TracedArray":
        return self._rearrange(self.indices.reshape(*shape))

    def transpose(self, *axes: int) -> "TracedArray":
        return self._rearrange(self.indices.transpose(*axes))

    def astype(self, dtype: Any, copy: bool = True) -> "TracedArray":
        """Every value is a double. Convert to an integer type only values that are whole."""
        return self.copy()

    def index_into(self, table: np.ndarray) -> "TracedArray":
        return _take(table, self, axis=0)

    def copy(self) -> "TracedArray":
        return self._rearrange(self.indices)

    def _rearrange(self, indices: np.ndarray) -> "TracedArray":
        return TracedArray(self.graph, self.operation, np.asarray(indices))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and ufunc.__name__ in ELEMENTWISE:
            return _add_elementwise(ufunc.__name__, *operands)
        return _call_rule(ufunc if method == "__call__" else getattr(ufunc, method), operands, {})

    def __array_function__(self, function: Callable, types: Any, arguments: tuple, options: dict) -> Any:
        if function in _REARRANGEMENTS:
            return self._rearrange(function(self.indices, *arguments[1:], **options))
        options = {key: value for key, value in options.items() if key not in ("out", "copy")}
        if function in _JOINS:
            return _join(function, *arguments, **options)
        return _call_rule(function, arguments, options)


def add_traced(
    graph: Graph, kind: str, operands: Sequence[int], shape: tuple[int, ...], parameter: np.ndarray | None = None
) -> TracedArray:
    index = graph.add_operation(kind, operands, prod(shape), parameter)
    return TracedArray(graph, index, np.arange(prod(shape)).reshape(shape))


def materialize(graph: Graph, value: Any, shape: tuple[int, ...] | None = None) -> int:
    """Return the operation that gives the value's elements in order. With `shape`, several are broadcast to it."""
    if shape is not None and np.size(value) > 1:
        value = np.broadcast_to(value, shape)
    if not isinstance(value, TracedArray):
        constant = np.array(value, float).ravel()
        return graph.add_operation("constant", (), constant.size, constant)
    indices = value.indices.flatten()
    if np.array_equal(indices, np.arange(graph.operations[value.operation].size)):
        return value.operation
    return graph.add_operation("gather", [value.operation], indices.size, indices)


class TracedState:
    """Values that one step hands to the next."""

    def __init__(self, graph: Graph, initial: Any) -> None:
        self._value = add_traced(graph, "state", (), np.shape(initial), np.array(initial, float).ravel())

    def read(self) -> Any:
        return self._value.copy()

    def write(self, values: Any) -> Any:
        graph = self._value.graph
        graph.updates[self._value.operation] = materialize(graph, np.broadcast_to(values, self._value.shape))
        return values


def _find_graph(values: Sequence[Any]) -> Graph:
    return next(value.graph for value in values if isinstance(value, TracedArray))


def _call_rule(function: Any, arguments: tuple, options: dict) -> Any:
    if function not in _RULES:
        raise UsageError(f"An export cannot carry the function {function.__name__}. Use `psoreg predict`.")
    return _RULES[function](*arguments, **options)


def _add_elementwise(kind: str, *operands: Any) -> TracedArray:
    graph = _find_graph(operands)
    shape = np.broadcast_shapes(*map(np.shape, operands))
    if not prod(shape):  # no runtime needs to handle an empty vector
        return TracedArray(graph, 0, np.empty(shape, int))
    return add_traced(graph, kind, [materialize(graph, operand, shape) for operand in operands], shape)


def _select(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, TracedArray):
        return _add_elementwise("where", condition, if_true, if_false)
    return _join(lambda indices: np.where(condition, *indices), [if_true, if_false])


def _join(function: Callable, arrays: Sequence[Any], *arguments: Any, **options: Any) -> TracedArray:
    arrays = list(arrays)
    graph = _find_graph(arrays)
    sizes = [np.size(array) for array in arrays]
    operands = [materialize(graph, array) for array in arrays if np.size(array)]
    operation = operands[0] if len(operands) == 1 else graph.add_operation("concatenate", operands, sum(sizes))
    parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    indices = [part.reshape(np.shape(array)) for part, array in zip(parts, arrays, strict=True)]
    return TracedArray(graph, operation, function(indices, *arguments, **options))


def _multiply_matrices(left: Any, right: Any) -> Any:
    if right.ndim == 1:
        return (left @ right[:, None])[..., 0]
    if left.ndim == 1:
        return (left[None] @ right)[..., 0, :]
    if not isinstance(left, TracedArray):
        return (right.mT @ left.mT).mT
    if isinstance(right, TracedArray):
        return np.sum(left[..., None] * right[..., None, :, :], axis=-2)
    batch_shape = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    matrices = right if right.ndim == 2 else np.broadcast_to(right, (*batch_shape, *right.shape[-2:]))
    operand = materialize(left.graph, np.broadcast_to(left, (*batch_shape, *left.shape[-2:])))
    parameter = np.array(matrices, float).reshape(-1, *right.shape[-2:])
    return add_traced(left.graph, "matmul", [operand], (*batch_shape, left.shape[-2], right.shape[-1]), parameter)


def _reduce(kind: str, values: Any, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Any:
    axes = tuple(range(values.ndim) if axis is None else np.atleast_1d(axis))
    runs = np.moveaxis(values, axes, range(-len(axes), 0))
    shape = runs.shape[: values.ndim - len(axes)]
    if prod(shape) == values.size:
        result = runs.reshape(shape)
    else:
        result = add_traced(values.graph, kind, [materialize(values.graph, runs)], shape)
    return np.expand_dims(result, axes) if keepdims else result


def _compute_mean(values: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    total = np.sum(values, axis, keepdims=keepdims)
    return total / (values.size // total.size)


def _accumulate(values: Any, axis: int = -1) -> Any:
    """Add shifted copies, with the shift doubling each time."""
    values = np.moveaxis(values, axis, 0)
    for shift in 1 << np.arange((len(values) - 1).bit_length()):
        values = np.concatenate([values[:shift], values[shift:] + values[:-shift]])
    return np.moveaxis(values, 0, axis)


def _sort(values: Any, axis: int = -1) -> Any:
    runs = np.moveaxis(values, axis, -1)
    result: Any = add_traced(
        values.graph, "sort", [materialize(values.graph, runs)], runs.shape, np.array(runs.shape[-1:])
    )
    return np.moveaxis(result, -1, axis)


def _take(values: Any, indices: Any, axis: int | None = None, mode: str = "clip") -> Any:
    """Traced indices are always clipped, and NaN counts as 0, so that no runtime reads out of range."""
    if not isinstance(indices, TracedArray):
        return values._rearrange(np.take(values.indices, indices, axis, mode=mode))  # type: ignore[call-overload]
    if axis not in (None, 0):
        raise UsageError("An export can carry np.take only along the first axis.")
    row_shape = () if axis is None else np.shape(values)[1:]
    indices = np.where(indices > 0, np.minimum(indices, np.size(values) // prod(row_shape) - 1), 0)
    if prod(row_shape) > 1:
        indices = indices[..., None] * prod(row_shape) + np.arange(prod(row_shape))
        indices = indices.reshape(*indices.shape[:-1], *row_shape)
    else:
        indices = indices.reshape((*indices.shape, *row_shape))
    graph = indices.graph
    return add_traced(graph, "take", [materialize(graph, values), materialize(graph, indices)], indices.shape)


def _interpolate(values: Any, x: np.ndarray, y: np.ndarray) -> Any:
    """A piecewise-linear function is a sum of ramps. The first has no width, so that one point is enough."""
    starts = np.append(x[0], x[:-1])
    ramps = np.clip(values[..., None], starts, x) - starts
    return ramps @ np.append(0, np.diff(y) / np.diff(x)) + y[0]


def _contract(subscripts: str, *operands: Any) -> Any:
    inputs, output = subscripts.split("->")
    letters = [*output, *sorted(set(inputs) - {",", *output})]
    factors = [
        np.transpose(operand, np.argsort([letters.index(letter) for letter in term]))[
            tuple(slice(None) if letter in term else None for letter in letters)
        ]
        for term, operand in zip(inputs.split(","), operands, strict=True)
    ]
    return np.sum(reduce(np.multiply, factors), tuple(range(len(output), len(letters))))


def _raise_to_power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, TracedArray) or np.ndim(exponent) or exponent % 1:
        return np.exp(np.log(base) * exponent)
    product = reduce(np.multiply, [base] * abs(int(exponent))) if exponent else np.ones(base.shape)
    return 1 / product if exponent < 0 else product


def _clip(values: Any, min: Any = None, max: Any = None) -> Any:
    values = values if min is None else np.maximum(values, min)
    return values if max is None else np.minimum(values, max)


def _compute_angle(sine: Any, cosine: Any) -> Any:
    """Return arctan2 up to whole turns. Adding the sine of the error cubes it, so four steps reach double precision."""
    length = np.maximum(np.sqrt(sine * sine + cosine * cosine), 1e-300)
    angle = np.where(cosine < 0, np.pi, 0)
    for _ in range(4):
        angle = angle + (sine * np.cos(angle) - cosine * np.sin(angle)) / length
    return angle


_RULES: dict[Any, Callable] = {
    np.shape: lambda values: values.shape,
    np.size: lambda values: values.size,
    np.ndim: lambda values: values.ndim,
    np.append: lambda values, others: np.concatenate([np.ravel(values), np.ravel(others)]),
    np.where: _select,
    np.take: _take,
    np.sort: _sort,
    np.matmul: _multiply_matrices,
    np.einsum: _contract,
    np.cumsum: _accumulate,
    np.sum: partial(_reduce, "reduce_sum"),
    np.max: partial(_reduce, "reduce_max"),
    np.any: partial(_reduce, "reduce_max"),
    np.min: lambda values, *arguments, **options: -np.max(-values, *arguments, **options),
    np.all: lambda values, *arguments, **options: ~np.any(~values, *arguments, **options),
    np.mean: _compute_mean,
    np.var: lambda values, axis: np.mean(np.square(values - np.mean(values, axis, keepdims=True)), axis),
    np.interp: _interpolate,
    np.clip: _clip,
    np.greater: lambda left, right: np.less(right, left),
    np.less_equal: lambda left, right: np.less(left, right) | np.equal(left, right),
    np.greater_equal: lambda left, right: np.less_equal(right, left),
    np.not_equal: lambda left, right: ~np.equal(left, right),
    np.bitwise_and: np.multiply,
    np.logical_and: np.multiply,
    np.bitwise_or: np.maximum,
    np.logical_or: np.maximum,
    np.invert: lambda mask: 1 - mask,
    np.logical_not: lambda mask: 1 - mask,
    np.isnan: lambda values: values != values,
    np.isfinite: lambda values: values - values == 0,
    np.nan_to_num: lambda values, nan=0: np.where(values == values, values, nan),
    np.negative: lambda values: 0 - values,
    np.square: lambda values: values * values,
    np.absolute: lambda values: np.where(values < 0, -values, values),
    np.floor_divide: lambda left, right: np.floor(left / right),
    np.remainder: lambda left, right: left - np.floor(left / right) * right,
    np.ceil: lambda values: -np.floor(-values),
    np.power: _raise_to_power,
    np.cos: lambda values: np.sin(values + np.pi / 2),
    np.arctan2: _compute_angle,
    np.radians: lambda values: values * (np.pi / 180),
    np.log10: lambda values: np.log(values) / np.log(10),
    np.log1p: lambda values: np.log(1 + values),
    np.expm1: lambda values: np.exp(values) - 1,
    np.sinh: lambda values: (np.exp(values) - np.exp(-values)) / 2,
    np.arcsinh: lambda values: np.sign(values) * np.log(np.abs(values) + np.sqrt(values * values + 1)),
}
