"""The Taylor diagram (Taylor 2001): each contender's SD, correlation and centred RMSE as one point."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psoreg.report.comparison_plots import ComparisonPlotData
from psoreg.report.figure import BLACK, FIGURE_WIDTH, GREEN, GREY, create_panel_grid
from psoreg.report.label import Labeler

_PANEL_SIZE = 3.6  # inches
_CORRELATION_TICKS = [0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99]
_MAX_RADIUS = 3  # in measured SDs; a contender with a larger SD is not drawn


def compute_taylor_point(actual: np.ndarray, predicted: np.ndarray) -> tuple[float, float]:
    """Return x and y in measured SDs: the radius is the predictions' SD, the distance from (1, 0) the centred RMSE."""
    variance = actual.var() or np.nan
    x = np.mean((actual - actual.mean()) * (predicted - predicted.mean())) / variance
    return float(x), float(np.sqrt(np.maximum(predicted.var() / variance - x**2, 0)))


def plot_taylor_diagram(plot_data: ComparisonPlotData, label: Labeler) -> Figure:
    names = plot_data.model_names
    figure, panels = create_panel_grid(len(plot_data.list_targets()), height=_PANEL_SIZE, top=0.4)
    for panel, (target_index, title) in zip(panels, plot_data.list_targets(), strict=True):
        left, bottom, _, height = panel.get_position().bounds
        panel.set_position((left, bottom, _PANEL_SIZE / FIGURE_WIDTH, height))
        points = np.array([compute_taylor_point(*plot_data.get_value_pairs(name, target_index)) for name in names])
        radii = np.hypot(*points.T)
        axis_limit = 1.08 * max([1.1, *radii[radii < _MAX_RADIUS]])
        _draw_polar_grid(panel, axis_limit, label)
        views = [panel, *_add_inset(panel, points, label)]
        for name, (x, y), radius in zip(names, points, radii, strict=True):
            style: dict[str, Any] = plot_data.get_style(name, label) | {"linestyle": "none", "markersize": 6}
            if not (x >= 0 and radius < axis_limit):
                x = np.nan
                style["label"] = label.translate("{name} (off the scale)", name=style["label"])
            for view in views:
                view.plot(x, y, **style, markerfacecolor="none", markeredgewidth=1.1, clip_on=view is not panel)
        column_options = {"ncols": 2, "fontsize": 6, "columnspacing": 0.5} if len(names) > 13 else {"fontsize": 8}
        legend_options = {"handletextpad": 0.3, "labelspacing": 0.3, "alignment": "left", **column_options}
        panel.legend(title=label(title), loc="upper left", bbox_to_anchor=(1.06, 1.1), **legend_options)
    return figure


def _add_inset(panel: Axes, points: np.ndarray, label: Labeler) -> list[Axes]:
    """Add an inset that magnifies the densest cluster of `points`, if their markers would overlap."""
    is_neighbor = np.linalg.norm(points[:, None] - points, axis=2) < 0.04
    cluster = points[is_neighbor[is_neighbor.sum(axis=1).argmax()]]
    if len(cluster) < 3 or not np.ptp(cluster, axis=0).max():
        return []
    x, y = (cluster.min(axis=0) + cluster.max(axis=0)) / 2
    half_width = 0.65 * np.ptp(cluster, axis=0).max()
    inset = panel.inset_axes(
        (1.25, 0, 0.3, 0.3), xlim=(x - half_width, x + half_width), ylim=(y - half_width, y + half_width)
    )
    inset.plot(1, 0, "*", color=BLACK, markersize=9)
    inset.spines[:].set_visible(True)
    inset.tick_params(labelsize=6.5, length=2)
    inset.ticklabel_format(useOffset=False)
    inset.locator_params(nbins=2)
    inset.set_xlabel(label.translate("Close-up"), size=7.5)
    return [inset]


def _draw_polar_grid(panel: Axes, axis_limit: float, label: Labeler) -> None:
    angles = np.linspace(0, np.pi, 361)
    circle = np.array([np.cos(angles), np.sin(angles)])
    panel.plot(*axis_limit * circle[:, :181], color=BLACK, linewidth=0.8, clip_on=False)
    panel.plot(*circle[:, :181], color=BLACK, linewidth=0.6, linestyle="--")
    for correlation in _CORRELATION_TICKS:
        endpoint = axis_limit * np.array([correlation, np.sqrt(1 - correlation**2)])
        panel.plot([0, endpoint[0]], [0, endpoint[1]], color=GREY, linewidth=0.4, linestyle=":")
        x, y = 1.01 * endpoint
        panel.text(x, y, f"{correlation:g}", ha="left" if correlation else "center", va="bottom", size=7.5)
    panel.text(
        0.81 * axis_limit, 0.78 * axis_limit, label.translate("Correlation"), rotation=-46, ha="center", va="center"
    )
    panel.plot(1, 0, "*", color=BLACK, markersize=9, clip_on=False, label=label.translate("Measured"))
    for rmse in (0.25, 0.5, 0.75, 1):
        arc = rmse * circle + [[1], [0]]
        text = label.translate("Centred RMSE / measured SD") if rmse == 1 else None
        panel.plot(*arc[:, np.hypot(*arc) <= axis_limit], color=GREEN, linewidth=0.5, alpha=0.7, label=text)
        panel.text(arc[0, 290], arc[1, 290], f"{rmse:g}", color=GREEN, size=7, ha="right", va="bottom")
    axis_label = label.translate("SD / measured SD")
    panel.set(xlim=(0, axis_limit), ylim=(0, axis_limit), xlabel=axis_label, ylabel=axis_label)
