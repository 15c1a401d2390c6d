"""The `report` keys that style the figures, and the layout of axis text."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from psoreg.config.schema import Report
from psoreg.report.figure import PlotWriter, add_legend, create_panel_grid
from psoreg.report.fonts import resolve_family
from psoreg.report.layout import format_multiplier

LONG_NAME = "WWW_MAIN_STEAM_PRESSURE_TRANSMITTER_01"


def draw_line(label):
    figure, [panel] = create_panel_grid(1, width=2, height=0.5)
    panel.plot([0, 1])
    return figure


def test_png_and_tiff_have_the_same_pixels_at_the_requested_dpi(tmp_path):
    with PlotWriter(tmp_path, {}, Report(formats=["png", "TIFF"], dpi=600)) as writer:
        writer.save("line", draw_line)
    with Image.open(tmp_path / "line.png") as png, Image.open(tmp_path / "line.tiff") as tiff:
        assert (tiff.format, tiff.mode, tiff.width, tiff.info["compression"]) == ("TIFF", "RGB", 1200, "tiff_lzw")
        assert np.allclose(np.array([png.info["dpi"], tiff.info["dpi"]], float), 600, atol=0.01)
        assert np.array_equal(png, tiff)


def test_font_is_used_in_pdf_and_svg(tmp_path):
    with PlotWriter(tmp_path, {}, Report(formats=["pdf"], font="dejavu serif")) as writer:
        assert "font-family: 'DejaVu Serif'" in writer.save("line", draw_line)
    pdf = (tmp_path / "line.pdf").read_bytes()
    assert b"DejaVuSerif" in pdf
    assert b"DejaVuSans" not in pdf


def test_font_is_found_by_its_localized_name():
    if not any("wqy-microhei" in path for path in font_manager.findSystemFonts()):
        pytest.skip("needs Debian's fonts-wqy-microhei")
    assert resolve_family("文泉驿微米黑") in ("WenQuanYi Micro Hei", "文泉驿微米黑")


@pytest.mark.parametrize("command", ["run", "compare", "backtest"])
def test_missing_font_is_an_error_before_training(run_cli, write_config, make_series, command):
    result = run_cli(command, write_config(make_series(), report={"font": ["DejaVu Sans", "DejaVu Serf"]}), "--jobs", 1)
    assert result.exit_code == 2
    message = " ".join(result.stderr.split())
    assert "report.font: 'DejaVu Serf' is not installed" in message
    assert "Did you mean 'DejaVu Serif'?" in message
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("offset_text", "expected"), [("1e6", "×10⁶"), ("1e−12", "×10⁻¹²"), ("1e−7−2.5e6", "×10⁻⁷ −2.5×10⁶")]
)
def test_format_multiplier(offset_text, expected):
    assert format_multiplier(offset_text) == expected


@pytest.mark.parametrize(("center", "spread", "multiplier"), [(0, 3e9, "×10⁹"), (0, 3e-9, "×10⁻⁹"), (-1234.5, 0.3, "")])
def test_axis_text_neither_overlaps_nor_leaves_the_figure(tmp_path, center, spread, multiplier):
    figures = []

    def draw_panels(label):
        figure, panels = create_panel_grid(3, 3, height=1.4, left=0.6)
        for index, panel in enumerate(panels):
            values = center + spread * np.array([-1, 1])
            panel.plot(values, values, label=f"{label(LONG_NAME)} {index}")
            panel.set(title=label(LONG_NAME), xlabel=label(LONG_NAME), ylabel=label(LONG_NAME))
        add_legend(figure, panels)
        figures.append(figure)
        return figure

    writer = PlotWriter(tmp_path, {})
    writer.save("panels", draw_panels, suffixes=())
    [figure] = figures
    figure.set_dpi(300)
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = list(figure.legends)
    for panel in figure.axes:
        panel.get_tightbbox(renderer)  # positions the labels
        texts.append(panel._left_title)
        for axis in (panel.xaxis, panel.yaxis):
            assert multiplier in axis.label.get_text()
            texts += [axis.label, axis.get_offset_text(), *(tick.label1 for tick in axis._update_ticks())]
    boxes = [box for text in texts if text.get_visible() and (box := text.get_window_extent(renderer)).width]
    assert [box for box in boxes if figure.bbox.count_contains(box.corners()) < 4] == []
    assert [pair for pair in combinations(boxes, 2) if pair[0].overlaps(pair[1])] == []
