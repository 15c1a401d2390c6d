import io

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTCollection, TTFont
from matplotlib import font_manager

from psoreg.config.schema import Report
from psoreg.report.figure import PlotWriter, create_panel_grid
from psoreg.report.fonts import select_fonts


def build_font(family, style, is_truetype):
    """Return a font that draws a triangle for each of 温, 度 and の."""
    builder = FontBuilder(1000, isTTF=is_truetype)
    glyph_names = [".notdef", "triangle"]
    postscript_name = f"{family.replace(' ', '')}-{style}"
    builder.setupGlyphOrder(glyph_names)
    builder.setupCharacterMap(dict.fromkeys(map(ord, "温度の"), "triangle"))
    pen = TTGlyphPen(None) if is_truetype else T2CharStringPen(1000, None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((900, 0))
    pen.closePath()
    if is_truetype:
        builder.setupGlyf(dict.fromkeys(glyph_names, pen.glyph()))
    else:
        builder.setupCFF(postscript_name, {}, dict.fromkeys(glyph_names, pen.getCharString()), {})
    builder.setupHorizontalMetrics(dict.fromkeys(glyph_names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": family, "styleName": style, "psName": postscript_name})
    builder.setupOS2(usWeightClass=700 if style == "Bold" else 400)
    builder.setupPost()
    content = io.BytesIO()
    builder.save(content)
    return TTFont(content)


@pytest.fixture
def installed_paths(tmp_path, monkeypatch):
    """Install CFF collections laid out like Noto Sans CJK, whose first face is Japanese."""
    paths = []
    for style in ("Bold", "Regular"):
        collection = TTCollection()
        collection.fonts = [build_font(f"Test CJK {region}", style, False) for region in ("JP", "KR", "SC", "TC")]
        paths.append(str(tmp_path / f"TestSansCJK-{style}.ttc"))
        collection.save(paths[-1])
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    return paths


def render_pdf(output_directory, weight):
    def draw(label):
        figure, [panel] = create_panel_grid(1, width=2, height=0.5)
        panel.set_title(label("温度"), weight=weight)
        return figure

    with PlotWriter(output_directory, {"温度": "input 1"}, Report(formats=["pdf"])) as writer:
        writer.save("figure", draw)
    return (output_directory / "figure.pdf").read_bytes()


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize(("weight", "style"), [("normal", b"Regular"), ("bold", b"Bold")])
def test_cff_collection_is_embedded_as_type_3_in_its_chinese_face(installed_paths, tmp_path, weight, style):
    pdf = render_pdf(tmp_path, weight)
    assert b"TestCJKSC-" + style in pdf
    assert b"TestCJKJP" not in pdf
    assert b"/Type3" in pdf
    assert b"/FontFile2" not in pdf  # that stream may hold only TrueType outlines


def test_truetype_font_is_preferred_and_embedded_as_type_42(installed_paths, tmp_path):
    installed_paths.append(str(tmp_path / "zhei.ttf"))
    build_font("Test Hei", "Regular", True).save(installed_paths[-1])
    pdf = render_pdf(tmp_path, "normal")
    assert b"TestHei-Regular" in pdf
    assert b"/Type3" not in pdf


def test_kana_selects_the_japanese_face(installed_paths):
    assert select_fonts("温度の").families == ["DejaVu Sans", "Test CJK JP"]
