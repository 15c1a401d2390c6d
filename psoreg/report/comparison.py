"""A comparison's plots, workbook and page."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from psoreg.config.plan import Plan
from psoreg.evaluation.forecasts import Forecasts, get_row_locations
from psoreg.files.writer import write_sheets, write_table
from psoreg.model.fit_result import FitResult
from psoreg.model.model import Model
from psoreg.pipeline.dataset import Dataset
from psoreg.report import comparison_plots
from psoreg.report.comparison_tables import CONFIG_PREFIX, build_score_tables, build_verdict_tables
from psoreg.report.comparison_workbook import WorkbookBuilder
from psoreg.report.figure import PlotWriter
from psoreg.report.input_analysis import analyze_inputs
from psoreg.report.input_tables import build_miv_table
from psoreg.report.label import Labeler
from psoreg.report.page import write_page
from psoreg.report.run import describe_omitted_targets, get_fallback_labels
from psoreg.report.tables import Document
from psoreg.report.taylor import plot_taylor_diagram

ForecastsByContender = dict[str, dict[tuple[int, int], Forecasts]]
"""Each contender's forecasts of the test rows, by (repeat, fold)."""


def write_comparison(
    directory: Path,
    comparison: Document,
    verdict: list[str],
    plan: Plan,
    dataset: Dataset,
    test_forecasts: ForecastsByContender,
    fits: dict[str, list[FitResult]],
    model: Model | None,
) -> list[str]:
    """Write the plots, workbook and page, and return warnings about the figures.

    `verdict` is the summary in the report's language, and `plan` and `dataset` are the last fold's. `model`
    is PSO's in that fold, whose inputs are analysed; None with `--vary`.
    """
    first_repeats = {name: _concatenate_first_repeat(forecasts) for name, forecasts in test_forecasts.items()}
    plot_data = comparison_plots.ComparisonPlotData(comparison, dataset, first_repeats, fits)
    inputs = analyze_inputs(plan, dataset, model)
    plot_functions: dict[str, Callable[[Labeler], Figure]] = {
        "scores": partial(comparison_plots.plot_scores, plot_data),
        "predictions": partial(comparison_plots.plot_overlay, plot_data, False),
        "errors": partial(comparison_plots.plot_overlay, plot_data, True),
        "boxplot": partial(comparison_plots.plot_error_boxes, plot_data),
        "taylor": partial(plot_taylor_diagram, plot_data),
        "loss": partial(comparison_plots.plot_loss, plot_data),
        **inputs.get_plot_functions(),
    }
    if curves := comparison_plots.compute_mean_curves(fits):
        plot_functions["convergence"] = partial(comparison_plots.plot_convergence, plot_data)
    column_labels = {name: f"column {position}" for position, name in enumerate(comparison["columns"], 1)}
    configs = [name.removeprefix(CONFIG_PREFIX) for name in comparison["contenders"] if name.startswith(CONFIG_PREFIX)]
    column_labels |= {name: f"config {position}" for position, name in enumerate(configs, 1)}
    with PlotWriter(directory, column_labels | get_fallback_labels(dataset), plan.report) as writer:
        plots = {name: writer.save(name, draw, [*plan.report.formats, "svg"]) for name, draw in plot_functions.items()}

    predictions = _build_prediction_table(dataset, test_forecasts)
    write_table(predictions, directory / "predictions.csv")
    losses = {name: fold_fits[0].learning_curve for name, fold_fits in fits.items()}
    workbook = WorkbookBuilder(comparison, writer.label)
    sheets = workbook.build_sheets(verdict, predictions, losses, curves) | inputs.build_sheets(writer.label)
    write_sheets(sheets, directory / "comparison.xlsx")
    write_page(
        directory,
        "comparison.html",
        comparison,
        plan.report.language,
        title=f"psoreg compare: {comparison['name']}",
        method=verdict[0],
        summary=verdict[1:],
        scores=build_score_tables(comparison, writer.label),
        verdicts=build_verdict_tables(comparison, writer.label),
        plots=plots,
        miv=build_miv_table(inputs.contributions, writer.label),
        omitted_targets=describe_omitted_targets(dataset),
    )
    return writer.warnings + inputs.warnings


def _concatenate_first_repeat(test_forecasts: dict[tuple[int, int], Forecasts]) -> Forecasts:
    folds = [test for (repeat, _), test in test_forecasts.items() if repeat == 1]
    row_indices, actual, predicted = map(
        np.concatenate, zip(*((fold.row_indices, fold.actual, fold.predicted) for fold in folds), strict=True)
    )
    return replace(folds[0], row_indices=row_indices, actual=actual, predicted=predicted)


def _build_prediction_table(dataset: Dataset, test_forecasts: ForecastsByContender) -> pd.DataFrame:
    """Return a row for each repeat, test row, step and target, with a column for each contender."""
    blocks = []
    for (repeat, fold), reference in sorted(next(iter(test_forecasts.values())).items()):
        measured_indices = np.nonzero(~np.isnan(reference.actual))
        sample_indices, step_indices, target_indices = measured_indices
        block = get_row_locations(dataset, reference.row_indices[sample_indices] + step_indices)
        if reference.actual.shape[1] > 1:
            block["step"] = step_indices + 1
        block = block.assign(fold=fold, repeat=repeat, target=np.array(reference.targets, object)[target_indices])
        predicted = {
            name: forecasts[repeat, fold].predicted[measured_indices] for name, forecasts in test_forecasts.items()
        }
        blocks.append(block.assign(measured=reference.actual[measured_indices], **predicted))
    return pd.concat(blocks, ignore_index=True)
