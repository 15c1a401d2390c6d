"""A backtest's plots and page."""

from functools import partial
from pathlib import Path

from psoreg.config.plan import Plan
from psoreg.evaluation.forecasts import Forecasts
from psoreg.files.records import Records
from psoreg.pipeline.dataset import Dataset
from psoreg.report import backtest_plots, backtest_tables
from psoreg.report.figure import PlotWriter
from psoreg.report.page import write_page
from psoreg.report.run import describe_omitted_targets, get_fallback_labels
from psoreg.report.tables import Document

_PLOT_NAMES = {"by_step": "steps", "by_period": "periods", "by_group": "series", "by_file": "files"}


def write_backtest_report(
    directory: Path, document: Document, plan: Plan, dataset: Dataset, records: Records, forecasts: dict[str, Forecasts]
) -> list[str]:
    """Write the plots and the page, and return warnings about the figures. `plan` and `dataset` are the last fit's."""
    plot_functions = {"forecasts": partial(backtest_plots.plot_forecasts, records, forecasts["model"])}
    for kind, name in _PLOT_NAMES.items():
        if len(document.get(kind, ())) > 1:
            plot_functions[name] = partial(backtest_plots.plot_errors, document, kind)
    file_labels = {name: f"file {position}" for position, name in enumerate(document.get("by_file", ()), 1)}
    with PlotWriter(directory, file_labels | get_fallback_labels(dataset), plan.report) as writer:
        plots = {name: writer.save(name, draw) for name, draw in plot_functions.items()}
    label = writer.label
    write_page(
        directory,
        "backtest.html",
        document,
        plan.report.language,
        title=f"psoreg backtest: {plan.name}",
        summary=backtest_tables.summarize_backtest(document, label),
        method=backtest_tables.describe_schedule(document, label),
        totals=backtest_tables.build_total_tables(document, label),
        breakdowns=backtest_tables.build_breakdown_tables(document, label, max_row_count=100),
        plots=plots,
        omitted_targets=describe_omitted_targets(dataset),
    )
    return writer.warnings
