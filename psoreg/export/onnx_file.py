"""A program as an ONNX graph of elementary operators, which every runtime has."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from psoreg.errors import UsageError
from psoreg.export.graph import Operation, Program
from psoreg.export.packing import get_state_size, pack_program
from psoreg.export.portable import Portable
from psoreg.export.window_function import WindowFunction

try:
    import onnx
except ImportError:
    raise UsageError("This export needs the onnx package. Run `pip install onnx`.") from None

_OPSET = 13
_OPERATORS = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "maximum": "Max", "minimum": "Min"}
"""Each other elementwise operation has its own name, capitalised."""
_WINDOW_RESULT_NAMES = ("prediction", "lo", "hi")


class _GraphBuilder:
    """Each operation's value is [rows, size], or [1, size] if it depends on constants alone."""

    def __init__(self, program: Program, input_name: str, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.element_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        self._input_name = input_name
        self._operations = program.operations
        self._nodes: dict[Any, onnx.NodeProto] = {}
        self._constants: dict[Any, onnx.TensorProto] = {}
        self._is_constant: list[bool] = []
        self._values: list[str] = []
        for operation in program.operations:
            self._values.append(self._translate(operation))
            are_constant = [self._is_constant[index] for index in operation.operands]
            self._is_constant.append(operation.kind not in ("input", "state") and all(are_constant))

    def add_constant(self, values: Any) -> str:
        array = np.asarray(values)
        array = array.astype(self.dtype if array.dtype.kind == "f" else np.int64)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = onnx.numpy_helper.from_array(array, f"c{len(self._constants)}")
        return self._constants[key].name

    def add_node(self, operator: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        """Return the name of the node's first output. An operand is such a name, or a constant."""
        names = [operand if isinstance(operand, str) else self.add_constant(operand) for operand in operands]
        key = operator, *names, name, str(attributes)
        if key not in self._nodes:
            name = name or f"v{len(self._nodes)}"
            outputs = [name, f"{name}_indices"] if operator == "TopK" else [name]
            self._nodes[key] = onnx.helper.make_node(operator, names, outputs, **attributes)
        return self._nodes[key].output[0]

    def expand_rows(self, index: int) -> str:
        """Return the value of the operation `index` as [rows, size], also if it is constant."""
        if not self._is_constant[index]:
            return self._values[index]
        row_count = self.add_node("Gather", self.add_node("Shape", self._input_name), [0])
        return self.add_node("Expand", self._values[index], self.add_node("Concat", row_count, [1], axis=0))

    def _translate(self, operation: Operation) -> str:
        operands = [self._values[index] for index in operation.operands]
        operand_size = self._operations[operation.operands[0]].size if operands else 0
        parameter: Any = operation.parameter
        size = operation.size
        match operation.kind:
            case "input":
                return self._reshape(self._input_name, size)
            case "state":
                return "state"
            case "constant":
                return self.add_constant(parameter.reshape(1, -1).astype(float))
            case "concatenate":
                is_constant = all(self._is_constant[index] for index in operation.operands)
                parts = operands if is_constant else map(self.expand_rows, operation.operands)
                return self.add_node("Concat", *parts, axis=1)
            case "gather":
                return self.add_node("Gather", operands[0], parameter, axis=1)
            case "slice":
                start, stride = parameter
                stop = start + stride * size
                stop = stop if stop >= 0 else -operand_size - 1  # a negative stop counts from the end
                return self.add_node("Slice", operands[0], [start], [stop], [1], [stride])
            case "take" if self._is_constant[operation.operands[0]]:
                indices = self.add_node("Cast", operands[1], to=onnx.TensorProto.INT64)
                return self.add_node("Gather", self.add_node("Reshape", operands[0], [-1]), indices)
            case "take":
                indices = self.add_node("Cast", self.expand_rows(operation.operands[1]), to=onnx.TensorProto.INT64)
                return self.add_node("GatherElements", operands[0], indices, axis=1)
            case "matmul":
                batch_size, length, _ = parameter.shape
                if operand_size == length:
                    return self.add_node("MatMul", operands[0], parameter[0])
                matrices = self._reshape(operands[0], batch_size, operand_size // (batch_size * length), length)
                return self._reshape(self.add_node("MatMul", matrices, parameter), size)
            case "reduce_sum":
                runs = self._reshape(operands[0], size, operand_size // size)
                return self.add_node("ReduceSum", runs, [2], keepdims=0)
            case "reduce_max":
                runs = self._reshape(operands[0], size, operand_size // size)
                return self.add_node("ReduceMax", runs, axes=[2], keepdims=0)
            case "sort":
                runs = self._reshape(operands[0], size // parameter[0], parameter[0])
                return self._reshape(self.add_node("TopK", runs, parameter, largest=0), size)
            case "less" | "equal":
                mask = self.add_node(operation.kind.capitalize(), *operands)
                return self.add_node("Cast", mask, to=self.element_type)
            case "where":
                mask = self.add_node("Cast", operands[0], to=onnx.TensorProto.BOOL)
                return self.add_node("Where", mask, *operands[1:])
        return self.add_node(_OPERATORS.get(operation.kind, operation.kind.capitalize()), *operands)

    def _reshape(self, value: str, *shape: int) -> str:
        return self.add_node("Reshape", value, [0, *shape])  # 0 keeps the number of rows

    def describe_port(self, name: str, *shape: int) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(name, self.element_type, ["rows", *shape])

    def serialize(self, inputs: list, outputs: list, notes: list[str], metadata: Mapping[str, Any]) -> bytes:
        nodes = list(self._nodes.values())
        graph = onnx.helper.make_graph(nodes, "psoreg", inputs, outputs, list(self._constants.values()))
        onnx_model = onnx.helper.make_model_gen_version(
            graph,
            opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
            producer_name="psoreg",
            doc_string="\n".join(notes),
        )
        onnx.helper.set_model_props(onnx_model, {key: json.dumps(value) for key, value in metadata.items()})
        return onnx_model.SerializeToString()


def write_step_onnx(model: Portable, path: Path) -> None:
    program = pack_program(model.step)
    builder = _GraphBuilder(program, "row", np.dtype(float))
    builder.add_node("Identity", builder.expand_rows(program.results[0]), name="outputs")
    status = builder.add_node("Reshape", builder.expand_rows(program.results[1]), [-1])
    builder.add_node("Cast", status, name="status", to=onnx.TensorProto.INT64)
    builder.add_node("Identity", builder.expand_rows(program.updates[0][1]), name="next_state")
    inputs = [builder.describe_port("row", len(model.columns)), builder.describe_port("state", get_state_size(program))]
    outputs = [
        builder.describe_port("outputs", 3 * len(model.outputs)),
        onnx.helper.make_tensor_value_info("status", onnx.TensorProto.INT64, ["rows"]),
        builder.describe_port("next_state", get_state_size(program)),
    ]
    metadata = {
        "columns": [column.name for column in model.columns],
        "lags": [column.lag for column in model.columns],
        "labels": [column.labels for column in model.columns],
        "descriptions": [column.description for column in model.columns],
        "outputs": model.outputs,
    }
    path.write_bytes(builder.serialize(inputs, outputs, [*model.notes, "The initial state is all zeros."], metadata))


def choose_dtype(window: WindowFunction) -> np.dtype:
    """Return float32, which every runtime takes, unless a column varies too little for its seven digits."""
    centers, scales = (
        np.r_[window.parameters[f"input_{key}"], window.parameters[f"output_{key}"]] for key in ("center", "scale")
    )
    fits = (np.abs(centers) < 1000 * scales) & (np.abs(np.log10(scales)) < 30)
    return np.dtype(np.float32 if fits.all() else np.float64)


def write_window_onnx(window: WindowFunction, is_series: bool, path: Path) -> None:
    builder = _GraphBuilder(window.program, "inputs", choose_dtype(window))
    names = [
        builder.add_node("Identity", builder.expand_rows(index), name=name)
        for index, name in zip(window.program.results, _WINDOW_RESULT_NAMES, strict=False)
    ]
    inputs = [builder.describe_port("inputs", *[window.window_length] * is_series, len(window.inputs))]
    outputs = [builder.describe_port(name, len(window.outputs)) for name in names]
    metadata = {key: getattr(window, key) for key in ("inputs", "lags", "outputs")}
    path.write_bytes(builder.serialize(inputs, outputs, window.notes, metadata))
