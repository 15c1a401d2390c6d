"""Code shared by all plots: style, layout, font selection and saving."""

import io
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from PIL import Image

from psoreg.config.schema import Report
from psoreg.errors import suggest_name
from psoreg.report.fonts import DEFAULT_FAMILY, select_fonts
from psoreg.report.label import Labeler
from psoreg.report.layout import fit_axis_text, measure_text
from psoreg.report.translations import TRANSLATIONS
from psoreg.threads import get_thread_limit

# The Okabe-Ito palette, which is colorblind-safe.
BLACK = "#222222"
GREY = "#999999"
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
FIGURE_WIDTH = 7.0  # inches: the text width of a two-column paper
MAX_POINT_COUNT = 1500

_RASTER_OPTIONS: dict[str, dict[str, Any]] = {"png": {"compress_level": 2}, "tiff": {"compression": "tiff_lzw"}}
_LEGEND_ROW_HEIGHT = 0.18  # inches
_STYLE = {
    "font.size": 8.5,
    "font.sans-serif": [DEFAULT_FAMILY],
    "text.parse_math": False,  # a column named $x$ stays text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.titley": 1.0,
    "axes.xmargin": 0.02,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.offset_threshold": 5,
    "date.converter": "concise",
    "legend.frameon": False,
    "lines.linewidth": 1.0,
    "lines.markersize": 3,
    "svg.fonttype": "none",
    "svg.hashsalt": "psoreg",
}

_MISSING_FONT_WARNING = (
    "No installed font has the letters {letters}, so PNG, TIFF and PDF figures show English stand-ins; the page and "
    "SVG files keep your text. Install one and run again: for Chinese, `apt install fonts-wqy-microhei` on Debian or "
    "Ubuntu, or copy a font such as simhei.ttf into ~/.fonts."
)


class PlotWriter:
    """Saves plots into `directory`. All files are complete when its `with` block exits.

    `fallback_labels` maps each user-supplied name to the text that is drawn if no font has its glyphs.
    """

    def __init__(self, directory: Path, fallback_labels: Mapping[str, str], report: Report | None = None) -> None:
        report = report or Report()
        self.directory = directory
        self.formats = report.formats
        self.dpi = report.dpi
        self.label = Labeler(report.labels, report.language)
        self._encoder = ThreadPoolExecutor(1)  # compresses a PNG file while the next figure is drawn
        self._pending_writes: list[Future] = []
        translated_text = "".join(TRANSLATIONS[report.language].values())
        fonts = select_fonts(translated_text + "".join(map(self.label, fallback_labels)), report.font)
        missing_characters = fonts.missing_characters
        self.style = _STYLE | {"font.family": [*fonts.families, "sans-serif"], "pdf.fonttype": fonts.pdf_font_type}
        replacements = {
            name: fallback if missing_characters & set(name) else name
            for name, fallback in fallback_labels.items()
            if missing_characters & set(self.label(name))
        }
        self.fallback_label = Labeler(
            report.labels | replacements, "en" if missing_characters & set(translated_text) else report.language
        )
        self.warnings: list[str] = []
        """Warnings for the user, which apply to all figures."""
        if missing_characters:
            self.warnings.append(_MISSING_FONT_WARNING.format(letters="".join(sorted(missing_characters)[-5:])))
        if unknown_names := [name for name in report.labels if name not in fallback_labels]:
            self.warnings.append(
                f"report.labels: no figure shows {unknown_names[0]!r}. "
                f"{suggest_name(unknown_names[0], fallback_labels)}"
            )

    def __enter__(self) -> "PlotWriter":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._encoder.shutdown()
        for future in self._pending_writes:
            future.result()

    def save(self, name: str, draw: Callable[[Labeler], Figure], suffixes: Iterable[str] | None = None) -> str:
        """Write the plot in each format, and return it as an SVG element whose text the browser renders."""
        suffixes = set(self.formats if suffixes is None else suffixes)
        with style.context(["default", self.style]):  # ignore the user's matplotlibrc
            svg = io.StringIO()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
                figure = _draw_figure(draw, self.label)
                FigureCanvasSVG(figure).print_svg(svg, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
            width, height = 72 * figure.get_size_inches()
            if "svg" in suffixes:
                (self.directory / f"{name}.svg").write_text(svg.getvalue(), encoding="utf-8")
            if suffixes - {"svg"} and self.fallback_label != self.label:
                figure = _draw_figure(draw, self.fallback_label)
            if raster_paths := [self.directory / f"{name}.{suffix}" for suffix in suffixes & _RASTER_OPTIONS.keys()]:
                figure.set_dpi(self.dpi)
                pixels, size = FigureCanvasAgg(figure).print_to_buffer()
                if self._pending_writes:  # at a high dpi, a queue of images would take gigabytes
                    self._pending_writes[-1].result()
                self._pending_writes.append(self._encoder.submit(_write_images, pixels, size, raster_paths, self.dpi))
                if get_thread_limit() == 1:
                    self._pending_writes[-1].result()
            if "pdf" in suffixes:
                pdf = io.BytesIO()  # after a failed write to a file, Matplotlib's cleanup raises another error
                figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
                (self.directory / f"{name}.pdf").write_bytes(pdf.getvalue())
        content = svg.getvalue().partition("<svg ")[2].partition(">")[2]
        return f'<svg viewBox="0 0 {width:g} {height:g}" style="--inches: {width / 72:g}">{content}'


def _write_images(pixels: bytes, size: tuple[int, int], paths: list[Path], dpi: int) -> None:
    image = Image.frombytes("RGB", size, pixels, "raw", "RGBX")
    for path in paths:
        content = io.BytesIO()  # libtiff would print its own message for a failed write, and hide the errno
        image.save(content, path.suffix[1:], dpi=(dpi, dpi), **_RASTER_OPTIONS[path.suffix[1:]])
        path.write_bytes(content.getbuffer())


def _draw_figure(draw: Callable[[Labeler], Figure], label: Labeler) -> Figure:
    """Draw a figure. Matplotlib names months in English, so in another language dates are numbers."""
    figure = draw(label)
    for panel in figure.axes if label.language != "en" else ():
        if isinstance(formatter := panel.xaxis.get_major_formatter(), ConciseDateFormatter):
            formatter.formats = ["%Y", "%Y-%m", "%m-%d", "%H:%M", "%H:%M", "%S.%f"]
            formatter.zero_formats = ["", "%Y-%m", "%m-%d", "%m-%d", "%H:%M", "%H:%M"]
            formatter.offset_formats = ["", "", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d %H:%M"]
    fit_axis_text(figure)
    return figure


def create_panel_grid(
    panel_count: int,
    column_count: int = 1,
    *,
    width: float = FIGURE_WIDTH,
    height: float = 2.0,
    left: float = 0.85,
    top: float = 0.5,
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `panel_count` panels, each `height` inches high, and `top` inches for titles and legend.

    Margins and the x label's position are fixed, since an automatic layout would double the drawing time.
    """
    row_count = -(-panel_count // column_count)
    row_pitch = height + 0.85
    figure_height = 0.52 + (row_count - 1) * row_pitch + height + top
    figure = Figure(figsize=(width, figure_height))
    cell_width = (width - 0.2) / column_count
    panels = []
    for index in range(panel_count):
        row, column = divmod(index, column_count)
        x = column * cell_width + left
        y = (row_count - 1 - row) * row_pitch + 0.52
        panels.append(
            figure.add_axes((x / width, y / figure_height, (cell_width - left) / width, height / figure_height))
        )
        panels[-1].xaxis.set_label_coords(0.5, -0.27 / height)
    return figure, panels


def add_legend(figure: Figure, panels: list[Axes]) -> None:
    """Put one legend above all panels. The figure grows by each row of the legend after the first."""
    entries = {
        text: handle for panel in panels for handle, text in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    # An entry's handle and the spacing after it take 4 times the font size.
    font = Text()
    widths = np.array([measure_text(font, text) + 4 * font.get_fontproperties().get_size() for text in entries])
    for row_count in range(1, len(entries) + 1):
        column_count = -(-len(entries) // row_count)
        scale = 70 * figure.get_figwidth() / sum(column.max() for column in np.array_split(widths, column_count))
        if scale > 0.85 or column_count == 1:
            _extend_top(figure, (row_count - 1) * _LEGEND_ROW_HEIGHT)
            options = {"ncols": column_count, "fontsize": 8.5 * min(scale, 1), "columnspacing": 1.2}
            figure.legend(entries.values(), entries, loc="upper center", borderaxespad=0.1, **options)
            return


def _extend_top(figure: Figure, inches: float) -> None:
    scale = figure.get_figheight() / (figure.get_figheight() + inches)
    figure.set_figheight(figure.get_figheight() + inches)
    for panel in figure.axes:
        left, bottom, width, height = panel.get_position().bounds
        panel.set_position((left, scale * bottom, width, scale * height))


def limit_x_ticks(panel: Axes, max_tick_count: int, integer_ticks: bool = False) -> None:
    """Limit the x axis to about `max_tick_count` ticks, so labels do not overlap; to integers if `integer_ticks`."""
    locator = panel.xaxis.get_major_locator()
    if isinstance(locator, AutoDateLocator):
        locator.minticks = 2
        locator.maxticks = dict.fromkeys(locator.maxticks, max_tick_count + 1)
        panel.xaxis.get_offset_text().set_visible(False)
    else:
        panel.locator_params("x", nbins=max_tick_count, integer=integer_ticks, min_n_ticks=1 if integer_ticks else 2)


def set_log_scale_if_wide(panel: Axes, values: Any, axis_name: str = "y") -> None:
    """Use a logarithmic axis if the values span a decade, with plain numbers at its ticks."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    if len(values) and 0 < 10 * values.min() < values.max():
        panel.set(**{f"{axis_name}scale": "log"})
        axis = panel.yaxis if axis_name == "y" else panel.xaxis
        if values.max() < 300 * values.min():
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_locator(NullLocator())


def subsample_line(*series: np.ndarray) -> np.ndarray:
    """Return indices that subsample equally long `series`: each segment's minimum and maximum, to preserve peaks."""
    point_count = len(series[0])
    if point_count <= MAX_POINT_COUNT:
        return np.arange(point_count)
    segment_length = -(-2 * point_count * len(series) // MAX_POINT_COUNT)
    starts = np.arange(0, point_count, segment_length)
    selected_indices = [np.array([0, point_count - 1])]
    for values in series:
        segments = np.pad(values, (0, -point_count % segment_length), mode="edge").reshape(-1, segment_length)
        selected_indices += [starts + segments.argmin(axis=1), starts + segments.argmax(axis=1)]
    return np.unique(np.concatenate(selected_indices))


def subsample_scatter(errors: np.ndarray) -> np.ndarray:
    """Return indices for a scatter plot: a uniform random sample, and the largest absolute `errors`."""
    sample_indices = np.random.default_rng(0).permutation(len(errors))[:MAX_POINT_COUNT]
    return np.union1d(sample_indices, np.argsort(np.abs(errors))[-10:])
