"""The last pass over a figure, which fits its axis text into the fixed margins.

It measures only a few strings, since Matplotlib's automatic layout would double the drawing time.
"""

import re

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, YAxis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, ScalarFormatter

_SUPERSCRIPTS = str.maketrans("0123456789-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻")
_HINTING_FACTOR = 1.03  # rendered text is up to this much wider than its outlines
_MIN_UNWRAPPED_SCALE = 0.8  # a y label that would have to shrink more is wrapped first
# Lengths are in points.
_TICK_PADDING = 12
_LABEL_LINE_HEIGHT = 13
_MIN_TICK_GAP = 5
_MAX_OVERHANG = 16  # of a label beyond each end of its axis, which keeps it clear of the neighbouring labels


def fit_axis_text(figure: Figure) -> None:
    """Move each multiplier into its axis label, make room for the tick labels, and shrink text that is too long."""
    panels = [panel for panel in figure.axes if panel.axison]
    for panel in panels:
        _move_multiplier_to_label(panel.yaxis)
        max_length = _compute_label_lengths(panel)[1]
        _wrap_text(panel.yaxis.label, max_length / _MIN_UNWRAPPED_SCALE)
        _shrink_text(panel.yaxis.label, max_length)
    _widen_left_margins(figure, panels)
    for panel in panels:
        _reduce_x_ticks(panel)
        _move_multiplier_to_label(panel.xaxis)
        _shrink_text(panel.xaxis.label, _compute_label_lengths(panel)[0])
        for title in panel.get_children():
            if isinstance(title, Text) and title not in panel.texts:
                _shrink_text(title, 72 * panel.bbox.width / figure.dpi)


def measure_text(text: Text, content: str | None = None) -> float:
    """Return the width in points of `text`, or of `content` in its font."""
    lines = filter(None, (text.get_text() if content is None else content).split("\n"))
    widths = (text_to_path.get_text_width_height_descent(line, text.get_fontproperties(), False)[0] for line in lines)
    return _HINTING_FACTOR * max(widths, default=0)


def _compute_label_lengths(panel: Axes) -> np.ndarray:
    """Return the greatest lengths of the x label and the y label, which are centred on their axes."""
    figure_size = 72 * np.array(panel.figure.bbox.size) / panel.figure.dpi
    start, end = panel.get_position().get_points() * figure_size
    return end - start + 2 * np.minimum(_MAX_OVERHANG, np.minimum(start, figure_size - end - 2))


def _is_wider(text: Text, max_width: float) -> bool:
    # No glyph is wider than the font size, so most text needs no measuring.
    return len(text.get_text()) * text.get_fontproperties().get_size() > max_width and measure_text(text) > max_width


def _wrap_text(text: Text, max_width: float) -> None:
    """Break the text in two lines, at the space or Chinese punctuation mark that is nearest to its middle."""
    if _is_wider(text, max_width):
        content = text.get_text()
        middle = len(content) // 2
        breaks = [match.end() for match in re.finditer("[ ，）…](?![,，])", content[:-1])]
        index = min(breaks, key=lambda position: abs(position - middle), default=middle)
        text.set_text(f"{content[:index].rstrip()}\n{content[index:].lstrip()}")


def _shrink_text(text: Text, max_width: float) -> None:
    if _is_wider(text, max_width):
        text.set_fontsize(text.get_fontproperties().get_size() * max_width / measure_text(text))


def _format_ticks(axis: Axis) -> list[str]:
    """Return the tick labels within the axis limits. This also sets the formatter's multiplier."""
    locations = axis.get_majorticklocs()
    low, high = sorted(axis.get_view_interval())
    labels = axis.get_major_formatter().format_ticks(list(locations))
    return [text for location, text in zip(locations, labels, strict=True) if low <= location <= high]


def _measure_widest_tick(axis: Axis, labels: list[str]) -> float:
    patterns = {re.sub("[0-9]", "0", text) for text in labels}  # digits are equally wide
    return measure_text(axis.get_major_ticks(1)[0].label1, "\n".join(patterns))


def _widen_left_margins(figure: Figure, panels: list[Axes]) -> None:
    """Move the left edge of each column of panels to the right, if its tick labels and y labels need more room."""
    columns: dict[float, list[Axes]] = {}
    for panel in panels:
        columns.setdefault(panel.get_position().x0, []).append(panel)
    for left, column in columns.items():
        margin = max(_compute_left_margin(panel.yaxis) for panel in column) / (72 * figure.get_figwidth())
        neighbor_edge = max((edge for panel in panels if (edge := panel.get_position().x1) < left), default=0)
        if (required_left := neighbor_edge + margin) > left:
            for panel in column:
                box = panel.get_position()
                panel.set_position((required_left, box.y0, box.x1 - required_left, box.height))


def _compute_left_margin(axis: YAxis) -> float:
    if not axis.get_visible() or axis.get_label_position() == "right":
        return 0
    label_thickness = _LABEL_LINE_HEIGHT * len(axis.label.get_text().splitlines())
    return _TICK_PADDING + _measure_widest_tick(axis, _format_ticks(axis)) + label_thickness


def _reduce_x_ticks(panel: Axes) -> None:
    """Use fewer ticks on a numeric x axis until their labels no longer touch, and at last a smaller font."""
    locator = panel.xaxis.get_major_locator()
    if not isinstance(locator, MaxNLocator):
        return
    axis_length = 72 * panel.bbox.width / panel.figure.dpi
    low, high = panel.get_xlim()
    for bin_count in range(len(locator()) - 2, -1, -1):
        first, second, *_ = locator()
        max_width = axis_length * abs((second - first) / (high - low)) - _MIN_TICK_GAP
        if (width := _measure_widest_tick(panel.xaxis, _format_ticks(panel.xaxis))) <= max_width:
            return
        if bin_count:
            locator.set_params(nbins=bin_count)
        else:
            panel.tick_params(
                "x", labelsize=panel.get_xticklabels()[0].get_fontproperties().get_size() * max_width / width
            )


def _move_multiplier_to_label(axis: Axis) -> None:
    """Matplotlib draws a multiplier such as 1e6 in a corner, where it collides with titles, labels and legends."""
    formatter = axis.get_major_formatter()
    if not (axis.get_visible() and isinstance(formatter, ScalarFormatter)):
        return
    _format_ticks(axis)
    if offset_text := formatter.get_offset():
        axis.get_offset_text().set_visible(False)
        axis.label.set_text(f"{axis.label.get_text()} ({format_multiplier(offset_text)})".lstrip())


def format_multiplier(offset_text: str) -> str:
    """Rewrite Matplotlib's `1e−7+2.5e6`, a multiplier and an offset, as `×10⁻⁷ +2.5×10⁶`."""
    text = re.sub(r"e([-−]?\d+)", lambda match: f"×10{match[1].translate(_SUPERSCRIPTS)} ", offset_text)
    return text.removeprefix("1").strip()
