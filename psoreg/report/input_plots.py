"""Plots of the input analysis: the correlation heat map and the SHAP summary plot."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.figure import Figure

from psoreg.evaluation.contributions import ShapValues
from psoreg.evaluation.correlation import Correlations
from psoreg.report.figure import BLACK, BLUE, FIGURE_WIDTH, GREY, ORANGE, create_panel_grid, limit_x_ticks
from psoreg.report.fit_plots import MAX_TARGET_COUNT
from psoreg.report.input_tables import list_shap_players
from psoreg.report.label import Labeler, get_display_width

_MAX_ROW_COUNT = 15
_MAX_TOTAL_ROW_COUNT = 28  # in all panels, so that a figure fits on a page
_MAX_ANNOTATED_COLUMN_COUNT = 13
_COLOR_BAR_MARGIN = 0.85  # inches
_CORRELATION_COLORS = colormaps["RdBu_r"]
_VALUE_COLORS = LinearSegmentedColormap.from_list("value", [BLUE, "#B8A9C9", ORANGE])


def plot_correlations(correlations: Correlations, label: Labeler) -> Figure:
    figure = _plot_by_lag(correlations, label) if correlations.by_lag else _plot_matrix(correlations, label)
    title = label.translate("Pearson r (training rows)")
    _add_color_bar(figure, _CORRELATION_COLORS, ["−1", "0", "1"], title)
    return figure


def _plot_matrix(correlations: Correlations, label: Labeler) -> Figure:
    targets = correlations.targets[:MAX_TARGET_COUNT]
    strengths = correlations.matrix[targets].drop(correlations.targets).abs().max(axis=1)
    names = [*_select_strongest(strengths, _MAX_ROW_COUNT), *targets]
    values = correlations.matrix.loc[names, names].to_numpy()
    values = np.where(np.tri(len(names), dtype=bool), values, np.nan)  # the matrix is symmetric
    tick_labels = list(map(label, names))
    text_length = 0.08 * max(map(get_display_width, tick_labels))
    left = 0.3 + text_length
    size = min(max(2, 0.5 * len(names)), FIGURE_WIDTH - left - _COLOR_BAR_MARGIN)
    bottom = 0.35 + 0.7 * text_length
    width = left + size + _COLOR_BAR_MARGIN
    height = bottom + size + 0.15
    figure = Figure(figsize=(width, height))
    panel = figure.add_axes((left / width, bottom / height, size / width, size / height))
    _draw_heat_map(panel, values, np.arange(len(names)), tick_labels)
    panel.set_xticks(range(len(names)), tick_labels, rotation=45, ha="right", rotation_mode="anchor")
    for row, column in np.argwhere(~np.isnan(values)):
        if len(names) <= _MAX_ANNOTATED_COLUMN_COUNT or row >= len(names) - len(targets):
            value = values[row, column]
            text = f"{value:z.2f}".replace("-", "−")
            color = "white" if abs(value) > 0.6 else BLACK
            panel.text(column, row, text, color=color, size=min(8, 20 * size / len(names)), ha="center", va="center")
    return figure


def _plot_by_lag(correlations: Correlations, label: Labeler) -> Figure:
    tables = {}
    targets = correlations.targets[:MAX_TARGET_COUNT]
    for target in targets:
        table = correlations.by_lag[target]
        tables[target] = table.loc[_select_strongest(table.abs().max(axis=1), _get_max_row_count(len(targets)))]
    height = 0.5 + 0.2 * max(3, len(tables[targets[0]]))
    figure, panels = create_panel_grid(len(targets), height=height, left=0.3, top=0.3)
    for panel, (target, table) in zip(panels, tables.items(), strict=True):
        _draw_heat_map(panel, table.to_numpy(), table.columns.to_numpy(), list(map(label, table.index)))
        strengths = table.drop(target, errors="ignore").abs().dropna(how="all")
        if len(strengths):
            peak_rows = table.index.get_indexer(strengths.index)
            panel.plot(strengths.idxmax(axis=1), peak_rows, "o", color="white", markeredgecolor=BLACK, markersize=3.5)
        panel.set_title(label.translate("Correlation with {name}", name=label(target)), loc="center")
        panel.set_xlabel(
            label.translate("Lag in rows (dot: strongest correlation)" if len(strengths) else "Lag in rows")
        )
        limit_x_ticks(panel, 12, integer_ticks=True)
    return figure


def _get_max_row_count(panel_count: int) -> int:
    return min(_MAX_ROW_COUNT + 1, _MAX_TOTAL_ROW_COUNT // panel_count)


def _select_strongest(strengths: pd.Series, max_count: int) -> pd.Index:
    """Return the names of the `max_count` largest `strengths`, in their original order."""
    return strengths.index[strengths.fillna(0).rank(method="first", ascending=False) <= max_count]


def _draw_heat_map(panel: Axes, values: np.ndarray, x: np.ndarray, row_labels: list[str]) -> None:
    x_step = x[1] - x[0] if len(x) > 1 else 1
    x_edges = np.append(x, x[-1] + x_step) - x_step / 2
    y_edges = np.arange(len(values) + 1) - 0.5
    panel.pcolormesh(x_edges, y_edges, values, cmap=_CORRELATION_COLORS, vmin=-1, vmax=1, edgecolor="white", lw=0.4)
    panel.set_yticks(range(len(values)), row_labels)
    panel.set_ylim(y_edges[-1], y_edges[0])
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)


def _add_color_bar(figure: Figure, colormap: Colormap, tick_labels: list[str], title: str) -> None:
    """Draw the bar from vector cells, since `Figure.colorbar` is slow and embeds a bitmap in SVG and PDF files."""
    width, height = figure.get_size_inches()
    right = 1 - _COLOR_BAR_MARGIN / width
    for panel in figure.axes:
        box = panel.get_position()
        panel.set_position((box.x0, box.y0, right - box.x0, box.height))
    top = figure.axes[0].get_position().y1
    bar_height = min(top - figure.axes[-1].get_position().y0, 2.2 / height)
    bar = figure.add_axes((right + 0.1 / width, top - bar_height, 0.1 / width, bar_height))
    edges = np.linspace(0, 1, 41)
    bar.pcolormesh([0, 1], edges, edges[1:, None] - edges[1] / 2, cmap=colormap, vmin=0, vmax=1, ec="face", lw=0.2)
    bar.xaxis.set_visible(False)
    bar.yaxis.tick_right()
    bar.yaxis.set_label_position("right")
    bar.set_yticks(np.linspace(0, 1, len(tick_labels)), tick_labels)
    bar.set_ylabel(title)
    bar.tick_params(length=0)
    bar.spines[:].set_visible(False)


def plot_shap(shap: ShapValues, targets: list[str], label: Labeler) -> Figure:
    """Draw a beeswarm for each target: a dot for each row and input, coloured by the rank of the input's value."""
    names = list_shap_players(shap, targets, label, label)
    shown_targets = targets[:MAX_TARGET_COUNT]
    row_count = min(len(names), _get_max_row_count(len(shown_targets)))
    figure, panels = create_panel_grid(len(shown_targets), height=0.4 + 0.25 * row_count, left=0.3, top=0.3)
    for target_index, (panel, target) in enumerate(zip(panels, shown_targets, strict=True)):
        values = shap.values[:, : len(names), target_index]
        order = np.argsort(-np.abs(values).mean(axis=0), kind="stable")[:row_count]
        ranks = pd.DataFrame(shap.feature_values[..., target_index]).rank(pct=True).reindex(columns=order).to_numpy()
        x = values[:, order]
        y = np.arange(row_count) + np.column_stack([_compute_swarm_offsets(column, np.ptp(x)) for column in x.T])
        colors = _VALUE_COLORS.with_extremes(bad=GREY)(ranks.ravel())
        panel.scatter(x.ravel(), y.ravel(), s=9, c=colors, linewidths=0, zorder=2)
        panel.axvline(0, color=GREY, linewidth=0.6, zorder=1)
        panel.set_yticks(range(row_count), [names[index] for index in order])
        panel.tick_params(axis="y", length=0)
        panel.set(ylim=(row_count - 0.4, -0.6), xlabel=label.translate("SHAP value (change in the prediction)"))
        panel.set_title(label(target), loc="center")
    tick_labels = [label.translate("Low"), label.translate("High")]
    _add_color_bar(figure, _VALUE_COLORS, tick_labels, label.translate("Value of the input"))
    return figure


def _compute_swarm_offsets(values: np.ndarray, axis_range: float) -> np.ndarray:
    """Return vertical offsets within ±0.4 that stack the dots of each bin alternately above and below its line."""
    bins = np.round(80 * values / (axis_range or 1))
    positions = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    levels = (positions + 1) // 2 * (-1) ** positions
    return levels * min(0.12, 0.4 / max(1, np.abs(levels).max()))
