"""The newest forecast, past the end of the data, with its interval and the preceding rows."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from psoreg.evaluation.evaluation import Evaluation
from psoreg.model.forecast import Forecast
from psoreg.report.figure import BLACK, MAX_POINT_COUNT, ORANGE, add_legend, create_panel_grid, limit_x_ticks
from psoreg.report.fit_plots import MAX_TARGET_COUNT, shade_interval
from psoreg.report.label import Labeler


def plot_forecast(evaluation: Evaluation, label: Labeler) -> Figure:
    """Draw a panel for each target and group. Where known-ahead inputs end with the data, so does the forecast."""
    full_forecast = evaluation.forecast
    predictions = evaluation.outputs
    records = full_forecast.records
    pipeline = full_forecast.pipeline
    timeline = full_forecast.signals.timeline
    row_indices = _find_newest_rows(full_forecast)
    decoded = np.array(predictions.decode(row_indices)).reshape(3, len(row_indices), pipeline.steps, -1)

    history_length = pipeline.get_required_history(1)
    history_row_count = min(MAX_POINT_COUNT, max(4 * pipeline.steps, history_length + pipeline.steps, 40))
    x = records.row_numbers if records.times is None else records.get_local_times()
    views = list(product(range(len(row_indices)), enumerate(pipeline.targets)))[:MAX_TARGET_COUNT]
    figure, panels = create_panel_grid(len(views), height=2.3 if len(views) == 1 else 1.5, top=0.4)
    for panel, (index, (target, name)) in zip(panels, views, strict=True):
        row_index = row_indices[index]
        forecast_indices = row_index + np.arange(min(pipeline.steps, timeline.rows_after[row_index] + 1))
        series_start = int(np.searchsorted(timeline.series_ids, timeline.series_ids[row_index]))
        first_index = max(row_index - history_row_count, series_start)  # also before a gap, such as Christmas
        history_slice = slice(first_index, forecast_indices[-1] + 1)
        predicted, low, high = decoded[:, index, : len(forecast_indices), target]
        measured = records.frame[name].to_numpy()[history_slice]
        panel.plot(x[history_slice], measured, color=BLACK, linewidth=0.7, label=label.translate("Measured"))
        line_style = ".-" if len(forecast_indices) < 60 else "-"
        panel.plot(x[forecast_indices], predicted, line_style, color=ORANGE, label=label.translate("Forecast"))
        shade_interval(panel, x[forecast_indices], low, high, evaluation.plan.interval_level, label)
        panel.set(xlabel=label(pipeline.time_name) if pipeline.time_name else label.translate("Data row"))
        panel.set(ylabel=label(name), title="" if records.groups is None else label(str(records.groups[row_index])))
        if x.dtype.kind == "i":
            limit_x_ticks(panel, 8, integer_ticks=True)
    add_legend(figure, panels)
    return figure


def _find_newest_rows(full_forecast: Forecast) -> np.ndarray:
    """Return the index of the newest predictable row in each of the first `MAX_TARGET_COUNT` groups."""
    row_indices = np.flatnonzero(full_forecast.is_predictable[: full_forecast.find_newest_rows(1).max() + 1])
    groups = full_forecast.records.groups
    group_codes = np.zeros(len(row_indices)) if groups is None else groups.codes[row_indices]
    return row_indices[~pd.Index(group_codes).duplicated(keep="last")][:MAX_TARGET_COUNT]
