"""Writing a model in the requested export format."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

from psoreg.errors import UsageError
from psoreg.export.portable import Portable, trace_model
from psoreg.export.vectors import simulate_vectors, write_vectors
from psoreg.formatting import format_list
from psoreg.model.model import Model
from psoreg.store.files import check_output_path, replace_atomically

Files: TypeAlias = list[tuple[Path, Callable[[Path], object]]]
"""Each file of an export, with the function that writes its content to a given path."""


def export_model(
    model: Model, path: Path | str, format: Literal["onnx", "mat", "c", "xlsx"], *, protected_files: Iterable[Path] = ()
) -> list[str]:
    """Write the model to `path`, and its other files beside it. Return notes on their usage.

    No file is replaced unless all could be written, and none may overwrite one of `protected_files`.
    """
    path = Path(path)
    check_output_path(path, [])
    if format not in _PLANNERS:
        raise UsageError(f"{format!r} is not an export format. Choose onnx, mat, c or xlsx.")
    portable = trace_model(model)
    files, notes = _PLANNERS[format](model, portable, path)
    if format != "xlsx":  # a workbook holds its test vectors and its instructions
        files.append((_get_vectors_path(path), partial(write_vectors, portable, simulate_vectors(model))))
        notes = [*_describe_step(portable), *notes]

    protected_files = list(protected_files)
    paths = [file_path for file_path, _ in files]
    if any(path.name.lower() == other.name.lower() for other in paths[1:]):
        raise UsageError(f"{path} is the name of another file of this export. Use a name such as model.{format}.")
    for file_path in paths:
        check_output_path(file_path, protected_files)
    with ExitStack() as stack:
        for file_path, write_file in files:
            write_file(stack.enter_context(replace_atomically(file_path)))
    return [f"Wrote {format_list(list(map(str, paths)))}.", *notes]


def _get_vectors_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}_test_vectors.csv")


def _describe_step(portable: Portable) -> list[str]:
    lines = ["The columns of a row, in order:"]
    for column in portable.columns:
        labels = ", ".join(f"{code} = {label}" for code, label in enumerate(column.labels or ()))
        lines.append(f"  {column.name} (lag {column.lag}): {column.description}" + f" ({labels})" * bool(labels))
    return [*lines, *portable.notes]


def _plan_c(model: Model, portable: Portable, path: Path) -> tuple[Files, list[str]]:
    from psoreg.export.c_source import make_identifier, render_c_files

    header_path = path.with_suffix(".h")
    source, header = render_c_files(portable, header_path, _get_vectors_path(path))
    files: Files = [
        (path, partial(Path.write_text, data=source, encoding="utf-8")),
        (header_path, partial(Path.write_text, data=header, encoding="utf-8")),
    ]
    name = make_identifier(path.stem)
    return files, [f"Call {name}_init once, and then {name}_step for each row."]


def _plan_onnx(model: Model, portable: Portable, path: Path) -> tuple[Files, list[str]]:
    from psoreg.export.onnx_file import choose_dtype, write_step_onnx, write_window_onnx

    step_path = path.with_name(f"{path.stem}_step{path.suffix}")
    write_step_file = partial(write_step_onnx, portable)
    write_main_file = write_step_file
    notes = [f"{step_path} takes row and state, all zeros at first. It gives outputs, status and next_state."]
    if window := portable.window:
        write_main_file = partial(write_window_onnx, window, portable.is_series)
        notes += ["", f"{path} predicts from complete windows of {choose_dtype(window)} numbers.", *window.notes]
    else:
        notes.append(f"{path} is the same graph, since a window of rows does not determine this model's prediction.")
    return [(path, write_main_file), (step_path, write_step_file)], notes


def _plan_mat(model: Model, portable: Portable, path: Path) -> tuple[Files, list[str]]:
    from psoreg.export.mat_file import FUNCTION_FILE_NAMES, write_mat, write_matlab_function

    files: Files = [(path, partial(write_mat, portable))]
    files += [(path.with_name(name), partial(write_matlab_function, name)) for name in FUNCTION_FILE_NAMES]
    escaped_name = path.name.replace("'", "''")
    notes = [f"Call [outputs, status, state] = psoreg_step('{escaped_name}', rows)."]
    if portable.window:
        notes += [
            "",
            f"y = psoreg_predict('{escaped_name}', x) predicts from complete windows.",
            *portable.window.notes,
        ]
    else:
        notes.append("psoreg_predict refuses this model, since a window of rows does not determine its prediction.")
    return files, notes


def _plan_xlsx(model: Model, portable: Portable, path: Path) -> tuple[Files, list[str]]:
    from psoreg.export.xlsx_file import write_xlsx

    if portable.is_series:
        raise UsageError(
            "--format xlsx takes a table's model, but this is a series model, which reads earlier rows. Use --format c."
        )
    if path.suffix.lower() != ".xlsx":
        raise UsageError(f"Excel would not open {path} as a workbook. Use a name that ends in .xlsx.")
    files: Files = [(path, partial(write_xlsx, model, portable, simulate_vectors(model)))]
    return files, ["Type inputs into the shaded cells of the sheet Predict. The sheet About has the details."]


_PLANNERS = {"onnx": _plan_onnx, "mat": _plan_mat, "c": _plan_c, "xlsx": _plan_xlsx}
