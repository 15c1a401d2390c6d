"""`Lanes`, a Numba value that holds one float32 for each sample of a tile, in a few vector registers.

Numba vectorises loops, but keeps their accumulators in memory. A matrix product is only fast with its accumulators
in registers, which this type enforces. Arrays are flat, and `offset` counts elements.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from psoreg.network.vector_width import WIDTH

PARTS = 3 if WIDTH == 8 else 4
"""Registers in a `Lanes`. The kernel has four accumulators, and AVX has only 16 registers."""
TILE = WIDTH * PARTS

_FLOAT = ir.FloatType()
_REGISTER = ir.VectorType(_FLOAT, WIDTH)
_REGISTERS = ir.ArrayType(_REGISTER, PARTS)


class Lanes(types.Type):
    pass


lanes = Lanes("lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Lanes) -> None:
        super().__init__(manager, numba_type, _REGISTERS)


def _pack_registers(builder: Any, registers: Iterable[Any]) -> Any:
    return cgutils.pack_array(builder, list(registers))


def _unpack_registers(context: Any, builder: Any, value: Any, numba_type: Any) -> list[Any]:
    """Return the registers of a `Lanes`, or of a scalar broadcast to every lane."""
    if numba_type == lanes:
        return [builder.extract_value(value, part) for part in range(PARTS)]
    scalar = context.cast(builder, value, numba_type, types.float32)
    first_lane = builder.insert_element(_REGISTER(None), scalar, ir.IntType(32)(0))
    return [builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), WIDTH)(None))] * PARTS


def _get_address(context: Any, builder: Any, signature: Any, args: Any, offset: Any = 0) -> Any:
    """Return a pointer to the register at `args[0][args[1] + offset]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = builder.add(args[1], args[1].type(offset) if isinstance(offset, int) else offset)
    return builder.bitcast(builder.gep(data, [index]), _REGISTER.as_pointer())


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = (_get_address(context, builder, signature, args, part * WIDTH) for part in range(PARTS))
        return _pack_registers(builder, (builder.load(address, align=4) for address in addresses))

    return lanes(array, types.intp), emit


@intrinsic
def load_repeated(typing_context: Any, array: Any, offset: Any) -> Any:
    """Load one register, into every part."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pack_registers(
            builder, [builder.load(_get_address(context, builder, signature, args), align=4)] * PARTS
        )

    return lanes(array, types.intp), emit


@intrinsic
def load_scattered(typing_context: Any, array: Any, offset: Any, offsets: Any, first_index: Any) -> Any:
    """Load part p from `offset + offsets[first + p]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = builder.gep(context.make_array(signature.args[2])(context, builder, args[2]).data, [args[3]])
        shifts = (builder.load(cgutils.gep(builder, table, part)) for part in range(PARTS))
        return _pack_registers(
            builder, (builder.load(_get_address(context, builder, signature, args, shift), align=4) for shift in shifts)
        )

    return lanes(array, types.intp, offsets, types.intp), emit


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for part, register in enumerate(_unpack_registers(context, builder, args[2], signature.args[2])):
            builder.store(register, _get_address(context, builder, signature, args, part * WIDTH), align=4)

    return types.void(array, types.intp, value), emit


@intrinsic
def register_sum(typing_context: Any, array: Any, offset: Any) -> Any:
    """Return the sum of `array[offset : offset + WIDTH]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        reduce = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_FLOAT, [_FLOAT, _REGISTER]), name)
        register = builder.load(_get_address(context, builder, signature, args), align=4)
        return builder.call(reduce, [_FLOAT(-0.0), register], fastmath=("reassoc",))

    return types.float32(array, types.intp), emit


def _make_elementwise(instruction: Callable[..., Any]) -> Any:
    """Return an elementwise intrinsic on two `Lanes`, either of which may be a scalar."""

    @intrinsic
    def operation(typing_context: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = (_unpack_registers(context, builder, *pair) for pair in zip(args, signature.args, strict=True))
            return _pack_registers(builder, (instruction(builder, a, b) for a, b in zip(*operands, strict=True)))

        return lanes(left, right), emit

    return operation


# These two propagate a NaN in `a`, so that divergence is detected.
maximum = _make_elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
minimum = _make_elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a))
# These give `a` where `b` is positive, or is not NaN, and 0 elsewhere.
where_positive = _make_elementwise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, b.type(None)), a, a.type(None))
)
where_not_nan = _make_elementwise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("ord", b, b), a, a.type(None))
)


def _overload_operator(python_operator: Callable[..., Any], instruction_name: str) -> None:
    operation = _make_elementwise(lambda builder, a, b: getattr(builder, instruction_name)(a, b, flags=("contract",)))

    @overload(python_operator)
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        return (lambda a, b: operation(a, b)) if lanes in (a, b) else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")


@intrinsic
def broadcast(typing_context: Any, scalar: Any) -> Any:
    """Broadcast a scalar to every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pack_registers(builder, _unpack_registers(context, builder, args[0], signature.args[0]))

    return lanes(scalar), emit
