"""The page that `monitor` writes."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from psoreg.config.schema import Report
from psoreg.evaluation.sensors import DRIFT_WINDOW_LENGTH
from psoreg.files.records import Records
from psoreg.messages import Message
from psoreg.pipeline.pipeline import Pipeline
from psoreg.report.figure import (
    BLACK,
    BLUE,
    GREY,
    ORANGE,
    PlotWriter,
    add_legend,
    create_panel_grid,
    limit_x_ticks,
    subsample_line,
)
from psoreg.report.label import Labeler
from psoreg.report.monitor_tables import build_health_tables, describe_health
from psoreg.report.page import render_template
from psoreg.report.tables import Document

_MAX_PANEL_COUNT = 6


def render_monitor_page(
    document: Document,
    pairs: dict[str, pd.DataFrame],
    records: Records,
    rows: pd.DataFrame,
    pipeline: Pipeline,
    language: str,
) -> str:
    writer = PlotWriter(Path(), {}, Report(language=language))
    x_column = "time" if records.has_dates else "row"
    first_step_pairs = [
        (name, target_pairs[target_pairs["step"] == 1]) for name, target_pairs in pairs.items() if len(target_pairs)
    ][:_MAX_PANEL_COUNT]
    finding_text = " ".join(finding["message"] for finding in document["findings"])
    inputs = document["inputs"]
    ranked_inputs = sorted(inputs, key=lambda name: (name not in finding_text, -abs(inputs[name]["shift"] or 0)))
    input_names = ranked_inputs[:_MAX_PANEL_COUNT]
    plot_functions = {
        "forecasts": first_step_pairs and partial(_plot_forecasts, first_step_pairs, x_column),
        "errors": first_step_pairs and partial(_plot_errors, first_step_pairs, x_column, document),
        "inputs": input_names and partial(_plot_inputs, input_names, x_column, records, rows, pipeline),
    }
    return render_template(
        "monitor.html",
        language,
        title=f"psoreg monitor: {Path(document['run_dir']).parent.name}",
        document=document,
        verdict=describe_health(document),
        tables=build_health_tables(document),
        plots={name: draw and writer.save(name, draw, suffixes=()) for name, draw in plot_functions.items()},
        facts=[(Message("Run"), document["run_dir"]), (Message("Rows scored"), document["scored"])],
    )


def _plot_forecasts(targets: list[tuple[str, pd.DataFrame]], x_column: str, label: Labeler) -> Figure:
    figure, panels = create_panel_grid(len(targets))
    for panel, (name, pairs) in zip(panels, targets, strict=True):
        pairs = pairs.iloc[subsample_line(pairs["measured"].to_numpy(), pairs["pred"].to_numpy())]
        for _, group_pairs in pairs.groupby("group"):
            panel.fill_between(
                group_pairs[x_column],
                group_pairs["lo"],
                group_pairs["hi"],
                color=BLUE,
                alpha=0.2,
                lw=0,
                label=label.translate("Interval"),
            )
            panel.plot(group_pairs[x_column], group_pairs["pred"], color=BLUE, label=label.translate("Predicted"))
        panel.plot(pairs[x_column], pairs["measured"], ".", color=BLACK, label=label.translate("Measured"))
        panel.set_ylabel(label(name))
    add_legend(figure, panels)
    return figure


def _plot_errors(targets: list[tuple[str, pd.DataFrame]], x_column: str, document: Document, label: Labeler) -> Figure:
    figure, panels = create_panel_grid(len(targets), height=1.6)
    bias_label = label.translate("Bias (predicted − measured)")
    for panel, (name, pairs) in zip(panels, targets, strict=True):
        errors = pairs["pred"] - pairs["measured"]
        mse, bias = (
            series.rolling(DRIFT_WINDOW_LENGTH, min_periods=min(10, len(series))).mean()
            for series in (errors**2, errors)
        )
        indices = subsample_line(mse.bfill().to_numpy())
        panel.plot(pairs[x_column].iloc[indices], np.sqrt(mse.iloc[indices]), color=ORANGE, label="RMSE")
        panel.plot(pairs[x_column].iloc[indices], bias.iloc[indices], color=BLUE, label=bias_label)
        if reference_rmse := document["expected"][name]["rmse"]:
            panel.axhline(reference_rmse, color=ORANGE, linestyle="--", label=label.translate("Expected RMSE"))
        panel.axhline(0, color=GREY, lw=0.5)
        panel.set_ylabel(label(name))
    add_legend(figure, panels)
    return figure


def _plot_inputs(
    names: list[str], x_column: str, records: Records, rows: pd.DataFrame, pipeline: Pipeline, label: Labeler
) -> Figure:
    figure, panels = create_panel_grid(len(names), 2, height=1.1, left=0.6, top=0.6)
    columns = {column.name: column for column in pipeline.input_columns}
    for panel, name in zip(panels, names, strict=True):
        values = rows.assign(value=records.frame[name].to_numpy()[rows["row_index"]]).dropna(subset="value")
        values = values.iloc[subsample_line(values["value"].to_numpy())]
        panel.axhspan(
            columns[name].low, columns[name].high, color=GREY, alpha=0.2, lw=0, label=label.translate("Training range")
        )
        panel.plot(values[x_column], values["value"], color=BLACK, lw=0.6)
        panel.set_title(label(name))
        limit_x_ticks(panel, 4)
    add_legend(figure, panels)
    return figure
