"""A run's plots and page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from psoreg.evaluation.evaluation import Evaluation
from psoreg.files.writer import write_sheets
from psoreg.messages import Message
from psoreg.pipeline.dataset import Dataset
from psoreg.report import effects_plot, fit_plots, forecast_plot, search_plots, tables
from psoreg.report.effects_table import build_effects_table
from psoreg.report.figure import PlotWriter
from psoreg.report.input_analysis import analyze_inputs
from psoreg.report.input_tables import build_miv_table
from psoreg.report.label import Labeler
from psoreg.report.page import write_page


def write_report(directory: Path, evaluation: Evaluation, metrics: tables.Document) -> list[str]:
    """Write the plots and the page, and return warnings about the figures."""
    plan = evaluation.plan
    fit = evaluation.fit
    r2_drop = pd.DataFrame.from_dict(metrics["importance"]["r2_drop"], orient="index", dtype=float)
    plot_functions: dict[str, Callable[[Labeler], Figure]] = {
        "prediction": partial(fit_plots.plot_prediction, evaluation, evaluation.scored_on),
        "training": partial(fit_plots.plot_prediction, evaluation, "train"),
        "scatter": partial(fit_plots.plot_scatter, evaluation),
        "residuals": partial(fit_plots.plot_residuals, evaluation),
        "importance": partial(fit_plots.plot_importance, r2_drop),
        "effects": partial(effects_plot.plot_effects, metrics["effects"]),
        "convergence": partial(search_plots.plot_convergence, fit),
    }
    if evaluation.dataset.pipeline.steps > 1:
        plot_functions["forecast"] = partial(forecast_plot.plot_forecast, evaluation)
    inputs = analyze_inputs(plan, evaluation.dataset, evaluation.model if plan.report.shap else None)
    plot_functions |= inputs.get_plot_functions()
    improvements = search_plots.build_improvement_table(fit, plan)
    with PlotWriter(directory, get_fallback_labels(evaluation.dataset), plan.report) as writer:
        plots = {name: writer.save(name, draw) for name, draw in plot_functions.items()}
        if improvements.rows:
            plots["swarm"] = writer.save("swarm", partial(search_plots.plot_swarm, fit, plan), suffixes=())
    if inputs.contributions:
        write_sheets(inputs.build_sheets(writer.label), directory / "inputs.xlsx")
    write_page(
        directory,
        "run.html",
        metrics,
        plan.report.language,
        title=f"psoreg run: {plan.name}",
        missed=metrics["missed"],
        accuracy=tables.build_accuracy_tables(metrics),
        breakdowns=[table.truncate_rows(100) for table in tables.build_breakdown_tables(metrics)],
        importance=tables.build_importance_table(metrics).truncate_rows(30),
        effects=build_effects_table(metrics).truncate_rows(50),
        selected_model=tables.describe_selected_model(metrics),
        improvements=improvements,
        baselines=tables.describe_baselines(metrics, plan.task.allows_bias_correction),
        plots=plots,
        miv=build_miv_table(inputs.contributions, writer.label),
        omitted_targets=describe_omitted_targets(evaluation.dataset),
    )
    return writer.warnings


def get_fallback_labels(dataset: Dataset) -> dict[str, str]:
    """Return positional labels, such as "input 1", for a PNG whose fonts cannot draw the real names."""
    pipeline = dataset.pipeline
    columns = pipeline.input_columns
    labels = {
        category: f"#{position}"
        for column in columns
        for position, category in enumerate((column.categories or [])[:8], 1)
    }
    if (groups := dataset.records.groups) is not None:
        labels |= {str(group): f"group {position}" for position, group in enumerate(groups.categories, 1)}
    labels |= {name: f"unused {position}" for position, name in enumerate(dataset.left_out, 1)}
    labels |= {name: f"input {position}" for position, name in enumerate(pipeline.inputs, 1)}
    labels |= {name: f"target {position}" for position, name in enumerate(pipeline.targets, 1)}
    return labels | {dataset.records.time_name or "Time": "Time"}


def describe_omitted_targets(dataset: Dataset) -> str:
    target_count = len(dataset.pipeline.targets)
    if target_count <= fit_plots.MAX_TARGET_COUNT:
        return ""
    return Message(
        "The plots show {count} of the {target_count} targets.",
        count=fit_plots.MAX_TARGET_COUNT,
        target_count=target_count,
    )
