"""The figures of a backtest: the newest forecasts, and the errors by step, by period and by series."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from psoreg.evaluation.forecasts import Forecasts
from psoreg.files.records import Records
from psoreg.report.backtest_tables import BREAKDOWN_HEADINGS, get_reference_baseline
from psoreg.report.figure import BLACK, GREY, ORANGE, add_legend, create_panel_grid, limit_x_ticks
from psoreg.report.fit_plots import MAX_TARGET_COUNT, shade_interval
from psoreg.report.label import Labeler
from psoreg.report.tables import Document

_SHOWN_ROW_COUNT = 340  # two weeks of hours
_MAX_NAMED_SERIES_COUNT = 12


def plot_forecasts(records: Records, forecasts: Forecasts, label: Labeler) -> Figure:
    """Plot the newest forecasts that do not overlap, for the first few series and targets."""
    step_count = forecasts.actual.shape[1]
    series_ids = np.cumsum(records.get_series_start_mask())
    is_predicted = ~np.isnan(forecasts.predicted).all(axis=(1, 2))
    shown_series = pd.unique(series_ids[forecasts.row_indices[is_predicted]])
    views = list(product(shown_series[:MAX_TARGET_COUNT], enumerate(forecasts.targets)))[:MAX_TARGET_COUNT]
    x = records.row_numbers if records.times is None else records.get_local_times()
    figure, panels = create_panel_grid(len(views), height=2.3 if len(views) == 1 else 1.5, top=0.5)
    for panel, (series_id, (target, name)) in zip(panels, views, strict=True):
        indices = np.flatnonzero((series_ids[forecasts.row_indices] == series_id) & is_predicted)
        origins = forecasts.row_indices[indices]
        spacing = np.median(np.diff(origins)) if len(origins) > 1 else step_count
        indices = indices[:: -int(np.ceil(step_count / spacing))][::-1]
        end = origins[-1] + step_count
        indices = indices[forecasts.row_indices[indices] >= end - max(_SHOWN_ROW_COUNT, step_count)]
        begin = max(np.searchsorted(series_ids, series_id), forecasts.row_indices[indices[0]] - 2 * step_count)
        limits = np.full((2, *forecasts.predicted.shape), np.nan) if forecasts.limits is None else forecasts.limits
        curves = np.full((3, end - begin), np.nan)
        positions = forecasts.row_indices[indices, None] + np.arange(step_count) - begin
        curves[:, positions] = [values[indices, :, target] for values in (forecasts.predicted, *limits)]
        measured = records.frame[name].to_numpy()[begin:end]
        measured_style = "." if np.isnan(measured).mean() > 0.3 else "-"
        panel.plot(x[begin:end], measured, measured_style, color=BLACK, lw=0.7, label=label.translate("Measured"))
        line_style = ".-" if end - begin < 60 or step_count == 1 < spacing else "-"
        panel.plot(x[begin:end], curves[0], line_style, color=ORANGE, label=label.translate("Forecast"))
        shade_interval(panel, x[begin:end], curves[1], curves[2], forecasts.level, label)
        if step_count > 1 and len(indices) <= 30:
            origin_x = x[forecasts.row_indices[indices]]
            transform = panel.get_xaxis_transform()
            panel.vlines(origin_x, 0, 1, GREY, ":", lw=0.6, transform=transform, label=label.translate("Origin"))
        panel.set(xlabel=label(records.time_name) if records.time_name else label.translate("Data row"))
        panel.set(ylabel=label(name))
        if records.groups is not None:
            panel.set_title(label(str(records.groups[begin])), loc="right")
    add_legend(figure, panels)
    return figure


def plot_errors(document: Document, kind: str, label: Labeler) -> Figure:
    """Plot the error of the model and of the reference baseline for each part of the breakdown `kind`."""
    targets = list(document["metrics"])[:MAX_TARGET_COUNT]
    names = list(document[kind])
    metric = document["metric"]
    baseline = get_reference_baseline(document)
    legends = label.translate("Model"), label.translate(baseline.capitalize())
    is_series = kind in ("by_group", "by_file")
    if is_series and len(names) > _MAX_NAMED_SERIES_COUNT:
        figure, panels = create_panel_grid(len(targets), height=2.3, top=0.4)
    elif kind == "by_step":
        figure, panels = create_panel_grid(len(targets), top=0.4)
    else:
        figure, panels = create_panel_grid(len(targets), height=0.5 + 0.2 * len(names), top=0.4)
    for panel, target in zip(panels, targets, strict=True):
        errors = np.array(
            [[part[name][target][metric] for part in document[kind].values()] for name in ("model", baseline)], float
        )
        error_label = f"{metric.upper()}, {label(target)}"
        if is_series and len(names) > _MAX_NAMED_SERIES_COUNT:
            with np.errstate(all="ignore"):
                ratios = errors[0] / errors[1]
            ratios = np.sort(ratios[np.isfinite(ratios)])
            panel.plot(np.arange(1, len(ratios) + 1), ratios, ".", color=ORANGE, label=legends[0])
            ratio_label = label.translate("Relative {metric}", metric=metric.upper())
            panel.axhline(1, color=GREY, label=legends[1])
            panel.set(xlabel=label.translate("Series, from best to worst"), ylabel=ratio_label)
            panel.set_title(label(target), loc="right")
            limit_x_ticks(panel, 8, integer_ticks=True)
        elif kind == "by_step":
            for values, color, legend in zip(errors, (ORANGE, GREY), legends, strict=True):
                line_style = ".-" if len(names) < 60 else "-"
                panel.plot(np.arange(1, len(names) + 1), values, line_style, color=color, label=legend)
            panel.set(xlabel=label.translate(BREAKDOWN_HEADINGS[kind]), ylabel=error_label, ylim=(0, None))
            limit_x_ticks(panel, 12, integer_ticks=True)
        else:
            positions = np.arange(len(names))
            for values, offset, color, legend in zip(errors, (-0.2, 0.2), (ORANGE, GREY), legends, strict=True):
                panel.barh(positions + offset, values, 0.4, color=color, label=legend)
            panel.set_yticks(positions, [label(name) for name in names])
            panel.set(xlabel=error_label, ylim=(len(names) - 0.4, -0.6))
    add_legend(figure, panels)
    return figure
