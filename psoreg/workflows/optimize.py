"""Finding the best inputs for a stored model."""

import shutil
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from psoreg.config.schema import Report
from psoreg.errors import PsoregError, UsageError
from psoreg.files.writer import write_sheets, write_table
from psoreg.model.prediction_input import DataSource
from psoreg.optimization.problem import OptimizationOptions
from psoreg.optimization.solver import solve_problem
from psoreg.store.files import check_output_path, replace_atomically
from psoreg.store.run_directories import list_protected_files
from psoreg.workflows.predict import open_model
from psoreg.workflows.report_settings import read_report_settings

_PLOT_FORMATS = ("png", "tiff", "svg", "pdf")
_DEFAULT_PLOT_FILE = "front.png"


def optimize_inputs(
    run: Path,
    options: OptimizationOptions,
    operating_point: DataSource | None,
    output: Path | None,
    warn: Callable[[str], None],
    settings: Mapping[str, Any] = {},
    plot: Path | None = None,
) -> dict[str, Any]:
    """Return the result, and write its solutions to `output` if that is given. A front is drawn to `plot`."""
    if settings and operating_point is None:
        raise UsageError(
            f"--set {next(iter(settings))} says how to read the file of --at. Add --at FILE, or remove it."
        )
    if plot and len(options.goals) < 2:
        raise UsageError("--plot draws the front of several goals. Add a goal, or remove it.")
    if plot and plot.suffix[1:] not in _PLOT_FORMATS:
        raise UsageError(f"{plot}: the front is drawn as .png, .tiff, .svg or .pdf. Rename it.")
    model, model_file = open_model(run, None, warn)
    if output and output.suffix.lower() not in (".csv", ".xlsx"):
        raise UsageError(f"{output}: the answer is written as .csv or .xlsx. Rename it.")
    for path in filter(None, [output, plot]):
        check_output_path(
            path,
            chain(
                [Path(operating_point)] if isinstance(operating_point, str | Path) else [],
                list_protected_files(model_file),
            ),
        )
    result = solve_problem(model, options, operating_point, settings)
    if output:
        with replace_atomically(output) as temporary_path:
            if output.suffix.lower() == ".xlsx":
                write_sheets(
                    {"solutions": _build_solution_table(result), "notes": pd.DataFrame({"note": result["notes"]})},
                    temporary_path,
                )
            else:
                write_table(_build_solution_table(result), temporary_path)
    if "front" in result:
        path = plot or model_file.with_name(_DEFAULT_PLOT_FILE)
        try:
            _write_front_plot(result, path, read_report_settings(model_file.parent), warn)
        except (OSError, PsoregError) as error:
            if plot:
                raise
            warn(f"The front was not drawn ({error}). Name another file with --plot.")
        else:
            result["plot"] = str(path)
            result["notes"].append(f"The front is drawn in {path}.")
    return result


def _write_front_plot(result: dict[str, Any], path: Path, report: Report, warn: Callable[[str], None]) -> None:
    from psoreg.report.figure import PlotWriter
    from psoreg.report.front_plot import plot_front

    fallback_labels = {name: f"target {position}" for position, name in enumerate(result["predicted"], 1)}
    labels = {name: text for name, text in report.labels.items() if name in fallback_labels}
    report = report.model_copy(update={"labels": labels})
    with TemporaryDirectory() as directory, replace_atomically(path) as temporary_path:
        with PlotWriter(Path(directory), fallback_labels, report) as writer:
            writer.save("front", partial(plot_front, result), [path.suffix[1:]])
        shutil.copyfile(Path(directory, f"front{path.suffix}"), temporary_path)
    for warning in writer.warnings:
        warn(warning)


def _build_solution_table(result: dict[str, Any]) -> pd.DataFrame:
    """Return a row for each solution, the best first, or for each point of a front. `predict` can read it."""
    solutions = {"best": result} | {
        f"alternative {rank}": alternative for rank, alternative in enumerate(result["alternatives"], 1)
    }
    if "front" in result:
        solutions = {
            "compromise" if point["inputs"] == result["inputs"] else f"front {rank}": point
            for rank, point in enumerate(result["front"], 1)
        }
    return pd.DataFrame(
        {"solution": name}
        | solution["inputs"]
        | {
            f"{target}_{key}": value
            for target, prediction in solution["predicted"].items()
            for key, value in prediction.items()
        }
        for name, solution in solutions.items()
    )
