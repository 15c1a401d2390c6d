"""Lowering a program to instructions on one array of doubles, with scratch memory reused by liveness.

A value is a view: the address of each of its elements. `gather` and `concatenate` only rearrange addresses, so data is
copied only where an instruction needs it at a constant stride. A delay line shifts in place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from psoreg.export.graph import Operation, Program
from psoreg.export.runs import find_stride, split_runs

_BUFFER_SPAN = 1 << 32
"""Until memory is allocated, an address is `buffer * _BUFFER_SPAN + offset`."""
_STATE_BUFFER = 0
_CONSTANT_BUFFER = 1
_MIN_RUN_LENGTH = 10
"""A shorter run takes less memory in the address table than as an instruction."""


@dataclass(eq=False)
class Instruction:
    opcode: str
    """`copy`, or the kind of an operation. `gather` reads the addresses in `table`, and `matmul` multiplies one row."""
    result: int
    size: int
    operands: list[tuple[int, int]] = field(default_factory=list)
    """The address and the stride of each. The address -1 - i stands for constant i."""
    length: int = 0
    """The length of a run for a reduction or `sort`, of the row for `matmul`, and of the values for `take`."""
    table: list[int] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class LoweredProgram:
    """Its memory holds the state, and then the scratch values."""

    init_instructions: list[Instruction]
    step_instructions: list[Instruction]
    constants: np.ndarray
    state_size: int
    memory_size: int
    input_address: int
    result_addresses: list[int]


def lower_program(program: Program) -> LoweredProgram:
    builder = _InstructionBuilder()
    states = {index: each for index, each in enumerate(program.operations) if each.kind == "state"}
    state_size = 0
    views: dict[int, np.ndarray] = {}
    for index, operation in states.items():
        views[index] = state_size + np.arange(operation.size)
        builder.emit_copy(builder.add_constant(operation), state_size)
        state_size += operation.size
    init_count = len(builder.instructions)

    input_view = builder.add_buffer(sum(each.size for each in program.operations if each.kind == "input") or 1)
    for index, operation in enumerate(program.operations):
        if operation.kind == "input":
            views[index] = input_view
        elif operation.kind != "state":
            views[index] = builder.lower_operation(operation, [views[operand] for operand in operation.operands])
    result_views = [builder.copy_to_buffer(views[index]) for index in program.results]
    builder.emit_updates([(views[state], views[value]) for state, value in sorted(program.updates)])

    offsets, scratch_size = _allocate_buffers(builder, input_view, result_views)

    def resolve_address(address: int) -> int:
        buffer, index = divmod(int(address), _BUFFER_SPAN)
        if buffer == _CONSTANT_BUFFER:
            return -1 - index
        return index if buffer == _STATE_BUFFER else state_size + offsets[buffer] + index

    for instruction in builder.instructions:
        instruction.result = resolve_address(instruction.result)
        instruction.operands = [(resolve_address(start), stride) for start, stride in instruction.operands]
        instruction.table = [resolve_address(address) for address in instruction.table]
    return LoweredProgram(
        init_instructions=builder.instructions[:init_count],
        step_instructions=builder.instructions[init_count:],
        constants=np.concatenate([np.empty(0), *builder.constants]),
        state_size=state_size,
        memory_size=state_size + scratch_size,
        input_address=resolve_address(input_view[0]),
        result_addresses=[resolve_address(view[0]) for view in result_views],
    )


class _InstructionBuilder:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.constants: list[np.ndarray] = []
        self.buffer_sizes = [0, 0]  # of the state and the constants, and then of each scratch buffer
        self._constant_addresses: dict[bytes, int] = {}

    def add_buffer(self, size: int) -> np.ndarray:
        self.buffer_sizes.append(size)
        return (len(self.buffer_sizes) - 1) * _BUFFER_SPAN + np.arange(size)

    def store_constants(self, values: np.ndarray) -> int:
        """Return the address of the first value. Equal arrays are stored once."""
        key = values.tobytes()
        if key not in self._constant_addresses:
            self._constant_addresses[key] = _CONSTANT_BUFFER * _BUFFER_SPAN + self.buffer_sizes[_CONSTANT_BUFFER]
            self.buffer_sizes[_CONSTANT_BUFFER] += values.size
            self.constants.append(values.ravel())
        return self._constant_addresses[key]

    def add_constant(self, operation: Operation) -> np.ndarray:
        """Return a view of the operation's parameter, run-length encoded if it has long runs of equal values."""
        values = np.array(operation.parameter, float).ravel()
        is_stored = np.append(True, np.diff(values.view(np.int64)) != 0)  # NaN equals NaN by its bits
        if is_stored.sum() > max(1, len(values) / _MIN_RUN_LENGTH):
            is_stored[:] = True
        return self.store_constants(values[is_stored]) + np.cumsum(is_stored) - 1

    def emit_copy(self, view: np.ndarray, destination: int) -> None:
        """Copy the elements in ascending order."""
        for start, stop in split_runs(view, _MIN_RUN_LENGTH):
            part = view[start:stop]
            stride = _find_stride(part)
            if stride is None:
                instruction = Instruction("gather", destination + start, len(part), table=part.tolist())
            else:
                instruction = Instruction("copy", destination + start, len(part), [(int(part[0]), stride)])
            self.instructions.append(instruction)

    def copy_to_buffer(self, view: np.ndarray) -> np.ndarray:
        buffer = self.add_buffer(len(view))
        self.emit_copy(view, int(buffer[0]))
        return buffer

    def make_operand(self, view: np.ndarray) -> tuple[int, int]:
        """Return the address and the stride of the view, or of a copy if it has no constant stride."""
        stride = _find_stride(view)
        return (int(self.copy_to_buffer(view)[0]), 1) if stride is None else (int(view[0]), stride)

    def lower_operation(self, operation: Operation, views: list[np.ndarray]) -> np.ndarray:
        """Emit the operation's instructions, and return the view of its result."""
        if operation.kind == "constant":
            return self.add_constant(operation)
        if operation.kind == "gather":
            return views[0][operation.parameter]
        if operation.kind == "concatenate":
            return np.concatenate(views)
        result = self.add_buffer(operation.size)
        if operation.kind == "matmul":
            self._emit_matmul(np.asarray(operation.parameter, float), views[0], result)
        else:
            operands = [self.make_operand(view) for view in views]
            length = _get_run_length(operation, len(views[0]))
            self.instructions.append(Instruction(operation.kind, int(result[0]), operation.size, operands, length))
        return result

    def _emit_matmul(self, matrices: np.ndarray, operand: np.ndarray, result: np.ndarray) -> None:
        batch_size, length, size = matrices.shape
        batches = zip(
            matrices, operand.reshape(batch_size, -1, length), result.reshape(batch_size, -1, size), strict=True
        )
        for matrix, rows, result_rows in batches:
            weights = (self.store_constants(matrix), size)
            for row, result_row in zip(rows, result_rows, strict=True):
                operands = [self.make_operand(row), weights]
                self.instructions.append(Instruction("matmul", int(result_row[0]), size, operands, length))

    def emit_updates(self, updates: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        """Write each state's next value. The states ascend, so only a source below its destination needs a copy."""
        sources = [self.copy_to_buffer(source) if (source < state).any() else source for state, source in updates]
        for (state, _), source in zip(updates, sources, strict=True):
            self.emit_copy(source, int(state[0]))


def _get_run_length(operation: Operation, operand_size: int) -> int:
    if operation.kind == "sort":
        return int(np.ravel(operation.parameter)[0])  # type: ignore[arg-type]
    if operation.kind in ("reduce_sum", "reduce_max"):
        return operand_size // operation.size
    return operand_size if operation.kind == "take" else 0


def _find_stride(view: np.ndarray) -> int | None:
    """Return None also for a view that spans several buffers."""
    return find_stride(view) if view[0] // _BUFFER_SPAN == view[-1] // _BUFFER_SPAN else None


def _allocate_buffers(
    builder: _InstructionBuilder, input_view: np.ndarray, result_views: list[np.ndarray]
) -> tuple[list[int], int]:
    """Return each scratch buffer's offset, by first fit among the live buffers, and the size of the scratch memory."""
    accesses = [
        [input_view[0]],
        *([each.result, *(start for start, _ in each.operands), *each.table] for each in builder.instructions),
        [view[0] for view in result_views],
    ]
    first_uses: dict[int, int] = {}
    last_uses: dict[int, int] = {}
    for position, addresses in enumerate(accesses):
        for buffer in {int(address) // _BUFFER_SPAN for address in addresses} - {_STATE_BUFFER, _CONSTANT_BUFFER}:
            first_uses.setdefault(buffer, position)
            last_uses[buffer] = position

    offsets = [0] * len(builder.buffer_sizes)
    scratch_size = 0
    live_buffers: list[int] = []
    for buffer, position in first_uses.items():
        live_buffers = sorted([each for each in live_buffers if last_uses[each] >= position], key=offsets.__getitem__)
        size = builder.buffer_sizes[buffer]
        for other in live_buffers:
            if offsets[buffer] + size <= offsets[other]:
                break
            offsets[buffer] = offsets[other] + builder.buffer_sizes[other]
        live_buffers.append(buffer)
        scratch_size = max(scratch_size, offsets[buffer] + size)
    return offsets, scratch_size
