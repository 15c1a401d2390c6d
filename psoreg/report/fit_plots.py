"""Plots of the held-out rows: measured and predicted, their scatter, the residuals, and input importance."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.forecasts import Forecasts, get_row_locations
from psoreg.evaluation.metrics import compute_metrics
from psoreg.pipeline.dataset import Dataset
from psoreg.report.figure import (
    BLACK,
    BLUE,
    FIGURE_WIDTH,
    GREY,
    ORANGE,
    add_legend,
    create_panel_grid,
    limit_x_ticks,
    subsample_line,
    subsample_scatter,
)
from psoreg.report.label import Labeler
from psoreg.report.tables import METRIC_HEADINGS, PART_LABELS, PAST_SUFFIX, format_metric, get_displayed_metrics

MAX_TARGET_COUNT = 4
_MAX_BAR_COUNT = 15
_MAX_CONNECTED_POINT_COUNT = 200  # beyond it, lines between a table's rows would hide the markers
_DETAIL_ROW_COUNT = 250  # the last rows of a long series, drawn in a separate panel


def select_panels(forecasts: Forecasts) -> list[tuple[int, int]]:
    """Return the (step, target) of each panel: the first step, and the last too if `MAX_TARGET_COUNT` allows."""
    _, step_count, target_count = forecasts.actual.shape
    shown_steps = sorted({0, step_count - 1}) if 2 * target_count <= MAX_TARGET_COUNT else [0]
    outputs = [(step, target) for target in range(target_count) for step in shown_steps]
    return [output for output in outputs if len(forecasts.get_observed_pairs(*output)[0])][:MAX_TARGET_COUNT]


def format_panel_title(forecasts: Forecasts, step: int, target: int, label: Labeler) -> str:
    name = label(forecasts.targets[target])
    return label.translate("{name}, step {step}", name=name, step=step + 1) if forecasts.actual.shape[1] > 1 else name


def format_x_title(x_title: str, part: str, label: Labeler, last_count: int = 0) -> str:
    """Return the title of an x axis, with the rows that it runs over."""
    part_text = label.translate(PART_LABELS[part])
    if last_count:
        return label.translate("{x} (the last {count} of the {rows})", x=x_title, count=last_count, rows=part_text)
    return label.translate("{x} ({rows})", x=x_title, rows=part_text)


def get_plot_order(dataset: Dataset, row_indices: np.ndarray) -> np.ndarray:
    """Return the indices that sort `row_indices`: a series or a dated table by time, any other table as in its file."""
    records = dataset.records
    if dataset.is_series or records.times is not None:
        return np.argsort(row_indices, kind="stable")
    return np.lexsort((records.row_numbers[row_indices], records.files.codes[row_indices]))


def build_x_axis(dataset: Dataset, row_indices: np.ndarray, label: Labeler) -> tuple[np.ndarray, str]:
    """Return ascending x values for `row_indices` and the axis title: the time, the data row, or else a count."""
    locations = get_row_locations(dataset, row_indices)
    if "time" in locations and locations["time"].notna().all() and locations["time"].is_monotonic_increasing:
        return locations["time"].to_numpy(), label(name) if (name := dataset.records.time_name) else label.translate(
            "Time"
        )
    if dataset.is_series and locations["row"].is_monotonic_increasing:
        return locations["row"].to_numpy(), label.translate("Data row")
    return np.arange(1, len(row_indices) + 1), label.translate("Sample")


def insert_gap_breaks(x: np.ndarray, point_indices: np.ndarray, *series: np.ndarray) -> list[np.ndarray]:
    """Return `x` and each of `series` at `point_indices`, with a NaN at each long gap so that no line crosses it."""
    x_steps = np.diff(x).astype(float)
    is_gap = x_steps > max(5 * np.median(x_steps), x_steps.sum() / 100) if len(x_steps) else []
    segment_ids = np.cumsum(np.append(0, is_gap))
    gap_indices = np.flatnonzero(np.diff(segment_ids[point_indices])) + 1
    return [
        np.insert(x[point_indices], gap_indices, x[point_indices][gap_indices]),
        *(np.insert(values[point_indices], gap_indices, np.nan) for values in series),
    ]


def shade_interval(panel: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, level: float, label: Labeler) -> None:
    if not np.isnan(low).all():
        text = label.translate("{level:g}% interval", level=level * 100)
        panel.fill_between(x, low, high, color=ORANGE, alpha=0.2, lw=0, label=text)


def plot_prediction(evaluation: Evaluation, part: str, label: Labeler) -> Figure:
    forecasts = evaluation.parts[part]
    dataset = evaluation.dataset
    views = [(*output, 0) for output in select_panels(forecasts)]
    if (
        dataset.is_series
        and len(views) <= 2
        and len(_collect_series(evaluation, part, *views[0][:2])[0]) > 5 * _DETAIL_ROW_COUNT
    ):
        views += [(step, target, _DETAIL_ROW_COUNT) for step, target, _ in views]
    figure, panels = create_panel_grid(len(views), height=2.3 if len(views) == 1 else 1.5, top=0.4)
    for panel, (step, target, last_count) in zip(panels, views, strict=True):
        series = _collect_series(evaluation, part, step, target)
        order = get_plot_order(dataset, series[0])[-last_count:]
        row_indices, actual, predicted, low, high = (values[order] for values in series)
        x, x_title = build_x_axis(dataset, row_indices, label)
        draw_values = _draw_series if dataset.is_series else _draw_samples
        draw_values(panel, x, actual, predicted, (low, high), evaluation.plan.interval_level, label)
        panel.set(
            xlabel=format_x_title(x_title, part, label, last_count and len(row_indices)),
            ylabel=format_panel_title(forecasts, step, target, label),
        )
        if x.dtype.kind == "i":
            limit_x_ticks(panel, 8, integer_ticks=True)
    add_legend(figure, panels)
    return figure


def _draw_series(
    panel: Axes,
    x: np.ndarray,
    actual: np.ndarray,
    predicted: np.ndarray,
    limits: tuple[np.ndarray, np.ndarray],
    level: float,
    label: Labeler,
) -> None:
    measured_indices = np.flatnonzero(~np.isnan(actual))
    point_indices = subsample_line(np.where(np.isnan(actual), predicted, actual), predicted)
    style: dict[str, Any] = {"color": BLACK, "linewidth": 0.7, "label": label.translate("Measured")}
    if len(measured_indices) == len(actual):
        panel.plot(*insert_gap_breaks(x, point_indices, actual), "o-" if len(x) < 60 else "-", markersize=4, **style)
    else:
        indices = measured_indices[subsample_scatter((predicted - actual)[measured_indices])]
        style |= {"markersize": _get_marker_size(len(indices)), "markeredgewidth": 0, "zorder": 3}
        panel.plot(x[indices], actual[indices], "o", **style)
    x, predicted, low, high = insert_gap_breaks(x, point_indices, predicted, *limits)
    panel.plot(x, predicted, ".-" if len(x) < 60 else "-", color=ORANGE, label=label.translate("Predicted"))
    shade_interval(panel, x, low, high, level, label)


def _draw_samples(
    panel: Axes,
    x: np.ndarray,
    actual: np.ndarray,
    predicted: np.ndarray,
    limits: tuple[np.ndarray, np.ndarray],
    level: float,
    label: Labeler,
) -> None:
    """Draw a table's rows. They are independent, so each has its own markers and its own interval bar."""
    indices = subsample_scatter(predicted - actual)
    x, actual, predicted, low, high = (values[indices] for values in (x, actual, predicted, *limits))
    size = _get_marker_size(len(x))
    style: dict[str, Any] = {"linestyle": "-" if len(x) <= _MAX_CONNECTED_POINT_COUNT else "none", "linewidth": 0.5}
    panel.plot(x, actual, marker="o", color=BLACK, ms=size, mew=0, label=label.translate("Measured"), **style)
    style |= {"markersize": size + 0.5, "markeredgewidth": 0.6, "fillstyle": "none"}
    panel.plot(x, predicted, marker="o", color=ORANGE, label=label.translate("Predicted"), **style)
    if not np.isnan(low).all():
        bars = np.column_stack([low, high, np.full(len(x), np.nan)]).ravel()
        style = {"color": ORANGE, "alpha": 0.25, "solid_capstyle": "butt", "zorder": 1}
        text = label.translate("{level:g}% interval", level=level * 100)
        panel.plot(x.repeat(3), bars, linewidth=np.clip(300 / len(x), 0.5, 4), label=text, **style)


def _collect_series(evaluation: Evaluation, part: str, step: int, target: int) -> tuple[np.ndarray, ...]:
    """Return row indices, measured and predicted values, and interval limits, which are NaN for training rows.

    Between sparse measurements, the rows that have only a prediction are included.
    """
    forecasts = evaluation.parts[part]
    dataset = evaluation.dataset
    forecast = evaluation.forecast
    row_indices, actual, predicted = forecasts.get_observed_pairs(step, target)
    if dataset.is_series and part != "validation" and dataset.pipeline.target_columns[target].spacing > 1:
        # A row belongs to the part of the preceding sample, so that no test row is drawn as a training row.
        sample_indices = np.union1d(dataset.split.train_rows, dataset.split.test_rows)
        all_indices = np.arange(row_indices[0], row_indices[-1] + 1) - step
        preceding_samples = sample_indices[np.searchsorted(sample_indices, all_indices, "right") - 1]
        all_indices = all_indices[np.isin(preceding_samples, forecasts.row_indices)]
        all_indices = all_indices[forecast.is_predictable[forecast.record_rows[all_indices]]]
        decoded = evaluation.outputs.decode(forecast.record_rows[all_indices])
        predicted, low, high = np.array(decoded)[..., step * len(forecasts.targets) + target]
        actual = pd.Series(actual, row_indices).reindex(all_indices + step).to_numpy()
        row_indices = all_indices + step
    elif part == evaluation.scored_on:
        lower_margins, upper_margins = evaluation.margins[:, ~np.isnan(forecasts.actual[:, step, target]), step, target]
        low = predicted - lower_margins
        high = predicted + upper_margins
    if part == "train":
        low = high = np.full(len(row_indices), np.nan)
    return row_indices, actual, predicted, low, high


def plot_scatter(evaluation: Evaluation, label: Labeler) -> Figure:
    forecasts = evaluation.held_out
    panel_count = len(select_panels(forecasts))
    figure, panels = create_panel_grid(
        panel_count, min(panel_count, 2), width=FIGURE_WIDTH if panel_count > 1 else 3.6, height=2.55, top=0.3
    )
    for panel, (step, target) in zip(panels, select_panels(forecasts), strict=True):
        _, actual, predicted = forecasts.get_observed_pairs(step, target)
        scores = compute_metrics(actual, predicted, binary=forecasts.is_binary)
        limits = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
        panel.plot(limits, limits, color=GREY, linewidth=0.8)
        if forecasts.is_binary:  # zeros and ones would make two bars, which show nothing of the diagonal
            bin_indices = np.array_split(np.argsort(predicted), int(np.clip(len(actual) // 10, 1, 10)))
            _draw_points(
                panel, *(np.array([values[rows].mean() for rows in bin_indices]) for values in (actual, predicted))
            )
            panel.set(
                xlabel=label.translate("Measured share of ones"),
                ylabel=label.translate("Predicted probability, in bins"),
            )
        else:
            point_indices = subsample_scatter(predicted - actual)
            _draw_points(panel, actual[point_indices], predicted[point_indices])
            panel.set(xlabel=label.translate("Measured"), ylabel=label.translate("Predicted"))
        metric_texts = [
            f"{label.translate(METRIC_HEADINGS[key])} = {format_metric(key, scores[key])}"
            for key in get_displayed_metrics(scores)[:2]
        ]
        metric_texts.append(
            label.translate(
                "n = {count:,} ({rows})", count=scores["n"], rows=label.translate(PART_LABELS[evaluation.scored_on])
            )
        )
        for text_index, text in enumerate(metric_texts):
            panel.text(0.04, 0.94 - 0.065 * text_index, text, transform=panel.transAxes)
        panel.margins(0.05)
        panel.locator_params(nbins=5)
        panel.set_title(format_panel_title(forecasts, step, target, label), loc="center")
    return figure


def plot_residuals(evaluation: Evaluation, label: Labeler) -> Figure:
    forecasts = evaluation.held_out
    figure, panels = create_panel_grid(
        len(select_panels(forecasts)), height=2.0 if len(select_panels(forecasts)) == 1 else 1.4, top=0.3
    )
    for time_panel, (step, target) in zip(panels, select_panels(forecasts), strict=True):
        pairs = forecasts.get_observed_pairs(step, target)
        order = get_plot_order(evaluation.dataset, pairs[0])
        row_indices, actual, predicted = (values[order] for values in pairs)
        errors = predicted - actual
        left, bottom, width, height = time_panel.get_position().bounds
        time_panel.set_position((left, bottom, 0.46 * width, height))
        prediction_panel = figure.add_axes((left + 0.51 * width, bottom, 0.32 * width, height), sharey=time_panel)
        histogram = figure.add_axes((left + 0.87 * width, bottom, 0.13 * width, height), sharey=time_panel)

        x, x_title = build_x_axis(evaluation.dataset, row_indices, label)
        point_indices = subsample_scatter(errors)
        if evaluation.dataset.is_series and len(x) >= 60:
            time_panel.plot(*insert_gap_breaks(x, subsample_line(errors), errors), color=BLUE, linewidth=0.6)
        else:
            _draw_points(time_panel, x[point_indices], errors[point_indices])
        _draw_points(prediction_panel, predicted[point_indices], errors[point_indices])
        bins = np.linspace(errors.min(), errors.max(), int(np.clip(np.sqrt(len(errors)), 5, 40)) + 1)
        histogram.stairs(*np.histogram(errors, bins), orientation="horizontal", fill=True, color=BLUE, alpha=0.6)
        time_panel.set(
            xlabel=format_x_title(x_title, evaluation.scored_on, label), ylabel=label.translate("Predicted − measured")
        )
        time_panel.set_title(format_panel_title(forecasts, step, target, label), loc="center")
        for panel, title in ((prediction_panel, label.translate("Predicted")), (histogram, label.translate("Count"))):
            panel.set_xlabel(title)
            panel.yaxis.set_visible(False)
        for panel, tick_count in ((time_panel, 5), (prediction_panel, 4), (histogram, 2)):
            panel.axhline(0, color=BLACK, linewidth=0.6)
            limit_x_ticks(
                panel, tick_count, integer_ticks=panel is histogram or (panel is time_panel and x.dtype.kind == "i")
            )
    return figure


def plot_importance(r2_drop: pd.DataFrame, label: Labeler) -> Figure:
    drops = r2_drop.mean(axis=1).fillna(0).iloc[:_MAX_BAR_COUNT]
    names = [label(name) + label.translate(PAST_SUFFIX) * (name in r2_drop.columns) for name in drops.index]
    figure, [panel] = create_panel_grid(1, height=0.2 + 0.19 * len(drops), left=0.5, top=0.1)
    panel.barh(range(len(drops)), drops, color=BLUE, height=0.65)
    panel.set_yticks(range(len(drops)), names)
    panel.tick_params(axis="y", length=0)
    title_suffix = label.translate(", mean over targets") if r2_drop.shape[1] > 1 else ""
    panel.set(
        xlabel=label.translate("R² lost when the column is shuffled") + title_suffix, ylim=(len(drops) - 0.4, -0.6)
    )
    return figure


def _draw_points(panel: Axes, x: np.ndarray, y: np.ndarray) -> None:
    alpha = 0.9 if len(x) < 100 else 0.5
    panel.plot(x, y, "o", color=BLUE, markersize=_get_marker_size(len(x)), markeredgewidth=0, alpha=alpha)


def _get_marker_size(count: int) -> float:
    return 4 if count < 100 else 2.5
