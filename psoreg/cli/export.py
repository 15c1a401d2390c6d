"""`psoreg export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from psoreg.cli.options import RunPath
from psoreg.cli.terminal import replace_control_characters, warn
from psoreg.store.run_directories import list_protected_files


def export(
    run: RunPath,
    format: Annotated[
        Literal["onnx", "mat", "c", "xlsx"], Option("--format", help="xlsx takes only a table's model, not a series.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The file to write. The export's other files go beside it.")
    ],
) -> None:
    """Write a model for ONNX runtimes, MATLAB and Octave, a C compiler, or Excel."""
    from psoreg.workflows.export import export_model
    from psoreg.workflows.predict import open_model

    model, model_file = open_model(run, None, warn)
    notes = export_model(model, output, format, protected_files=list_protected_files(model_file))
    print(*map(replace_control_characters, notes), sep="\n")
