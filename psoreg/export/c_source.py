"""A model's step as C99: tables of constants and instructions, and the loop that executes them."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import chain
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from psoreg.export.instructions import Instruction, lower_program
from psoreg.export.portable import Portable

_MATH_FUNCTIONS = ("exp", "log", "sqrt", "tanh", "floor", "sin")
_EXPRESSIONS = {
    "copy": "A(i)",
    "take": "A(B(i) >= 0 && B(i) < length ? (long) B(i) : 0)",
    "add": "A(i) + B(i)",
    "subtract": "A(i) - B(i)",
    "multiply": "A(i) * B(i)",
    "divide": "A(i) / B(i)",
    "maximum": "A(i) < B(i) ? B(i) : A(i)",
    "minimum": "A(i) > B(i) ? B(i) : A(i)",
    "less": "A(i) < B(i)",
    "equal": "A(i) == B(i)",
    "where": "A(i) != 0 ? B(i) : C(i)",
    "sign": "(A(i) > 0) - (A(i) < 0)",
} | {name: f"{name}(A(i))" for name in _MATH_FUNCTIONS}
_INSTRUCTION_FIELD_COUNT = 10


def make_identifier(stem: str) -> str:
    """Return the prefix of the C names for a file name's stem."""
    name = re.sub(r"\W+", "_", stem, flags=re.ASCII)
    return name if name[:1].isalpha() else f"model_{name.strip('_')}".rstrip("_")


def render_c_files(model: Portable, header_path: Path, vectors_path: Path) -> tuple[str, str]:
    """Return the source and the header."""
    lowered = lower_program(model.step)
    instructions = lowered.init_instructions + lowered.step_instructions
    gather_addresses: list[int] = []
    encoded_instructions = []
    for instruction in instructions:
        length = len(gather_addresses) if instruction.opcode == "gather" else instruction.length
        gather_addresses += instruction.table
        operands = chain(*instruction.operands, [0, 0] * (3 - len(instruction.operands)))
        fields = [_name_opcode(instruction.opcode), instruction.result, instruction.size, length, *operands]
        encoded_instructions.append(", ".join(map(str, fields)))
    sizes = [lowered.memory_size, len(lowered.constants), len(gather_addresses), *(each.size for each in instructions)]
    index_bytes = 2 if max(*sizes, *(each.length for each in instructions)) < 2**15 else 8
    index_count = len(gather_addresses) + _INSTRUCTION_FIELD_COUNT * len(instructions)

    context = {
        "name": make_identifier(header_path.stem),
        # An #include has no escapes. With any other name, the source repeats the header's declarations.
        "header_name": header_path.name if re.fullmatch(r"[\w .+-]+", header_path.name, re.ASCII) else None,
        "vectors_name": vectors_path.name,
        "columns": model.columns,
        "outputs": model.outputs,
        "notes": model.notes,
        "lowered": lowered,
        "constants": [_format_double(value) for value in lowered.constants.tolist() or [0.0]],
        "gather_addresses": gather_addresses,
        "instructions": encoded_instructions,
        "opcodes": sorted({instruction.opcode for instruction in instructions}),
        "expressions": _EXPRESSIONS,
        "index_type": "short" if index_bytes == 2 else "long",
        "table_bytes": lowered.constants.nbytes + index_bytes * index_count,
        "arithmetic": _describe_arithmetic(lowered.step_instructions),
    }
    source, header = (_create_environment().get_template(f"model.{suffix}.jinja").render(context) for suffix in "ch")
    return source, header


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "comment": _escape_comment,
        "string_literal": _format_string,
        "initializer": _format_initializer,
        "opcode_name": _name_opcode,
    }
    return environment


def _name_opcode(opcode: str) -> str:
    return f"OP_{opcode.upper()}"


def _describe_arithmetic(instructions: list[Instruction]) -> str:
    counts: Counter[str] = Counter()
    for instruction in instructions:
        is_over_runs = instruction.opcode in ("matmul", "reduce_sum", "reduce_max")
        counts[instruction.opcode] += instruction.size * (instruction.length if is_over_runs else 1)
    phrases = {
        "multiply-adds": counts.pop("matmul", 0),
        "copies of a value": counts.pop("copy", 0) + counts.pop("gather", 0) + counts.pop("take", 0),
        "values sorted": counts.pop("sort", 0),
        **{f"calls of {name}": counts.pop(name, 0) for name in _MATH_FUNCTIONS},
        "other operations": counts.total(),
    }
    return ", ".join(f"{count:,} {phrase}" for phrase, count in phrases.items() if count)


def _escape_comment(text: str) -> str:
    """Escape control characters, and break up `*/`, `/*` and trigraphs. No line may end in a backslash."""
    text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", re.sub(r"\\\s*$", r"\\x5c", text))


def _format_string(text: str) -> str:
    """Return an ASCII literal of the text's UTF-8 bytes. `?` is escaped, since it could start a trigraph."""
    escaped = re.sub(rb'[^ -~]|["?\\]', lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _format_double(value: float) -> str:
    return repr(value).replace("inf", "HUGE_VAL").replace("nan", "NAN")


def _format_initializer(values: Iterable[object]) -> str:
    lines = re.findall(r"\S.{0,114},", ", ".join(map(str, values)) + ",")
    return "\n".join(f"    {line}" for line in lines)
