"""`effects.png`: a panel for each input, drawn from the `effects` of the metrics."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psoreg.report.effects_table import rank_effects
from psoreg.report.figure import BLACK, BLUE, FIGURE_WIDTH, GREY, add_legend, create_panel_grid, limit_x_ticks
from psoreg.report.label import Labeler
from psoreg.report.tables import Document

_MAX_PANEL_COUNT = 9
_MAX_BAR_COUNT = 8


def plot_effects(document: Document, label: Labeler) -> Figure:
    entries = rank_effects(document)[:_MAX_PANEL_COUNT]
    column_count = min(len(entries), 2 if len(entries) == 4 else 3) or 1
    figure, panels = create_panel_grid(
        len(entries) or 1, column_count, width=FIGURE_WIDTH if column_count > 1 else 5, height=1.4, left=0.75, top=0.7
    )
    if not entries:
        panels[0].set_axis_off()
        panels[0].set_title(label.translate("No effects of inputs to show"))
        return figure
    for panel, (target, name, effect) in zip(panels, entries, strict=True):
        (_plot_bars if effect["kind"] == "labels" else _plot_curve)(panel, effect, label)
        panel.locator_params("y", nbins=4)
        panel.set(xlabel=label(name), ylabel=label(target))
        titles = []
        if effect["kind"] == "step":
            unit = label.translate(effect["real_time"]["unit"] if effect["real_time"] else "rows")
            time_label = (
                label.translate("Time after the step ({unit})", unit=unit)
                if unit
                else label.translate("Time after the step")
            )
            panel.set(xlabel=time_label, ylabel=f"Δ {label(target)}")
            titles.append(f"{label(name)} + 1")
            panel.axhline(0, color=GREY, linewidth=0.5)
        if effect["unidentified"]:
            is_integrator = effect["unidentified"]["cause"] == "integrator"
            titles.append(label.translate("(no steady state)" if is_integrator else "(gain not identified)"))
        elif effect["alike"] or effect["sign"] == "uncertain":
            titles.append(
                label.translate("(too like other inputs)") if effect["alike"] else label.translate("(sign uncertain)")
            )
        panel.set_title("\n".join(titles))
    add_legend(figure, panels)
    return figure


def _get_bands(effect: Document, label: Labeler) -> list[tuple[np.ndarray, str, str]]:
    bands = [
        (effect["operating_points"], GREY, label.translate("80% of operating points")),
        (effect["networks"], BLUE, label.translate("80% of networks")),
    ]
    return [(np.array([bounds["low"], bounds["high"]], float), color, text) for bounds, color, text in bands if bounds]


def _plot_curve(panel: Axes, effect: Document, label: Labeler) -> None:
    x = np.array(effect["curve"]["x"]) * (effect["real_time"] or {}).get("per_row", 1)
    y = np.array(effect["curve"]["y"])
    panel.plot(x, y, color=BLACK, label=label.translate("Model"))
    for bounds, color, text in _get_bands(effect, label):
        # Clip the band, so that a diverging operating point does not flatten the curve.
        margin = 3 * np.ptp(np.append(y, 0)) if effect["kind"] == "step" else np.inf
        bounds = bounds.clip(y.min() - margin, y.max() + margin)
        panel.fill_between(x, *bounds, color=color, alpha=0.3, linewidth=0, label=text)
    limit_x_ticks(panel, 4)


def _plot_bars(panel: Axes, effect: Document, label: Labeler) -> None:
    categories = effect["curve"]["x"][:_MAX_BAR_COUNT]
    y = np.array(effect["curve"]["y"][:_MAX_BAR_COUNT], float)
    positions = np.arange(len(categories))
    panel.use_sticky_edges = False
    # Bars start at the mean, since starting at 0 would hide small differences.
    panel.bar(positions, y - y.mean(), 0.6, y.mean(), color="none", edgecolor=BLACK)
    for offset, (bounds, color, text) in zip((-0.1, 0.1), _get_bands(effect, label), strict=False):
        panel.vlines(positions + offset, *bounds[:, :_MAX_BAR_COUNT], color=color, alpha=0.6, linewidth=3, label=text)
    panel.set_xticks(positions, [label(category)[: 26 // len(categories)] for category in categories], size="small")
