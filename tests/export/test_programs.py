"""Each translator against NumPy, on random programs that use every kind of operation."""

import numpy as np
import pytest
from export_checks import run_onnx_and_matlab, write_c_files
from export_runtimes import SANITIZER_FLAGS, run_c
from numpy.testing import assert_allclose

from psoreg.export.graph import ELEMENTWISE, Graph
from psoreg.export.instructions import lower_program
from psoreg.export.portable import Column, Portable

COLUMN_COUNT = 6
VECTOR_SIZE = 12
OPERAND_COUNTS = {"where": 3} | dict.fromkeys(["exp", "log", "sqrt", "tanh", "sign", "floor", "sin"], 1)


def interpret_program(program, rows):
    states = {index: program.operations[index].parameter for index, _ in program.updates}
    results = []
    for row in rows:
        values = []
        for index, operation in enumerate(program.operations):
            operands = [values[operand] for operand in operation.operands]
            with np.errstate(all="ignore"):
                values.append(states[index] if index in states else evaluate_operation(operation, operands, row))
        states = {state: values[value] for state, value in program.updates}
        results.append(np.concatenate([values[index] for index in program.results]))
    return np.array(results)


def evaluate_operation(operation, operands, row):
    parameter = operation.parameter
    functions = {
        "input": lambda: row,
        "constant": lambda: parameter,
        "concatenate": lambda *parts: np.concatenate(parts),
        "gather": lambda values: values[parameter],
        "take": lambda values, indices: values[indices.astype(int)],
        "matmul": lambda values: values.reshape(len(parameter), -1, parameter.shape[1]) @ parameter,
        "reduce_sum": lambda values: values.reshape(operation.size, -1).sum(axis=1),
        "reduce_max": lambda values: values.reshape(operation.size, -1).max(axis=1),
        "sort": lambda values: np.sort(values.reshape(-1, parameter[0])),
    }
    return (functions.get(operation.kind) or getattr(np, operation.kind))(*operands).astype(float).ravel()


def build_random_program(seed, state_sizes):
    """Every operation contributes to the outputs. Non-finite values reach all that must handle them."""
    rng = np.random.default_rng(seed)
    graph = Graph()

    def add(kind, *operands, size=VECTOR_SIZE, parameter=None):
        return graph.add_operation(kind, operands, size, None if parameter is None else np.asarray(parameter))

    def add_constant(values):
        return add("constant", size=np.size(values), parameter=np.ravel(values).astype(float))

    def replace_nonfinite(value):
        is_finite = add("equal", add("subtract", value, value), add_constant(0))
        return add("where", is_finite, add("sin", value), add_constant(0.25))

    def quantize(value):
        """Runtimes differ in the last digit, which must not decide a later comparison."""
        return add("divide", add("floor", add("multiply", value, add_constant(7.9))), add_constant(4))

    def draw_operand(size=VECTOR_SIZE):
        """Return a constant, or elements of two earlier vectors: at random, or in a run with a stride of -2 to 2."""
        if rng.random() < 0.15:
            return add_constant(rng.normal(size=size))
        sources = [vectors[index] for index in rng.integers(len(vectors), size=2)]
        length = sum(graph.operations[source].size for source in sources)
        stride = rng.integers(-2, 3)
        indices = (
            rng.integers(length) + stride * np.arange(size) if rng.random() < 0.7 else rng.integers(length, size=size)
        )
        return add("gather", add("concatenate", *sources, size=length), size=size, parameter=indices % length)

    row = add("input", size=COLUMN_COUNT)
    raw_values = add("concatenate", row, row)
    states = [add("state", size=size, parameter=rng.normal(size=size // 4).repeat(4)) for size in state_sizes]
    vectors = [quantize(replace_nonfinite(raw_values)), *states]
    outputs = [add(kind, raw_values, add_constant(np.inf)) for kind in ("less", "equal", "add")]
    for kind in rng.permutation([*ELEMENTWISE, "take", "matmul", "reduce_sum", "reduce_max", "sort"] * 2).tolist():
        if kind in ELEMENTWISE:
            sizes = rng.permutation([VECTOR_SIZE, *rng.choice([1, VECTOR_SIZE], OPERAND_COUNTS.get(kind, 2) - 1)])
            operands = [draw_operand(size) for size in sizes.tolist()]
            if kind == "where":
                operands[0] = add("floor", operands[0], size=int(sizes[0]))
            result = add(kind, *operands)
        elif kind == "take":
            indices = add("floor", add("add", add("sin", draw_operand()), add_constant(rng.uniform(1, 8, VECTOR_SIZE))))
            result = add(kind, draw_operand(9), indices)
        elif kind == "matmul":
            batch_size, row_count = rng.integers(1, 3, size=2).tolist()
            matrices = rng.normal(size=(batch_size, 5, VECTOR_SIZE // batch_size // row_count))
            result = add(kind, draw_operand(batch_size * row_count * 5), parameter=matrices)
        elif kind == "sort":
            result = add(kind, draw_operand(), parameter=[rng.choice([3, VECTOR_SIZE])])
        else:
            result = add(kind, draw_operand(3 * VECTOR_SIZE))
        outputs.append(replace_nonfinite(result))
        vectors.append(quantize(outputs[-1]))
    for state, size in zip(states, state_sizes, strict=True):
        # A delay line in either direction, fed by the row and by any state, whose old value it must see.
        fed_values = add("gather", states[rng.integers(len(states))], size=2, parameter=[3, 0])
        joined = add("concatenate", vectors[0], fed_values, state, vectors[0], fed_values, size=size + 28)
        indices = np.arange(size) + rng.choice([11, 28])
        graph.updates[state] = add("gather", joined, size=size, parameter=indices[:: rng.choice([1, 1, -1])])
    results = add("concatenate", *outputs, size=len(outputs) * VECTOR_SIZE)
    return graph.extract_program(
        [results, add("less", add("gather", row, size=1, parameter=[0]), add_constant(0), size=1)]
    )


def wrap_program(program):
    columns = [Column(f"x{index}", 0, None, "an input") for index in range(program.operations[0].size)]
    outputs = [f"y{index}" for index in range(program.operations[program.results[0]].size // 3)]
    return Portable(program, columns, outputs, bool(program.updates), [], None)


@pytest.mark.parametrize(("seed", "state_sizes"), [(0, []), (1, [200, 4, 80, 16, 16, 8])])
def test_c_onnx_and_matlab_compute_what_numpy_does(seed, state_sizes, tmp_path):
    program = build_random_program(seed, state_sizes)
    rows = np.random.default_rng(seed).normal(size=(40, COLUMN_COUNT))
    rows[[3, 4, 5], [0, 1, 2]] = np.nan, np.inf, -np.inf
    expected = interpret_program(program, rows)
    portable = wrap_program(program)

    write_c_files(portable, tmp_path)
    actual, states = run_c(tmp_path, rows, lower_program(program).state_size, SANITIZER_FLAGS)
    assert_allclose(actual, expected, atol=1e-9)
    for actual in run_onnx_and_matlab(portable, tmp_path, rows, states):
        assert_allclose(actual, expected, atol=1e-9)
    pytest.importorskip("onnx").checker.check_model(tmp_path / "model_step.onnx", full_check=True)


def test_a_long_delay_line_shifts_in_place_and_needs_no_table(tmp_path):
    length = 40_000
    graph = Graph()
    row = graph.add_operation("input", (), 1)
    state = graph.add_operation("state", (), length, np.full(length, np.nan))
    joined = graph.add_operation("concatenate", [state, row], length + 1)
    graph.updates[state] = graph.add_operation("gather", [joined], length, np.arange(length) + 1)
    outputs = graph.add_operation("gather", [joined], 3, np.array([0, length - 2, length]))
    program = graph.extract_program([outputs, graph.add_operation("constant", (), 1, np.zeros(1))])
    assert lower_program(program).memory_size < length + 10

    write_c_files(wrap_program(program), tmp_path)
    assert (tmp_path / "model.c").stat().st_size < 10_000
    rows = np.arange(5.0)[:, None]
    assert_allclose(run_c(tmp_path, rows, flags=SANITIZER_FLAGS)[0], interpret_program(program, rows))


def test_scratch_memory_is_reused_along_a_chain():
    graph = Graph()
    value = graph.add_operation("input", (), 100)
    for _ in range(1000):
        value = graph.add_operation("tanh", [value], 100)
    assert lower_program(graph.extract_program([value])).memory_size == 200
